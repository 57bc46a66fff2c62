"""Sort a data set's files by what each could be."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename, dirname, splitext

from paracap.core.settings.schema import DataSettings
from paracap.data import drafts
from paracap.data.folders import links_out
from paracap.data.photo_index import PhotoIndex
from paracap.data.readers import sidecars, stanford
from paracap.data.readers.formats import TABLE_SUFFIXES, holds_texts

# Excel's lock files, COCO's large files of boxes, and Flickr8k's second copy of its texts with the words cut to stems.
_NO_TEXTS = re.compile(r"~\$|(instances|person_keypoints|panoptic|stuff)_(train|val)\d+\.json|Flickr8k\.lemma\.")


@dataclass(frozen=True)
class Survey:
    tables: list[str] = field(default_factory=list)
    sidecars: dict[str, list[str]] = field(default_factory=dict)  # With the photos that each is named after.
    other_text_files: list[str] = field(default_factory=list)  # Split lists, notes, or texts whose photo is gone.
    photo_notes: list[str] = field(default_factory=list)  # What a camera or a crawler wrote about one photo, as JSON.
    links_out: list[str] = field(default_factory=list)  # Links to a file outside the data, which were not opened.


def survey(files: list[str], index: PhotoIndex, settings: DataSettings) -> Survey:
    found = Survey()
    stanford_folders = {dirname(file) for file in files if basename(file) == stanford.PARAGRAPHS}
    of_texts = [file for file in files if file.lower().endswith((*sidecars.SUFFIXES, *TABLE_SUFFIXES))]
    outside = set() if settings.allow_outside else links_out(of_texts, files)
    for file in of_texts:
        name, suffix = basename(file), splitext(file)[1].lower()
        if _NO_TEXTS.match(name) or (name in stanford.SPLIT_LISTS.values() and dirname(file) in stanford_folders):
            continue
        if name == drafts.LOG:
            continue
        if file in outside:
            found.links_out.append(file)
        elif suffix in sidecars.SUFFIXES:
            if photos := sidecars.photos_of(file, index):
                found.sidecars[file] = photos
            else:
                (found.tables if holds_texts(Path(file), settings) else found.other_text_files).append(file)
        elif suffix == ".json" and sidecars.photos_of(file, index):
            found.photo_notes.append(file)
        elif suffix in TABLE_SUFFIXES:
            found.tables.append(file)
    return found
