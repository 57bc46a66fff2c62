"""One rule, for each search and each kind of tokenizer."""

import copy

import numpy as np
import pytest
from shop import CARE, ITEMS, NEW, TABLE
from tokenizers import ByteLevelBPETokenizer

from paracap.core.settings.schema import DecodeSettings
from paracap.inference.candidates import Candidates
from paracap.inference.checked_search import CheckedSearch
from paracap.inference.fact_filter import FactFilter
from paracap.inference.fact_search import for_search, with_fields
from paracap.inference.filters import Punctuation, all_filters
from paracap.inference.search import search
from paracap.text.fact_repair import repair
from paracap.text.facts import Facts
from paracap.text.placeholders import FieldVocabulary
from paracap.text.subwords import SubwordTokenizer
from paracap.text.vocabulary import END, START, Vocabulary

TEXTS = [item.references[0] for item in ITEMS]
SEARCHES = ("greedy", "beam", "checked")


class Reciter:
    """Says one of some paragraphs, each with its likelihood. Off their paths, anything is as likely as the end."""

    def __init__(self, tokenizer, likelihoods, rows=1):
        self.paths = {(*tokenizer.encode(text), END): share for text, share in likelihoods.items()}
        self.size, self.rows = len(tokenizer), [()] * rows

    def fork(self):
        return copy.copy(self)

    def step(self, tokens, parent_rows):
        fed = zip(tokens.tolist(), parent_rows, strict=True)
        self.rows = [() if token == START else (*self.rows[row], token) for token, row in fed]
        shares = np.full((len(self.rows), self.size), 1e-30)
        shares[:, END] *= 2
        for row, begun in zip(shares, self.rows, strict=True):
            for path, share in self.paths.items():
                if path[: len(begun)] == begun:
                    row[path[len(begun)]] += share
        return np.log(shares, dtype=np.float32)


@pytest.fixture(scope="module")
def subwords():
    """Digits are single tokens, as SmolVLM's are, and an unseen name takes many."""
    learned = ByteLevelBPETokenizer()
    learned.train_from_iterator([" " + "".join(it for it in text if not it.isdigit()) for text in TEXTS], 450, 2, False)
    return SubwordTokenizer("shop", learned.to_str(), range(learned.get_vocab_size()))


@pytest.fixture(params=["words", "subwords"])
def tokenizer_for(request, subwords):
    return lambda texts: subwords if request.param == "subwords" else Vocabulary.build([*TEXTS, *texts], 1)


def write(tokenizer, likelihoods, kind, fields=NEW, by_photo=lambda sentences: [1.0] * len(sentences)):
    decode = DecodeSettings(beam=3 if kind == "beam" else 1, repeat_penalty=0, length_penalty=0, max_tokens=120)
    punctuation, backend = Punctuation.of(tokenizer), Reciter(tokenizer, likelihoods)
    filters = all_filters(punctuation, decode)
    if fields is None:
        return tokenizer.decode(search(backend, 1, decode, tokenizer.special, filters)[0][0].tokens)
    facts, filters = Facts(TABLE, fields), [*filters, FactFilter(TABLE, tokenizer, [fields])]
    if kind == "checked":
        candidates = Candidates(backend, tokenizer, punctuation.is_word, filters, decode.max_tokens)
        support = for_search(with_fields(by_photo, facts), facts, decode.min_support)
        tokens = CheckedSearch(candidates, support, decode.min_support).run()
    else:
        tokens = search(backend, 1, decode, tokenizer.special, filters)[0][0].tokens
    return repair(facts, tokenizer.decode(tokens))


@pytest.mark.parametrize("kind", SEARCHES)
@pytest.mark.parametrize(
    ("likeliest", "true"),
    [
        ("A shirt from Halden.", "A shirt from Brisa del Mar."),
        ("A shirt from Brisa del Sol.", "A shirt from Brisa del Mar."),
        ("It is made of wool.", "It is made of linen."),
        ("A red shirt with a blue logo.", "A white shirt with a blue logo."),
        ("It is 42.7 cm wide.", "It is 42.5 cm wide."),
        ("It is 42 cm wide.", "It is 42.5 cm wide."),
        ("It is the Kvarnhelm shirt.", "It is the Kvarnholm shirt."),
        ("Wash at 60 degrees.", "Wash at 30 degrees."),
    ],
)
def test_a_false_claim_gives_way_to_the_true_one(tokenizer_for, kind, likeliest, true):
    likelihoods = {likeliest: 0.7, true: 0.3}
    tokenizer = tokenizer_for(likelihoods)
    assert write(tokenizer, likelihoods, "greedy", fields=None) == likeliest
    assert write(tokenizer, likelihoods, kind) == true


@pytest.mark.parametrize("kind", SEARCHES)
@pytest.mark.parametrize("brand", ["Brisa del Mar", "Brisé & Søn 21"])
def test_a_name_that_is_begun_is_finished_though_the_policy_never_would(tokenizer_for, kind, brand):
    wanted = f"A shirt from {brand.split()[0]} again."
    tokenizer = tokenizer_for([wanted, f"It is by {brand}."])
    assert write(tokenizer, {wanted: 1}, kind, NEW | {"brand": brand}).startswith(f"A shirt from {brand}")


@pytest.mark.parametrize("kind", SEARCHES)
def test_an_invented_brand_gives_way_though_the_policy_never_offers_the_item_s_own(tokenizer_for, kind):
    invented = "A shirt from quorra lane."
    written = write(tokenizer_for([invented, NEW["brand"]]), {invented: 1}, kind).lower()
    assert written.startswith("a shirt from brisa del mar")
    assert "lane" not in written


def test_an_invented_brand_gives_way_to_the_brand_s_placeholder():
    invented, true = "A shirt from quorra lane.", "A shirt from Brisa del Mar."
    tokenizer = FieldVocabulary(Vocabulary.build([*TEXTS, invented], 1), {"brand": False})
    own = tokenizer.for_item(NEW)
    backend, filters = Reciter(own, {invented: 1, true: 1e-6}), [FactFilter(TABLE, tokenizer, [NEW])]
    assert own.decode(search(backend, 1, DecodeSettings(beam=1), own.special, filters)[0][0].tokens) == true


def test_no_other_brand_is_tried_where_the_policy_prefers_the_item_s_own_however_it_splits_it(subwords):
    (word,), (start,), (other,) = map(subwords.encode, ("shirt", "s", "logo"))
    scores = np.full((1, len(subwords)), -20, np.float32)
    scores[0, [start, word, other]] = 0, -1, -1
    written = np.array([subwords.encode("A wrap from")])
    FactFilter(TABLE, subwords, [{"brand": "Shirtworks"}]).apply(scores, written, np.zeros(1, np.int64))
    assert scores[0, [start, word, other]].tolist() == [0, -1, -np.inf]


@pytest.mark.parametrize("kind", SEARCHES)
def test_other_uses_of_the_word_before_a_brand_are_not_steered(tokenizer_for, kind):
    likelihoods = {"It is made from recycled yarn.": 0.95, "It is made from Brisa del Mar.": 0.05}
    assert write(tokenizer_for(likelihoods), likelihoods, kind) == "It is made from recycled yarn."


@pytest.mark.parametrize("kind", SEARCHES)
def test_true_copy_is_left_as_it_is(tokenizer_for, kind):
    text = f"The Kvarnholm is a white shirt that is soft next to the skin, and has a blue logo and 3/4 sleeves. {CARE}"
    assert write(tokenizer_for([text]), {text: 1}, kind) == text


def test_checked_search_takes_another_sentence_for_one_that_would_be_dropped(tokenizer_for):
    likelihoods = {"It is soft. Its chest is 61 cm.": 0.8, "It is soft. It has a logo.": 0.2}
    assert write(tokenizer_for(likelihoods), likelihoods, "checked") == "It is soft. It has a logo."


@pytest.mark.parametrize("kind", SEARCHES)
def test_a_claim_with_no_true_one_beside_it_is_left_out_and_the_rest_is_not_derailed(tokenizer_for, kind):
    likelihoods = {"It is 80% linen and has a logo. Its chest is 61 cm.": 0.95, "It is a blend.": 0.05}
    assert write(tokenizer_for(likelihoods), likelihoods, kind) == "It is linen and has a logo."


@pytest.mark.parametrize("kind", SEARCHES)
def test_a_sentence_stays_if_the_item_s_own_value_takes_the_false_one_s_place(tokenizer_for, kind):
    likelihoods = {"It is soft. It is made of wool.": 0.97, "It is soft. It is made of linen.": 0.03}
    assert write(tokenizer_for(likelihoods), likelihoods, kind) == "It is soft. It is made of linen."


def test_checked_search_keeps_what_no_photo_shows_and_drops_what_this_one_denies(tokenizer_for):
    kept = f"It is made of linen. {CARE}"
    text = f"{kept} The linen shirt has a logo."
    assert write(tokenizer_for([text]), {text: 1}, "checked", by_photo=lambda asked: [0.1] * len(asked)) == kept


def test_each_item_of_a_batch_keeps_to_its_own_fields(tokenizer_for):
    likelihoods = {"It is by Halden.": 0.7, "It is by Ostrava Mills.": 0.3}
    tokenizer, decode = tokenizer_for(likelihoods), DecodeSettings()
    items = [{"brand": "Ostrava Mills"}, {}, {"brand": "Halden"}]
    filters = [*all_filters(Punctuation.of(tokenizer), decode), FactFilter(TABLE, tokenizer, items)]
    found = search(Reciter(tokenizer, likelihoods, 3), 3, decode, tokenizer.special, filters)
    assert [tokenizer.decode(best.tokens)[9:-1] for best, *_ in found] == ["Ostrava Mills", "Halden", "Halden"]


@pytest.mark.parametrize("seed", range(3))
def test_a_policy_that_babbles_makes_no_false_claim(tokenizer_for, seed):
    tokenizer, random = tokenizer_for([]), np.random.default_rng(seed)
    used = [token for text in TEXTS for token in tokenizer.encode(text)]
    often = np.log(np.bincount(used, minlength=len(tokenizer)) + 0.1)

    class Babbler:
        def step(self, tokens, parent_rows):
            return (often + random.gumbel(size=(len(tokens), len(often)))).astype(np.float32)

    def babble(*more):
        decode = DecodeSettings(beam=1, min_tokens=49, max_tokens=50)
        filters = [*all_filters(Punctuation.of(tokenizer), decode), *more]
        return tokenizer.decode(search(Babbler(), 1, decode, tokenizer.special, filters)[0][0].tokens)

    assert Facts(TABLE, NEW).faults(babble())
    held = repair(Facts(TABLE, NEW), babble(FactFilter(TABLE, tokenizer, [NEW])))
    assert (bool(held), Facts(TABLE, NEW).faults(held)) == (True, [])
