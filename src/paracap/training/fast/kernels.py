"""Compiled loops for the CPU: an LSTM cell and additive attention, each forwards and backwards.

PyTorch would pass over the data once an operation, and its tanh alone can cost more than a step's matrix products.
All arrays are contiguous float32. A name that starts with `d_` is the loss's gradient with respect to the rest of it.
"""

from functools import partial

import numpy as np

from paracap.core.jit import compiled

# Sums may be reordered, so that they use vector instructions. NaN and infinity keep their meaning.
_vectorised = partial(compiled, fastmath={"reassoc", "contract", "arcp", "nsz"}, error_model="numpy", nogil=True)

# What attention reads at every step: keys [B or more, R, A], regions [B or more, R, H], and the score's weights [A].
Memory = tuple[np.ndarray, np.ndarray, np.ndarray]

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
# tanh(x) = x P(x^2) / Q(x^2), highest power first: its continued fraction, cut after the tenth term.
_P = tuple(np.float32(it / 654729075) for it in (55, 25740, 2837835, 91891800, 654729075))
_Q = tuple(np.float32(it / 654729075) for it in (1, 1485, 315315, 18918900, 310134825, 654729075))
_SATURATED = np.float32(6.6)


@partial(_vectorised, forceinline=True)
def _tanh(x: np.float32) -> np.float32:
    if x > _SATURATED:
        x = _SATURATED
    if x < -_SATURATED:
        x = -_SATURATED
    square = x * x
    above = (((_P[0] * square + _P[1]) * square + _P[2]) * square + _P[3]) * square + _P[4]
    below = ((((_Q[0] * square + _Q[1]) * square + _Q[2]) * square + _Q[3]) * square + _Q[4]) * square + _Q[5]
    return x * above / below


@partial(_vectorised, forceinline=True)
def _sigmoid(x: np.float32) -> np.float32:
    return _HALF + _HALF * _tanh(_HALF * x)


@_vectorised
def lstm(gates: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """gates [B, 4, H], cell [B, H] -> hidden and the next cell."""
    hidden, next_cell = np.empty_like(cell), np.empty_like(cell)
    for row in range(cell.shape[0]):
        i_gate, f_gate, content, o_gate = gates[row, 0], gates[row, 1], gates[row, 2], gates[row, 3]
        for i in range(cell.shape[1]):
            value = _sigmoid(f_gate[i]) * cell[row, i] + _sigmoid(i_gate[i]) * _tanh(content[i])
            next_cell[row, i] = value
            hidden[row, i] = _sigmoid(o_gate[i]) * _tanh(value)
    return hidden, next_cell


@_vectorised
def lstm_backward(
    gates: np.ndarray, cell: np.ndarray, d_hidden: np.ndarray, d_next_cell: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    d_gates, d_cell = np.empty_like(gates), np.empty_like(cell)
    d_value = np.empty_like(cell[0])
    for row in range(cell.shape[0]):
        # A single loop would write to so many arrays that the compiler would not use vector instructions.
        for i in range(cell.shape[1]):
            i_gate, f_gate, o_gate = _sigmoid(gates[row, 0, i]), _sigmoid(gates[row, 1, i]), _sigmoid(gates[row, 3, i])
            squashed = _tanh(f_gate * cell[row, i] + i_gate * _tanh(gates[row, 2, i]))
            d_value[i] = d_next_cell[row, i] + d_hidden[row, i] * o_gate * (_ONE - squashed * squashed)
            d_gates[row, 3, i] = d_hidden[row, i] * squashed * o_gate * (_ONE - o_gate)
        for i in range(cell.shape[1]):
            i_gate, content = _sigmoid(gates[row, 0, i]), _tanh(gates[row, 2, i])
            d_gates[row, 0, i] = d_value[i] * content * i_gate * (_ONE - i_gate)
            d_gates[row, 2, i] = d_value[i] * i_gate * (_ONE - content * content)
        for i in range(cell.shape[1]):
            f_gate = _sigmoid(gates[row, 1, i])
            d_gates[row, 1, i] = d_value[i] * cell[row, i] * f_gate * (_ONE - f_gate)
            d_cell[row, i] = d_value[i] * f_gate
    return d_gates, d_cell


@_vectorised
def attend(query: np.ndarray, memory: Memory, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """query [B, A] -> attended [B, H], weights [B, R]."""
    keys, regions, score = memory
    attended = np.zeros((len(query), regions.shape[2]), np.float32)
    weights = np.full((len(query), regions.shape[1]), -np.inf, np.float32)
    for row in range(len(query)):
        highest = np.float32(-np.inf)
        for region in range(regions.shape[1]):
            if mask[row, region]:
                total = _ZERO
                for i in range(len(score)):
                    total += score[i] * _tanh(keys[row, region, i] + query[row, i])
                weights[row, region] = total
                highest = max(highest, total)
        whole = _ZERO
        for region in range(regions.shape[1]):
            weights[row, region] = np.exp(weights[row, region] - highest)
            whole += weights[row, region]
        for region in range(regions.shape[1]):
            weight = weights[row, region] = weights[row, region] / whole
            for i in range(regions.shape[2]):
                attended[row, i] += weight * regions[row, region, i]
    return attended, weights


@_vectorised
def attend_backward(
    query: np.ndarray, memory: Memory, weights: np.ndarray, d_attended: np.ndarray, d_memory: Memory
) -> np.ndarray:
    """Returns d_query, and adds to d_memory. It is cheaper to compute the tanh again than to have kept it."""
    keys, regions, score = memory
    d_keys, d_regions, d_score = d_memory
    d_query = np.zeros_like(query)
    d_weights = np.empty(regions.shape[1], np.float32)
    for row in range(len(query)):
        mean = _ZERO
        for region in range(regions.shape[1]):
            weight, total = weights[row, region], _ZERO
            for i in range(regions.shape[2]):
                total += d_attended[row, i] * regions[row, region, i]
                d_regions[row, region, i] += weight * d_attended[row, i]
            d_weights[region] = total
            mean += weight * total
        for region in range(regions.shape[1]):
            d_total = weights[row, region] * (d_weights[region] - mean)
            for i in range(len(score)):
                squashed = _tanh(keys[row, region, i] + query[row, i])
                d_sum = d_total * score[i] * (_ONE - squashed * squashed)
                d_keys[row, region, i] += d_sum
                d_query[row, i] += d_sum
                d_score[i] += d_total * squashed
    return d_query
