import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from paracap.core.files import write_json, write_text
from paracap.core.items import Item
from paracap.core.settings.schema import DecodeSettings
from paracap.core.workspace import Workspace
from paracap.data.dataset import save_items
from paracap.data.demo.scenes import Scene, Thing
from paracap.inference.attention import NO_BOXES, _by_word, split_for_pointing
from paracap.inference.manifest import NEIGHBOURS, ImportedInfo, Manifest
from paracap.metrics.base import Models
from paracap.metrics.facts import FIELD_METRICS
from paracap.metrics.scorer import Scorer
from paracap.reporting import word_graph as graph
from paracap.reporting.curves import MOST_POINTS, draw_curves, gap_causes, round_ticks
from paracap.reporting.gallery import choose_examples, mark_doubtful, sentence_support
from paracap.reporting.model_card import NOT_STATED, licence_of, model_card
from paracap.reporting.page import fixed_paragraph
from paracap.reporting.truth import score_notes
from paracap.reporting.verdict import Standing, sentence
from paracap.text.facts import FactTable
from paracap.text.subwords import SubwordTokenizer

ENCODER = ImportedInfo(name="[x](y)", revision=None, regions=1, width=1, has_boxes=False, features_digest="")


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
    by_cider = choose_examples({row: row for row in range(100)}, {})
    assert list(by_cider.values()) == [[99, 98, 97, 96], [51, 50, 49, 48], [0, 1, 2, 3]]
    assert "Worst" not in by_cider
    for count in range(2, 14):
        chosen = [row for rows in choose_examples(dict.fromkeys(range(count), 0), {}).values() for row in rows]
        assert len(chosen) == len(set(chosen)) >= 2


def test_only_a_false_or_empty_paragraph_is_among_the_worst():
    ciders, supports = {row: row for row in range(100)}, {row: {"One.": 0.6} for row in range(100)}
    assert list(choose_examples(ciders, supports)) == ["Best", "Typical"]
    supports |= {99: {"One.": 1, "Two.": 1, "Three.": 0.1}, 98: {"One.": 0.2}, 97: {}, 0: {"One.": 0.9}}
    chosen = choose_examples(ciders, supports)
    assert (chosen["Best"], chosen["Worst"]) == ([0, 96, 95, 94], [97, 98, 99])


def test_the_demo_is_judged_by_what_it_drew():
    row = {"image": "1.png", "paragraph": "Above is a blue sky. Sand lies below."}
    found = sentence_support(row, {"1.png": Scene("blue", "snow", (Thing("car", "red", "left"),))})
    assert found == {"Above is a blue sky.": 1, "Sand lies below.": 0}


@pytest.mark.parametrize(
    ("verdict", "against", "figures", "said"),
    [
        ("passed", 1, {"gain_low": 1}, "is better than version 1"),
        ("passed", 1, {"gain_low": -1, "truth_gain_low": 6}, "is truer than"),
        ("passed", 1, {"gain_low": -1}, "not shown to be better"),
        ("refused", 1, {"gain_low": -1, "gain_high": 16}, "not shown to be better"),
        ("refused", 1, {"gain_low": -9, "gain_high": -1}, "is worse than"),
        ("refused", 1, {"gain_low": 1, "gain_high": 9}, "scores higher than version 1, but"),
        ("refused", None, {}, "first champion"),
        ("too-few-photos", 1, {}, "could not compare"),
        (None, None, {}, "has not compared"),
    ],
)
def test_the_verdict_claims_only_what_the_gate_found(verdict, against, figures, said):
    found = sentence(Standing(2, "", 1, False, verdict, None, against, figures))
    assert said in found
    assert [it in found for it in ("passed", "refused")] == [it == verdict for it in ("passed", "refused")]


@pytest.mark.parametrize(
    ("decode", "reserved", "hardware", "causes"),
    [
        ({}, False, "the CPU in fp32", []),
        ({}, False, "the CPU in bf16", ["16 bits"]),
        ({}, True, "", ["kept for the gate"]),
        ({"beam": 2, "repeat_penalty": 1}, False, "", ["decode.beam=2, decode.repeat_penalty=1.0,"]),
        ({"beam": 2, "checker": "some/checker", "whole_sentences": True}, False, "", ["checks each", "repeating"]),
    ],
)
def test_a_gap_to_training_is_laid_only_to_what_differed(decode, reserved, hardware, causes):
    manifest = Manifest(policy="fc", encoder=ENCODER, decode=DecodeSettings(**{"beam": 1} | decode), files={})
    items = [Item.of_photo("", "", "val", (), reserved=reserved)]
    found = gap_causes(manifest, items, {"train.repeat_penalty": "2.0", "train.max_tokens": "175"}, hardware)
    assert all(cause in it for cause, it in zip(causes, found, strict=True))


@pytest.mark.parametrize(
    ("policy", "text", "warns"),
    [
        ("fc", "There is a tent on the left, and many other things.", False),
        ("fc", "Two women sit in a tent.", True),
        ("fc", "Zwei Frauen sitzen im Zelt.", True),
        ("pretrained", "There is a tent.", True),
    ],
)
def test_the_card_warns_of_guesses_about_people_unless_the_model_has_no_words_for_them(
    tmp_path, monkeypatch, policy, text, warns
):
    manifest = Manifest(policy=policy, encoder=ENCODER, decode=DecodeSettings(), files={})
    monkeypatch.setattr("paracap.reporting.model_card.read_manifest", lambda folder: manifest)
    workspace = Workspace(tmp_path, tmp_path)
    save_items(workspace.photos_file, [Item.of_photo("", "", "train", (text,))])
    write_json(workspace.bundle / "vocabulary.json", {})
    assert ("age and sex" in model_card(workspace, {}).markdown()) == warns


@pytest.mark.parametrize("ours", ["A shirt.", "A shirt from Acme."])
@pytest.mark.parametrize("peoples", ["A shirt.", "A shirt from Acme."])
def test_texts_that_name_no_brand_get_no_credit_for_their_brands(ours, peoples):
    items, table = [Item("", (), {"brand": "Acme"})] * 2, FactTable({"brand": "brand"}, {"acme": "brand"})
    scorer = Scorer(items, FIELD_METRICS, models=Models(facts=table))
    own, theirs = scorer.score([ours] * 2), scorer.score([peoples] * 2)
    scores, details = own.overall | {"references": theirs.overall}, {"intervals": own.intervals(), "controls": {}}
    assert [it.overall["own_brand"] for it in (own, theirs)] == [
        100 if "Acme" in it else None for it in (ours, peoples)
    ]

    (note,) = score_notes(scores, details)
    assert ("None names a brand" in note, "item's own" in note) == ("Acme" not in ours, "Acme" in ours)
    assert ("people -" in note) == ("Acme" in ours and "Acme" not in peoples)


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
    manifest = Manifest(policy="pretrained", encoder=ENCODER, decode=DecodeSettings(), files={})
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
