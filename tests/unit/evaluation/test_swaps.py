from dataclasses import replace

import pytest
from shop import ITEMS

from paracap.evaluation.controls import leads, nearest_title_texts, swapped_paragraphs, title_field
from paracap.metrics.scorer import Scorer


def test_one_pass_gives_each_item_a_paragraph_with_only_its_photos_swapped_and_one_with_only_its_fields():
    passes = []

    def caption(items):
        passes.append(items)
        return [(item.photos, item.fields) for item in items]

    written = swapped_paragraphs(ITEMS, caption)
    for name, kept in (("swapped_photos", (False, True)), ("swapped_fields", (True, False))):
        read = zip(ITEMS, written[name], strict=True)
        assert {(photos == item.photos, fields == item.fields) for item, (photos, fields) in read} == {kept}
    assert len(passes) == 1


def test_variants_of_a_product_do_not_narrow_a_lead_s_interval():
    def interval(items):
        scorer = Scorer(items, ["rouge_l"])
        ours = [item.references[0][: 10 * (1 + int(item.id))] for item in items]
        return leads(scorer.score(ours), scorer.score(["A shirt."] * len(items)), items)["rouge_l"].interval

    low, high = interval(ITEMS[:10])
    assert 0 < low < high
    assert interval(ITEMS[:10] * 5) == pytest.approx((low, high))


def titled(*titles):
    return [replace(item, fields={"Name": it, "code": item.id}) for item, it in zip(ITEMS, titles, strict=False)]


def test_the_nearest_title_shares_the_rarest_words():
    training = titled("Blue Shirt", "Blue Wool Shirt", "Red Paisley Scarf", "Blue Cap", "Blue Cap")
    assert title_field(training) == "Name"
    found = nearest_title_texts([*titled("blue paisley", "WOOL shirt"), replace(ITEMS[0], fields={})], training)
    assert found == [training[row].references[0] for row in (2, 1, 0)]
    assert nearest_title_texts(titled("cap"), training) == [training[3].references[0]]


def test_without_a_title_it_is_the_field_that_tells_most_items_apart():
    items = [replace(item, fields={"brand": item.fields["brand"], "Titel": item.fields["title"]}) for item in ITEMS]
    assert title_field(items) == "Titel"
