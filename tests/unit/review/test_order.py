"""Drafting, and the order in which pages are given the items."""

import shutil

import numpy as np
import pytest
from colour_service import png
from review_shop import OTHERS, SAMPLE

from paracap.core.items import SIMILAR_TEXT
from paracap.data.reviews import Decision, ReviewLog
from paracap.inference.captioner import Captioner
from paracap.inference.familiarity import DriftReference, Subspace, normalise
from paracap.inference.manifest import write_manifest
from paracap.review import drafter, queue
from paracap.review.order import is_sampled, least_confident_first, uniform_hash
from paracap.review.scoring import score_drafts


def scored(captioner, *colours, drafts=None):
    return score_drafts(captioner, captioner.encode([captioner.read(png(colour)) for colour in colours]), drafts)


def served(service):
    """All that one page is given, as it skips each."""
    shown = []
    while item := service.next("page", [it.id for it in shown]):
        shown.append(item)
    return shown


def test_both_values_count_whatever_their_scale_and_one_that_never_varies_does_not():
    assert least_confident_first([0.993, 0.991, 0.992, 0.994], [0.3, 0.2, 0.1, 0.9]).tolist()[2:] == [0, 3]
    assert least_confident_first([0.9, 0.1, 0.5], [0.5] * 3).tolist() == [1, 2, 0]
    assert least_confident_first([0.5] * 3, [0.9, 0.1, 0.5]).tolist() == [1, 2, 0]
    assert least_confident_first([], []).tolist() == []


def test_a_fifth_of_any_names_are_sampled():
    assert np.mean([is_sampled(f"{number}.jpg") for number in range(5000)]) == pytest.approx(0.2, abs=0.02)


def test_with_no_checker_confidence_is_the_policys_own_and_no_sentence_is_scored(cups):
    plain, mixed = scored(cups, "red", "#810080", drafts=["", "An earlier draft."])
    assert (plain.draft, mixed.draft, plain.supports, mixed.supports) == ("A red cup.", "An earlier draft.", (), ())
    # Of its five tokens, only the colour is in doubt.
    assert (plain.confidence, mixed.confidence) == pytest.approx((1, 0.5 ** (1 / 5)), abs=0.01)


def test_a_checker_scores_an_earlier_draft_too_and_the_weakest_sentence_counts(checked):
    own, earlier = scored(checked, "red", "#ff0033", drafts=["", "A red cup. A blue lid."])
    assert (own.draft, own.confidence) == ("A red cup.", 1)
    assert (*earlier.supports, earlier.confidence) == pytest.approx((1, 0.2, 0.2))


def test_familiarity_is_the_bundles(colour_bundle, cups, tmp_path):
    bundle, old = shutil.copytree(colour_bundle("cup"), tmp_path / "bundle"), cups.manifest
    reds = Subspace(np.zeros(3), np.ones(3), normalise(np.float32([[1, 0, 0]])))
    DriftReference(reds, np.float32([0.5]), *np.ones((3, 4)), photos=9).save(bundle)
    write_manifest(bundle, "fc", old.encoder, old.decode, (), 1)
    assert [it.familiarity for it in scored(Captioner(bundle), "red", "blue")] == [1, 0]


def test_the_sample_comes_in_its_own_order_at_its_share_however_sure_the_model_is(shop, cups):
    shades = [f"#{150 + 5 * at:02x}0090" for at in range(12)]  # Ever more plainly red.
    others = list(zip(OTHERS, shades, strict=False))
    shop.stock(*reversed(others), *zip(SAMPLE, ["#910090", "red", "#900091"], strict=False))
    shown = served(shop.service(cups))
    assert [at for at, item in enumerate(shown) if item.sampled] == [4, 9, 14]
    assert [item.name for item in shown if item.sampled] == sorted(SAMPLE[:3], key=uniform_hash)
    assert [item.name for item in shown if not item.sampled] == OTHERS[:12]


def test_the_sample_waits_for_its_first_and_a_searched_item_is_not_of_it(shop, cups):
    first, second = sorted(SAMPLE[:2], key=uniform_hash)
    service = shop.stock((first, "red"), (second, "red")).service(cups, is_drafted=False)
    (found,) = (it for it in service.search(second) if it.name == second)
    assert not service.open("other page", found.id).is_ready
    service.drafter.work()
    assert not service.open("other page", found.id).sampled
    service.hold("other page", None)
    del service.drafter.scored[next(item for item in service.drafter.scored if item.name == first)]
    assert service.next("page") is None


def test_pages_get_different_items_until_a_lease_ends(shop, cups, monkeypatch):
    service = shop.stock((OTHERS[0], "red"), (OTHERS[1], "blue")).service(cups)
    held = service.next("first").name
    monkeypatch.setattr(queue, "LEASE_SECONDS", 0)
    other = service.next("second").name
    assert (other != held, service.next("third").name) == (True, other)


def test_a_restart_redoes_only_what_has_changed(shop, cups, hats, monkeypatch):
    shop.stock(("mug", "red"), ("cap", "blue")).service(cups)
    (file,) = shop.workspace.review_cache.glob("*.jsonl")
    file.write_bytes(file.read_bytes() + b'\n["cut sho')
    (shop.folder / "images" / "1-0.png").write_bytes(png("green", (40, 40)))
    counts = []
    monkeypatch.setattr(
        drafter, "score_drafts", lambda model, items, *rest: counts.append(len(items)) or score_drafts(model, items)
    )

    assert {item.name: item.draft for item in served(shop.service(cups))} == {
        "mug": "A red cup.",
        "cap": "A green cup.",
    }
    assert sum(counts) == 1
    assert {item.draft for item in served(shop.service(hats))} == {"A red hat.", "A green hat."}


def test_an_unreadable_main_photo_leaves_its_item_out_and_a_further_one_does_not(shop, colour_bundle):
    shop.stock(("mug", "red blue"), ("cap", "blue red"))
    for name in ("0-0.png", "1-1.png"):
        (shop.folder / "images" / name).write_text("no photo")
    service = shop.service(Captioner(colour_bundle("cup", photos=2)))
    assert [(item.name, item.draft) for item in served(service)] == [("cap", "A blue cup.")]
    assert (service.progress().waiting, service.progress().left_out) == (1, 1)


def test_a_model_that_reads_a_similar_text_gets_the_one_that_fill_gives(shop, colour_bundle, monkeypatch):
    captioner, given = Captioner(colour_bundle("cup", fields=("title", SIMILAR_TEXT))), []
    shop.stock(("a", "red", "For tea.", "Tea mug"), ("b", "red", "For sun.", "Sun hat"), ("c", "red", "", "Big mug"))
    monkeypatch.setattr(
        drafter, "score_drafts", lambda model, items, *rest: given.extend(items) or score_drafts(model, items)
    )
    assert [item.fields for item in served(shop.service(captioner))] == [[("title", "Big mug")]]
    assert [item.fields for item in given] == [{"title": "Big mug", SIMILAR_TEXT: "For tea."}]


def test_a_reviewed_text_is_the_similar_text_in_place_of_the_sheets_until_it_is_undone(
    shop, colour_bundle, monkeypatch
):
    captioner, given = Captioner(colour_bundle("cup", fields=("title", SIMILAR_TEXT))), []
    shop.stock(("a", "red", "For tea.", "Tea mug"), ("b", "red", "For sun.", "Sun hat"), ("c", "red", "", "Big mug"))
    monkeypatch.setattr(
        drafter, "score_drafts", lambda model, items, _: given.extend(items) or score_drafts(model, items)
    )
    log = ReviewLog(shop.workspace)
    seen = {"reviewer": "first reviewer", "item": "a", "photos": (log.keep_photo(shop.folder / "images/0-0.png"),)}
    log.append(edit := Decision(action="edit", fields={"title": "Tea mug"}, draft="For tea.", text="For milk.", **seen))
    shop.service(captioner)

    shutil.rmtree(shop.workspace.review_cache)
    service = shop.service(captioner, is_drafted=False)
    log.append(Decision(action="undo", follows=edit.id, **seen))
    service.drafter.work()
    assert [item.fields[SIMILAR_TEXT] for item in given] == ["For milk.", "For tea."]


def test_photos_of_one_name_are_shown_found_and_sampled_by_their_folders(shop, cups):
    labels = [f"p{number}/front.png" for number in range(15)]
    for number, label in enumerate(labels):
        (photo := shop.folder / "images" / label).parent.mkdir()
        photo.write_bytes(png("red", (16 + number, 16)))
    service = shop.service(cups)
    assert {item.name: item.sampled for item in served(service)} == {label: is_sampled(label) for label in labels}
    assert set(map(is_sampled, labels)) == {True, False}
    assert [item.name for item in service.search("p7/")] == ["p7/front.png"]
