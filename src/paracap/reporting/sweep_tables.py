"""Lay a sweep's rows out as a few narrow tables, in Markdown and in LaTeX."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from paracap.metrics.names import format_score, label

Row = dict[str, Any]

PRINTED_SCORES = ("meteor", "cider", "bleu_1", "bleu_2", "bleu_3", "bleu_4")  # In the papers' order.
# Each one's label and format.
DIVERSITY = {
    "distinct_words": ("Distinct words", ",.0f"),
    "distinct_bigrams": ("Bigrams", ",.0f"),
    "distinct_4grams": ("4-grams", ",.0f"),
    "self_bleu": ("Self-BLEU", ".1f"),
    "new_sentences": ("New sentences", ".1%"),
}
LABELS = {name: heading for name, (heading, _) in DIVERSITY.items()} | {"facts_covered": "Facts stated, %"}
LOWER_IS_BETTER = {"self_bleu"}

_LATEX = str.maketrans(
    {mark: rf"\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class Cell(NamedTuple):
    value: str = ""
    spread: str = ""  # The standard deviation over seeds.
    interval: str = ""
    is_best: bool = False


class Table(NamedTuple):
    caption: str
    headings: list[str]
    rows: list[tuple[str, list[Cell]]]


def lay_out(variants: Sequence[Row], pairs: Sequence[Row], baseline: str, compared: Sequence[str]) -> list[Table]:
    """`compared` are the scores beside CIDEr that have paired differences. Whatever is empty is left out."""
    gains = [*(row | {"variant": f"{row['variant']} over {baseline}"} for row in variants), *pairs]
    at_length = [row for row in variants if "same_length_words" in row]

    def means(caption: str, names: Sequence[str]) -> Table:
        return _table(caption, variants, {_label(name): _means(variants, name) for name in names})

    def differences(caption: str, names: Sequence[str]) -> Table:
        return _table(caption, gains, {_label(name): _differences(gains, name) for name in names})

    equal_length = {
        "Words": _plain(at_length, "mean_words", ".1f"),
        "Words, cut": _plain(at_length, "same_length_words", ".1f"),
        "CIDEr, cut": _plain(at_length, "same_length_cider", ".1f"),
        "CIDEr over that": _differences(at_length, "same_length"),
        "Truth over that": _differences(at_length, "same_length_truth"),
    }
    trials = {
        "Seeds": _plain(variants, "seeds", ""),
        "Wrong-photo CIDEr": _plain(variants, "wrong_image_cider", ".1f"),
        "Words": _plain(variants, "mean_words", ".0f"),
        "Epochs kept": _plain(variants, "kept_epochs", ""),
        "Training, s": _plain(variants, "seconds", ".0f"),
    }
    tables = [
        means("Scores", PRINTED_SCORES),
        means("Further scores", ["cider", *compared] if compared else []),
        means("Diversity", ["cider", *DIVERSITY]),
        differences("Differences in scores", ["cider", *compared]),
        differences("Differences in diversity", ["distinct_words", "self_bleu", "new_sentences"]),
        _table(f"Against {baseline}, cut to each variant's length", at_length, equal_length),
        _table("Controls and training", variants, trials),
    ]
    return [table for table in tables if table.rows]


def as_markdown(tables: Sequence[Table]) -> str:
    return "\n".join(map(_markdown_table, tables))


def as_latex(tables: Sequence[Table], notes: str) -> str:
    """The first table's caption holds the `notes`, which are true of all."""
    first, *rest = tables
    captioned = [first._replace(caption=f"{first.caption}. {notes}"), *rest]
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx}.", *map(_latex_table, captioned)])


def _table(caption: str, rows: Sequence[Row], columns: Mapping[str, list[Cell]]) -> Table:
    filled = {heading: cells for heading, cells in columns.items() if any(cell.value for cell in cells)}
    lines = [(row["variant"], [cells[at] for cells in filled.values()]) for at, row in enumerate(rows)]
    return Table(caption, list(filled), [(name, cells) for name, cells in lines if any(it.value for it in cells)])


def _plain(rows: Sequence[Row], key: str, spec: str) -> list[Cell]:
    return [Cell(format(row[key], spec)) if key in row else Cell() for row in rows]


def _means(rows: Sequence[Row], name: str) -> list[Cell]:
    """Every row that prints as the best is the best, unless all do."""
    values = [row[name] for row in rows if name in row]
    best = _format(name, (min if name in LOWER_IS_BETTER else max)(values, default=None))
    cells = [Cell(_format(name, row.get(name)), _format(name, row.get(f"{name}_sd"))) for row in rows]
    differ = len({cell.value for cell in cells if cell.value}) > 1
    return [cell._replace(is_best=differ and cell.value == best) for cell in cells]


def _differences(rows: Sequence[Row], name: str) -> list[Cell]:
    def cell(row: Row) -> Cell:
        value, low, high = (_format(name, row.get(f"{name}_difference{end}"), "+") for end in ("", "_low", "_high"))
        return Cell(value, interval=value and f"({low} to {high})")

    return list(map(cell, rows))


def _label(name: str) -> str:
    return LABELS.get(name) or label(name)


def _format(name: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return ""
    return format(value, sign + DIVERSITY[name][1]) if name in DIVERSITY else format_score(name, value, sign=sign)


def _lines(table: Table, text: Callable[[str], str], cell: Callable[[Cell], str]) -> list[list[str]]:
    """The headings and then the rows, padded so that the columns line up."""
    lines = [list(map(text, ["Variant", *table.headings]))]
    lines += [[text(name), *map(cell, cells)] for name, cells in table.rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [list(map(str.ljust, line, widths)) for line in lines]


def _markdown_table(table: Table) -> str:
    def cell(it: Cell) -> str:
        return " ".join(filter(None, [it.value, it.spread and f"± {it.spread}", it.interval]))

    headings, *rows = _lines(table, str, cell)
    lines = [headings, ["-" * len(heading) for heading in headings], *rows]
    return f"{table.caption}:\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _latex_table(table: Table) -> str:
    headings, *rows = (rf"{' & '.join(line)} \\" for line in _lines(table, _latex_text, _latex_cell))
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_latex_text(table.caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # Shrinks only a table that is too wide.
        rf"\begin{{tabular}}{{l{'r' * len(table.headings)}}}",
        r"\toprule",
        headings,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "".join(f"{line}\n" for line in lines)


def _latex_text(text: str) -> str:
    # TeX would join two hyphens into a dash.
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(_LATEX)).replace("±", r"$\pm$")


def _latex_cell(cell: Cell) -> str:
    value, spread, interval = (_latex_text(it).replace("-", "$-$") for it in (cell.value, cell.spread, cell.interval))
    small = rf"$\pm${spread}" if spread else interval
    return (rf"\textbf{{{value}}}" if cell.is_best else value) + (rf"\,{{\scriptsize {small}}}" if small else "")
