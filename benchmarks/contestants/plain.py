"""paracap's Up-Down as a textbook would write it: `nn.LSTMCell`, fp32, and every row run to the batch's longest."""

import math
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from contestants.workload import REPEAT_PENALTY, WIDTH, Job, Workload, paced
from paracap.policies.base import Tensors
from paracap.text.vocabulary import END, NEVER_WRITTEN, PAD, START
from paracap.training.rewards import TextReward

State = tuple[Tensor, ...]


class PlainUpDown(nn.Module):
    """Takes its weights from paracap's policy, and checks that it then computes the same."""

    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.parts = parts = work.policy().eval()
        inputs = work.inputs(slice(2), torch.device("cpu"))
        self.visual, self.language = nn.LSTMCell(4 * WIDTH, WIDTH), nn.LSTMCell(2 * WIDTH, WIDTH)
        with torch.no_grad():
            from_language, from_visual = parts.visual_gates.weight.chunk(2, dim=1)
            self.visual.weight_ih[:] = torch.cat([from_language, parts.photo_gates.weight, parts.word_gates.weight], 1)
            self.visual.weight_hh[:], self.visual.bias_ih[:] = from_visual, parts.photo_gates.bias
            self.language.weight_ih[:], self.language.weight_hh[:] = parts.language_gates.weight.split(2 * WIDTH, 1)
            self.language.bias_ih[:] = parts.language_gates.bias
            self.visual.bias_hh[:] = self.language.bias_hh[:] = 0
            tokens = work.tokens(slice(2))[:, :5]
            expected = parts.logits(parts(tokens, *parts.start(inputs)))
            torch.testing.assert_close(self(parts.encode(inputs), tokens), expected, atol=1e-4, rtol=0)
        del parts.visual_gates, parts.photo_gates, parts.word_gates, parts.language_gates
        self.to(work.hardware.device)

    def step(self, token: Tensor, encoded: Tensors, memory: Tensors, state: State) -> tuple[Tensor, State]:
        word = self.parts.dropout(self.parts.embed(token))
        visual = self.visual(torch.cat([state[2], encoded["photo"], word], dim=1), state[:2])
        attended, _ = self.parts.attention(visual[0], memory)
        language = self.language(torch.cat([attended, visual[0]], dim=1), state[2:])
        return self.parts.output(language[0]), (*visual, *language)

    def begin(self, encoded: Tensors) -> tuple[Tensors, State]:
        return self.parts.attention.init_memory(encoded), (torch.zeros_like(encoded["pooled"]),) * 4

    def forward(self, encoded: Tensors, tokens: Tensor) -> Tensor:
        (memory, state), logits = self.begin(encoded), []
        for token in tokens.T:
            step_logits, state = self.step(token, encoded, memory, state)
            logits.append(step_logits)
        return torch.stack(logits, dim=1)

    def write(
        self, encoded: Tensors, lengths: Tensor, sample: bool = False, penalty: float = 0
    ) -> tuple[Tensor, Tensor]:
        """Tokens and their log-probabilities, each [B, T]."""
        memory, state = self.begin(encoded)
        tokens, chosen = torch.full_like(lengths, START).unsqueeze(1), []
        ended = torch.zeros_like(lengths, dtype=torch.bool)
        while not ended.all():
            logits, state = self.step(tokens[:, -1], encoded, memory, state)
            log_probs = _filtered(logits, tokens, lengths, penalty)
            token = torch.multinomial(log_probs.exp(), 1) if sample else log_probs.argmax(1, keepdim=True)
            chosen.append(log_probs.gather(1, token))
            tokens = torch.cat([tokens, token.masked_fill(ended.unsqueeze(1), PAD)], dim=1)
            ended = ended | (tokens[:, -1] == END)
        return tokens[:, 1:], torch.cat(chosen, dim=1)

    def search(self, encoded: Tensors, lengths: Tensor, beam: int) -> Tensor:
        photos = len(lengths)
        encoded = {name: it.repeat_interleave(beam, 0) for name, it in encoded.items()}
        lengths = lengths.repeat_interleave(beam)
        (memory, state), tokens = self.begin(encoded), torch.full_like(lengths, START).unsqueeze(1)
        totals = encoded["pooled"].new_tensor([0] + [-math.inf] * (beam - 1)).repeat(photos)
        first_rows = beam * torch.arange(photos, device=lengths.device).unsqueeze(1)
        while not (tokens == END).any(1).all():
            logits, state = self.step(tokens[:, -1], encoded, memory, state)
            log_probs = _filtered(logits, tokens, lengths, REPEAT_PENALTY)
            best, cells = (totals.unsqueeze(1) + log_probs).view(photos, -1).topk(beam)
            rows, totals = (first_rows + cells // logits.shape[1]).flatten(), best.flatten()
            tokens = torch.cat([tokens[rows], (cells % logits.shape[1]).view(-1, 1)], dim=1)
            state = tuple(it[rows] for it in state)
        return tokens[::beam, 1:]


def _filtered(logits: Tensor, tokens: Tensor, lengths: Tensor, penalty: float) -> Tensor:
    logits = paced(logits, (lengths < tokens.shape[1]).unsqueeze(1), END)
    logits[:, NEVER_WRITTEN] = -math.inf
    if penalty:
        same_start = (tokens[:, :-2] == tokens[:, -2:-1]) & (tokens[:, 1:-1] == tokens[:, -1:])
        logits = logits.scatter_add(1, tokens[:, 2:], same_start * (-penalty * math.log(2)))
    return logits.log_softmax(1)


def imitation(work: Workload) -> Job:
    def loss(model: PlainUpDown, encoded: Tensors, batch: slice) -> Tensor:
        tokens = work.tokens(batch).to(work.hardware.device)
        return F.cross_entropy(model(encoded, tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten(), ignore_index=PAD)

    return _training(work, loss)


def self_critical(work: Workload) -> Job:
    reward = TextReward(work.corpus.items, work.corpus.vocabulary, {"cider": 1.0})

    def loss(model: PlainUpDown, encoded: Tensors, batch: slice) -> Tensor:
        lengths, photos = work.lengths[batch].to(work.hardware.device), range(batch.start, batch.stop)
        with torch.no_grad():
            baseline, _ = model.eval().write(encoded, lengths)
        tokens, log_probs = model.train().write(encoded, lengths, sample=True)
        fields = [work.corpus.items[row].fields for row in photos]
        sampled, greedy = (reward(photos, it, fields).paragraphs for it in (tokens, baseline))
        advantages = (sampled - greedy).to(lengths.device)
        return -(advantages.unsqueeze(1) * log_probs)[tokens != PAD].mean()

    return _training(work, loss)


def greedy(work: Workload) -> Job:
    return _decoding(work, lambda model, encoded, lengths: model.write(encoded, lengths, penalty=REPEAT_PENALTY)[0])


def beam(work: Workload) -> Job:
    return _decoding(work, lambda model, encoded, lengths: model.search(encoded, lengths, beam=2))


def _training(work: Workload, loss: Callable[[PlainUpDown, Tensors, slice], Tensor]) -> Job:
    model, device = PlainUpDown(work).train(), work.hardware.device
    optimiser = torch.optim.Adam(model.parameters(), 5e-4)
    photos = [work.inputs(batch, device) for batch in work.batches]
    bank = torch.tensor(work.corpus.bank, device=device)

    def job() -> Iterator[None]:
        for batch, regions in zip(work.batches, photos, strict=True):
            optimiser.zero_grad()
            encoded = model.parts.encode(regions)
            torch.autograd.backward(loss(model, encoded, batch) + F.l1_loss(encoded["teb"], bank[batch]))
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            yield None

    return job


def _decoding(work: Workload, decode: Callable[[PlainUpDown, Tensors, Tensor], Tensor]) -> Job:
    model, device = PlainUpDown(work).eval(), work.hardware.device
    photos = [work.inputs(batch, device) for batch in work.batches]

    def job() -> Iterator[None]:
        for batch, regions in zip(work.batches, photos, strict=True):
            with torch.no_grad():
                tokens = decode(model, model.parts.encode(regions), work.lengths[batch].to(device))
            work.check_lengths(batch, [row.index(END) for row in tokens.tolist()])
            yield None

    return job
