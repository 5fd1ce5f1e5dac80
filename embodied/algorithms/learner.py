"""Gradient steps, moving averages and schedules, as every learning rule uses them."""

import copy
import math
from typing import TypeVar

import torch
from torch import Tensor, nn

from embodied.state import State

M = TypeVar("M", bound=nn.Module)


class Learner:
    """A network with its Adam optimiser, and perhaps a slow copy that follows it by Polyak averaging."""

    def __init__(
        self, network: nn.Module, slow: nn.Module | None, learning_rate: float, max_norm: float
    ) -> None:
        self._network, self._slow = network.requires_grad_(True), nn.Module() if slow is None else slow
        self._weights, self._slow_weights = list(network.parameters()), list(self._slow.parameters())
        self._optimizer = torch.optim.Adam(self._weights, learning_rate, fused=True)
        self._learning_rate = learning_rate
        self._max_norm = max_norm

    def step(self, loss: Tensor, tau: float = 1.0, rate_factor: float = 1.0) -> Tensor:
        """Descend on `loss`, move the slow copy by `tau`, and return the gradient's norm before clipping."""
        self._optimizer.param_groups[0]["lr"] = self._learning_rate * rate_factor
        self._optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self._weights, self._max_norm, foreach=True)
        self._optimizer.step()
        if self._slow_weights:
            follow(self._slow_weights, self._weights, tau)
        return norm

    def state_dict(self) -> State:
        return {
            "network": self._network.state_dict(),
            "slow": self._slow.state_dict(),
            "adam": moments_of(self._optimizer),
        }

    def load_state_dict(self, state: State, /) -> None:
        self._network.load_state_dict(state["network"])
        self._slow.load_state_dict(state["slow"])
        restore_moments(self._optimizer, state["adam"])


def moments_of(optimizer: torch.optim.Optimizer) -> State:
    return {str(index): moment for index, moment in optimizer.state_dict()["state"].items()}


def restore_moments(optimizer: torch.optim.Optimizer, moments: State) -> None:
    state = {int(index): moment for index, moment in moments.items()}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


@torch.no_grad()
def follow(slow: list[nn.Parameter], fast: list[nn.Parameter], tau: float) -> None:
    torch._foreach_lerp_([*slow], [*fast], tau)


def averaging_rate(tau: float, updates: int) -> float:
    """`tau`, raised early on so that an average spans at most about the last tenth of the updates."""
    return max(tau, 9 / (9 + updates))


def frozen_copy(module: M) -> M:
    return copy.deepcopy(module).requires_grad_(False)


def cosine_decay(progress: float, floor: float) -> float:
    """From 1 at the start to `floor` at the end."""
    return floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2
