"""The ONNX Runtime back end of the searches. It knows no policy, only how the two graphs name their tensors.

start: vectors, boxes, mask -> memory.*, state.*
step:  token, memory.*, state.* -> logits, attention, next.state.*
"""

from pathlib import Path
from typing import Any

import numpy as np

from paracap.decoding.backend import Floats, Ids
from paracap.runtime.encoder import Regions
from paracap.runtime.manifest import START_GRAPH, STEP_GRAPH
from paracap.runtime.sessions import open_session

MEMORY, STATE, NEXT = "memory.", "state.", "next."


class Decoder:
    def __init__(self, bundle: Path) -> None:
        self._start = open_session(bundle / START_GRAPH)
        self._step = open_session(bundle / STEP_GRAPH)

    def begin(self, regions: Regions) -> "OnnxBackend":
        inputs = {"vectors": regions.vectors.astype(np.float32), "boxes": regions.boxes, "mask": regions.mask}
        names = [output.name for output in self._start.get_outputs()]
        return OnnxBackend(self._step, dict(zip(names, self._start.run(names, inputs), strict=True)))


class OnnxBackend:
    def __init__(self, step: Any, started: dict[str, Any]) -> None:
        self._step = step
        self._memory = {name: tensor for name, tensor in started.items() if name.startswith(MEMORY)}
        self._state = {name: tensor for name, tensor in started.items() if name.startswith(STATE)}
        self._outputs = ["logits", *(NEXT + name for name in self._state)]
        self._photo = np.arange(len(next(iter(started.values()))))

    def step(self, tokens: Ids, parent_rows: Ids) -> Floats:
        photo = self._photo[parent_rows]
        # Memory is large and is the same for all of a photo's rows, so a beam that only reorders need not copy it.
        if not np.array_equal(photo, self._photo):
            self._memory = {name: tensor[parent_rows] for name, tensor in self._memory.items()}
            self._photo = photo
        state = {name: tensor[parent_rows] for name, tensor in self._state.items()}
        logits, *next_state = self._step.run(self._outputs, {"token": tokens, **self._memory, **state})
        self._state = dict(zip(self._state, next_state, strict=True))
        return logits
