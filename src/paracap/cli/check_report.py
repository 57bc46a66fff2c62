"""What `paracap check` prints. It takes the steps of the split stage, and keeps nothing."""

import json
from collections.abc import Sequence
from pathlib import Path
from posixpath import basename
from tempfile import TemporaryDirectory

from paracap.cli.tables import columns
from paracap.core.errors import ParacapError, first_few
from paracap.core.escape import for_terminal, printable
from paracap.core.items import Item
from paracap.core.progress import note
from paracap.core.settings.schema import DataSettings
from paracap.data.checks import Checked, check, find_duplicates, require_enough
from paracap.data.coverage import SplitFigures, measure
from paracap.data.demo.recipe import CAPTIONS, generate, is_recipe
from paracap.data.fetching import fetch_photos
from paracap.data.readers import read_source
from paracap.data.records import Fault, Source
from paracap.data.split import require_trainable, split_photos
from paracap.text.vocabulary import Vocabulary

LENGTHS = {"shortest": 0.0, "median": 0.5, "99th percentile": 0.99, "longest": 1.0}
# Files are listed only this far. Rows are listed in full, so that each can be mended.
SHOWN_FILES = 10


def report(data: Path, images: Path | None, settings: DataSettings, as_records: bool) -> None:
    with TemporaryDirectory(prefix="paracap-") as name:
        scratch = Path(name)
        if is_recipe(data):
            generate(data, scratch)
            data = scratch / CAPTIONS
        source = fetch_photos(read_source(data, images, settings), scratch)
        checked = check(source)
    photos, clashes, leaks = split_photos(checked, settings)
    left_out = _left_out(source, checked, list(clashes.values()))

    if as_records:
        splits = {record: item.split for item in photos for record in checked.by_content[item.photo.digest]}
        for record in checked.usable:
            if record not in clashes:
                text = " ".join(record.text.split())
                print(json.dumps({"image": basename(record.image), "text": text, "split": splits[record]}))
        if left_out:
            note("\n\n".join(left_out))
    else:
        read = _listing("Read", source.read, SHOWN_FILES)
        where = "" if source.images.is_relative_to(scratch) else f"\nPhotos: {source.images}"
        unnamed = _listing("Photos that no row names", source.unnamed, SHOWN_FILES)
        duplicates = _listing("Duplicates, which are kept", list(find_duplicates(checked)))
        leaked = _listing("Held out by your splits, with a near-duplicate in train", leaks)
        sections = [read + where, _figures(photos, settings), unnamed, duplicates, leaked, *left_out]
        print(for_terminal("\n\n".join(filter(None, sections))), flush=True)
    require_enough(checked, source.images, settings.max_bad_share)


def _left_out(source: Source, checked: Checked, clashes: list[Fault]) -> list[str]:
    absent = len(checked.absent)
    sections = [
        f"{absent:,} more photos are listed but absent, so scores will be a subset's." if absent else "",
        _listing("Files passed over", source.passed_over, SHOWN_FILES),
        f"Texts that name no photo: {len(source.unpaired):,}." if source.unpaired else "",
        _listing("Rows with no text yet", checked.without_text),
        _listing("Set aside until they are mended", checked.faults + clashes),
    ]
    return list(filter(None, sections))


def _figures(photos: list[Item], settings: DataSettings) -> str:
    if not photos:
        return ""
    figures = measure(photos)
    seen = figures["train"].counts
    vocabulary = Vocabulary.from_counts(seen, settings.min_word_count)
    labels = ["", "Photos", "Groups", "Texts", *(f"Tokens, {label}" for label in LENGTHS), "Vocabulary coverage"]
    by_split = [[split, *_column(own, vocabulary)] for split, own in figures.items()]
    lines = [
        f"Usable: {len(photos):,} photos with {sum(len(item.references) for item in photos):,} texts.",
        columns(list(zip(labels, *by_split, strict=True)), indent="  ", align=str.rjust),
        f"Vocabulary: {len(vocabulary.words):,} of the {len(seen):,} different words in train"
        f" (data.min_word_count is {settings.min_word_count}).",
    ]
    try:
        require_trainable(photos, vocabulary, settings)
    except ParacapError as error:
        lines.append(f"This is too little to train on. {error}")
    return "\n".join(lines)


def _column(own: SplitFigures, vocabulary: Vocabulary) -> list[str]:
    if not own.photos:
        return ["0", "0", "0", *["-"] * (len(LENGTHS) + 1)]
    counts = [own.photos, len(own.groups), len(own.lengths), *map(own.length_at, LENGTHS.values())]
    return [*(f"{count:,}" for count in counts), f"{own.coverage(vocabulary.words):.1%}"]


def _listing(title: str, items: Sequence[object], limit: int | None = None) -> str:
    lines = first_few((printable(str(item)) for item in items), limit or len(items), separator="\n  ")
    return f"{title} ({len(items):,}):\n  {lines}" if items else ""
