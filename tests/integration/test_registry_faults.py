"""Registering, when it is cut off or its files are damaged. The registry reads only a bundle's checksums."""

import pytest

from paracap.core.errors import ParacapError
from paracap.core.files import remove, write_json, write_text
from paracap.core.settings.schema import DecodeSettings
from paracap.inference import manifest
from paracap.pipeline.scaffold import create_workspace
from paracap.registry.client import connect
from paracap.registry.versions import Registry

FILES = (manifest.ENCODER_GRAPH, manifest.START_GRAPH, manifest.STEP_GRAPH, manifest.SELECT_GRAPH, manifest.VOCABULARY)


def register(registry, beam):
    bundle, client = registry.workspace.bundle, registry.client
    for name in FILES:
        write_text(bundle / name, name)
    write_text(bundle / "requirements.txt", "numpy\n")
    preprocessing = manifest.Preprocessing(size=8, mean=(0,), std=(1,))
    encoder = manifest.OnnxInfo(name="none", revision=None, preprocessing=preprocessing, graph_digest="")
    manifest.write_manifest(bundle, "updown", encoder, DecodeSettings(beam=beam))
    registry.register(client.create_run(client.get_experiment_by_name("test").experiment_id).info.run_id)


@pytest.fixture
def registry(tmp_path):
    workspace = create_workspace(tmp_path / "shop", "demo", None, None)
    for name in ("metrics.json", "details.json"):
        write_json(workspace.reports / name, {})
    with connect(workspace) as client:
        client.create_experiment("test", workspace.mlflow_artifacts.as_uri())
        yield Registry(client, workspace)


def aliases(registry):
    return [version.aliases for version in registry.versions()]


def test_a_version_that_was_cut_off_before_its_alias_gets_it_once(registry, monkeypatch):
    def ctrl_c(*arguments):
        raise KeyboardInterrupt

    register(registry, beam=1)
    registry.client.set_registered_model_alias(registry.name, "champion", "1")
    with monkeypatch.context() as patch:
        patch.setattr(registry.client, "set_registered_model_alias", ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            register(registry, beam=2)
    register(registry, beam=2)
    assert aliases(registry) == [["champion"], ["challenger"]]
    registry.client.delete_registered_model_alias(registry.name, "challenger")
    register(registry, beam=2)
    assert aliases(registry) == [["champion"], []]


def test_a_damaged_version_is_replaced_and_a_damaged_bundle_is_not_registered(registry, capsys):
    register(registry, beam=1)
    stored = registry.fetch_bundle(registry.resolve("1"))
    for damage in (lambda: (stored / FILES[0]).write_text("damaged"), lambda: remove(stored)):
        damage()
        register(registry, beam=1)
        assert "have been replaced" in capsys.readouterr().err
        assert (stored / FILES[0]).read_text() == FILES[0]

    manifest.write_manifest(registry.workspace.bundle, "fc", manifest.read_manifest(stored).encoder, DecodeSettings())
    (registry.workspace.bundle / FILES[1]).write_text("damaged")
    with pytest.raises(ParacapError, match="does not match its checksum"):
        registry.register("unused")
    assert aliases(registry) == [["challenger"]]
