"""The training loop."""

import copy
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from paracap.errors import ParacapError
from paracap.models.policy import Policy
from paracap.models.storage import new_policy
from paracap.progress import Advance, note, progress
from paracap.settings.schema import ModelSettings, TrainSettings
from paracap.training.corpus import Batch, Batches, Corpus
from paracap.training.objective import Objective
from paracap.training.rewards import TextReward
from paracap.training.validation import Validator

MAX_GRADIENT_NORM = 1.0

Figures = dict[str, float]


@dataclass(frozen=True)
class Trained:
    policy: Policy  # As it was after its best epoch.
    best_epoch: int  # Counted from 1.
    history: list[Figures]


def pick_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def train(
    corpus: Corpus,
    model: ModelSettings,
    settings: TrainSettings,
    device: torch.device,
    on_epoch: Callable[[Figures], None] = lambda figures: None,
) -> Trained:
    """Train from scratch, and keep the epoch with the best validation CIDEr."""
    _make_repeatable(settings.seed, device)
    policy = new_policy(model, corpus.shape)
    reward = TextReward(corpus.references("train"), corpus.vocabulary, settings.reward)
    objective = Objective(policy, settings, reward).to(device)
    optimiser = torch.optim.Adam(objective.parameters(), settings.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, settings.learning_rate_decay)
    batches = Batches(corpus, settings.batch_size, settings.max_tokens, device)
    validate = Validator(corpus, settings)
    if batches.cut:
        note(f"{batches.cut:,} training texts are longer than train.max_tokens, so their ends are not learned.")

    history: list[Figures] = []
    best_epoch, best_weights = 0, policy.state_dict()
    with progress("Training steps", settings.epochs * len(batches)) as advance:
        for epoch in range(settings.epochs):
            figures = {
                "epoch": epoch + 1,
                "eta": objective.eta(epoch),
                "learning_rate": optimiser.param_groups[0]["lr"],
            }
            figures |= _run_epoch(objective, optimiser, batches.shuffled(settings.seed, epoch), epoch, advance)
            figures |= validate(policy)
            schedule.step()
            if all(figures["val_cider"] >= earlier["val_cider"] for earlier in history):
                best_epoch, best_weights = epoch + 1, copy.deepcopy(policy.state_dict())
            history.append(figures)
            on_epoch(figures)
    policy.load_state_dict(best_weights)
    return Trained(policy.eval(), best_epoch, history)


def _run_epoch(
    objective: Objective, optimiser: torch.optim.Optimizer, batches: Iterable[Batch], epoch: int, advance: Advance
) -> Figures:
    """The mean of each of the objective's figures."""
    objective.train()
    seen: dict[str, list[float]] = defaultdict(list)
    for batch in batches:
        terms = objective(batch, epoch)
        if not terms["loss"].isfinite():
            raise ParacapError(f"The loss stopped being finite in epoch {epoch + 1}.", "Lower train.learning_rate.")
        optimiser.zero_grad()
        terms["loss"].backward()
        # Each network by itself, or a large gradient in the curiosity module would shrink the policy's.
        for network in objective.children():
            torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        optimiser.step()
        for name, value in terms.items():
            seen[name].append(value.item())
        advance(1)
    return {name: sum(values) / len(values) for name, values in seen.items()}


def _make_repeatable(seed: int, device: torch.device) -> None:
    torch.manual_seed(seed)
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    # Without this, the gradient of an indexed tensor is summed in whatever order the threads finish.
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
