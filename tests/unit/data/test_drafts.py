"""What paracap wrote is no reference until a person edits it, wherever it is put and however it is saved again."""

import json

import pytest

from paracap.core.errors import ParacapError
from paracap.data.drafts import LOG, UNDETECTED_EDITS, checksum, log_draft

DRAFT = "A man's café. It is open."
RATED = [{"text": "A man's café.", "support": 0.9}, {"text": "It is open.", "support": 1}]
HEADER = "image,paragraph,model,draft_checksum\n"


@pytest.fixture
def folder(folder):
    return folder.add({"people.csv": "image,caption\na.jpg,Ours.\n"}, photos=["a.jpg", "b.jpg", "c.jpg"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("out.csv", f'"image","paragraph","model"\n"b.jpg","{DRAFT}","shop/12"\n'),
        ("out.csv", f"Image;Paragraph;Model;Split\r\nb.jpg;{DRAFT};bundle/0123456789ab;test\r\n"),
        ("out.csv", f"image,caption,Draft Checksum\nb.jpg,<p>{DRAFT}</p>,{checksum(DRAFT)}\n"),
        ("out.txt", json.dumps({"image": "b.jpg", "paragraph": DRAFT, "model": "shop/1"})),
        ("checked.jsonl", {"image": "b.jpg", "paragraph": DRAFT, "sentences": RATED, "model": "shop/1"}),
        ("answer.json", [{"image": "b.jpg", "paragraph": DRAFT, "model": "a/1"}, {"image": "c.jpg", "error": "Bad."}]),
        ("val.jsonl", {"image": "b.jpg", "paragraph": DRAFT, "references": ["Ours."], "cider": 0.0, "unsupported": []}),
        ("coco.json", f"[\n{json.dumps({'image_id': 'b.jpg', 'file_name': 'b.jpg', 'caption': DRAFT})}\n]\n"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_every_form_is_left_out_and_can_still_be_scored(folder, name, content):
    assert folder.add({name: content}).records() == [("a.jpg", "Ours.")]
    assert [issue.origin for issue in folder.read().skipped] == [name]
    assert folder.records(data=name, keep_drafts=True)[0] == ("b.jpg", DRAFT)
    with pytest.raises(ParacapError, match="only drafts"):
        folder.read(name)


@pytest.mark.parametrize("more", ["", "c.jpg,Ours too.,\n"])
def test_drafts_whose_edits_cannot_be_seen_are_skipped_with_the_way_to_count_them(folder, more):
    (issue,) = folder.add({"out.csv": f"image,paragraph,model\nb.jpg,Corrected.,shop/1\n{more}"}).read().skipped
    assert UNDETECTED_EDITS in issue.problem


def test_a_drafts_sentences_are_left_out_when_saved_as_a_table(folder):
    folder.add({"out.tsv": f"image\tparagraph\tsentences\tmodel\nb.jpg\t{DRAFT}\t{RATED}\tshop/1\n"})
    assert folder.records() == [("a.jpg", "Ours.")]
    assert UNDETECTED_EDITS in folder.read().skipped[0].problem


def test_a_corrected_paragraph_counts_without_the_sentences_of_its_draft(folder):
    folder.add({"out.jsonl": {"image": "b.jpg", "paragraph": "Corrected.", "sentences": RATED, "model": ""}})
    assert sorted(folder.records()) == [("a.jpg", "Ours."), ("b.jpg", "Corrected.")]


def test_a_table_of_drafts_need_not_have_the_columns_that_the_settings_name(folder):
    folder.add({"people.csv": "image,words\na.jpg,Ours.\n", "out.csv": "image,paragraph,model\nb.jpg,A.,shop/1\n"})
    assert folder.records(text_column="words") == [("a.jpg", "Ours.")]


@pytest.mark.parametrize(
    "content",
    [
        f"{HEADER}b.jpg,A bar.,shop/1,{checksum(DRAFT)}\nc.jpg,A MAN’S  CAFÉ. It is open,shop/1,{checksum(DRAFT)}\n",
        f"{HEADER}b.jpg,A bar.,shop/1,{checksum(DRAFT)}\nc.jpg,A bar.,shop/1,{checksum('A bar.')}\n",
        f"image,paragraph,model\nb.jpg,A bar.,\nc.jpg,{DRAFT},shop/1\n",
        f"image,paragraph,model,description\nb.jpg,{DRAFT},shop/1,A bar.\nc.jpg,{DRAFT},shop/1,\n",
        "image,paragraph,model\nb.jpg,A bar.,Canon EOS 5D\n",
    ],
)
def test_a_persons_words_count(folder, content):
    assert folder.add({"t.csv": content}).records() == [("a.jpg", "Ours."), ("b.jpg", "A bar.")]


def test_a_persons_list_with_cocos_keys_counts(folder):
    folder.add({"t.json": [{"image_id": 1, "file_name": "b.jpg", "caption": "A bar."}]})
    assert folder.records() == [("a.jpg", "Ours."), ("b.jpg", "A bar.")]


def test_a_logged_draft_is_known_under_a_new_name_and_a_person_may_write_the_same(folder):
    log_draft(folder.path / "b.txt", DRAFT, "shop/1")
    folder.add({"b.txt": DRAFT, "c.txt": DRAFT})
    assert folder.records("image") == [("a.jpg",), ("c.jpg",)]
    (folder.path / "c.txt").unlink()
    (folder.path / "b.txt").unlink()
    assert folder.add({"new/d.txt": DRAFT + "\r\n"}, ["new/d.jpg"]).records("image") == [("a.jpg",)]


@pytest.mark.parametrize(
    ("files", "message"),
    [({LOG: '{"file": "b.t'}, "line 1, is damaged"), ({"t.csv": f"{HEADER}b.jpg,A.,shop/1,d2-00\n"}, "newer paracap")],
)
def test_a_mark_that_cannot_be_read_is_not_ignored(folder, files, message):
    with pytest.raises(ParacapError, match=message):
        folder.add(files).read()
