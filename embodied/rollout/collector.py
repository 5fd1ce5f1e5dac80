"""Collecting training episodes from a batch of envs, each of which plays out its own action chunk."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from embodied.buffers.batch import Trajectory
from embodied.rollout.curriculum import DemoStart, ReverseCurriculum
from embodied.rollout.observer import Observer
from embodied.utils.devices import upload
from embodied.utils.seeding import Random
from embodied.utils.starts import Starts
from embodied.utils.state import State, Stateful
from embodied_core.episode import Episode
from embodied_core.errors import DivergenceError
from embodied_core.spec import Array
from embodied_envs.rollout import Rollout
from embodied_envs.task import Task
from embodied_policies.observations import Observations


class ActionOutput(NamedTuple):
    """What an algorithm decides.

    Attributes:
        actions: In the task's units.
        extras: (B, N): anything to keep for its update, such as log-probabilities.
    """

    actions: Tensor
    extras: Tensor | None = None


class Explorer(Stateful, Protocol):
    """The part of an `Algorithm` that a collector uses."""

    corrects: bool
    random: Random
    updates: int

    def act(self, obs: Observations) -> ActionOutput: ...

    def correct(self, obs: Observations, action: Tensor) -> ActionOutput: ...


class Collector(Stateful, Protocol):
    """A source of training episodes: envs in this process, Ray's actors, or an arm."""

    steps: int

    def collect(self, explorer: Explorer, at_most: int) -> list[Trajectory]:
        """Take some env steps, up to `at_most`, and return the episodes that end."""

    def metrics(self) -> dict[str, float]:
        """Return any metrics of its own, for the log and the progress bar."""


class LocalCollector:
    """Steps envs in this process. It is exactly repeatable, and resumes in the middle of episodes.

    Args:
        tasks: Copies of the task, stepped together.
        observer: What the algorithm sees of them.
        seed: The run's, from which their start states follow.
        warn: Shows a warning.
        first_start: The index of the first training start to use.
        curriculum: Chooses among several tasks, and lets some episodes begin in a demonstration. The replayed
            steps count in `steps`.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        observer: Observer,
        seed: int,
        warn: Callable[[str], None],
        first_start: int = 0,
        curriculum: ReverseCurriculum | None = None,
    ) -> None:
        self.steps = 0
        self.observer = observer
        self._tasks, self._seed, self._warn = tasks, seed, warn
        self._started, self._curriculum = first_start, curriculum
        self._demo_starts: dict[int, DemoStart | None] = {}
        self._rollouts: dict[int, Rollout] = {}
        self._planned: dict[int, Array] = {}  # the rest of each env's chunk
        self._extras: dict[int, list[Array]] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    @torch.no_grad()
    def collect(self, explorer: Explorer, at_most: int) -> list[Trajectory]:
        """Step up to `at_most` envs once, and return the episodes that end."""
        device, rollouts = explorer.random.device, self.rollouts(min(at_most, len(self)))
        active = range(len(rollouts))
        if waiting := [index for index in active if not len(self._planned[index])]:
            output = explorer.act(self.observer.batch([rollouts[index] for index in waiting], device))
            self._planned.update(zip(waiting, self._recorded(waiting, output), strict=True))
        actions = np.stack([self._planned[index][0] for index in active])
        for index in active:
            self._planned[index] = self._planned[index][1:]
        if explorer.corrects:
            output = explorer.correct(self.observer.batch(rollouts, device), upload(actions, device))
            replaying = [len(rollouts[index].actions) < self._replayed(index) for index in active]
            actions = np.where(np.array(replaying)[:, None], actions, self._recorded(active, output))
        return [
            trajectory
            for index, rollout in enumerate(self.advance(actions))
            if rollout.episode is not None and (trajectory := self._finish(index, rollout, rollout.episode))
        ]

    def metrics(self) -> dict[str, float]:
        """Return nothing: envs in this process have no metrics of their own."""
        return {}

    def rollouts(self, count: int) -> list[Rollout]:
        """Return the episodes in progress in the first `count` envs, starting any that are missing."""
        for index in range(count):
            if index not in self._rollouts:
                (seed,) = Starts.TRAIN.seeds(self._seed, 1, first=self._started)
                if (curriculum := self._curriculum) is None:
                    self._begin(index, seed, None, None)
                else:
                    self._begin(index, seed, curriculum.draw(self._started), curriculum.task(self._started))
                self._started += 1
        return [self._rollouts[index] for index in range(count)]

    def advance(self, actions: Array) -> list[Rollout]:
        """Step the first envs, one for each action. Those whose rollout now has an `episode` have ended."""
        if not np.isfinite(actions).all():
            raise DivergenceError("Training diverged: the policy's actions became NaN.")
        rollouts = [self._rollouts[index] for index in range(len(actions))]
        Rollout.advance(rollouts, list(actions))
        self.steps += len(rollouts)
        self._rollouts = {index: each for index, each in self._rollouts.items() if each.episode is None}
        return rollouts

    def _begin(self, index: int, seed: int, start: DemoStart | None, member: str | None) -> Rollout:
        """Reset an env. A `start` uses its demonstration's seed, and plans its first actions."""
        self._demo_starts[index], self._planned[index], self._extras[index] = start, np.zeros(0), []
        time_limit = self._tasks[index].time_limit
        if self._curriculum is not None and start is not None:
            demo, time_limit = self._curriculum.demos[start.demo], self._curriculum.time_limit(start)
            seed, self._planned[index] = demo.seed or 0, demo.actions[: start.steps]
        self._rollouts[index] = rollout = Rollout(self._tasks[index], seed, self.observer.look, member)
        rollout.time_limit = time_limit
        return rollout

    def _replayed(self, index: int) -> int:
        """Return how many steps of an env's episode are a demonstration's."""
        return start.steps if (start := self._demo_starts[index]) else 0

    def _finish(self, index: int, rollout: Rollout, episode: Episode) -> Trajectory | None:
        """Return the part of an episode that the policy played, if there is any."""
        episode, start = self.observer.finished(episode), self._demo_starts[index]
        if self._curriculum is not None:
            self._curriculum.record(start, rollout, bool(episode.success))
        if start is None:
            return Trajectory(episode, np.array(self._extras[index]))
        if len(episode) <= start.steps:
            return None
        return Trajectory(episode.part(start.steps, len(episode)), from_demo=True)

    def _recorded(self, indices: Sequence[int], output: ActionOutput) -> Array:
        """Keep an output's extras with the episodes of those envs, and return its actions."""
        if output.extras is not None:
            for index, extras in zip(indices, output.extras.cpu().numpy(), strict=True):
                self._extras[index].append(extras)
        return output.actions.cpu().numpy()

    def state_dict(self) -> State:
        envs = {
            str(index): {
                "seed": rollout.seed,
                "actions": np.array(rollout.actions),
                "state": self.observer.state(rollout),
                "planned": self._planned[index],
                "notes": np.array(self._extras[index]),
                "demo_start": self._demo_starts[index],
                "task": rollout.task.member,
                "judged": rollout.task.judged(),
            }
            for index, rollout in self._rollouts.items()
        }
        curriculum = self._curriculum and self._curriculum.state_dict()
        return {"steps": self.steps, "started": self._started, "envs": envs, "curriculum": curriculum}

    def load_state_dict(self, state: State, /) -> None:
        """Bring each env back by resetting it to its seed and repeating its actions."""
        self.steps, self._started = state["steps"], state["started"]
        if self._curriculum is not None and state.get("curriculum"):
            self._curriculum.load_state_dict(state["curriculum"])
        for key, saved in state["envs"].items():
            index, start = int(key), saved.get("demo_start")
            rollout = self._begin(index, saved["seed"], start and DemoStart(*start), saved.get("task"))
            if saved.get("judged") is not None:  # the reward may have been refitted since
                rollout.task.recall(saved["judged"])
            for action in saved["actions"]:
                if rollout.episode is None:
                    Rollout.advance([rollout], [action])
            if rollout.episode is None and np.array_equal(self.observer.state(rollout), saved["state"]):
                self._planned[index], self._extras[index] = saved["planned"], list(saved["notes"])
            else:
                del self._rollouts[index]
        if len(self._rollouts) < len(state["envs"]):
            self._warn(
                "The env did not repeat itself from the same seed and actions, so its unfinished episodes "
                "start afresh. The run goes on, but not bit for bit as it would have."
            )
