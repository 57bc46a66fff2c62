"""Read each file of a data set, and join what they say into one source."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from posixpath import basename, dirname

from paracap.core.errors import ParacapError
from paracap.core.items import Split
from paracap.core.settings.schema import DataSettings
from paracap.data import drafts, urls
from paracap.data.folders import files_near, files_under
from paracap.data.locating import NAMESAKE, Locator
from paracap.data.names import is_photo_name, split_in_name, split_of_folder, url_path
from paracap.data.photo_index import PhotoIndex, is_within, relative
from paracap.data.readers import sidecars, split_lists, stanford
from paracap.data.readers.columns import choose_columns
from paracap.data.readers.copies import find_copies
from paracap.data.readers.formats import read_tables
from paracap.data.readers.rows import read_rows, without_drafts
from paracap.data.readers.survey import Survey, survey
from paracap.data.readers.table import NoTextsError, Table
from paracap.data.records import Fault, Record, Source

TextPicker = Callable[[Table], str | None]

LINK_OUT = "is a link to a file outside the data, which is read only with --set data.allow_outside=true"


@dataclass(slots=True)
class _Part:
    """What one file gave."""

    # Each with the data's own name for its photo, and the split in the name of its file.
    records: list[tuple[Record, str, Split | None]] = field(default_factory=list)
    unpaired: list[Record] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    read: list[str] = field(default_factory=list)

    def texts(self) -> dict[str, set[str]]:
        by_photo: dict[str, set[str]] = defaultdict(set)
        for record, *_ in self.records:
            by_photo[record.image].update([" ".join(record.text.split())] if record.text else [])
        return dict(by_photo)


class Gathering:
    """Until `read` returns, a record whose photo was found holds that photo's absolute path."""

    def __init__(
        self, path: Path, images: Path | None, settings: DataSettings, keep_drafts: bool, pick_text: TextPicker | None
    ) -> None:
        self._path = Path(os.path.normpath(path.absolute()))
        self._settings = settings
        self._keep_drafts = keep_drafts
        self._pick_text = pick_text
        self._is_folder = path.is_dir()
        self._root = (self._path if self._is_folder else self._path.parent).as_posix()
        self._files = files_under(self._path) if self._is_folder else files_near(self._path)
        self._images = images and Path(os.path.normpath(images.absolute()))
        if self._images is None:
            self._index = PhotoIndex(self._root, self._files)
        else:
            self._index = PhotoIndex(self._images.as_posix(), files_under(self._images))

        self._parts: dict[str, _Part] = defaultdict(_Part)  # By file.
        self._bases: set[str] = set()  # The folders that the data's names for its photos start from.
        self._read: list[str] = []
        self._refusals: list[tuple[str, ParacapError]] = []
        self._passed_over: list[Fault] = []

    def read(self) -> Source:
        found = survey(self._files, self._index, self._settings) if self._is_folder else self._survey_one_file()
        for file in found.tables:
            try:
                self._add_file(file, alone=len(found.tables) == 1 and not found.sidecars)
            except (NoTextsError, drafts.OnlyDraftsError) as error:
                self._refusals.append((self._name(file), error))
        self._drop_copies(tables=set(found.tables))
        self._refuse_contested_urls(found.sidecars)
        self._read += [line for part in self._parts.values() for line in part.read]
        self._add_sidecars(found.sidecars)
        if not self._read:
            raise self._nothing_found(found.links_out)
        self._passed_over += [Fault(self._name(file), LINK_OUT) for file in found.links_out]
        for name, refusal in self._refusals:
            hint = f" {refusal.hint}" if isinstance(refusal, drafts.OnlyDraftsError) else ""
            self._passed_over.append(Fault(name, refusal.cause.removeprefix(name).strip() + hint))
        self._passed_over += [Fault(self._name(file), "is named after one photo") for file in found.photo_notes]
        return self._source(self._with_splits(found.other_text_files))

    def _survey_one_file(self) -> Survey:
        file = self._path.as_posix()
        beside = [other for other in self._files if dirname(other) == self._root and other != file]
        return Survey([file], other_text_files=[other for other in beside if other.lower().endswith(".txt")])

    def _add_file(self, file: str, alone: bool) -> None:
        name = self._name(file)
        if basename(file) == stanford.PARAGRAPHS:
            if self._settings.group is not None:
                raise ParacapError("The Stanford layout has no columns to group by.", "Set data.group to null.")
            self._add(stanford.read(Path(file).parent, name), file, None)
            self._parts[file].read.append(f"{name}: the Stanford layout")
            return
        tables = read_tables(Path(file), name, self._settings, self._keep_drafts)
        for table in tables:
            try:
                self._add_table(self._without_drafts(table), file, alone and len(tables) == 1)
            except (NoTextsError, drafts.OnlyDraftsError) as error:
                self._refusals.append((table.name, error))

    def _without_drafts(self, table: Table) -> Table:
        table, count = (table, 0) if self._keep_drafts else without_drafts(table, self._settings)
        if count:
            self._passed_over.append(Fault(table.name, f"its drafts ({count:,}). {drafts.UNSEEN_EDITS}"))
        return table

    def _add_table(self, table: Table, file: str, alone: bool) -> None:
        split = split_in_name(table.name.removeprefix(dirname(self._name(file)))) or split_of_folder(self._name(file))

        def find(names: list[str]) -> set[str]:
            return self._locator(file, names).found_together(names, split)

        picked = self._pick_text(table) if self._pick_text else None
        settings = self._settings.model_copy(update={"text_column": picked}) if picked else self._settings
        columns = choose_columns(table, settings, find)
        records, faults = read_rows(table, columns, self._settings.download, self._settings.unpaired)
        unpaired = [replace(record, split=record.split or split) for record in records if not record.image]
        records = [record for record in records if record.image]
        image, text = (", ".join(table.header[at].strip() for at in choice) for choice in (columns.image, columns.text))
        if columns.by_id and not alone and not self._settings.download and not find([row.image for row in records]):
            raise NoTextsError(
                f"{table.name} has no {image} that is the name of a photo.",
                "Name the photos' folder with --images, or their column with --set data.image_column=NAME.",
            )
        self._add(records, file, split, views=not columns.is_alt)
        part = self._parts[file]
        part.unpaired += unpaired
        part.faults += faults
        splits = "" if columns.split is None else f"; splits from {table.header[columns.split].strip()}"
        part.read.append(f"{table.name}: photos from {image}; texts from {text}{splits}")

    def _add(self, records: list[Record], file: str, split: Split | None, views: bool = True) -> None:
        drop = relative(self._index.scope(dirname(file)).folder + "/", self._index.root)
        locator = self._locator(file, [record.image for record in records], views)
        for record, written in locator.locate(records, split):
            if record.problem and not url_path(written) and not posixpath.isabs(written):
                record = replace(record, image=drop + written)  # Two drops may each lack their own 1.jpg.
            self._parts[file].records.append((record, written, split))

    def _drop_copies(self, tables: set[str]) -> None:
        if len(self._parts) > 1:
            texts = {file: part.texts() for file, part in self._parts.items()}
            for file, original in find_copies(texts, tables, self._root).items():
                del self._parts[file]
                self._pass_over_copy(file, original)

    def _pass_over_copy(self, file: str, original: str) -> None:
        self._passed_over.append(Fault(self._name(file), f"is a copy of {self._name(original)}"))

    def _refuse_contested_urls(self, sidecar_files: dict[str, list[str]]) -> None:
        rows = [row for part in self._parts.values() for row in part.records]
        if not any(url_path(written) for _, written, _ in rows):
            return
        claims = [(written, record.image) for record, written, _ in rows if not (record.problem or record.fetch_from)]
        refused = urls.contested([*claims, *((file, it) for file, photos in sidecar_files.items() for it in photos)])
        for part in self._parts.values():
            for at, (record, written, split) in enumerate(part.records):
                if (written, record.image) in refused:
                    part.records[at] = replace(record, image=written, problem=NAMESAKE), written, split

    def _add_sidecars(self, files: dict[str, list[str]]) -> None:
        described = {record.image for part in self._parts.values() for record, *_ in part.records if record.text}
        logs = drafts.DraftLogs(Path(it) for it in self._files if not self._keep_drafts and basename(it) == drafts.LOG)
        found: list[tuple[str, Record]] = []
        draft_files = set()
        for file, photos in files.items():
            if not described.isdisjoint(photos):
                self._passed_over.append(Fault(self._name(file), "is named after a photo that a table describes"))
                continue
            for outcome in sidecars.read(file, self._name(file), photos, self._settings.encoding):
                if isinstance(outcome, Fault):
                    self._parts[file].faults.append(outcome)
                elif outcome.text and not any(map(str.isalpha, outcome.text)):
                    self._passed_over.append(Fault(outcome.origin, "holds only numbers, as a file of box labels does"))
                elif logs.is_draft(Path(file), outcome.text):
                    draft_files.add(file)
                else:
                    found.append((file, outcome))
        tags = sidecars.tag_lists(record for _, record in found)
        self._passed_over += [Fault(name, "is a list of tags, among descriptions") for name in sorted(tags)]
        for file, record in found:
            if record.origin not in tags:
                self._parts[file].records.append((record, "", None))
        if files:
            self._drop_copies(tables=set())
        if used := sum(file in self._parts for file in files):
            self._read.append(f"{used:,} text files, each named after its photo")
        if draft_files and not self._read:
            raise drafts.only_drafts(str(self._path))
        self._passed_over += [Fault(self._name(it), "is a draft that nobody has edited") for it in sorted(draft_files)]

    def _with_splits(self, text_files: list[str]) -> list[Record]:
        """A column outranks a list, a list a file's name, and that the photo's folder."""
        lists = {}
        for file in text_files:
            if split_list := split_lists.read(file, self._name(file), self._index, self._settings.encoding):
                lists[file] = split_list
            elif self._is_folder:
                self._passed_over.append(Fault(self._name(file), "is no table, and no photo has its name"))
        listed: dict[str, dict[str, set[str]]] = {file: {it: set() for it in lists[file].photos} for file in lists}
        for file, original in find_copies(listed, set(), self._root).items():
            del lists[file]
            self._pass_over_copy(file, original)
        self._read += [f"{it.name}: {len(it.photos):,} photos for {it.split}" for it in lists.values()]

        rows = [row for part in self._parts.values() for row in part.records]
        for record, written, _ in rows:
            if record.problem is None and record.fetch_from is None:
                self._note_base(record.image, written)
        records = list(split_lists.apply([record for record, *_ in rows], list(lists.values())))
        records = split_lists.apply_names(records, [split for *_, split in rows])
        folders = [dirname(relative(record.image, self._index.root)) for record in records]
        split_of = {folder: split_of_folder(folder + "/") for folder in set(folders) if not posixpath.isabs(folder)}
        return split_lists.apply_names(records, list(map(split_of.get, folders)))

    def _note_base(self, path: str, written: str) -> None:
        if self._index.holds(path):
            as_written = is_photo_name(written) and path.endswith(f"/{written}")
            base = path.removesuffix(f"/{written}") if as_written else dirname(path)
            self._bases.add(base if self._index.holds(base) else self._index.root)

    def _source(self, records: list[Record]) -> Source:
        # The narrowest folder that serves, since DVC reads all of the one that it is given to watch.
        images = self._images or Path(posixpath.commonpath(self._bases or [self._root]))
        folder, named = images.as_posix(), {record.image for record in records}
        unnamed = [
            relative(path, folder) for path in self._index.paths if path not in named and is_within(path, folder)
        ]
        records = [replace(record, image=relative(record.image, folder)) for record in records]
        faults = [fault for part in self._parts.values() for fault in part.faults]
        unpaired = [record for part in self._parts.values() for record in part.unpaired]
        return Source(records, images, faults, self._read, self._passed_over, unnamed, unpaired)

    def _nothing_found(self, links_out: list[str]) -> ParacapError:
        if links_out:
            return ParacapError(f"{self._name(links_out[0])} {LINK_OUT}.", "Set that, or copy the texts into the data.")
        if self._refusals:
            # A spreadsheet is likelier to be the one that was meant than a program's JSON.
            return min(self._refusals, key=lambda refusal: ".json" in refusal[0].lower())[1]
        return ParacapError(
            f"No texts were found in {self._path}, which holds {len(self._index.paths):,} photos.",
            "Add a spreadsheet with the columns image and caption, or a .txt file named after each photo.",
        )

    def _locator(self, file: str, names: list[str], views: bool = True) -> Locator:
        return Locator(self._index, dirname(file), names, self._settings.allow_outside, views)

    def _name(self, file: str) -> str:
        return relative(file, self._root)
