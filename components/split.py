"""Read and check the data, split it, and build the vocabulary from the training texts."""

import os
import shutil

from paracap.core.errors import ParacapError
from paracap.core.escape import printable
from paracap.core.files import write_json
from paracap.core.items import SPLITS, in_split
from paracap.core.progress import note
from paracap.core.settings.schema import DataSettings, Settings
from paracap.core.workspace import Workspace
from paracap.data.checks import check, describe_shared, list_issues, require_downloaded, require_enough
from paracap.data.dataset import SPLIT_FORMAT, save_items, training_texts
from paracap.data.demo.recipe import CAPTIONS, generate, is_recipe
from paracap.data.fetching import fetch_photos
from paracap.data.readers import read_source
from paracap.data.records import Source
from paracap.data.reviews.training import apply_reviews, training_log, with_portable_paths
from paracap.data.similar import with_similar_texts
from paracap.data.split import describe_approved, require_trainable, split_items, unpaired_texts
from paracap.text.vocabulary import Vocabulary


def run(workspace: Workspace, settings: Settings) -> None:
    shutil.rmtree(workspace.split, ignore_errors=True)
    source = _read(workspace, settings.data)
    (log := training_log(workspace)).restore_photos()
    reviewed = apply_reviews(source, log)
    checked = check(source)
    require_enough(checked, source.images, settings.data.max_bad_share)
    items, clashes, leaks = split_items(checked, settings.data)
    items = with_similar_texts(items) if settings.data.similar_text else items
    unpaired = unpaired_texts(checked, items) if settings.data.unpaired else []
    vocabulary = Vocabulary.build(training_texts(items) + unpaired, settings.data.min_word_count)
    require_trainable(items, vocabulary, settings.data)

    counts = {split: len(in_split(items, split)) for split in SPLITS}
    rejected = [*checked.rejected, *clashes.values()]
    stored, images = with_portable_paths(items, source.images, workspace)
    save_items(workspace.photos_file, stored, unpaired)
    vocabulary.save(workspace.vocabulary_file)
    issues = [{"origin": printable(issue.origin), "problem": printable(issue.problem)} for issue in rejected]
    summary = {"images": workspace.relative(images), "photos": counts, "set_aside": issues}
    write_json(workspace.split_summary, {"format": SPLIT_FORMAT} | summary)

    sizes = ", ".join(f"{count:,} {split}" for split, count in counts.items())
    counted = "Items" if any(len(item.photos) > 1 for item in items) else "Photos"
    note(f"{counted}: {sizes}. Words: {len(vocabulary.words):,}.")
    if reviewed:
        note(f"Texts from {log.file.name}: {reviewed:,}.")
    if approved := describe_approved(checked, items):
        note(approved)
    if checked.shared:
        note(describe_shared(checked))
    if leaks:
        note(f"Your splits hold out {len(leaks):,} near-duplicates of training photos or texts, which flatter scores.")
    if unpaired:
        note(f"Training texts without a photo: {len(unpaired):,}.")
    if checked.absent:
        note(f"{len(checked.absent):,} more are listed but not in {source.images}, so scores here are a subset's.")
    if checked.without_text:
        note(f"Rows with no text yet: {len(checked.without_text):,}. `paracap check` lists them.")
    if source.skipped:
        note(f"Files skipped: {len(source.skipped):,}.\n{list_issues(source.skipped)}")
    if rejected:
        listing = workspace.relative(workspace.split_summary)
        note(f"Rows rejected: {len(rejected):,} (all are in {listing}).\n{list_issues(rejected)}")


def _read(workspace: Workspace, data: DataSettings) -> Source:
    path, images = workspace.data_paths(data)
    if is_recipe(path):
        generate(path, workspace.demo_scenes)
        return read_source(workspace.demo_scenes / CAPTIONS, settings=data)
    source = read_source(path, images, data)
    # Otherwise a replaced photo would leave a stale model looking up to date.
    if source.has_local_photos and not (images or source.images.is_relative_to(os.path.normpath(path))):
        raise ParacapError(
            f"The photos in {source.images} lie outside data.path, so DVC would not notice when they change.",
            "Name their folder with `paracap run --set data.images=DIR`.",
        )
    require_downloaded(source)
    fetch_photos(source, workspace.fetched_photos, data.allow_hosts)
    return source
