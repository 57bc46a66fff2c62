"""The training loop."""

import copy
import os
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch

from paracap.core.errors import ParacapError
from paracap.core.progress import Advance, note, progress
from paracap.core.settings.schema import ModelSettings, TrainSettings
from paracap.policies.base import Policy
from paracap.policies.storage import new_policy
from paracap.training.batches import Batch, Batches
from paracap.training.checkpoint import Checkpoint, Course, Figures
from paracap.training.corpus import Corpus
from paracap.training.engines import fastest_engine
from paracap.training.feed import Feed
from paracap.training.hardware import Hardware, advising_on_memory
from paracap.training.learner import Learner
from paracap.training.objective import Objective
from paracap.training.process_group import ALONE, Team
from paracap.training.recipes import Phase, phase_of
from paracap.training.rewards import TextReward
from paracap.training.validation import Validator
from paracap.training.warm_start import Ancestor

# To look at the loss is to wait for a card, so it is done only this often.
STEPS_BETWEEN_CHECKS = 100


@dataclass(frozen=True)
class Trained:
    policy: Policy  # As it was after its best epoch.
    best_epoch: int  # Counted from 1.
    history: list[Figures]
    times: list[Figures]  # Of each epoch, with its validation.


@advising_on_memory()
def train(
    corpus: Corpus,
    model: ModelSettings,
    settings: TrainSettings,
    hardware: Hardware,
    team: Team = ALONE,
    on_epoch: Callable[[Figures], None] = lambda figures: None,
    checkpoint: Checkpoint | None = None,
    ancestor: Ancestor | None = None,
) -> Trained:
    """Train from scratch or from the checkpoint, and keep the epoch on true pairs with the best validation CIDEr."""
    corpus = corpus.in_tokens_of(model)
    make_repeatable(settings.seed, hardware)
    policy = new_policy(model, corpus.shape)
    if ancestor and not ancestor.pass_on(policy, corpus.vocabulary) and team.leads:
        note("The network of train.start_from has other sizes than this one, so training starts from scratch.")
    engine, feed = fastest_engine(policy, hardware), Feed(corpus, hardware.device)
    reward = TextReward(corpus.photos_of("train"), corpus.vocabulary, settings.reward)
    policy.study(corpus.training_regions(), corpus.references("train"))
    learner = Learner(Objective(engine, settings, reward, team))
    batches = Batches(corpus, settings, feed, team)
    validate = Validator(corpus, settings, engine, feed, team)
    course = checkpoint.restore(learner) if checkpoint else Course()
    done = len(course.history)
    if team.leads and batches.cut:
        note(f"{batches.cut:,} training texts are longer than train.max_tokens, so their ends are not learned.")
    if team.leads and done:
        note(f"Carrying on after epoch {done}.")

    steps = sum(map(batches.steps, range(done, settings.epochs)))
    with progress("Training steps", steps) if team.leads else nullcontext(lambda count: None) as advance:
        for epoch in range(done, settings.epochs):
            wall, cpu = time.perf_counter(), time.process_time()
            # The processes start from the same weights, but must not drop the same units.
            torch.manual_seed(int(np.random.SeedSequence([settings.seed, epoch, team.rank]).generate_state(1)[0]))
            phase = phase_of(epoch, settings)
            figures: Figures = {"epoch": epoch + 1, "step": sum(map(batches.steps, range(epoch + 1)))}
            figures |= {"eta": phase.eta, "learning_rate": phase.learning_rate}
            figures |= _run_epoch(learner, batches.shuffled(epoch), phase, epoch, advance) | validate()
            # An epoch of borrowed photos can win by its paragraphs' length alone, so any later one replaces it.
            rivals = course.history[settings.unpaired_epochs if corpus.unpaired else 0 :]
            if all(figures["val_cider"] >= earlier["val_cider"] for earlier in rivals):
                course.best_epoch, course.best_weights = epoch + 1, copy.deepcopy(policy.state_dict())
            course.history.append(figures)
            course.times.append({"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu})
            # In this order a stop between the two repeats a report, and never loses one.
            on_epoch(figures | course.times[-1])
            if checkpoint:
                checkpoint.save(learner, course)
    policy.load_state_dict(course.best_weights)
    return Trained(policy.eval(), course.best_epoch, course.history, course.times)


def _run_epoch(learner: Learner, batches: Iterable[Batch], phase: Phase, epoch: int, advance: Advance) -> Figures:
    """The mean of each of the objective's figures."""
    totals = torch.zeros(())

    def means() -> Figures:
        figures = learner.objective.team.average(totals / steps)
        if not figures.isfinite().all():
            rate = "learning_rate" if phase.imitates else "fine_tune_rate"
            raise ParacapError(f"The loss stopped being finite in epoch {epoch + 1}.", f"Lower train.{rate}.")
        return dict(zip(terms, figures.tolist(), strict=True))

    for steps, batch in enumerate(batches, 1):
        terms = learner.step(batch, phase)
        totals = torch.stack(list(terms.values())) + totals
        if steps % STEPS_BETWEEN_CHECKS == 0:
            means()
        advance(1)
    return means()


def make_repeatable(seed: int, hardware: Hardware) -> None:
    torch.manual_seed(seed)
    if hardware.on_card:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    # Without this, the gradient of an indexed tensor is summed in whatever order the threads finish.
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
