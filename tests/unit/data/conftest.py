import io
import json
import zlib
from pathlib import Path

import openpyxl
import pytest
from PIL import Image

from paracap.core.settings.schema import DataSettings
from paracap.data.names import is_photo_name
from paracap.data.readers import read_source


class Folder:
    """A data set that a test lays out, and reads."""

    def __init__(self, path):
        self.path = Path(path)

    @staticmethod
    def photo(name):
        """Each name has its own bytes."""
        buffer = io.BytesIO()
        Image.frombytes("L", (2, 2), zlib.crc32(name.encode()).to_bytes(4)).save(buffer, "PNG")
        return buffer.getvalue()

    @staticmethod
    def workbook(**sheets):
        book, buffer = openpyxl.Workbook(write_only=True), io.BytesIO()
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(buffer)
        return buffer.getvalue()

    def add(self, files=None, photos=()):
        assert all(map(is_photo_name, photos))
        for name, content in ({name: self.photo(name) for name in photos} | (files or {})).items():
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return self

    def read(self, data=".", images=None, keep_drafts=False, **settings):
        settings = DataSettings(path=data, **settings)
        return read_source(self.path / data, images and self.path / images, settings, keep_drafts=keep_drafts)

    def records(self, *fields, **options):
        """The fields of each record, by default its photo and its text. Nothing may be wrong with any."""
        source = self.read(**options)
        assert (source.rejected, [record for record in source.records if record.problem]) == ([], [])
        return [tuple(getattr(record, field) for field in fields or ("image", "text")) for record in source.records]


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "data")


@pytest.fixture(scope="session")
def new_folder(tmp_path_factory):
    """For property tests, which need a folder for each example."""
    return lambda: Folder(tmp_path_factory.mktemp("example"))
