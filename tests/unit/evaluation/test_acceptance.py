import numpy as np
import pytest
from scipy.stats import fisher_exact

from paracap.data.reviews import Decision
from paracap.evaluation import rate_changes
from paracap.evaluation.acceptance import acceptance_metrics, edit_distance, outcomes
from paracap.evaluation.rate_changes import changes, since_last_change

DRAFT, EDITED = "A red cotton shirt.", "A blue cotton shirt."


def entry(action, text="", model="shop/1", draft=DRAFT, sampled=True):
    return Decision(
        reviewer="first reviewer",
        action=action,
        item="shirt",
        photos=("a.png",),
        model=model,
        draft=draft,
        text=draft if action == "approve" else text,
        sampled=sampled,
    )


def steady(count, fifths):
    return [n % 5 < fifths for n in range(count)]


@pytest.mark.parametrize(
    ("draft", "text", "distance"),
    [
        (DRAFT, EDITED, 1 / 4),
        (DRAFT, "A red cotton shirt with long white sleeves.", 4 / 8),
        (DRAFT, "A cotton red shirt.", 2 / 4),
        (DRAFT, "<p>a RED, cotton  shirt</p>", 0),
        (DRAFT, "", 1),
        ("", "", 0),
        ("Un cafe\u0301 noir.", "Un café noir.", 0),
        ("一件红色的衬衫。", "一件蓝色的衬衫", 1 / 7),
        ("一件Nike衬衫", "一件Puma衬衫", 1 / 5),
        ("यह लाल कमीज़ है।", "यह नीली कमीज़ है।", 1 / 4),
        pytest.param(" ".join(map(str, range(3000))), " ".join(map(str, range(3000, 6000))), 1, id="long"),
    ],
)
def test_the_edit_distance_is_the_share_of_words_changed(draft, text, distance):
    assert edit_distance(draft, text) == edit_distance(text, draft) == pytest.approx(distance)


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([entry("approve")], {"shop/1": (True, 0)}),
        ([entry("edit", "a red, cotton shirt")], {"shop/1": (True, 0)}),
        ([entry("edit", EDITED)], {"shop/1": (False, 0.25)}),
        ([entry("reject")], {"shop/1": (False, 1)}),
        ([entry("edit", EDITED, model=None)], {}),
        ([entry("approve"), entry("edit", EDITED, sampled=False)], {"shop/1": (False, 0.25)}),
        ([entry("approve"), entry("edit", EDITED, model=None, sampled=False)], {"shop/1": (False, 0.25)}),
        ([entry("approve"), entry("edit", EDITED, model=None, draft="From the supplier.")], {"shop/1": (True, 0)}),
        ([entry("reject"), entry("approve", model="shop/2")], {"shop/1": (False, 1), "shop/2": (True, 0)}),
    ],
)
def test_each_draft_counts_once_by_what_became_of_it(history, expected):
    found = outcomes([history])
    assert {model: (it.accepted, it.distance) for model, (it,) in found.items()} == expected
    assert all(it.sampled for (it,) in found.values())


def test_only_items_drawn_at_random_give_the_rate():
    hard, drawn = [[entry("reject", sampled=False)]] * 10, [[entry("approve")]] * 8 + [[entry("edit", EDITED)]] * 2
    assert acceptance_metrics(outcomes(hard + drawn)["shop/1"]) == pytest.approx(
        {"decisions": 20, "sampled": 10, "all.acceptance": 0.4, "all.edit_distance": 0.525}
        | {"acceptance": 0.8, "acceptance_low": 0.4902, "acceptance_high": 0.9433, "edit_distance": 0.05},
        abs=1e-4,
    )
    assert "acceptance" not in acceptance_metrics(outcomes(hard)["shop/1"])


def test_falls_and_recoveries_take_turns_and_later_decisions_do_not_move_them():
    accepted = steady(100, 4) + steady(200, 1) + steady(100, 4) + steady(100, 1)
    found = list(changes(accepted))
    assert [(it.is_fall, it.end // 50) for it in found] == [(True, 2), (False, 6), (True, 8)]
    for count in range(0, len(accepted), 7):
        assert list(changes(accepted[:count])) == [it for it in found if it.end <= count]


@pytest.mark.parametrize("accepted", [[], [True] * 300, [False] * 300, steady(100, 1) + steady(100, 4)])
def test_a_steady_or_rising_rate_has_no_fall(accepted):
    assert not list(changes(accepted))


def test_a_fall_from_another_models_rate_is_found_when_fishers_test_first_shows_it():
    (fall,) = changes(steady(100, 2), steady(100, 4))
    tables = ([[2 * n, 3 * n], [80, 20]] for n in (fall.end // 5 - 1, fall.end // 5))
    before, then = (fisher_exact(table, "less").pvalue for table in tables)
    assert then < rate_changes.OTHER_LEVEL <= before
    assert (fall.is_against_other, fall.rate, fall.earlier_rate) == (True, 0.4, 0.8)


def test_a_model_that_had_fallen_sets_no_higher_bar_than_its_last_rate():
    fallen = steady(300, 5) + steady(100, 2)
    assert list(changes(steady(200, 3), fallen))
    assert not list(changes(steady(200, 3), since_last_change(fallen)))


def test_chance_alone_seldom_gives_a_fall():
    streams = (np.random.default_rng(0).random((200, 600)) < 0.6).tolist()
    assert np.mean([any(changes(it[200:], it[:200])) for it in streams]) <= 0.05
