"""Batches for off-policy methods, mixed from replay, recent successes and failures, and demonstrations."""

import dataclasses
import math
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from embodied.buffers.batch import Batch, Trajectory, failure_value
from embodied.buffers.replay import ReplayBuffer
from embodied.utils.seeding import Random
from embodied.utils.state import Composite
from embodied_core.episode import Episode
from embodied_core.spec import Array

FAILURE_WINDOW = 4000  # steps; short, so that these are the mistakes of today's policy


class Mix(NamedTuple):
    """Where a batch comes from. Whatever these shares leave is drawn uniformly from replay.

    Attributes:
        demos: The share of the batch that is demonstrations.
        successes: The share of the rest that is recent successes.
        failures: The largest share of what then remains that is recent failures. It is reached only as they
            become rare. Without it, a policy that nearly always succeeds learns only to hurry.
    """

    demos: float = 0.0
    successes: float = 0.0
    failures: float = 0.0


UNIFORM = Mix()
Drawn: TypeAlias = list[tuple[ReplayBuffer, Array]]
"""Steps that were drawn, as the rows of each buffer that gave any."""


class Stored(NamedTuple):
    """Where an episode lies in replay, and how it ends there.

    Attributes:
        first: Its first row.
        length: How many steps were stored.
        good_steps: How many of them count as a success's, which is none for a failure.
        task: Which of several tasks it was, or empty text.
    """

    first: int
    length: int
    good_steps: int
    task: str


class DataMixer(Composite):
    """Stores training episodes, and draws batches from them and from the demonstrations.

    Args:
        replay: For training episodes, whose rewards are already the learner's.
        demos: The demonstrations. If it has room left, interventions are added to it.
        gamma: The discount for each step of a return.
        success_window: How many of the latest successful steps count as recent.

    Attributes:
        latest: The episode that was added last or, if a person took over in it, its last part.
    """

    latest: Stored

    parts: tuple[str, ...] = ("replay",)
    values: tuple[str, ...] = ("successes", "failures", "good_steps")

    def __init__(self, replay: ReplayBuffer, demos: ReplayBuffer, gamma: float, success_window: int) -> None:
        self.replay = replay
        self.demos = demos
        self.gamma = gamma
        self.successes: Array = np.zeros(0, np.int64)  # the replay's rows from recent good episodes
        self.failures: Array = np.zeros(0, np.int64)  # and from recent bad ones
        self.good_steps = 0
        self._success_window = success_window
        self._takes_interventions = demos.capacity > len(demos)
        if self._takes_interventions:
            self.parts += ("demos",)

    def add(self, trajectory: Trajectory) -> None:
        """Store an episode. Each stretch in which a person took over is also a demonstration, as in HIL-SERL.

        The episode is cut where each stretch begins, and what came before ends there as a failure. Otherwise
        the policy learns to make the mistakes that bring help, since the person finishes sooner than it does.
        """
        episode = trajectory.episode
        cuts = {0, len(episode)}
        if episode.interventions is not None and self._takes_interventions:
            edges = np.flatnonzero(np.diff(episode.interventions, prepend=False, append=False))
            for start, stop in edges.reshape(-1, 2).tolist():
                self.demos.add(episode.part(start, stop))
                cuts.add(start)
        for start, stop in pairwise(sorted(cuts)):
            part = episode if len(cuts) == 2 else episode.part(start, stop)
            if stop < len(episode):
                rewards = np.append(part.rewards[:-1], failure_value(self.gamma)).astype(np.float32)
                part = dataclasses.replace(part, rewards=rewards, terminated=True)
            self._store(part)

    def _store(self, episode: Episode) -> None:
        rows, steps = self.replay.add(episode), len(episode)
        self.latest = Stored(rows.start, steps, steps if episode.success else 0, episode.task or "")
        self._remember(self.latest, rows)
        self._forget(Stored(0, self.replay.written - self.replay.capacity, 0, ""))

    def holds(self, stored: Stored) -> bool:
        """Say whether all of an episode is still in replay."""
        return stored.first >= self.replay.written - self.replay.capacity

    def relabel(self, stored: Stored, rewards: Array, success: bool, terminated: bool) -> Stored:
        """Give an episode that it `holds` new rewards and a new outcome. With fewer rewards, it is cut."""
        rows = self.replay.relabel(stored.first, stored.length, rewards, terminated)
        if (now := stored._replace(good_steps=len(rewards) if success else 0)) != stored:
            self._forget(stored)
            self._remember(now, rows)
        return now

    def _remember(self, stored: Stored, rows: range) -> None:
        self.good_steps += stored.good_steps
        if stored.good_steps:
            self._remember_success(stored, rows)
        else:
            self.failures = latest_rows(self.failures, rows, FAILURE_WINDOW)

    def _remember_success(self, stored: Stored, rows: range) -> None:
        self.successes = latest_rows(self.successes, rows, self._success_window)

    def _forget(self, stored: Stored) -> None:
        self.good_steps -= stored.good_steps
        self.successes, self.failures = without(self.successes, stored), without(self.failures, stored)

    def sample(
        self, count: int, random: Random, chunk: int = 0, n_steps: int = 0, mix: Mix = UNIFORM
    ) -> Batch:
        """Draw `count` steps, each with the next `chunk` actions and its return over `n_steps` steps."""
        return self.batch(self.draw(count, random, mix), chunk, n_steps)

    def draw(self, count: int, random: Random, mix: Mix) -> Drawn:
        """Draw `count` steps."""
        from_demos = round(count * mix.demos) if len(self.demos) else 0
        drawn = [(self.demos, self.demos.draw(from_demos, random))] if from_demos else []
        if from_demos < count:
            drawn.append((self.replay, self._draw_replay(count - from_demos, random, mix)))
        return drawn

    def batch(self, drawn: Drawn, chunk: int, n_steps: int) -> Batch:
        """Return steps from `draw`, each with its next `chunk` actions and its return over `n_steps`."""
        parts = [buffer.steps(rows, chunk, n_steps, self.gamma) for buffer, rows in drawn]
        return self.replay.layout.batch(parts)

    def sample_successes(self, count: int, random: Random, chunk: int) -> Batch | None:
        """Draw steps worth cloning, from recent successes and demonstrations, or None if there are neither.

        The successes' share is the `evidence`, so a few lucky episodes cannot overwrite what a large set of
        demonstrations taught.
        """
        if not len(self.successes) and not len(self.demos):
            return None
        from_successes = round(count * self.evidence()) if len(self.successes) else 0
        parts = []
        if from_successes:
            parts.append(self.replay.steps(pick(self.successes, from_successes, random), chunk))
        if from_successes < count:
            parts.append(self.demos.steps(self.demos.draw(count - from_successes, random), chunk))
        return self.replay.layout.batch(parts)

    def evidence(self) -> float:
        """Return the share of all successful steps so far that came from training and not demonstrations."""
        return self.good_steps / (self.good_steps + len(self.demos)) if len(self.demos) else 1.0

    def failure_rate(self) -> float:
        """Return the share of the latest steps that belong to failed episodes."""
        window = min(FAILURE_WINDOW, self.replay.written)
        failed = np.count_nonzero(self.failures >= self.replay.written - window) * self.replay.layout.stride
        return min(failed / max(window, 1), 1.0)

    def _draw_replay(self, count: int, random: Random, mix: Mix) -> Array:
        good = round(count * mix.successes) if len(self.successes) else 0
        bad = round((count - good) * mix.failures * self._rarity_of_failure())
        uniform = self.replay.draw(count - good - bad, random)
        return np.concatenate([uniform, pick(self.failures, bad, random), pick(self.successes, good, random)])

    def _rarity_of_failure(self) -> float:
        """Return the share of steps since the oldest recent failure that did not fail."""
        if not len(self.failures):
            return 0.0
        failed = len(self.failures) * self.replay.layout.stride
        return max(1 - failed / (self.replay.written - int(self.failures[0])), 0.0)


def latest_rows(rows: Array, more: range, steps: int) -> Array:
    """Return the latest of `rows` and `more` together, in order, as many as stand for `steps` steps."""
    return np.sort(np.append(rows, more), kind="stable")[-math.ceil(steps / more.step) :]


def without(rows: Array, stored: Stored) -> Array:
    """Return the rows that are not those of an episode."""
    return np.asarray(rows[(rows < stored.first) | (rows >= stored.first + stored.length)])


def pick(rows: Array, count: int, random: Random) -> Array:
    """Draw `count` of `rows`, with replacement."""
    return rows.take(random.integers(len(rows), count)) if count else rows[:0]
