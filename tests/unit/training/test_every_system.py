"""Every policy under every objective, and from training to ONNX."""

import numpy as np
import pytest
import torch

from paracap.core.settings.schema import ComputeSettings, DecodeSettings, ModelSettings, TrainSettings
from paracap.export.decoder import export_decoder
from paracap.inference.filters import standard_filters
from paracap.inference.onnx_backend import Decoder
from paracap.inference.search import search
from paracap.policies.backend import TorchBackend
from paracap.policies.base import as_tensors
from paracap.policies.storage import POLICIES, new_policy
from paracap.text.vocabulary import END, START
from paracap.training.hardware import find_hardware
from paracap.training.loop import train
from paracap.training.recipes import RECIPES

MAX_TOKENS = 10


@torch.no_grad()
def greedy_without_a_cache(policy, regions):
    """The likeliest word each time, with the whole paragraph read again for it."""
    tokens, started = [START], policy.start(*as_tensors(regions, torch.device("cpu")))
    while len(tokens) <= MAX_TOKENS and tokens[-1] != END:
        logits = policy.logits(policy(torch.tensor([tokens]), *started)[:, -1]).numpy()
        for logit_filter in standard_filters(2.0):
            logit_filter.apply(logits, np.array([tokens[1:]], dtype=np.int64))
        tokens.append(int(logits.argmax()))
    return [token for token in tokens if token > END]


def written(backend, beam):
    found = search(backend, 4, DecodeSettings(beam=beam, max_tokens=MAX_TOKENS))
    return [list(candidates[0].tokens) for candidates in found]


@pytest.mark.parametrize("objective", RECIPES)
@pytest.mark.parametrize("policy_name", POLICIES)
def test_it_trains_and_decodes(corpus, tmp_path, policy_name, objective):
    model = ModelSettings(policy=policy_name, width=16, layers=1)
    settings = TrainSettings(objective=objective, epochs=3, warm_up_epochs=2, learning_rate=0.02, max_tokens=MAX_TOKENS)
    trained = train(corpus, model, settings, find_hardware(ComputeSettings()))
    policy, regions = trained.policy.cpu(), corpus.regions.take(corpus.rows("val")[:4])
    assert ("loss_rl" in trained.history[-1]) == (objective != "xe")
    torch.manual_seed(settings.seed)
    assert not torch.equal(policy.embed.weight, new_policy(model, corpus.shape).embed.weight)

    greedy = [greedy_without_a_cache(policy, regions.take([row])) for row in range(4)]
    assert written(TorchBackend(policy, regions), beam=1) == greedy

    # An export takes seconds, and the objective changes only the weights that go into it.
    if objective == "crl":
        export_decoder(policy, tmp_path)
        exported = Decoder(tmp_path, "cpu")
        assert written(exported.begin(regions), beam=1) == greedy
        assert written(TorchBackend(policy, regions), beam=3) == written(exported.begin(regions), beam=3)
