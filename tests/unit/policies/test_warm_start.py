import tarfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from paracap.core.settings.schema import ModelSettings
from paracap.policies.base import PolicyConfig
from paracap.policies.storage import load_policy, new_policy, save_policy, warm_start
from paracap.text.vocabulary import START, Vocabulary

OLD, NEW = Vocabulary(["a", "dog", "gone", "runs"]), Vocabulary(["runs", "cat", "a", "new", "dog"])


def policy(vocabulary, **settings):
    return new_policy(PolicyConfig(ModelSettings(**{"width": 16} | settings), vocabulary, 6, 4)).eval()


def logits(model):
    """Of each shared word, after "a dog"."""
    tokens = torch.tensor([[START, *model.tokenizer.encode("a dog")]])
    hidden = model(tokens, *model.start(model.example_inputs(1)))
    return model.logits(hidden)[0, -1, model.tokenizer.encode("a dog runs")]


def test_each_word_keeps_its_weights_though_the_vocabulary_grows_shrinks_and_is_renumbered(tmp_path):
    old, new = policy(OLD), policy(NEW)
    save_policy(old, tmp_path)
    fresh = new.embed.weight[NEW.encode("cat new")].clone()
    assert not torch.allclose(logits(new), logits(old))
    assert warm_start(new, tmp_path)
    assert torch.allclose(logits(new), logits(old), atol=1e-6)
    assert torch.equal(new.embed.weight[NEW.encode("cat new")], fresh)


@pytest.mark.parametrize("change", [{"width": 24}, {"policy": "att"}, {"teb": False}, {"heads": 2}])
def test_another_network_is_left_as_it_was(tmp_path, change):
    save_policy(policy(OLD, policy="transformer"), tmp_path)
    new = policy(NEW, **{"policy": "transformer"} | change)
    before = logits(new)
    assert not warm_start(new, tmp_path)
    assert torch.equal(logits(new), before)


def test_weights_that_the_first_release_saved_load_and_warm_start(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "samples" / "0.1.0.tar.xz") as sample:
        sample.extractall(tmp_path, [it for it in sample if "/model/" in it.name], filter="data")
    folder = min(tmp_path.glob("*/mlartifacts/*/artifacts/training/*/model"))
    old = load_policy(folder)
    new = new_policy(old.config)
    assert warm_start(new, folder)
    for each in (old, new):
        torch.testing.assert_close(dict(each.state_dict()), load_file(folder / "weights.safetensors"), rtol=0, atol=0)
