"""Read each file of a data set, and join what they say into one source."""

import os
import posixpath
from dataclasses import replace
from pathlib import Path
from posixpath import basename, dirname

from paracap.data.folders import files_near, files_under
from paracap.data.locating import Locator
from paracap.data.names import is_photo_name, split_in_name, split_of_folder, url_path
from paracap.data.photo_index import PhotoIndex, is_within, relative
from paracap.data.readers import sidecars, split_lists, stanford
from paracap.data.readers.columns import choose_columns
from paracap.data.readers.formats import read_tables
from paracap.data.readers.rows import read_rows
from paracap.data.readers.survey import Survey, survey
from paracap.data.readers.table import NoTextsError, Table
from paracap.data.records import Fault, Record, Source, Split
from paracap.errors import ParacapError
from paracap.settings.schema import DataSettings


class Gathering:
    """Until `read` returns, a record whose photo was found holds that photo's absolute path."""

    def __init__(self, path: Path, images: Path | None, settings: DataSettings) -> None:
        self._path = Path(os.path.normpath(path.absolute()))
        self._settings = settings
        self._is_folder = path.is_dir()
        self._root = (self._path if self._is_folder else self._path.parent).as_posix()
        self._files = files_under(self._path) if self._is_folder else files_near(self._path)
        self._images = images and Path(os.path.normpath(images.absolute()))
        if self._images is None:
            self._index = PhotoIndex(self._root, self._files)
        else:
            self._index = PhotoIndex(self._images.as_posix(), files_under(self._images))

        self._records: list[Record] = []
        self._file_splits: list[Split | None] = []  # For each record, the split in the name of its file.
        self._bases: set[str] = set()  # The folders that the data's names for its photos start from.
        self._unpaired: list[Record] = []
        self._faults: list[Fault] = []
        self._read: list[str] = []
        self._refusals: list[tuple[str, NoTextsError]] = []
        self._passed_over: list[Fault] = []

    def read(self) -> Source:
        found = survey(self._files, self._index, self._settings) if self._is_folder else self._survey_one_file()
        for file in found.tables:
            try:
                self._add_file(file, alone=len(found.tables) == 1 and not found.sidecars)
            except NoTextsError as error:
                self._refusals.append((self._name(file), error))
        self._add_sidecars(found.sidecars)
        if not self._read:
            raise self._nothing_found()
        self._passed_over += [Fault(name, error.cause.removeprefix(name).strip()) for name, error in self._refusals]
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
            self._read.append(f"{name}: the Stanford layout")
            return
        tables = read_tables(Path(file), name, self._settings)
        for table in tables:
            try:
                self._add_table(table, file, alone and len(tables) == 1)
            except NoTextsError as error:
                self._refusals.append((table.name, error))

    def _add_table(self, table: Table, file: str, alone: bool) -> None:
        split = split_in_name(table.name.removeprefix(dirname(self._name(file)))) or split_of_folder(self._name(file))

        def find(names: list[str]) -> set[str]:
            locator = self._locator(file, names)
            return {photo for name in names for photo in locator.found(name, split)}

        columns = choose_columns(table, self._settings, find)
        records, faults = read_rows(table, columns, self._settings.download, self._settings.unpaired)
        unpaired = [replace(record, split=record.split or split) for record in records if not record.image]
        records = [record for record in records if record.image]
        image, text = (", ".join(table.header[at].strip() for at in choice) for choice in (columns.image, columns.text))
        if columns.by_id and not alone and not self._settings.download and not find([row.image for row in records]):
            raise NoTextsError(
                f"{table.name} has no {image} that is the name of a photo.",
                "Name the photos' folder with --images, or their column with --set data.image_column=NAME.",
            )
        self._add(records, file, split)
        self._unpaired += unpaired
        self._faults += faults
        splits = "" if columns.split is None else f"; splits from {table.header[columns.split].strip()}"
        self._read.append(f"{table.name}: photos from {image}; texts from {text}{splits}")

    def _add(self, records: list[Record], file: str, split: Split | None) -> None:
        drop = relative(self._index.scope(dirname(file)).folder + "/", self._index.root)
        locator = self._locator(file, [record.image for record in records])
        for record, written in locator.locate(records, split):
            if record.problem is None and record.fetch_from is None:
                self._note_base(record.image, written)
            elif record.problem and not url_path(written) and not posixpath.isabs(written):
                record = replace(record, image=drop + written)  # Two drops may each lack their own 1.jpg.
            self._records.append(record)
            self._file_splits.append(split)

    def _add_sidecars(self, files: dict[str, list[str]]) -> None:
        described = {record.image for record in self._records if record.text}
        used = 0
        for file, photos in files.items():
            if not described.isdisjoint(photos):
                self._passed_over.append(Fault(self._name(file), "is named after a photo that a table describes"))
                continue
            used += 1
            for outcome in sidecars.read(file, self._name(file), photos, self._settings.encoding):
                if isinstance(outcome, Fault):
                    self._faults.append(outcome)
                elif outcome.text and not any(map(str.isalpha, outcome.text)):
                    self._passed_over.append(Fault(outcome.origin, "holds only numbers, as a file of box labels does"))
                else:
                    self._note_base(outcome.image, "")
                    self._records.append(outcome)
                    self._file_splits.append(None)
        if used:
            self._read.append(f"{used:,} text files, each named after its photo")

    def _with_splits(self, text_files: list[str]) -> list[Record]:
        """A column outranks a list, a list a file's name, and that the photo's folder."""
        lists = []
        for file in text_files:
            if split_list := split_lists.read(file, self._name(file), self._index, self._settings.encoding):
                lists.append(split_list)
                self._read.append(f"{split_list.name}: {len(split_list.photos):,} photos for {split_list.split}")
            elif self._is_folder:
                self._passed_over.append(Fault(self._name(file), "is no table, and no photo has its name"))
        records = split_lists.apply_names(list(split_lists.apply(self._records, lists)), self._file_splits)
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
        return Source(records, images, self._faults, self._read, self._passed_over, unnamed, self._unpaired)

    def _nothing_found(self) -> ParacapError:
        if self._refusals:
            # A spreadsheet is likelier to be the one that was meant than a program's JSON.
            return min(self._refusals, key=lambda refusal: ".json" in refusal[0].lower())[1]
        return ParacapError(
            f"No texts were found in {self._path}, which holds {len(self._index.paths):,} photos.",
            "Add a spreadsheet with the columns image and caption, or a .txt file named after each photo.",
        )

    def _locator(self, file: str, names: list[str]) -> Locator:
        return Locator(self._index, dirname(file), names, self._settings.allow_outside)

    def _name(self, file: str) -> str:
        return relative(file, self._root)
