"""What `paracap check` prints. It takes the steps of the split stage, and keeps nothing."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from posixpath import basename
from tempfile import TemporaryDirectory

from paracap.cli.tables import columns
from paracap.core.errors import ParacapError, first_few
from paracap.core.escape import for_terminal, printable
from paracap.core.items import SPLITS, Item, in_split
from paracap.core.progress import note
from paracap.core.settings.params import data_settings, section_settings
from paracap.core.settings.schema import DataSettings
from paracap.core.workspace import Workspace
from paracap.data.checks import (
    Checked,
    check,
    count_tokens,
    describe_shared,
    find_duplicates,
    require_downloaded,
    require_enough,
)
from paracap.data.demo.recipe import CAPTIONS, generate, is_recipe
from paracap.data.fetching import fetch_photos
from paracap.data.readers import read_source
from paracap.data.records import Issue, Source
from paracap.data.reviews import ReviewLog
from paracap.data.reviews.training import apply_reviews
from paracap.data.split import describe_approved, require_trainable, split_items
from paracap.text.vocabulary import Vocabulary

LENGTHS = {"shortest": 0.0, "median": 0.5, "99th percentile": 0.99, "longest": 1.0}
# Files are listed only this far. Rows are listed in full, so that each can be fixed.
SHOWN_FILES, SHOWN_COLUMNS = 10, 40


@contextmanager
def checked_data(
    data: Path,
    images: Path | None,
    settings: DataSettings,
    keep_drafts: bool = False,
    choose_fields: bool = False,
    log: ReviewLog | None = None,
) -> Iterator[tuple[Source, Checked, Path]]:
    """Read a data set, with any reviews. Photos that are fetched or drawn last as long as the yielded folder."""
    with TemporaryDirectory(prefix="paracap-") as name:
        scratch = Path(name)
        if is_recipe(data):
            generate(data, scratch)
            data = scratch / CAPTIONS
        source = read_source(data, images, settings, keep_drafts=keep_drafts, choose_fields=choose_fields)
        require_downloaded(source)
        fetch_photos(source, scratch, settings.allow_hosts)
        if log and (reviewed := apply_reviews(source, log)):
            source.read.append(f"{log.file.name}: {reviewed:,} approvals and edits")
        yield source, check(source), scratch


def left_out(source: Source, checked: Checked, clashes: Iterable[Issue] = ()) -> list[str]:
    absent = len(checked.absent)
    sections = [
        f"{absent:,} more photos are listed but absent, so scores will be a subset's." if absent else "",
        listing("Files skipped", source.skipped, SHOWN_FILES),
        f"Texts that name no photo: {len(source.unpaired):,}." if source.unpaired else "",
        describe_shared(checked),
        listing("Rows with no text yet", checked.without_text),
        listing("Rows rejected", [*checked.rejected, *clashes]),
    ]
    return list(filter(None, sections))


def report(data: Path, images: Path | None, assignments: Sequence[str], as_records: bool) -> None:
    settings, log = data_settings(str(data), assignments), None
    if workspace := _workspace_of(data):
        values = workspace.settings().model_dump(include={"data"})
        settings, log = section_settings("data", values, assignments, "after --set").data, ReviewLog(workspace)
        images = images or workspace.data_paths(settings)[1]
    with checked_data(data, images, settings, choose_fields=True, log=log) as (source, checked, scratch):
        items, clashes, leaks = split_items(checked, settings)
    unused = [*filter(None, [describe_approved(checked, items)]), *left_out(source, checked, clashes.values())]
    if as_records:
        splits = {photo.digest: item.split for item in items for photo in item.photos}
        for it in checked.usable:
            is_left_out = it.status == "approved" and splits.get(it.digest) != "train"
            if not (it in clashes or is_left_out):
                row = {"image": basename(it.image), "text": " ".join(it.text.split()), "split": splits[it.digest]}
                known = {"fields": it.fields, "author": it.author, "model": it.model}
                print(json.dumps(row | {key: value for key, value in known.items() if value}))
        if unused:
            note("\n\n".join(unused))
    else:
        where = "" if source.images.is_relative_to(scratch) else f"\nPhotos: {source.images}"
        sections = [
            listing("Read", source.read, SHOWN_FILES) + where,
            _fields(source),
            _statistics(items, settings) if items else "",
            listing("Photos that no row names", source.unnamed, SHOWN_FILES),
            listing("Duplicates, which are kept", list(find_duplicates(checked))),
            listing("Held out by your splits, with a near-duplicate in train", leaks),
        ]
        advice = "Once a model is trained, `paracap fill` writes a sheet's missing texts." * bool(checked.without_text)
        print(for_terminal("\n\n".join(filter(None, [*sections, *unused, advice]))), flush=True)
    require_enough(checked, source.images, settings.max_bad_share)


def _workspace_of(data: Path) -> Workspace | None:
    """The one that this process is in, if this is its data."""
    with suppress(ParacapError):
        workspace = Workspace.find()
        if workspace.data_paths(workspace.settings().data)[0].resolve() == data.resolve():
            return workspace
    return None


def _fields(source: Source) -> str:
    by_reason = defaultdict(list)
    for name, reason in source.other_columns.items():
        by_reason[reason].append(name)
    lines = [f"Fields (data.fields): {', '.join(source.fields) or 'none'}."]
    if by_reason:
        lines.append(f"Other columns ({len(source.other_columns):,}):")
        lines += [f"  {reason}: {first_few(names, SHOWN_COLUMNS)}." for reason, names in by_reason.items()]
    return "\n".join(map(printable, lines)) if source.fields or by_reason else ""


def _statistics(items: list[Item], settings: DataSettings) -> str:
    tokens = {split: count_tokens(in_split(items, split)) for split in SPLITS}
    vocabulary = Vocabulary.from_counts(seen := tokens["train"][1], settings.min_word_count)
    counted = ["Items", "Photos", "Groups", "Texts"]
    table = [["", *counted, *(f"Tokens, {label}" for label in LENGTHS), "Vocabulary coverage"]]
    for split, (lengths, counts) in tokens.items():
        own = in_split(items, split)
        sizes = [f"{size:,}" for size in (len(own), _count_photos(own), len({it.group for it in own}), len(lengths))]
        ranked = [f"{lengths[round(rank * (len(lengths) - 1))]:,}" if lengths else "-" for rank in LENGTHS.values()]
        coverage = f"{sum(counts[word] for word in vocabulary.words) / counts.total():.1%}" if counts else "-"
        table.append([split, *sizes, *ranked, coverage])
    edited = sum(text.status == "edited" for item in items for text in item.texts)
    photos = f"{_count_photos(items):,} photos" + f" of {len(items):,} items," * (_count_photos(items) > len(items))
    lines = [
        f"Usable: {photos} with {sum(len(item.texts) for item in items):,} texts."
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


def _count_photos(items: list[Item]) -> int:
    return len({photo.digest for item in items for photo in item.photos})


def listing(title: str, items: Sequence[object], limit: int | None = None) -> str:
    lines = first_few((printable(str(item)) for item in items), limit or len(items), separator="\n  ")
    return f"{title} ({len(items):,}):\n  {lines}" if items else ""
