"""Tell which of a folder's files hold texts, and in what form."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename, splitext

from paracap.data import drafts
from paracap.data.photo_index import PhotoIndex, links_out
from paracap.data.readers import stanford, text_files
from paracap.data.readers.columns import Rules
from paracap.data.readers.formats import TABLE_SUFFIXES, starts_like_table

LINK_OUT = "is a link to a file outside the data, which is read only with --set data.allow_outside=true"

# Excel's lock files, COCO's large files of boxes, and Flickr8k's second copy of its texts with the words cut to stems.
_NO_TEXTS = re.compile(r"~\$|(instances|person_keypoints|panoptic|stuff)_(train|val)\d+\.json|Flickr8k\.lemma\.")


@dataclass
class FileKinds:
    tables: list[str] = field(default_factory=list)
    sidecars: dict[str, list[str]] = field(default_factory=dict)  # Each with the photos that it is named after.
    other_texts: list[str] = field(default_factory=list)
    photo_notes: list[str] = field(default_factory=list)  # A camera's or a crawler's JSON about one photo.
    links_out: list[str] = field(default_factory=list)


def classify_files(files: Sequence[str], index: PhotoIndex, rules: Rules) -> FileKinds:
    kinds = FileKinds()
    candidates = [file for file in files if file.lower().endswith((*text_files.SUFFIXES, *TABLE_SUFFIXES))]
    outside = set() if rules.settings.allow_outside else links_out(candidates, files)
    for file in candidates:
        name, suffix = basename(file), splitext(file)[1].lower()
        is_stanford_list = name in stanford.SPLIT_LISTS.values() and stanford.find(Path(file).parent)
        if _NO_TEXTS.match(name) or name == drafts.LOG or is_stanford_list:
            continue
        if file in outside:
            kinds.links_out.append(file)
        elif suffix in text_files.SUFFIXES:
            if photos := text_files.photos_of(file, index):
                kinds.sidecars[file] = photos
            else:
                (kinds.tables if starts_like_table(Path(file), rules) else kinds.other_texts).append(file)
        elif suffix == ".json" and text_files.photos_of(file, index):
            kinds.photo_notes.append(file)
        else:
            kinds.tables.append(file)
    return kinds
