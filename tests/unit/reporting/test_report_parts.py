import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from paracap.core.files import write_json, write_text
from paracap.core.items import Item
from paracap.core.settings.schema import DecodeSettings
from paracap.core.workspace import Workspace
from paracap.data.dataset import save_items
from paracap.inference.attention import NO_BOXES, _by_word, split_for_pointing
from paracap.inference.manifest import NEIGHBOURS, ImportedInfo, Manifest
from paracap.reporting import word_graph as graph
from paracap.reporting.curves import MOST_POINTS, draw_curves, round_ticks
from paracap.reporting.model_card import NOT_STATED, licence_of, model_card
from paracap.reporting.page import choose_examples, fixed_paragraph, mark_doubtful
from paracap.text.subwords import SubwordTokenizer


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("“A man’s hat,” (it is) 2.5 m.", ["“A ", "man’s ", "hat,” ", "(it ", "is) ", "2.5 ", "m."]),
        ("一只狗。在", ["一", "只", "狗。", "在"]),
        ("...", ["..."]),
    ],
)
def test_a_paragraph_is_cut_into_words_that_join_to_it(text, words):
    assert split_for_pointing(text)[0] == words


def test_a_word_of_several_pieces_has_their_mean_attention():
    letters = Tokenizer(models.BPE({letter: at for at, letter in enumerate("abc.")}, []))
    letters.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    vocabulary, boxes = SubwordTokenizer("letters", letters.to_str(), range(4)), np.arange(20).reshape(5, 4)
    assert _by_word(vocabulary, "ab. c", boxes, np.eye(5)).weights.tolist() == [[0.5, 0.5, 0, 0, 0], [0, 0, 0, 1, 0]]
    assert _by_word(vocabulary, "ab. c", 0 * boxes, np.eye(5)).why_none == NO_BOXES


def test_the_gallery_goes_by_rank_and_shows_no_photo_twice():
    assert choose_examples({row: row for row in range(100)}) == {
        "Best": [99, 98, 97, 96],
        "Typical": [51, 50, 49, 48],
        "Worst": [0, 1, 2, 3],
    }
    for count in range(2, 14):
        chosen = [row for rows in choose_examples(dict.fromkeys(range(count), 0)).values() for row in rows]
        assert len(chosen) == len(set(chosen)) >= 2


def test_the_words_of_a_doubtful_sentence_are_marked_wherever_it_stands():
    words = split_for_pointing("A  cat (big). A dog. A cat (big).")[0]
    assert mark_doubtful(words, {"A cat (big).": 0.0, "A dog.": 0.5}) == [0, 0, 0, None, None, 0, 0, 0]


def test_the_fixed_paragraph_is_the_one_that_suits_the_other_photos():
    texts = ["Odd words here.", "A dog on grass.", "A dog on grass.", "A dog on sand.", "A cat.", "Two birds fly."]
    assert fixed_paragraph([Item.of_photo("", "", "train", (text,)) for text in texts]) == "A dog on grass."


def test_words_have_their_parts_of_speech_in_english_and_none_otherwise():
    english = graph.draw_graphs(["A brown bear is near the sink. Trees."], [""])
    kinds = {node.word: node.kind for node in english["model"]["nodes"]}
    assert [kinds[word] for word in ("brown", "bear", "is", "the")] == ["adjective", "noun", "verb", "determiner"]
    assert (english["model"]["pairs"], english["references"]["nodes"]) == (6, [])
    for text in ("Un chat noir est sur la table de la cuisine.", "Die Frau hat den Hut in der Hand.", "一只狗。"):
        other = graph.draw_graphs([text], [text])
        assert (other["is_english"], {node.kind for node in other["model"]["nodes"]}) == (False, {"other"})


def test_graphs_and_curves_are_bounded(monkeypatch):
    monkeypatch.setattr(graph, "MOST_WORDS", 50)
    drawn = graph.draw_graphs(["a b"] * 100, [f"w{n} x{n}" for n in range(100)])
    assert (drawn["photos"], len({(node.x, node.y) for node in drawn["references"]["nodes"]})) == (25, 50)
    (curve,) = draw_curves([{"epoch": n, "loss": 1 / n} for n in range(1, 5001)], kept_epoch=7)
    assert len(curve["points"]) <= MOST_POINTS + 2
    assert 7 in curve["points"]


@pytest.mark.parametrize(("low", "high"), [(0, 0), (1, 1), (-0.02, 0.07), (6.2, 18.8), (1e-9, 3e-9), (-5, -5)])
def test_an_axis_takes_in_its_values(low, high):
    ticks = round_ticks(low, high)
    assert ticks[0] <= low <= high <= ticks[-1]
    assert 2 <= len(ticks) <= 5


@pytest.mark.parametrize(
    ("card", "config", "licence"),
    [
        ("---\nlicense: mit\n---\n", {"pretrained_cfg": {"license": "bsd"}}, "mit"),
        ("---\nlicense: other\nlicense_name: dinov3\n---", {}, "dinov3"),
        ("---\nlicense: [mit, cc0]\n---", {}, "mit, cc0"),
        ("---\n: [\n---", {"pretrained_cfg": {"license": "bsd"}}, "bsd"),
        ("license: not in a header", [], NOT_STATED),
    ],
)
def test_a_licence_is_what_the_models_files_state(tmp_path, card, config, licence):
    write_text(tmp_path / "model" / "README.md", card)
    write_json(tmp_path / "model" / "config.json", config)
    assert licence_of("model", tmp_path) == licence


def test_the_card_says_what_the_bundle_holds_and_names_no_path(tmp_path, monkeypatch):
    encoder = ImportedInfo(name="[x](y)", revision=None, regions=1, width=1, has_boxes=False, features_digest="")
    manifest = Manifest(policy="pretrained", encoder=encoder, decode=DecodeSettings(), files={})
    workspace = Workspace(tmp_path, tmp_path)
    save_items(workspace.photos_file, [])
    write_text(tmp_path / "llama" / "README.md", "---\nlicense: llama3\n---")
    write_json(workspace.bundle / "vocabulary.json", {"base": str(tmp_path / "llama")})

    def card(manifest):
        monkeypatch.setattr("paracap.reporting.model_card.read_manifest", lambda folder: manifest)
        return model_card(workspace, {"model.base": str(tmp_path / "llama")}).markdown()

    text = card(manifest)
    for part in ("No texts", "**Language model:** llama\n", "licence:** llama3", r"imported from \[x\](y)"):
        assert part in text
    assert "pytest-" not in text
    assert "can be read back" in card(manifest.model_copy(update={"files": {NEIGHBOURS: ""}}))
