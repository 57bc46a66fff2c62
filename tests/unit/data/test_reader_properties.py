"""Whatever the texts are, each format gives them back; and whatever the bytes are, a reader does not crash."""

import csv
import html
import io
import json
import unicodedata
from contextlib import suppress

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paracap.core.errors import ParacapError
from paracap.data.markup import plain_text

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30)

# Without HTML or an escaped line break. The first letter keeps a text from being a formula or a printed list.
characters = st.characters(categories=["L", "M", "N", "P", "S", "Zs"], exclude_characters="<&")
awkward = st.sampled_from([",", ";", "\t", "|", '"', "'", "\n", "\r\n", "\\", "\u2028", " ", "#0"])
texts = (
    st.lists(characters | awkward, max_size=20)
    .map(lambda parts: "A" + "".join(parts))
    .filter(lambda text: "\\n" not in text)
)
names = st.text("abZé雪 -_(#", max_size=5).map(lambda middle: f"p{middle}.jpg")
rows = st.lists(st.tuples(names, texts), min_size=1, max_size=4, unique_by=lambda row: row[0])
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])


def as_csv(rows, draw):
    text = io.StringIO()
    style = {"delimiter": draw(st.sampled_from(",;\t|")), "quoting": draw(st.sampled_from([0, csv.QUOTE_ALL]))}
    above = draw(st.sampled_from([[], [["Our photos"], []]]))
    order = draw(st.sampled_from([1, -1]))
    csv.writer(text, **style).writerows(above + [row[::order] for row in [("Image", "caption"), *rows]])
    return {"t.csv": text.getvalue().encode(draw(encodings))}


def as_json_lines(rows, draw):
    escaped = draw(st.booleans())
    lines = [json.dumps({"file_name": name, "text": text}, ensure_ascii=escaped) for name, text in rows]
    return {"metadata.jsonl": draw(st.sampled_from(["\n", "\r\n", "\n\n"])).join(lines).encode(draw(encodings))}


def as_coco(rows, _):
    images = [{"id": at, "file_name": name} for at, (name, _) in enumerate(rows)]
    annotations = [{"image_id": at, "caption": text} for at, (_, text) in enumerate(rows)]
    return {"t.json": {"images": images[::-1], "annotations": annotations}}


def as_karpathy(rows, _):
    return {"dataset_t.json": {"images": [{"filename": name, "sentences": [{"raw": text}]} for name, text in rows]}}


def as_tokens(rows, draw):
    return {
        "t.token.txt": "".join(f"{name}#0\t{' '.join(text.split())}\n" for name, text in rows).encode(draw(encodings))
    }


def as_sidecars(rows, draw):
    return {name.replace(".jpg", ".txt"): text.encode(draw(encodings)) for name, text in rows}


def as_parquet(rows, _):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"image": n, "text": t} for n, t in rows]), buffer)
    return {"t.parquet": buffer.getvalue()}


WRITERS = [as_csv, as_json_lines, as_coco, as_karpathy, as_tokens, as_sidecars, as_parquet]


def collapsed(pairs):
    return sorted((name, unicodedata.normalize("NFC", " ".join(text.split()))) for name, text in pairs)


@pytest.mark.parametrize("write", WRITERS)
@seeded
@given(rows=rows, data=st.data())
def test_what_was_written_is_read(new_folder, write, rows, data):
    folder = new_folder()
    folder.add(write(rows, data.draw), photos=[name for name, _ in rows])
    assert collapsed(folder.records()) == collapsed(rows)


@pytest.mark.parametrize("write", WRITERS)
@seeded
@given(rows=rows, data=st.data(), patch=st.binary(max_size=3), cut=st.booleans())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(new_folder, write, rows, data, patch, cut):
    folder = new_folder()
    files = write(rows, data.draw)
    file = folder.add(files, photos=[name for name, _ in rows]).path / next(iter(files))
    content = file.read_bytes()
    at = data.draw(st.integers(0, 999)) * len(content) // 1000
    file.write_bytes(content[:at] + patch + (b"" if cut else content[at + len(patch) :]))
    with suppress(ParacapError):
        source = folder.read()
        assert all((source.images / record.image).is_file() or record.problem for record in source.records)


keys = st.sampled_from(["image", "images", "id", "image_id", "caption", "annotations", "columns", "data", "a.jpg"])
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["a.jpg", "A dog.", ""])


@settings(seeded, max_examples=100)
@given(st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=12))
def test_json_of_any_shape_is_read_or_refused(new_folder, document):
    folder = new_folder().add({"t.json": json.dumps(document)}, photos=["a.jpg"])
    with suppress(ParacapError):
        assert all(record.image == "a.jpg" or record.problem for record in folder.read().records)


@seeded
@given(st.text(characters | st.sampled_from("<>& ")))
def test_any_text_comes_back_out_of_html(text):
    expected = unicodedata.normalize("NFC", " ".join(text.split()))
    assert plain_text(f"<p class='a'>{html.escape(text)}</p>") == expected
