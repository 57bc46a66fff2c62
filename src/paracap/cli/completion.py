"""What the Tab key offers. Typer keeps those that begin as typed, and with none the shell offers files."""

from typing import Any, Literal, get_args, get_origin

import typer

Offers = list[tuple[str, str]]  # Each with the words that zsh and fish show beside it.


def set_option(purpose: str, prefix: str = "") -> Any:
    """A command's `--set`, for the settings whose keys begin with `prefix`."""

    def offers(incomplete: str) -> Offers:
        return [offer for offer in settings(incomplete) if offer[0].startswith(prefix)]

    return typer.Option("--set", metavar="KEY=VALUE", help=purpose, autocompletion=offers)


def settings(incomplete: str) -> Offers:
    """Keys, and after the = the values of a setting that has few."""
    from paracap.core.settings.params import FIELDS
    from paracap.core.settings.schema import POLICY_NAMES

    key, is_whole, _ = incomplete.partition("=")
    if not is_whole:
        return [(f"{name}=", field.description or "") for name, field in FIELDS.items()]
    kind = FIELDS[key].annotation if key in FIELDS else None
    values = get_args(kind) if get_origin(kind) is Literal else ("true", "false") if kind is bool else ()
    return [(f"{key}={value}", "") for value in (POLICY_NAMES if key == "model.policy" else values)]


def presets() -> list[str]:
    from paracap.core.settings.presets import PRESETS

    return list(PRESETS)


def sweeps() -> list[str]:
    from paracap.core.settings.sweep import SHIPPED

    return sorted(file.stem for file in SHIPPED.glob("*.yaml"))


def aliases() -> list[str]:
    """Not from the registry, which may be a slow server."""
    return ["champion", "challenger"]
