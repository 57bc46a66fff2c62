import torch

from paracap.core.settings.schema import ModelSettings
from paracap.policies.base import Shape
from paracap.policies.storage import new_policy
from paracap.text.vocabulary import START, Vocabulary
from paracap.training.warm_start import Ancestor

OLD, NEW = Vocabulary(["a", "dog", "gone", "runs"]), Vocabulary(["runs", "cat", "a", "new", "dog"])


def policy(vocabulary, **settings):
    return new_policy(ModelSettings(**{"width": 16} | settings), Shape(len(vocabulary), 6, 4)).eval()


def odds(model, vocabulary):
    """Of each shared word, after "a dog"."""
    torch.manual_seed(0)
    memory, state = model.start(torch.rand(1, 3, 6), torch.rand(1, 3, 4), torch.ones(1, 3, dtype=torch.bool))
    for token in (START, *vocabulary.encode("a dog")):
        logits, state, _ = model.step(torch.tensor([token]), memory, state)
    return logits[0, vocabulary.encode("a dog runs")]


def test_each_word_keeps_its_weights_though_the_vocabulary_grows_shrinks_and_is_renumbered():
    old, heir = policy(OLD), policy(NEW)
    fresh = heir.embed.weight[NEW.encode("cat new")].clone()
    assert not torch.allclose(odds(heir, NEW), odds(old, OLD))
    assert Ancestor(old, OLD).pass_on(heir, NEW)
    assert torch.allclose(odds(heir, NEW), odds(old, OLD), atol=1e-6)
    assert torch.equal(heir.embed.weight[NEW.encode("cat new")], fresh)


def test_another_network_is_left_as_it_was():
    for heir in (policy(NEW, width=24), policy(NEW, policy="att"), policy(NEW, teb=False)):
        before = odds(heir, NEW)
        assert not Ancestor(policy(OLD), OLD).pass_on(heir, NEW)
        assert torch.equal(odds(heir, NEW), before)
