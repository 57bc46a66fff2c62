from dataclasses import replace
from types import SimpleNamespace

import pytest
from shop import ITEMS, NEW, TABLE

from paracap.metrics.base import Models
from paracap.metrics.facts import field_metrics
from paracap.metrics.scorer import Scorer
from paracap.text.fact_learning import learn_facts

ITEM = replace(ITEMS[0], fields=NEW)


def score(texts):
    return Scorer([ITEM] * len(texts), field_metrics(TABLE), models=Models(facts=TABLE)).score(texts)


def test_brands_count_by_mention_and_faults_by_paragraph():
    texts = ["By Brisa del Mar, brisa del mar.", "By Brisa del Mar or Halden.", "It has 7 pockets.", "A shirt."]
    assert score(texts).overall == {"own_brand": 75, "names_brand": 50, "contradicted": 25, "unfounded": 25}
    low, high = score(texts * 25).intervals()["own_brand"]
    assert 65 < low < 75 < high < 85


def test_silence_earns_no_score_for_its_brands():
    assert score(["A shirt."] * 2).overall == {"own_brand": None, "names_brand": 0, "contradicted": 0, "unfounded": 0}


def test_data_has_only_the_metrics_that_its_fields_allow():
    assert field_metrics(None) == []
    unbranded = learn_facts(replace(item, fields={"material": item.fields["material"]}) for item in ITEMS)
    assert field_metrics(unbranded) == ["contradicted", "unfounded"]


def test_truth_takes_the_fields_word_and_the_photo_s_for_the_rest():
    sees = {"The shirt has a hood.": 0.8}
    checker = SimpleNamespace(support=lambda _, asked: [{it: sees.get(it, 0.3) for it in own} for own in asked])
    items, text = [ITEM, replace(ITEM, fields={})], "Made of linen. Made of wool. The linen shirt has a hood."
    stats = Scorer(items, ["truth"], models=Models(checker, facts=TABLE)).stats("truth", items, [text] * 2)
    assert [list(own.values()) for own in stats.sentences] == [[1, 0, 0.8], [0.3] * 3]
    assert stats.overall == pytest.approx(45)
