import pytest

from paracap.metrics.claims import count_unsupported, find_names, listed, unsupported

NAMES = {"london": True, "nike": True, "coca-cola": True, "van": False, "sign": False}


@pytest.mark.parametrize(
    ("paragraph", "references", "expected"),
    [
        ("Two dogs and 3 cats.", ["2 dogs.", "Three cats."], []),
        ("Two dogs, two cats and 2 birds.", ["Three dogs."], ["two"]),
        ("One dog is on one side.", ["A dog."], []),
        ("It is 2.5 m, or 25cm.", ["It is 25 cm, or 2 m, or 5."], ["2.5"]),
        ("A two-tone bus, number twenty-one, costs 1,000 and a ½.", ["Bus 21 has 2 tones, at 1000 and 1/2."], []),
        ("Bus twenty-one.", ["Bus 20."], ["twenty-one"]),
        ("London's bus has a Nike sign.", ["A BUS IN LONDON."], ["nike"]),
        ("A Coca-Cola van in London.", ["A coca cola van, London-bound."], []),
    ],
)
def test_what_the_references_lack(paragraph, references, expected):
    assert listed(unsupported(paragraph, references, NAMES)) == expected


def test_a_name_is_what_people_type_with_a_capital():
    texts = ["Trees line a road in London. I see an iPhone on a TV.", "A RED BUS.", "It is Bob's red 3D bus, I'm told."]
    found = find_names(texts)
    assert {word for word in found if found[word]} == {"london", "iphone", "tv", "bob"}
    assert found["red"] is False


def test_counts_worked_by_hand():
    pairs = [("Two dogs in London.", "Two dogs."), ("Two cats, 4 mice.", "Cats."), ("Two.", "Six."), ("A dog.", "Two.")]
    assert count_unsupported([unsupported(paragraph, [reference], NAMES) for paragraph, reference in pairs]) == {
        "paragraphs": 3 / 4,
        "numbers": {"stated": 4, "not_in_references": 3, "commonest": {"two": 2, "4": 1}},
        "names": {"stated": 1, "not_in_references": 1, "commonest": {"london": 1}},
    }
