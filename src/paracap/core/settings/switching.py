"""What else changes when --set moves to or from the pretrained policy.

That policy and its encoder are one model, and the one gentle epoch that tunes it would teach a new network nothing.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from paracap.core.progress import note
from paracap.core.settings.params import FIELDS, assign, yaml_value
from paracap.core.settings.presets import preset

Values = Mapping[str, Any]  # By section, and then by key.


def with_implied(values: Values, assignments: Sequence[str]) -> list[str]:
    """The assignments, after those that they imply. Only a value that is still its preset's gives way."""
    own: dict[str, Any] = {}
    assign(own, assignments, "params.yaml lists every setting.")
    model, features = own.get("model", {}), own.get("features", {})
    base, was_pretrained = model.get("base", _get(values, "model.base")), _get(values, "model.policy") == "pretrained"
    has_own_tower = _unpinned(features.get("encoder", base)) == _unpinned(base)
    is_pretrained = model["policy"] == "pretrained" if "policy" in model else was_pretrained and has_own_tower

    implied = {}
    if is_pretrained != was_pretrained:
        old, new = ("quick", "pretrained") if is_pretrained else ("pretrained", "quick")
        for key in FIELDS:
            before, after = (_get(preset(name), key) for name in (old, new))
            if before != after and _unpinned(_get(values, key)) == before:
                implied[key] = after
    if is_pretrained and ("base" in model or not was_pretrained):
        implied["features.encoder"] = base
    given = {f"{section}.{key}" for section, keys in own.items() for key in keys}
    added = [f"{key}={yaml_value(value)}" for key, value in implied.items() if key not in given]
    if added:
        note(f"To suit that model, these settings change too: {', '.join(added)}.")
    return [*added, *assignments]


def _get(values: Values, key: str) -> Any:
    section, name = key.split(".")
    return (values.get(section) or {}).get(name, FIELDS[key].default)


def _unpinned(value: Any) -> Any:
    return value.partition("@")[0] if isinstance(value, str) else value
