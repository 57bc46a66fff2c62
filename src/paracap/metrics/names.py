"""The metrics' names, apart from the code that computes them so that naming one loads nothing."""

from collections.abc import Sequence

from paracap.core.errors import ParacapError, first_few

LABELS = {
    "bleu_1": "BLEU-1",
    "bleu_2": "BLEU-2",
    "bleu_3": "BLEU-3",
    "bleu_4": "BLEU-4",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
}
ALL_METRICS = tuple(LABELS)
NGRAM_METRICS = tuple(name for name in ALL_METRICS if name != "meteor")
BLEU_ORDERS = {f"bleu_{order}": order for order in (1, 2, 3, 4)}
DEMO_LABELS = {"facts_true": "Facts true, %"}
# Each style figure's label and format.
STYLE_ROWS = {
    "mean_words": ("Words a paragraph", ".1f"),
    "distinct_words": ("Distinct words", ","),
    "distinct_bigrams": ("Distinct bigrams", ","),
    "distinct_4grams": ("Distinct 4-grams", ","),
    "repeats_sentence": ("Repeat a sentence", ".1%"),
    "ends_mid_sentence": ("End mid-sentence", ".1%"),
    "copies_training": ("Copy a training text", ".1%"),
    "overlap_between_photos": ("Overlap between photos", ".1%"),
}


def checked_metrics(names: str | Sequence[str]) -> tuple[str, ...]:
    """The metrics asked for, in the order that papers print them. "ROUGE-L, cider" is a list of two."""
    if isinstance(names, str):
        names = names.replace(",", " ").split()
    wanted = {name.strip().lower().replace("-", "_"): name for name in names}
    unknown = [repr(typed) for name, typed in wanted.items() if name not in LABELS]
    if unknown or not wanted:
        cause = f"There is no metric called {first_few(unknown)}." if unknown else "No metric was named."
        raise ParacapError(cause, f"Choose from {', '.join(ALL_METRICS)}.")
    return tuple(name for name in ALL_METRICS if name in wanted)
