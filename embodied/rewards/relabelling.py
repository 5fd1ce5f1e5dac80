"""The base class of rewards that go on learning beside the policy, and rewrite what replay holds."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from torch import Tensor

from embodied.buffers.mixer import DataMixer, Stored
from embodied.buffers.replay import ReplayBuffer
from embodied.rewards.task import LOAD_COST, load_cost
from embodied.utils.state import Composite, State
from embodied_core.episode import Episode
from embodied_core.spec import Array

ROUNDS = 20  # of learning in a run
REMEMBERED = 2000  # episodes. Older ones keep the rewards that they last had

States: TypeAlias = Callable[[ReplayBuffer, Array], Tensor]
"""Gives what a critic sees at some rows of a buffer, (rows, F), on the CPU."""


class Relabeller(Composite, ABC):
    """Remembers the latest training episodes, learns from them now and then, and relabels them in replay.

    Args:
        buffer: The method's, or None if it keeps no replay to relabel.
        steps: The run's env steps.

    Attributes:
        episodes: For each, what `note` gave, with its `length`, `success`, `terminated` and `task`.
    """

    values: tuple[str, ...] = ("episodes", "rounds")

    def __init__(self, buffer: DataMixer | None, steps: int) -> None:
        self.buffer, self._steps = buffer, steps
        self.episodes: list[State] = []
        self.rounds = 0

    @abstractmethod
    def note(self, episode: Episode, from_log: bool) -> State | None:
        """Return what to keep of an episode, besides what replay has, or None to leave it alone."""

    @abstractmethod
    def fit(self, progress: float) -> dict[str, float]:
        """Learn from `episodes`, when the run is this share done. Return any metrics for the log."""

    @abstractmethod
    def label(self, episode: State) -> tuple[Array, bool] | None:
        """Return one of `episodes`' rewards, which end at any success, and that success. None keeps them."""

    def remember(self, episode: Episode, from_log: bool = False, cost_at_limit: float = LOAD_COST) -> None:
        """Take note of the episode that the buffer has just been given, and relabel it."""
        if (note := self.note(episode, from_log)) is None:
            return
        usual = {
            "length": len(episode),
            "success": bool(episode.success),
            "terminated": episode.terminated,
            "task": episode.task or "",
            "costs": np.zeros(len(episode), np.float32)
            if episode.loads is None
            else load_cost(episode.loads, cost_at_limit),
            "stored": None if self.buffer is None else list(self.buffer.latest),
        }
        self.episodes = [*self.episodes[1 - REMEMBERED :], usual | note]
        self._relabel(self.episodes[-1])

    def is_due(self, step: int) -> bool:
        """Say whether to `learn` before taking more env steps."""
        return bool(self.episodes) and self._round(step) > self.rounds

    def learn(self, step: int) -> dict[str, float]:
        """Fit the reward, relabel replay, and return any metrics."""
        metrics = self.fit(self._round(step) / ROUNDS)
        self.rounds = self._round(step)
        for episode in self.episodes:
            self._relabel(episode)
        return metrics

    def rows(self, episode: State) -> Array | None:
        """Return the rows of replay after each of an episode's stored steps, or None if they are gone."""
        if self.buffer is None or not self.buffer.holds(stored := Stored(*episode["stored"])):
            return None
        return np.arange(stored.first + 1, stored.first + stored.length + 1)

    def _round(self, step: int) -> int:
        return min(ROUNDS * step // max(self._steps, 1), ROUNDS)

    def _relabel(self, episode: State) -> None:
        if (labelled := self.label(episode)) is None:
            return
        rewards, success = labelled
        ended = success or "final" in episode or (episode["terminated"] and not episode["success"])
        episode["success"], episode["terminated"] = success, ended
        if self.buffer is not None and (rows := self.rows(episode)) is not None:
            before = episode["length"] - len(rows)  # steps that came before a person took over
            if len(rewards := (rewards - episode["costs"][: len(rewards)])[before:]):
                stored = self.buffer.relabel(Stored(*episode["stored"]), rewards, success, ended)
                episode["stored"] = list(stored)
