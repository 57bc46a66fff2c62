"""Plain aligned columns. Nothing in a cell is read as markup."""

from collections.abc import Sequence


def columns(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join((indent + "   ".join(map(str.ljust, row, widths))).rstrip() for row in rows)


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"
