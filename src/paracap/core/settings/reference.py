"""The manual's page of settings, made from their types. `make docs` writes it, and a test holds it up to date."""

from typing import Any

from paracap.core.settings.params import SECTIONS, yaml_value
from paracap.core.settings.presets import PRESETS

OPENING = """# Settings

Every key of `params.yaml`. Change one there, or with `paracap run --set KEY=VALUE`. The default is what a file without
the key means. `paracap init` writes a [preset](presets.md)'s values in its place, and the last column gives those that
differ, but for the two papers' presets, which set nearly everything. `make docs` makes this page from the typed
settings.
"""
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
KINDS = {"string": "text", "integer": "whole number", "boolean": "true, false", "array": "list", "object": "mapping"}


def reference() -> str:
    lines = [OPENING]
    for name, section in SECTIONS.items():
        lines += [f"## {name}\n\n{section.__doc__}\n", "| Key | Means | Takes | Default | Presets |", "|---" * 5 + "|"]
        for key, schema in section.model_json_schema()["properties"].items():
            field = section.model_fields[key]
            default = "" if field.is_required() else f"`{yaml_value(field.default)}`"
            presets = ", ".join(
                f"{preset} `{yaml_value(values[name][key])}`"
                for preset, values in PRESETS.items()
                if not preset.endswith("-paper") and values.get(name, {}).get(key, field.default) != field.default
            )
            means = str(field.description).replace("*", r"\*")
            lines.append(f"| `{key}` | {means} | {_takes(schema)} | {default} | {presets} |")
        lines.append("")
    return "\n".join(lines)


def _takes(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", or ".join(map(_takes, schema["anyOf"]))
    if "enum" in schema:
        return ", ".join(map(str, schema["enum"]))
    bounds = " and ".join(f"{sign} {schema[bound]:,}" for bound, sign in BOUNDS.items() if bound in schema)
    return f"{KINDS.get(schema['type'], schema['type'])} {bounds}".strip()


if __name__ == "__main__":
    print(reference(), end="")
