"""Put the fast form of each layer in the place of the plain one, for one pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from paracap.policies.layers import Attention, LstmCell
from paracap.training.fast.attention import FastAttention
from paracap.training.fast.dropout import dropout
from paracap.training.fast.linear import FastLinear
from paracap.training.fast.lstm import LstmOnCard, lstm_on_processor


@contextmanager
def fast_layers(network: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """Matrix products are in `dtype`. The weights must not change inside, but `backward` may come after."""
    on_card = next(network.parameters()).is_cuda
    forms = {layer: form for layer in network.modules() if (form := _fast_form(layer, dtype, on_card))}
    for layer, form in forms.items():
        vars(layer)["forward"] = form
    try:
        yield
    finally:
        for layer in forms:
            del vars(layer)["forward"]


def _fast_form(layer: nn.Module, dtype: torch.dtype, on_card: bool) -> Callable[..., Any] | None:
    if type(layer) is nn.Linear:
        return FastLinear(layer, dtype)
    if type(layer) is LstmCell:
        return LstmOnCard() if on_card else lstm_on_processor
    if type(layer) is Attention and not on_card:
        return FastAttention(layer)
    if type(layer) is nn.Dropout and not on_card:
        return partial(dropout, layer)
    return None
