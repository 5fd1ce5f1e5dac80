"""A run's random numbers and first weights, in torch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from embodied.devices import CPU, upload
from embodied.starts import derive
from embodied.state import State
from embodied_envs.spec import Array


class Random:
    """A stream of random numbers that a checkpoint can hold, the same on every device."""

    def __init__(self, seed: int, purpose: str, device: torch.device = CPU) -> None:
        self._generator = torch.Generator().manual_seed(derive(seed, purpose))
        self.device = device

    def normal(self, *shape: int) -> Tensor:
        return upload(torch.randn(shape, generator=self._generator), self.device)

    def uniform(self, *shape: int) -> Tensor:
        return upload(torch.rand(shape, generator=self._generator), self.device)

    def integers(self, high: int, count: int) -> Array:
        return torch.randint(high, (count,), generator=self._generator).numpy()

    def permutation(self, count: int) -> Tensor:
        return upload(torch.randperm(count, generator=self._generator), self.device)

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
