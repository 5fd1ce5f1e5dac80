"""The number format of the networks' matrix products. Weights, outputs and everything else stay float32.

Only a learner's updates ask for another, so a policy acts alike on every machine.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

LEAST_PRODUCTS = 10**6  # in a layer; with fewer, converting costs more than it saves

_allowed = ContextVar("allowed", default=torch.float32)


@contextmanager
def computing_in(dtype: torch.dtype) -> Iterator[None]:
    token = _allowed.set(dtype)
    try:
        yield
    finally:
        _allowed.reset(token)


def dtype_for(rows: int, width: int) -> torch.dtype:
    """For that many rows through layers that wide."""
    return _allowed.get() if rows * width**2 >= LEAST_PRODUCTS else torch.float32


def converted(layer: nn.Module, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """A linear layer's weight and bias."""
    assert isinstance(layer, nn.Linear)
    return layer.weight.to(dtype), layer.bias.to(dtype)
