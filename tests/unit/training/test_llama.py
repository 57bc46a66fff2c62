"""The pretrained policy's engine for a CPU, against transformers' and peft's own layers."""

from dataclasses import replace

import pytest
import torch
from catalogue import catalogue

from paracap.core.items import Text
from paracap.core.settings.schema import ComputeSettings, ModelSettings, TrainSettings
from paracap.policies import pretrained
from paracap.policies.base import Policy
from paracap.text.vocabulary import END
from paracap.training import llama, trainer
from paracap.training.hardware import CPU, Hardware, cpu_has_bf16, cpu_has_int8, find_hardware
from paracap.training.llama import LlamaEngine
from paracap.training.loop import engine_for
from paracap.training.objective import kl_loss
from paracap.training.parity import LIMITS, compare_with_plain
from paracap.training.recipes import phase_of

needs_bf16 = pytest.mark.skipif(not cpu_has_bf16(), reason="The CPU has no bf16.")
needs_int8 = pytest.mark.skipif(not cpu_has_int8(), reason="The CPU has no AVX2.")
BF16, INT8 = pytest.param(torch.bfloat16, marks=needs_bf16), replace(CPU, int8=True)


@torch.no_grad()
def new_policy(corpus, base):
    """Its adapters and norms have effects from the start, and its samples end at many lengths."""
    torch.manual_seed(0)
    policy = corpus.new_policy(ModelSettings(policy="pretrained", base=str(base), prompt="Say.", width=16, rank=8))
    for name, weights in policy.named_parameters():
        if "lora_B" in name or "norm" in name:
            weights += 0.1 * torch.randn_like(weights)
    policy.output.bias[END] += 3
    return policy


def first_eight(corpus):
    """The third has a draft, so that some rows of a batch are blank, and the first has a short text."""
    items = [it for it in corpus.items if it.split == "train"][:8]
    items[0] = replace(items[0], texts=(Text("A car."),))
    items[2] = replace(items[2], texts=(Text(items[2].references[0], status="edited", draft="That tent is yellow."),))
    return replace(corpus, items=items)


@pytest.mark.parametrize("dtype", [torch.float32, BF16])
@pytest.mark.parametrize(("objective", "has_gaps"), [("xe", False), ("crl", True), ("scst", False)])
def test_it_samples_and_learns_as_the_plain_layers_do(vlm_corpus, tiny_vlm, objective, has_gaps, dtype, monkeypatch):
    monkeypatch.setattr(trainer, "PARAGRAPHS_AT_ONCE", 100)  # The plain side takes each batch whole.
    monkeypatch.setattr(llama, "TOKEN_MULTIPLE", 4)  # Or so few tokens would keep all their padding.
    corpus = first_eight(catalogue() if has_gaps else vlm_corpus)
    policy = new_policy(corpus, tiny_vlm)
    settings = TrainSettings(
        objective=objective, warm_up_epochs=0, batch_size=4, max_tokens=16, fine_tune_rate=0.002, kl_weight=0.5
    )
    engine = engine_for(policy, Hardware(CPU.device, dtype))
    assert (type(engine), policy.has_gaps) == (LlamaEngine, has_gaps)
    found = compare_with_plain(engine, corpus, settings)
    # Among 300 about equally likely tokens, rounding often moves a draw to the next. The test below covers that.
    assert found.within(LIMITS[dtype] if dtype == torch.float32 else LIMITS[dtype]._replace(words=1)), found


@needs_int8
def test_in_8_bits_its_gradient_is_nearly_the_same(vlm_corpus, tiny_vlm):
    def gradient(hardware):
        learner = trainer.Trainer(engine_for(policy, hardware), corpus, settings)
        learner.backward(next(iter(learner.batches.shuffled(0))), phase_of(0, settings))
        return torch.cat([it.grad.flatten() for it in policy.parameters() if it.grad is not None])

    corpus, settings = first_eight(vlm_corpus), TrainSettings(objective="xe", batch_size=4)
    policy = new_policy(corpus, tiny_vlm).eval()
    exact, rounded = gradient(CPU), gradient(INT8)
    assert 0.001 < (rounded - exact).norm() / exact.norm() < 0.1


@pytest.mark.parametrize(
    ("precision", "tunes_a_base", "has_bf16", "expected"),
    [
        ("auto", True, False, "the CPU in fp32 and int8"),
        ("auto", True, True, "the CPU in bf16"),
        ("auto", False, False, "the CPU in fp32"),
        ("fp32", True, False, "the CPU in fp32"),
    ],
)
def test_only_a_base_runs_in_8_bits_and_never_against_the_settings(
    precision, tunes_a_base, has_bf16, expected, monkeypatch
):
    for name, answer in {"gpu_count": 0, "cpu_has_bf16": has_bf16, "cpu_has_int8": True}.items():
        monkeypatch.setattr(f"paracap.training.hardware.{name}", lambda answer=answer: answer)
    assert str(find_hardware(ComputeSettings(precision=precision), tunes_a_base=tunes_a_base)) == expected


@pytest.mark.parametrize(
    ("hardware", "limit"),
    [
        pytest.param(Hardware(CPU.device, torch.bfloat16), 1e-3, marks=needs_bf16),
        pytest.param(INT8, 3e-3, marks=needs_int8),
    ],
)
@torch.no_grad()
def test_in_fewer_bits_it_samples_with_nearly_the_same_probabilities(vlm_corpus, tiny_vlm, hardware, limit):
    def stepped():
        memory, state = policy.start({"vectors": torch.tensor(vlm_corpus.regions.vectors[:3]).float()})
        for token in torch.arange(4, 40).view(-1, 3):
            logits, state, _ = policy.next_logits(token, memory, state)
            yield logits.float()

    policy = new_policy(vlm_corpus, tiny_vlm)
    with engine_for(policy, hardware).running(policy):
        rounded = torch.cat([*stepped()])
    assert 0 < kl_loss(rounded, torch.cat([*stepped()]).log_softmax(1)) < limit


def test_a_language_model_of_another_kind_keeps_its_own_layers(vlm_corpus, tiny_vlm):
    policy = new_policy(vlm_corpus, tiny_vlm)
    policy.language_model.config.model_type = "qwen3"
    assert not isinstance(engine_for(policy, CPU), LlamaEngine)


def test_cross_entropy_is_the_same_a_few_tokens_at_a_time(vlm_corpus, tiny_vlm, monkeypatch):
    monkeypatch.setattr(pretrained, "LOGITS_AT_ONCE", 4)
    policy = new_policy(vlm_corpus, tiny_vlm)
    given = torch.randn(11, policy.state_width), torch.arange(4, 15)
    torch.testing.assert_close(policy.text_losses(*given)["xe"].value, Policy.text_losses(policy, *given)["xe"].value)
