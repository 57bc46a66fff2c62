"""All that training needs to carry on after an epoch, in one safetensors file.

No random state is kept, because the seed and the epoch's number decide every draw.
"""

import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load, save

from paracap.core.files import replacing
from paracap.core.progress import note
from paracap.policies.base import Tensors
from paracap.training.learner import Learner

CHECKPOINT_FORMAT = b"paracap checkpoint 1\n"

Figures = dict[str, float]


@dataclass
class Course:
    """How training has gone so far."""

    history: list[Figures] = field(default_factory=list)
    # Apart from the history, which must be the same from run to run.
    times: list[Figures] = field(default_factory=list)
    best_epoch: int = 0  # Counted from 1.
    best_weights: Tensors = field(default_factory=dict)


class Checkpoint:
    """The caller names the file after the settings and the data, so that no other job's is ever read."""

    def __init__(self, file: Path) -> None:
        self.file = file

    def save(self, learner: Learner, course: Course) -> None:
        if not learner.objective.team.leads:
            return
        notes = [course.history, course.times, course.best_epoch, learner.scaler.state_dict()]
        tensors = {"notes": torch.frombuffer(bytearray(json.dumps(notes).encode()), dtype=torch.uint8)}
        tensors |= _under("weights", learner.objective.state_dict()) | _under("best", course.best_weights)
        for name, weights in learner.objective.named_parameters():
            tensors |= _under(f"adam/{name}", learner.optimiser.state.get(weights, {}))
        content = save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
        with replacing(self.file) as draft, draft.open("wb") as file:
            file.writelines([_heading(content), content])
            file.flush()
            os.fsync(file.fileno())  # Or a power cut could cost both this checkpoint and the last.

    def restore(self, learner: Learner) -> Course:
        """Put the learner back as it was. Without a sound file it is left alone, and the course is empty."""
        objective, team = learner.objective, learner.objective.team
        # Only the first machine has the file.
        content = team.gather([self._read() if team.leads else None])[0]
        if content is None:
            return Course()
        tensors = load(content)
        history, times, best_epoch, scaler = json.loads(tensors["notes"].numpy().tobytes())
        # A warm-up's checkpoint has no curiosity networks, since they would not have learned anything yet.
        objective.load_state_dict(objective.state_dict() | _within("weights", tensors))
        for name, weights in objective.named_parameters():
            if moments := _within(f"adam/{name}", tensors):
                learner.optimiser.state[weights] = {key: it.to(weights.device) for key, it in moments.items()}
        if scaler:
            learner.scaler.load_state_dict(scaler)
        return Course(history, times, best_epoch, _within("best", tensors))

    def _read(self) -> bytes | None:
        if not self.file.exists():
            return None
        with self.file.open("rb") as file:
            heading, content = file.read(len(_heading(b""))), file.read()
        if heading == _heading(content):
            return content
        note(f"The checkpoint {self.file} is damaged or of another format, so training starts again.")
        return None


def _heading(content: bytes) -> bytes:
    return CHECKPOINT_FORMAT + hashlib.sha256(content).digest()


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _within(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(f"{prefix}/"): it for name, it in tensors.items() if name.startswith(f"{prefix}/")}
