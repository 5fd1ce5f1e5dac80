"""The learner's reward, from what the task reports."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from embodied.buffers.batch import failure_value
from embodied.utils.state import Composite
from embodied_core.episode import Episode
from embodied_core.spec import Array
from embodied_envs.task import Progress

SAFE_LOAD = 0.6  # the share of the real arm's force or load limit up to which pressing costs nothing
LOAD_COST = 4.0  # of a step at the limit, in steps of waiting
SCRATCH_LOAD_COST = (
    1.0  # for a policy that learns from scratch. At the usual cost, it learns to avoid contact
)


def load_cost(loads: Array, at_limit: float) -> Array:
    """Return each step's cost for pressing hard. It starts below the limit, to leave a margin."""
    cost: Array = at_limit * (loads.clip(SAFE_LOAD, 2.0) - SAFE_LOAD) / np.float32(1 - SAFE_LOAD)
    return cost


class TaskReward(Composite, ABC):
    """A rule that turns a task's rewards into the learner's.

    Unless dense, they come out near 1 in size, so that one set of settings suits every task.

    Attributes:
        cost_at_limit: What is taken from the reward of a step that presses at the arm's limit.
    """

    cost_at_limit = LOAD_COST

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma

    @abstractmethod
    def rewards(self, own: Array, terminated: bool, success: bool | None) -> Array:
        """Return the learner's rewards, (steps,), for an episode so far.

        Args:
            own: the task's own rewards, (steps,).
            terminated: whether the last step ended the episode, other than by its time limit.
            success: whether it has succeeded, or None if the task has no such test.
        """

    def label(self, episode: Episode) -> Episode:
        """Return the episode with the learner's rewards, and with `success` true if it is worth cloning."""
        terminated = episode.terminated or bool(episode.success)  # a dataset may say only the second
        rewards = self.rewards(episode.rewards, terminated, episode.success)
        if episode.loads is not None:
            rewards = rewards - load_cost(episode.loads, self.cost_at_limit)
        return dataclasses.replace(episode, rewards=rewards, terminated=terminated)

    @abstractmethod
    def value_bounds(self) -> tuple[float, float]:
        """Return the least and the most that a discounted return can be."""


class SuccessReward(TaskReward):
    """-1 a step until success. Ending in failure costs as much as never finishing, so it cannot pay.

    Where the task measures its progress, a step costs less the less is left to do. The cube root keeps
    the last few percent, which are the hard part, worth finishing.
    """

    def __init__(self, gamma: float, progress: Progress | None = None) -> None:
        super().__init__(gamma)
        self._progress = progress

    def rewards(self, own: Array, terminated: bool, success: bool | None) -> Array:
        """Return each step's cost, with 0 for a success and the cost of never finishing for a failure."""
        done = np.zeros(len(own)) if self._progress is None else self._progress(own)
        rewards: Array = -np.cbrt(1 - done.clip(0, 1)).astype(np.float32)
        if success:
            rewards[-1] = 0.0
        elif terminated:
            rewards[-1] = failure_value(self.gamma)
        return rewards

    def value_bounds(self) -> tuple[float, float]:
        """Return the value of never succeeding, and 0."""
        return failure_value(self.gamma), 0.0


class DenseReward(TaskReward):
    """The task's own reward, unscaled, although it has a success signal.

    Success ends an episode, which a positive reward would teach a learner to put off. So a positive last
    reward is counted as going on for ever.
    """

    def rewards(self, own: Array, terminated: bool, success: bool | None) -> Array:
        """Return the task's rewards, with a positive reward at success counted for ever."""
        rewards = own.copy()
        if success:
            rewards[-1] += max(rewards[-1], 0) * self.gamma / (1 - self.gamma)
        return rewards

    def value_bounds(self) -> tuple[float, float]:
        """Return no bounds, since the task's rewards are not known."""
        return -math.inf, math.inf


class ScaledReward(TaskReward):
    """For an env with no success signal: its own reward, over that reward's mean size in `sample`.

    It is never shifted, since that would change whether ending an episode pays. An episode counts as
    a success if its return is in the top quarter of the last hundred.
    """

    values = ("lowest", "highest", "returns")

    def __init__(self, gamma: float, sample: Sequence[Episode]) -> None:
        super().__init__(gamma)
        self.scale = float(np.abs(np.concatenate([episode.rewards for episode in sample])).mean()) or 1.0
        self.lowest = self.highest = 0.0
        self.returns = [float(episode.rewards.sum()) for episode in sample]

    def rewards(self, own: Array, terminated: bool, success: bool | None) -> Array:
        """Return the task's rewards, divided by their usual size."""
        return own / np.float32(self.scale)

    def label(self, episode: Episode) -> Episode:
        """Scale the episode's rewards, and call it a success if its return is among the best of late."""
        rewards = self.rewards(episode.rewards, episode.terminated, None)
        self.lowest = min(self.lowest, float(rewards.min()))
        self.highest = max(self.highest, float(rewards.max()))
        total = float(episode.rewards.sum())
        self.returns = [*self.returns, total][-100:]
        good = total >= np.quantile(self.returns, 0.75) and total > min(self.returns)
        return dataclasses.replace(episode, rewards=rewards, success=bool(good))

    def value_bounds(self) -> tuple[float, float]:
        """Return the values of getting the lowest and the highest reward seen at every step."""
        return self.lowest / (1 - self.gamma), self.highest / (1 - self.gamma)
