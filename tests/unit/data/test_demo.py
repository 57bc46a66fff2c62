import pytest

from paracap.data.demo.recipe import generate, load_truth
from paracap.data.demo.scenes import Scene, Thing, score_facts
from paracap.data.readers import read_source
from paracap.text.words import join_words, split_words

SCENE = Scene("grey", "sand", (Thing("car", "red", "left"), Thing("tent", "blue", "right")))


def test_generated_paragraphs_are_true_and_repeatable(tmp_path):
    (tmp_path / "demo.json").write_text('{"scenes": 30}')
    for name in ("one", "two"):
        generate(tmp_path / "demo.json", tmp_path / name)
    records, truth = read_source(tmp_path / "one").records, load_truth(tmp_path / "one")
    as_a_model_writes = [join_words(split_words(record.text)) for record in records]
    assert score_facts(as_a_model_writes, [truth[record.image] for record in records]) == {"true": 1, "covered": 1}
    for file in ("captions.csv", "images/scene-0029.png"):
        assert (tmp_path / "one" / file).read_bytes() == (tmp_path / "two" / file).read_bytes()


@pytest.mark.parametrize(
    "claim",
    [
        "A blue car stands on the left.",
        "A red tent stands on the left.",
        "A red car stands on the right.",
        "The picture shows three objects.",
        "Snow lies below.",
        "A red car stands on the",
    ],
)
def test_a_claim_with_one_thing_wrong_is_false(claim):
    assert score_facts([f"The sky is grey. {claim}"], [SCENE]) == {"true": 1 / 2, "covered": 1 / 5}
