"""Training on what reviewers struck out."""

import math
from dataclasses import replace

import pytest
import torch

from paracap.core.items import Text
from paracap.core.settings.schema import ModelSettings, TrainSettings
from paracap.training.engine import Engine
from paracap.training.fast.engines import fastest_engine
from paracap.training.hardware import CPU
from paracap.training.recipes import phase_of
from paracap.training.trainer import Trainer
from paracap.training.unlikelihood import drafts_of, struck_out, unlikelihood_loss

DRAFT = "A red tent stands here."  # Of the first kind of photo, whose text is "A red car stands here."


def edited(corpus, rows):
    def edit(item):
        return replace(item, texts=(Text(item.references[0], status="edited", draft=DRAFT),))

    return replace(corpus, items=[edit(item) if row in rows else item for row, item in enumerate(corpus.items)])


def trainer_of(corpus, engine=Engine, **settings):
    torch.manual_seed(0)
    policy = corpus.new_policy(ModelSettings(width=16, dropout=0, teb=False))
    return Trainer(engine(policy, CPU), corpus, TrainSettings(**{"objective": "xe", "max_tokens": 10} | settings))


def test_the_loss_is_the_log_of_what_is_left_for_other_tokens():
    logits = torch.tensor([[4.0, 2, 2], [1, 1, 6]]).log()
    assert unlikelihood_loss(logits, torch.tensor([0, 2])).item() == pytest.approx(math.log(2) + math.log(4))
    assert unlikelihood_loss(torch.tensor([[99.0, 0]]), torch.tensor([0])).isfinite()


def test_only_tokens_that_the_correction_lacks_are_struck():
    drafts, corrected = torch.tensor([[1, 5, 6, 7, 2], [1, 8, 2, 0, 0]]), torch.tensor([[1, 7, 5, 2], [1, 6, 2, 0]])
    assert struck_out(drafts, corrected, pad=0).tolist() == [[0, 0, 6, 0, 0], [0, 8, 0, 0, 0]]


def test_every_draft_is_read_in_few_shapes():
    drafts = torch.tensor([[0, 0, 0], [1, 5, 0], [0, 0, 0], [1, 6, 0], [1, 7, 0]])
    rows, tokens = drafts_of(drafts, pad=0)
    assert (rows.tolist(), tokens.tolist()) == ([1, 3, 4, 0], [[1, 5], [1, 6], [1, 7], [0, 0]])


@pytest.mark.parametrize("engine", [Engine, fastest_engine])
@pytest.mark.parametrize("objective", ["xe", "crl"])
def test_a_batch_with_no_draft_has_the_term_and_pays_nothing(corpus, engine, objective):
    trainer = trainer_of(edited(corpus, [0]), engine, objective=objective, batch_size=32)
    phase = phase_of(0, trainer.objective.settings)
    losses = {0 in it.items: trainer.step(it, phase)["loss_unlikelihood"] for it in trainer.batches.shuffled(0)}
    assert losses[False] == 0 < losses[True]


def test_the_parts_of_a_batch_add_up_to_the_whole(corpus):
    trainer = trainer_of(edited(corpus, range(0, 64, 4)), batch_size=64)
    batch, phase = next(trainer.batches.shuffled(0)), phase_of(0, trainer.objective.settings)
    parts = [batch.part(slice(first, first + 16), corpus.vocabulary.special.pad) for first in range(0, 64, 16)]
    whole, *shares = (trainer.objective(it, phase)["loss_unlikelihood"].item() for it in (batch, *parts))
    assert sum(shares) / 4 == pytest.approx(whole, rel=1e-5)


def test_struck_words_become_less_likely_than_the_corrected_text_alone_makes_them(corpus):
    # Half of that kind's texts make the mistake, so it has a probability of 1/2. The reviews should bring it to 2/5.
    items = [replace(it, texts=(Text(DRAFT),)) if row in range(4, 64, 8) else it for row, it in enumerate(corpus.items)]
    corpus = replace(corpus, items=items)
    reviewed = edited(corpus, range(0, 64, 8))

    def loss_after_training_on(data):
        trainer = trainer_of(data, learning_rate=0.02, batch_size=64)
        phase = phase_of(0, trainer.objective.settings)
        for epoch in range(40):
            for batch in trainer.batches.shuffled(epoch):
                trainer.step(batch, phase)
        every_draft = next(trainer_of(reviewed, batch_size=64).batches.shuffled(0))
        return trainer.objective(every_draft, phase)["loss_unlikelihood"].item()

    assert loss_after_training_on(reviewed) < 0.85 * loss_after_training_on(corpus)
