"""Every random choice of a run, derived from its one seed."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from embodied.state import State
from embodied_envs.spec import Array


def derive(seed: int, purpose: str) -> int:
    return int(np.random.SeedSequence([seed, crc32(purpose.encode())]).generate_state(1)[0])


class Starts(IntEnum):
    """The uses of reset seeds. Each has its own remainder modulo 4, so no two runs' uses can overlap."""

    DEMOS = 0
    TRAIN = 1
    VALIDATION = 2
    TEST = 3

    def seeds(self, run_seed: int, count: int, first: int = 0) -> list[int]:
        offset = derive(run_seed, "starts")
        return [(offset + index) % 2**29 * 4 + self.value for index in range(first, first + count)]


class Random:
    """A stream of random numbers that a checkpoint can hold, the same on every device."""

    def __init__(self, seed: int, purpose: str, device: torch.device | None = None) -> None:
        self._generator = torch.Generator().manual_seed(derive(seed, purpose))
        self.device = device or torch.device("cpu")

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator).to(self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator).to(self.device)

    def integers(self, high: int, count: int) -> Array:
        return torch.randint(high, (count,), generator=self._generator).numpy()

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self._generator).to(self.device)

    def state_dict(self) -> State:
        return {"generator": self._generator.get_state()}

    def load_state_dict(self, state: State, /) -> None:
        self._generator.set_state(state["generator"])


@contextmanager
def seeded_weights(seed: int, purpose: str) -> Iterator[None]:
    """Fix the networks made in this block. torch initialises them from its global generator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive(seed, purpose))
        yield
