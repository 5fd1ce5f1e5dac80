"""ExPLORe (Li et al. 2023): optimistic rewards for logged episodes that do not say how they ended.

A network learns from the run's own episodes which states are successes, and labels the logs. Random network
distillation (RND) adds a bonus for logged states unlike any that the run has met, which draws it to them.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from embodied.buffers.mixer import DataMixer, Stored
from embodied.rewards.relabelling import Relabeller, States
from embodied.utils.networks import small_network
from embodied.utils.optim import TrainState
from embodied.utils.seeding import Random
from embodied.utils.state import State
from embodied_core.episode import Episode
from embodied_core.spec import Array

UPDATES, BATCH, LEARNING_RATE = 200, 128, 2e-3
RECENT = 400  # of the run's own episodes, that the networks learn from
RND_SIZE = 16
MOST_BONUS = 0.5  # of a step's cost
SURE = 3.0  # the logit above which a logged state counts as a success


class OptimisticLogs(Relabeller):
    """Labels the logs in replay whose success is unknown, and leaves all other episodes as they are.

    Args:
        buffer: The method's.
        steps: The run's env steps.
        states: Reads a buffer.
        size: How many values that gives.
        random: A stream of its own.
    """

    parts = ("success_state", "novelty_state", "random")
    values = (*Relabeller.values, "played", "usual_error", "has_succeeded")

    def __init__(self, buffer: DataMixer, steps: int, states: States, size: int, random: Random) -> None:
        super().__init__(buffer, steps)
        self._mixer, self._states, self.random = buffer, states, random
        self._success = small_network(size, 1)
        self._predictor, self._target = small_network(size, RND_SIZE), small_network(size, RND_SIZE)
        self.success_state = TrainState(self._success, LEARNING_RATE)
        self.novelty_state = TrainState(
            self._predictor, LEARNING_RATE, target=self._target.requires_grad_(False)
        )
        self.played: list[list[Any]] = []  # each labelled episode's `Stored`
        self.usual_error, self.has_succeeded = 0.0, False

    def note(self, episode: Episode, from_log: bool) -> State | None:
        if from_log and episode.success is None:
            return {"terminated": False}  # or an ending that may have been a failure would pay
        self.played = [*self.played[1 - RECENT :], list(self._mixer.latest)]
        return None

    def fit(self, progress: float) -> dict[str, float]:
        if not (played := [own for each in self.played if self._mixer.holds(own := Stored(*each))]):
            return {}
        ends = np.array([own.first + own.length for own in played if own.good_steps], np.int64)
        rows = np.concatenate([np.arange(own.first, own.first + own.length + 1) for own in played])
        others = self._states(self._mixer.replay, np.setdiff1d(rows, ends))
        successes = self._states(self._mixer.replay, ends) if len(ends) else None
        for _ in range(UPDATES):
            drawn = others[self.random.integers(len(others), BATCH)]
            self.novelty_state.minimize(self._error(drawn).mean())
            if successes is not None:
                both = torch.cat([drawn, successes[self.random.integers(len(successes), BATCH)]])
                targets = (torch.arange(2 * BATCH) >= BATCH).float()
                self.success_state.minimize(
                    binary_cross_entropy_with_logits(self._success(both)[:, 0], targets)
                )
        self.has_succeeded |= successes is not None
        self.usual_error = float(self._error(others).detach().mean())
        return {"logged_successes": sum(episode["success"] for episode in self.episodes)}

    @torch.no_grad()
    def label(self, episode: State) -> tuple[Array, bool] | None:
        if (rows := self.rows(episode)) is None:
            return None
        states = self._states(self._mixer.replay, rows)
        error = self._error(states)
        rewards = (MOST_BONUS * (1 - self.usual_error / error.clamp(min=1e-12)).clamp(min=0) - 1).numpy()
        if success := self.has_succeeded and bool((passed := self._success(states)[:, 0] > SURE).any()):
            rewards = np.append(rewards[: int(passed.int().argmax())], 0.0)
        return np.pad(rewards, (episode["length"] - len(rows), 0)), success

    def _error(self, states: Tensor) -> Tensor:
        error: Tensor = (self._predictor(states) - self._target(states)).square().mean(1)
        return error
