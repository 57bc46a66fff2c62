"""What labelling and tuning tools export, and tables that were written with no escapes."""

import csv
import io
import json

import pyarrow
import pyarrow.parquet
import pytest

from paracap.core.errors import ParacapError
from paracap.data.fetching import fetch_photos

PHOTOS = ["yard/pump (2).jpg", "yard/café.jpg"]
RECORDS = [("pump (2).jpg", "A pump."), ("café.jpg", "A café.")]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def found(folder, *fields):
    return [(image.rpartition("/")[2], *rest) for image, *rest in folder.records("image", "text", *fields)]


@pytest.mark.parametrize(
    "names",
    [
        ("/data/local-files/?d=yard/pump%20%282%29.jpg", "/data/local-files/?d=yard/caf%C3%A9.jpg"),
        ("http://localhost:8080/data/local-files/?d=srv/old/pump (2).jpg", "/data/local-files/?d=/srv/old/café.jpg"),
        ("/data/upload/3/0badf00d-pump_2.jpg", "upload/3/12345678-caf%C3%A9.jpg"),
        ("s3://bucket/2024/pump (2).jpg", "gs://bucket/café.jpg"),
    ],
    ids=["local", "elsewhere", "uploaded", "bucket"],
)
def test_label_studios_paths_lead_to_the_photos(folder, names):
    rows = [{"id": at + 1, "captioning": name, "caption": RECORDS[at][1]} for at, name in enumerate(names)]
    assert found(folder.add({"min.json": rows}, [*PHOTOS, "yard/1.jpg", "yard/2.jpg"])) == RECORDS


def test_an_upload_is_found_in_label_studios_own_folder_and_is_never_guessed(folder):
    table = "image,caption\n/data/upload/3/0badf00d-caf%C3%A9.jpg,A.\n/data/upload/3/12345678-a_b.jpg,B.\n"
    first, second = folder.add({"t.csv": table}, ["0badf00d-café.jpg", "a b.jpg", "a_b.jpg"]).read().records
    assert (first.image, first.problem, "any of 2 files" in second.problem) == ("0badf00d-café.jpg", None, True)


def annotation(*texts, box="caption", by=1, place=None, **more):
    result = [{"type": "textarea", "from_name": box, "to_name": "image", "value": {"text": texts} | (place or {})}]
    return {"completed_by": by, "result": [{"type": "choices", "value": {"choices": ["Good"]}}, *result], **more}


@pytest.mark.parametrize("box", ["caption", "answer"])
@pytest.mark.parametrize("write", [json.dumps, json_lines])
def test_label_studios_full_export_gives_what_people_submitted(folder, write, box):
    submitted = [annotation("A pump.", "It is red.", box=box), annotation("Rust.", box=box, by={"email": "zoe@x.org"})]
    unused = [annotation("Skipped.", box=box, was_cancelled=True), annotation("Tap.", box="part", place={"x": 1})]
    machine = {"predictions": [annotation("A guess.", box=box)], "drafts": [annotation("Unsent.", box=box)]}
    tasks = [
        {"id": 1, "data": {"captioning": PHOTOS[0], box: "Filled in."}, "annotations": submitted + unused, **machine},
        {"id": 2, "data": {"captioning": PHOTOS[1], box: "Filled in."}, "annotations": [], **machine},
    ]
    assert found(folder.add({"project.json": write(tasks)}, PHOTOS), "author") == [
        ("pump (2).jpg", "A pump.", "1"),
        ("pump (2).jpg", "It is red.", "1"),
        ("pump (2).jpg", "Rust.", "zoe@x.org"),
        ("café.jpg", "", None),
    ]


def test_label_studios_csv_holds_several_texts_as_json(folder):
    table = io.StringIO()
    csv.writer(table).writerows([["caption", "image"], [json.dumps({"text": ['A "pump".', "Rust."]}), PHOTOS[0]]])
    assert folder.add({"t.csv": table.getvalue()}, PHOTOS).records("text") == [('A "pump".',), ("Rust.",)]


def test_a_json_keys_first_spelling_is_its_heading(folder):
    folder.add(
        {"t.json": [{"imageFile": PHOTOS[0], "Caption": "A."}, {"IMAGEFILE": PHOTOS[1], "caption": "B."}]}, PHOTOS
    )
    assert folder.read().read == ["t.json: photos from imageFile; texts from Caption"]
    assert folder.records("text") == [("A.",), ("B.",)]


def llava(photo, text):
    turns = [("human", "Hello."), ("gpt", "Hi."), ("human", "<image>\nWhat?"), ("gpt", text), ("gpt", "Yes.")]
    return {"id": "0", "image": photo, "conversations": [{"from": who, "value": said} for who, said in turns]}


def llama_factory(photo, text):
    turns = [("system", "Be brief."), ("user", "<image>What?"), ("assistant", text), ("user", "Old?")]
    return {"messages": [{"content": said, "role": who} for who, said in turns], "images": [photo]}


def in_parts(photo, text):
    question = [{"type": "image", "text": None}, {"type": "text", "text": "What?"}]
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": [{"type": "text", "text": text}]}]
    return {"messages": turns, "images": [photo]}


def printed(photo, text):
    return {"image": photo, "conversations": json.dumps(llava(photo, text)["conversations"])}


@pytest.mark.parametrize("chat", [llava, llama_factory, in_parts, printed])
@pytest.mark.parametrize(("name", "write"), [("chat.json", json.dumps), ("chat.jsonlines", json_lines)])
def test_a_chats_text_is_the_first_reply_to_the_photo(folder, chat, name, write):
    rows = [chat(photo, text) for photo, (_, text) in zip(PHOTOS, RECORDS, strict=True)]
    assert found(folder.add({name: write(rows)}, PHOTOS)) == RECORDS


def test_a_chat_in_parquet_may_hold_its_photo(folder, tmp_path):
    buffer, photo = io.BytesIO(), {"bytes": folder.photo("a.png"), "path": "a.png"}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([in_parts(photo, "A pump.")]), buffer)
    fetch_photos(source := folder.add({"chat.parquet": buffer.getvalue()}).read(), tmp_path / "fetched", ())
    assert [((source.images / it.image).read_bytes(), it.text) for it in source.records] == [
        (photo["bytes"], "A pump.")
    ]


def test_a_chat_is_never_read_as_prose_or_in_place_of_a_caption(folder):
    row = llava(PHOTOS[0], "A pump.")
    rows = [row | {"conversations": it} for it in (row["conversations"][2:3], repr(row["conversations"]))]
    source = folder.add({"chat.json": rows}, PHOTOS).read()
    assert ([it.text for it in source.records], "its chat is not valid JSON" in str(*source.rejected)) == ([""], True)
    assert folder.add({"chat.json": [row | {"caption": "Ours."}]}).records("text") == [("Ours.",)]


@pytest.mark.parametrize(
    ("separator", "text"),
    [
        *((separator, '" Road closed " is painted on a board .') for separator in (",", ";", "\t", "| ")),
        (",", '"Stop" and "Go"'),
        ("\t", '"Stop", it says.'),
        ("\t", '"Never closed, this one.'),
        ("| ", '"Stop" says a 12" sign.'),
    ],
)
def test_an_unquoted_text_may_open_with_a_quotation_mark(folder, separator, text):
    texts = [text, 'A ruler of 12"', text, "A pump."]
    lines = [("image", "caption"), *((f'"{PHOTOS[0]}"' if at else PHOTOS[0], it) for at, it in enumerate(texts))]
    folder.add({"t.csv": "".join(separator.join(line) + "\r\n" for line in lines)}, PHOTOS)
    assert folder.records("text", "origin") == [(it, f"t.csv, line {at}") for at, it in enumerate(texts, 2)]


@pytest.mark.parametrize(
    "rows",
    ['a.jpg\t"A "big" pump\nby a wall."\n', 'a.jpg\t"The download stopped in the mid', 'a.jpg,"Say "hi", Ann"\n'],
)
def test_a_text_that_may_go_on_past_its_line_or_cell_is_not_cut_there(folder, rows):
    with pytest.raises(ParacapError, match="line 2, is not valid CSV"):
        folder.add({"t.csv": f"image{rows[5]}caption\n{rows}"}, ["a.jpg"]).read()


@pytest.mark.parametrize(
    ("header", "asked"),
    [("image,Inhalt", ["text"]), ("Bild,caption", ["image"]), ("Bild,Inhalt", ["image", "text"])],
)
def test_only_the_column_that_is_unknown_is_asked_for(folder, header, asked):
    row = dict(zip(header.split(","), ("a.jpg", "A pump."), strict=True))
    folder.add({"t.csv": f"Our own, long, title\n{header}\na.jpg,A pump.\n", "t.json": [row]}, ["a.jpg"])
    for file in ("t.csv", "t.json"):
        with pytest.raises(ParacapError) as refusal:
            folder.read(file)
        assert [kind for kind in ("image", "text") if f"data.{kind}_column" in refusal.value.hint] == asked
        assert len(asked) == refusal.value.cause.count("'s column")
