"""Adding a version, when that is interrupted or its files are damaged, and starting from one."""

from unittest.mock import Mock

import pytest

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, remove, write_json
from paracap.data.dataset import save_items
from paracap.inference.manifest import ENCODER_GRAPH, ENCODER_INFO
from paracap.registry.register import add_version
from paracap.registry.training_record import INHERITED, SeenSplits, fetch_start, read_seen


def test_a_version_that_was_interrupted_before_its_alias_gets_it_once(shop, monkeypatch):
    shop.export()
    with monkeypatch.context() as patch:
        patch.setattr(shop.client, "set_registered_model_alias", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            shop.register()
    shop.register()
    assert shop.aliases == [["champion"], ["challenger"]]
    shop.client.delete_registered_model_alias(shop.registry.name, "challenger")
    shop.register()
    assert shop.aliases == [["champion"], []]


def test_a_damaged_version_is_replaced_and_a_damaged_bundle_is_not_registered(shop):
    stored = shop.registry.fetch_bundle(shop.registry.resolve("1"))
    for damage in (lambda: (stored / ENCODER_GRAPH).write_text("damaged"), lambda: remove(stored)):
        damage()
        shop.register()
        assert (stored / ENCODER_GRAPH).read_text() == ENCODER_GRAPH
    shop.export()
    (shop.workspace.bundle / ENCODER_GRAPH).write_text("damaged")
    with pytest.raises(ParacapError, match="does not match its checksum"):
        shop.register()
    assert shop.aliases == [["champion"]]


def test_a_bundle_that_is_scored_again_gets_the_new_scores_and_keeps_peoples_tags(shop):
    metrics = shop.workspace.reports / "metrics.json"
    write_json(metrics, {"val": {"cider": 1.0, "meteor": 2.0}})
    shop.registry.set_tags(shop.register(), {"val.stars": "5", "val.note": "good"})
    write_json(metrics, {"val": {"cider": 3.0, "meteor": None}})
    assert shop.register().scores == {"val.cider": 3.0, "val.stars": 5.0}


def test_registering_a_deleted_version_again_writes_into_no_file_that_another_shares(shop, tmp_path):
    version, shared = shop.train(), tmp_path / "the champion's"
    shared.hardlink_to(shop.registry.fetch_bundle(version) / ENCODER_GRAPH)
    shop.client.delete_model_version(shop.registry.name, "2")
    assert add_version(shop.registry, version.run_id).bundle == version.bundle
    assert shared.stat().st_nlink == 1


def test_no_warm_start_from_weights_that_have_seen_a_val_photo_or_another_encoder(shop, tmp_path, capsys):
    workspace, starts = shop.workspace, tmp_path / "starts"
    fetch_start(workspace, 1, starts / "same")
    seen = SeenSplits.from_json(read_json(starts / "same" / INHERITED))
    assert seen == read_seen(shop.registry, shop.registry.resolve("1"))
    fetch_start(workspace, 2, starts / "unknown")
    save_items(workspace.photos_file, shop.items(range(2, 10), range(2)))
    fetch_start(workspace, 1, starts / "leaky")
    info = workspace.encoder / ENCODER_INFO
    write_json(info, read_json(info) | {"name": "other"})
    fetch_start(workspace, 1, starts / "other")
    assert [folder.name for folder in starts.iterdir()] == ["same"]
    said = capsys.readouterr().err
    assert all(reason in said for reason in ("does not have", "2 photos that are now in val", "another encoder"))
