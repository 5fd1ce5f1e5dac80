"""The policy as its users call it: one observation in, one action out."""

from collections import deque

import numpy as np
import torch
from torch import Tensor

from embodied_envs.errors import DivergenceError, UserError
from embodied_envs.spec import Array, Observation, Spec
from embodied_policies.actor import Actor
from embodied_policies.history import latest_state

_NOISE_STREAM = 1  # keeps the policy's noise apart from an env that is reset with the same seed


class Policy:
    """Plays out one chunk of actions, then plans the next. Call `reset` at the start of each episode."""

    def __init__(self, actor: Actor, seed: int | None = None) -> None:
        self._actor = actor
        self._planned: deque[Array] = deque()
        self._seen: deque[Array] = deque(maxlen=actor.config.history)
        self._random = np.random.default_rng()
        self.reset(seed)

    @property
    def spec(self) -> Spec:
        return self._actor.spec

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode so far. A seed fixes the actions that follow from given observations."""
        self._seen.clear()
        self._planned.clear()
        if seed is not None:
            self._random = np.random.default_rng([seed, _NOISE_STREAM])

    @torch.inference_mode()
    def __call__(self, observation: Observation) -> Array:
        actor = self._actor
        if not self._planned or actor.config.history > 1 or actor.corrects:
            self._see(observation)
        if not self._planned:
            noise = torch.from_numpy(self._random.standard_normal(actor.plan_noise(1), np.float32))
            self._planned.extend(_finite(actor.plan(self._state(), noise)[0]))
        action = self._planned.popleft()
        if actor.corrects:
            action = _finite(actor.correct(self._state(), torch.from_numpy(action)[None])[0])
        return action

    def _see(self, observation: Observation) -> None:
        values = self.spec.flatten(self.spec.select(observation))
        if not np.isfinite(values).all():
            raise UserError("The observation holds NaN or infinity, so the policy will not act on it.")
        self._seen.append(values)

    def _state(self) -> Tensor:
        return torch.from_numpy(latest_state(self._seen, self._actor.config.history))[None]


def _finite(actions: Tensor) -> Array:
    values = actions.numpy()
    if not np.isfinite(values).all():
        raise DivergenceError("The policy's networks gave NaN for a finite observation.")
    return values
