"""A residual head, which corrects each step of a frozen policy."""

import copy
from typing import Self

import torch
from torch import Tensor

from embodied_policies.actor import Actor
from embodied_policies.config import HeadConfig
from embodied_policies.heads.base import Head, Wrapper
from embodied_policies.observations import Observations


class Residual(Wrapper):
    """Adds to each of the base's planned actions at the step when it is due. The base may be any actor."""

    corrects = True

    def __init__(self, base: Actor, head: HeadConfig) -> None:
        super().__init__(base)
        actions = len(self.spec.actions)
        self.head_config, self.head = head, Head(head, self.condition_size + actions, actions)

    @classmethod
    def around(cls, actor: Actor, head: HeadConfig) -> Self:
        """Wrap a frozen copy of `actor`. If that is already a residual with these settings, go on from it."""
        residual = cls(copy.deepcopy(actor.base if isinstance(actor, Residual) else actor), head)
        residual.head.continue_from(actor)
        return residual.requires_grad_(False)

    def head_inputs(self, obs: Observations, action: Tensor) -> Tensor:
        """Join the condition to a planned action, (B, A) in the task's units, making (B, F + A)."""
        normalized = self.normalizer.normalize_actions(action[:, None], obs)[:, 0]
        return torch.cat([self.encode(obs), normalized], 1)

    def add(self, action: Tensor, residual: Tensor) -> Tensor:
        """Return `action` plus `residual`, within bounds. A residual of 1 is half of the action's range."""
        low, high = self.normalizer.action_low, self.normalizer.action_high
        return self.normalizer.bounded(action + residual * (high - low) / 2)

    def correct(self, obs: Observations, action: Tensor) -> Tensor:
        return self.add(action, self.head(self.head_inputs(obs, action)))
