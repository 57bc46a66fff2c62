"""The ONNX Runtime back end of the searches. It knows no policy, only how the three graphs name their tensors.

start:  vectors, boxes, mask -> memory.*, state.*
step:   token, rows, memory.*, state.* -> logits, attention, next.state.*   (it reads state[rows])
select: rows, memory.* -> next.memory.*   (which is memory[rows])

Memory and state never leave the device. A step sends it tokens and rows, and takes logits back.
"""

from pathlib import Path

import numpy as np

from paracap.inference.backend import Floats, Ids
from paracap.inference.encoder import Regions
from paracap.inference.manifest import SELECT_GRAPH, START_GRAPH, STEP_GRAPH
from paracap.inference.sessions import Device, Resident, Session

MEMORY, STATE, NEXT = "memory.", "state.", "next."


class Decoder:
    def __init__(self, bundle: Path, device: Device = "auto") -> None:
        self._step = Session(bundle / STEP_GRAPH, device)
        # The graphs hand each other tensors, so all must be where the first is.
        self._start = Session(bundle / START_GRAPH, self._step.device)
        self._select = Session(bundle / SELECT_GRAPH, self._step.device)
        self.provider = self._step.provider

    def begin(self, regions: Regions) -> "OnnxBackend":
        inputs = regions.named() | {"vectors": regions.vectors.astype(np.float32)}
        _, started = self._start.run(inputs, keep=self._start.outputs)
        return OnnxBackend(self._step, self._select, started, len(regions.mask))


class OnnxBackend:
    def __init__(self, step: Session, select: Session, started: Resident, photos: int) -> None:
        self._step = step
        self._select = select
        self._memory = {name: tensor for name, tensor in started.items() if name.startswith(MEMORY)}
        self._state = {name: tensor for name, tensor in started.items() if name.startswith(STATE)}
        self._next_state = [NEXT + name for name in self._state]
        self._photo = np.arange(photos)

    def step(self, tokens: Ids, parent_rows: Ids) -> Floats:
        return self._advance(tokens, parent_rows, "logits")

    def attention(self, tokens: Ids, parent_rows: Ids) -> Floats:
        """The same step, for its weights over the regions, [rows, regions]."""
        return self._advance(tokens, parent_rows, "attention")

    def _advance(self, tokens: Ids, parent_rows: Ids, output: str) -> Floats:
        photo = self._photo[parent_rows]
        # Memory is large and is the same for all of a photo's rows, so a beam that only reorders need not copy it.
        if not np.array_equal(photo, self._photo):
            _, memory = self._select.run({"rows": parent_rows, **self._memory}, keep=self._select.outputs)
            self._memory, self._photo = _as_inputs(memory), photo
        inputs = {"token": tokens, "rows": parent_rows, **self._memory, **self._state}
        (fetched,), state = self._step.run(inputs, fetch=[output], keep=self._next_state)
        self._state = _as_inputs(state)
        return fetched


def _as_inputs(outputs: Resident) -> Resident:
    return {name.removeprefix(NEXT): tensor for name, tensor in outputs.items()}
