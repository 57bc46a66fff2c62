"""What `paracap check` prints. It takes the steps of the split stage, and keeps nothing."""

import json
from collections.abc import Sequence
from pathlib import Path
from posixpath import basename
from tempfile import TemporaryDirectory

from paracap.cli.tables import columns
from paracap.core.errors import ParacapError, first_few
from paracap.core.escape import for_terminal, printable
from paracap.core.items import SPLITS, Item, in_split
from paracap.core.progress import note
from paracap.core.settings.schema import DataSettings
from paracap.data.checks import check, count_tokens, find_duplicates, require_enough
from paracap.data.demo.recipe import CAPTIONS, generate, is_recipe
from paracap.data.fetching import fetch_photos
from paracap.data.readers import read_source
from paracap.data.split import require_trainable, split_items
from paracap.text.vocabulary import Vocabulary

LENGTHS = {"shortest": 0.0, "median": 0.5, "99th percentile": 0.99, "longest": 1.0}
# Files are listed only this far. Rows are listed in full, so that each can be fixed.
SHOWN_FILES = 10


def report(data: Path, images: Path | None, settings: DataSettings, as_records: bool) -> None:
    with TemporaryDirectory(prefix="paracap-") as name:
        scratch = Path(name)
        if is_recipe(data):
            generate(data, scratch)
            data = scratch / CAPTIONS
        source = read_source(data, images, settings)
        fetch_photos(source, scratch, settings.allow_hosts)
        checked = check(source)
    items, clashes, leaks = split_items(checked, settings)
    absent = len(checked.absent)
    left_out = [
        f"{absent:,} more photos are listed but absent, so scores will be a subset's." if absent else "",
        _listing("Files skipped", source.skipped, SHOWN_FILES),
        f"Texts that name no photo: {len(source.unpaired):,}." if source.unpaired else "",
        _listing("Rows with no text yet", checked.without_text),
        _listing("Rows rejected", [*checked.rejected, *clashes.values()]),
    ]
    if as_records:
        splits = {item.photo.digest: item.split for item in items}
        for it in checked.usable:
            if it not in clashes:
                row = {"image": basename(it.image), "text": " ".join(it.text.split()), "split": splits[it.digest]}
                known = {"fields": it.fields, "author": it.author, "model": it.model}
                print(json.dumps(row | {key: value for key, value in known.items() if value}))
        if any(left_out):
            note("\n\n".join(filter(None, left_out)))
    else:
        where = "" if source.images.is_relative_to(scratch) else f"\nPhotos: {source.images}"
        sections = [
            _listing("Read", source.read, SHOWN_FILES) + where,
            _statistics(items, settings) if items else "",
            _listing("Photos that no row names", source.unnamed, SHOWN_FILES),
            _listing("Duplicates, which are kept", list(find_duplicates(checked))),
            _listing("Held out by your splits, with a near-duplicate in train", leaks),
        ]
        print(for_terminal("\n\n".join(filter(None, sections + left_out))), flush=True)
    require_enough(checked, source.images, settings.max_bad_share)


def _statistics(items: list[Item], settings: DataSettings) -> str:
    tokens = {split: count_tokens(in_split(items, split)) for split in SPLITS}
    vocabulary = Vocabulary.from_counts(seen := tokens["train"][1], settings.min_word_count)
    table = [["", "Photos", "Groups", "Texts", *(f"Tokens, {label}" for label in LENGTHS), "Vocabulary coverage"]]
    for split, (lengths, counts) in tokens.items():
        groups = [item.group for item in in_split(items, split)]
        sizes = [f"{size:,}" for size in (len(groups), len(set(groups)), len(lengths))]
        ranked = [f"{lengths[round(rank * (len(lengths) - 1))]:,}" if lengths else "-" for rank in LENGTHS.values()]
        coverage = f"{sum(counts[word] for word in vocabulary.words) / counts.total():.1%}" if counts else "-"
        table.append([split, *sizes, *ranked, coverage])
    edited = sum(text.status == "edited" for item in items for text in item.texts)
    lines = [
        f"Usable: {len(items):,} photos with {sum(len(item.texts) for item in items):,} texts."
        + (f" Edited drafts among them: {edited:,}." if edited else ""),
        columns(list(zip(*table, strict=True)), indent="  ", align=str.rjust),
        f"Vocabulary: {len(vocabulary.words):,} of the {len(seen):,} different words in train"
        f" (data.min_word_count is {settings.min_word_count}).",
    ]
    try:
        require_trainable(items, vocabulary, settings)
    except ParacapError as error:
        lines.append(f"This is too little to train on. {error}")
    return "\n".join(lines)


def _listing(title: str, items: Sequence[object], limit: int | None = None) -> str:
    lines = first_few((printable(str(item)) for item in items), limit or len(items), separator="\n  ")
    return f"{title} ({len(items):,}):\n  {lines}" if items else ""
