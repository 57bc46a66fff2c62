"""Plain aligned columns. Nothing in a cell is read as markup."""

from collections.abc import Callable, Sequence

from paracap.core.escape import for_terminal


def columns(rows: Sequence[Sequence[str]], indent: str = "", align: Callable[[str, int], str] = str.ljust) -> str:
    """The first column is always to the left; `align` places the rest."""
    label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("   ".join([label.ljust(label_width), *map(align, cells, widths)]) for label, *cells in rows)
    return for_terminal("\n".join((indent + line).rstrip() for line in lines))


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"
