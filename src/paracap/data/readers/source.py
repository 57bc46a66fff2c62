"""Read each file of a data set, and join what they say into one source."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from posixpath import basename, commonpath, dirname

from paracap.core.errors import ParacapError
from paracap.core.items import Split
from paracap.core.progress import working
from paracap.core.settings.schema import DataSettings
from paracap.data import drafts
from paracap.data.locating import Locator, reject_contested_urls
from paracap.data.names import is_photo_name, main_host, split_in_name, split_of_folder
from paracap.data.photo_index import PhotoIndex, files_near, files_under, is_within, relative
from paracap.data.readers import stanford, text_files
from paracap.data.readers.columns import Rules, choose_columns
from paracap.data.readers.copies import find_copies
from paracap.data.readers.field_choice import FieldChoice
from paracap.data.readers.folder import LINK_OUT, FileKinds, classify_files
from paracap.data.readers.formats import read_tables
from paracap.data.readers.returned import without_logged_drafts
from paracap.data.readers.rows import read_rows, without_drafts
from paracap.data.readers.table import Table
from paracap.data.records import Issue, NoTextsError, Record, Source

LINK_OUT_HINT = "Copy the texts into the data, or allow the link with --set data.allow_outside=true."


def read_source(
    path: Path,
    images: Path | None = None,
    settings: DataSettings | None = None,
    *,
    keep_drafts: bool = False,
    choose_fields: bool = False,
) -> Source:
    """Read the data set at `path`, a file or a folder. No photo is opened or fetched, and nothing is written.

    Texts that paracap wrote and nobody has edited are left out, unless they are wanted as predictions: `keep_drafts`.
    With `choose_fields`, the columns that describe an item are its fields, unless the settings were given their own.
    """
    settings = settings or DataSettings(path=str(path))
    choose_fields = choose_fields and "fields" not in settings.model_fields_set
    return read_with(Rules(settings, keep_drafts, choose_fields), path, images)


def read_with(rules: Rules, path: Path, images: Path | None = None) -> Source:
    require_data(path, images)
    if path.is_file() and is_photo_name(path.name):
        raise ParacapError(f"{path} is a photo, and the data needs texts too.", "Name the folder that holds both.")
    with working("Reading the data"):
        return _Reader(_absolute(path), images and _absolute(images), rules).read()


def require_data(path: Path, images: Path | None) -> None:
    if not path.exists():
        raise ParacapError(f"The data {path} does not exist.", "Point data.path (or --data) at your photos and texts.")
    if images is not None and not images.is_dir():
        raise ParacapError(f"The photo folder {images} does not exist.", "Correct data.images (or --images).")


class _Reader:
    """Until `read` returns, a record whose photo was found holds that photo's absolute path."""

    def __init__(self, path: Path, images: Path | None, rules: Rules) -> None:
        self._path, self._images, self._rules, self._settings = path, images, rules, rules.settings
        self._root = (path if path.is_dir() else path.parent).as_posix()
        self._files = files_under(path) if path.is_dir() else files_near(path)
        photos = files_under(images) if images else self._files
        self._index = PhotoIndex(images.as_posix() if images else self._root, photos)
        self._logs = drafts.DraftLogs(() if rules.keep_drafts else drafts.logs_among(self._files))
        self._source = Source()
        self._parts: dict[str, Source] = defaultdict(Source)  # By file, until the copies among them are known.
        self._unused: list[tuple[str, ParacapError]] = []  # Each is an error only if no other file has texts.
        self._fields = FieldChoice(rules)

    def read(self) -> Source:
        source, kinds = self._source, self._classify_files()
        for file in kinds.tables:
            try:
                self._add_file(file, alone=len(kinds.tables) == 1 and not kinds.sidecars)
            except NoTextsError as error:
                self._unused.append((self._name(file), error))
        self._skip_copies(tables=set(kinds.tables))
        reject_contested_urls(self._records(), (photo for photos in kinds.sidecars.values() for photo in photos))
        source.read += [line for part in self._parts.values() for line in part.read]
        self._add_sidecars(kinds.sidecars)
        self._require_texts()
        source.fields, source.other_columns = self._fields.result()
        source.skipped += [Issue(name, error.cause.removeprefix(name).strip()) for name, error in self._unused]

        source.records = self._records()
        source.unpaired = [record for part in self._parts.values() for record in part.unpaired]
        source.rejected += [issue for part in self._parts.values() for issue in part.rejected]
        source.images = self._images or self._narrowest_photo_folder()
        text_files.assign_splits(source.records, self._read_split_lists(kinds.other_texts), self._index.root)
        source.main_host = main_host(record.written_as for record in source.records if record.text)
        folder, named = source.images.as_posix(), {record.image for record in source.records}
        source.unnamed = [relative(it, folder) for it in self._index.paths if it not in named and is_within(it, folder)]
        for record in source.records:
            record.image = relative(record.image, folder)
        return source

    def _classify_files(self) -> FileKinds:
        if not self._path.is_dir():
            beside = [it for it in self._files if dirname(it) == self._root and it != self._path.as_posix()]
            return FileKinds([self._path.as_posix()], other_texts=[it for it in beside if it.lower().endswith(".txt")])
        kinds = classify_files(self._files, self._index, self._rules)
        for name in map(self._name, kinds.links_out):
            self._unused.append((name, ParacapError(f"{name} {LINK_OUT}.", LINK_OUT_HINT)))
        for file in kinds.photo_notes:
            self._skip(file, "is named after one photo")
        return kinds

    def _add_file(self, file: str, alone: bool) -> None:
        name = self._name(file)
        if basename(file) == stanford.PARAGRAPHS:
            if self._settings.group is not None:
                raise ParacapError("The Stanford layout has no columns to group by.", "Set data.group to null.")
            self._add_records(file, stanford.read(Path(file).parent, name), split=None, views=True)
            self._parts[file].read.append(f"{name}: the Stanford layout")
            return
        tables = read_tables(Path(file), name, self._rules)
        for table in tables:
            try:
                table = without_drafts(table, self._rules, self._source.skipped)
                self._add_table(table, file, alone and len(tables) == 1)
            except NoTextsError as error:
                self._unused.append((table.name, error))

    def _add_table(self, table: Table, file: str, alone: bool) -> None:
        split = split_in_name(table.name.removeprefix(dirname(self._name(file)))) or split_of_folder(self._name(file))

        def find(names: list[str]) -> set[str]:
            return Locator(self._index, dirname(file), names, self._settings.allow_outside).photos_of(names, split)

        columns = choose_columns(table, self._rules, find)
        table = without_logged_drafts(table, columns, self._logs, self._source)
        objections = self._fields.judge(table, columns)
        columns = replace(columns, fields=self._fields.of_table(objections))
        rows = read_rows(table, columns, self._rules)
        image, text = (", ".join(table.header[at].strip() for at in choice) for choice in (columns.image, columns.text))
        if columns.by_id and not alone and not self._settings.download and not find([it.image for it in rows.records]):
            raise NoTextsError(
                f"{table.name} has no {image} that is the name of a photo.",
                "Put the photos beside it,"
                " or name their folder with --images or their column with --set data.image_column=NAME.",
            )
        how = f"{table.name}: photos from {image}; texts from {text}"
        how += f"; splits from {table.header[columns.single['split']].strip()}" if "split" in columns.single else ""
        self._add_records(file, rows.records, split, views=not columns.is_alt)
        for record in rows.unpaired:
            record.split = record.split or split
        self._parts[file].read.append(how)
        self._parts[file].unpaired += rows.unpaired
        self._parts[file].rejected += rows.rejected
        self._source.skipped += rows.skipped
        self._source.ids |= rows.ids
        self._fields.add(table, objections)

    def _add_records(self, file: str, records: list[Record], split: Split | None, views: bool) -> None:
        locator = Locator(self._index, dirname(file), [it.image for it in records], self._settings.allow_outside)
        self._parts[file].records += locator.locate(records, split, views)

    def _add_sidecars(self, photos_of: dict[str, list[str]]) -> None:
        described = {record.image for record in self._records() if record.text}
        found, has_drafts = {}, False
        for file, photos in photos_of.items():
            if not described.isdisjoint(photos):
                self._skip(file, "is named after a photo that a table describes")
                continue
            try:
                records = text_files.read_sidecar(Path(file), self._name(file), photos, self._settings.encoding)
            except ParacapError as error:
                self._parts[file].rejected.append(Issue(self._name(file), f"{error.cause} {error.hint}"))
                continue
            if (text := records[0].text) and not any(map(str.isalpha, text)):
                self._skip(file, "holds only numbers, as a file of box labels does")
            elif self._logs.is_draft(Path(file), text):
                self._skip(file, "is a draft that nobody has edited")
                has_drafts = True
            else:
                found[file] = records
                if model := self._logs.models.get(Path(file)):
                    for record in records:
                        record.model, record.status = model, "edited"
        tags = text_files.tag_lists(record for records in found.values() for record in records)
        for file, records in found.items():
            if self._name(file) in tags:
                self._skip(file, "is a list of tags, among descriptions")
            else:
                self._parts[file].records += records
        if photos_of:
            self._skip_copies(tables=set())
        if used := sum(file in self._parts for file in photos_of):
            self._source.read.append(f"{used:,} text files, each named after its photo")
        if has_drafts and not self._source.read:
            raise drafts.only_drafts(str(self._path))

    def _read_split_lists(self, files: list[str]) -> list[text_files.SplitList]:
        lists = {}
        for file in files:
            if split_list := text_files.read_split_list(file, self._name(file), self._index, self._settings.encoding):
                lists[file] = split_list
            elif self._path.is_dir():
                self._skip(file, "is no table, and no photo has its name")
        listed = {file: {photo: set[str]() for photo in lists[file].photos} for file in lists}
        for file, original in find_copies(listed, set(), self._root).items():
            del lists[file]
            self._skip(file, f"is a copy of {self._name(original)}")
        self._source.read += [f"{it.name}: {len(it.photos):,} photos for {it.split}" for it in lists.values()]
        return list(lists.values())

    def _skip_copies(self, tables: set[str]) -> None:
        if len(self._parts) > 1:
            texts = {file: _texts_by_photo(part.records) for file, part in self._parts.items()}
            for file, original in find_copies(texts, tables, self._root).items():
                del self._parts[file]
                self._skip(file, f"is a copy of {self._name(original)}")

    def _require_texts(self) -> None:
        if not self._source.read and self._unused:
            # A spreadsheet is likelier to be the one that was meant than a program's JSON.
            raise min(self._unused, key=lambda unused: ".json" in unused[0].lower())[1]
        if not self._source.read:
            raise ParacapError(
                f"No texts were found in {self._path}, which holds {len(self._index.paths):,} photos.",
                "Add a spreadsheet with the columns image and caption, or a .txt file named after each photo.",
            )

    def _narrowest_photo_folder(self) -> Path:
        """The one that the data's names start from, since DVC reads all of the folder that it is given to watch."""
        bases = set()
        for record in self._source.records:
            if record.is_local and self._index.holds(path := record.image):
                is_as_written = is_photo_name(record.written_as) and path.endswith(f"/{record.written_as}")
                base = path.removesuffix(f"/{record.written_as}") if is_as_written else dirname(path)
                bases.add(base if self._index.holds(base) else self._index.root)
        return Path(commonpath(bases or [self._root]))

    def _records(self) -> list[Record]:
        return [record for part in self._parts.values() for record in part.records]

    def _skip(self, file: str, reason: str) -> None:
        self._source.skipped.append(Issue(self._name(file), reason))

    def _name(self, file: str) -> str:
        return relative(file, self._root)


def _texts_by_photo(records: list[Record]) -> dict[str, set[str]]:
    texts: dict[str, set[str]] = {}
    for record in records:
        texts.setdefault(record.image, set()).update([" ".join(record.text.split())] if record.text else [])
    return texts


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))
