"""Demonstrations for a task: read from a file, or recorded from its scripted expert with added noise."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from embodied.datasets.dataset import Dataset, ReadOptions
from embodied.datasets.mixing import mixed
from embodied.datasets.read import read_dataset
from embodied.utils.starts import Starts, derive
from embodied_core.episode import Episode
from embodied_core.errors import UserError
from embodied_core.settings import NonNegative, Positive, Range
from embodied_core.spec import Array, Observation, Spec
from embodied_envs.rollout import run_episodes
from embodied_envs.task import Derived, Task

DEFAULT_EPISODES = 10
NOISE_MEMORY = 0.8
ATTEMPTS_PER_DEMO = 50

EpisodeCount = Annotated[int, Range(1, 100_000)]


@dataclass(frozen=True)
class DemosConfig(ReadOptions):
    """Where a run's demonstrations come from: a dataset, or the task's scripted expert."""

    path: str | tuple[str, ...] | None = None
    """A dataset to read, or a list to mix. Without one, the task's scripted expert is recorded."""
    weights: tuple[Positive, ...] | None = None
    """Each listed dataset's share of the steps that are drawn, in any scale. By default, its size."""
    episodes: Annotated[int, Range(0, 100_000)] | None = None
    """How many to record, or take from the start of each dataset. By default 10, or all. 0 suits `init=`."""
    noise: NonNegative = 0.3
    """The standard deviation of the noise on the expert's actions, as a share of half their range."""
    held_out: Annotated[float, Range(0, 1, "[)")] = 0.1
    """The share of episodes on which `task=none` chooses its policy, and which it does not train on."""

    def __post_init__(self) -> None:
        if self.episodes == 0 and self.path is not None:
            raise UserError("demos.episodes=0 would read nothing from demos.path. Leave one of them out.")
        if self.path == ():
            raise UserError("demos.path is an empty list.")
        if self.weights is not None and len(self.weights) != len(self.paths):
            raise UserError(f"demos.weights lists {len(self.weights)}, but demos.path {len(self.paths)}.")

    @property
    def paths(self) -> tuple[str, ...]:
        """The datasets."""
        return (self.path,) if isinstance(self.path, str) else self.path or ()

    @property
    def source(self) -> str:
        """What messages call the datasets."""
        return " and ".join(self.paths)


class NoisyExpert:
    """The expert plus AR(1) noise, which drifts as an unsteady hand does and so does not average out.

    `noise` is its standard deviation, as a fraction of half the action range.
    """

    def __init__(self, task: Task, noise: float, seed: int) -> None:
        self._expert = require_expert(task)()
        self._low, self._high = _bounds(task.task_spec)
        half_range = (self._high - self._low) / 2
        self._deviation = noise * np.where(np.isfinite(half_range), half_range, 1.0)
        self._random = np.random.default_rng(derive(seed, "demo noise"))
        self._drift: Array = self._random.standard_normal(len(self._low))

    def __call__(self, observation: Observation) -> Array:
        action = np.asarray(self._expert(observation), dtype=np.float64).ravel()
        if action.shape != self._low.shape or not np.isfinite(action).all():
            raise UserError(f"task.expert must return {len(self._low)} finite values, not {action}.")
        fresh = self._random.standard_normal(len(action))
        self._drift = NOISE_MEMORY * self._drift + math.sqrt(1 - NOISE_MEMORY**2) * fresh
        return np.asarray(np.clip(action + self._deviation * self._drift, self._low, self._high))


def require_expert(task: Task) -> Callable[[], Callable[[Observation], Any]]:
    """Return the function that makes the task's scripted expert, or say how to supply demonstrations."""
    if task.make_expert is None:
        raise UserError(
            f"{task.name} has no scripted expert, so there are no demonstrations. Supply some with "
            "demos.path=PATH (a dataset), or name a function from an observation to an action with "
            "task.expert=module:function. See docs/own-env.md."
        )
    return task.make_expert


def record_demos(
    tasks: Sequence[Task], count: int, noise: float, seed: int, member: str | None = None
) -> Iterator[Episode]:
    """Yield the noisy expert's first `count` successes, or its first attempts if nothing judges success.

    Where the task stands for several, `member` is the one to record.
    """
    task, kept = tasks[0], 0
    seeds = Starts.DEMOS.seeds(seed, count * ATTEMPTS_PER_DEMO)
    if member is not None:
        task.begin(seeds[0], {"task": member})  # so that its expert is that member's
        tasks = tasks if task.parts.step_batch else [task]  # or each would open an env of it, for no gain
    attempts = run_episodes(tasks, lambda start: NoisyExpert(task, noise, start), seeds, member)
    for tried, episode in enumerate(attempts, 1):
        if episode.success is not False:
            kept += 1
            yield episode
        if kept == count:
            return
        if tried >= (kept + 2) * ATTEMPTS_PER_DEMO:
            break
    raise UserError(
        f"The expert for {member or task.name} succeeded only {kept} times in {tried} attempts with noise "
        f"{noise}. "
        "Lower the noise, raise task.time_limit, or check task.expert and task.success."
    )


def read_demos(config: DemosConfig, like: Spec | None = None) -> Dataset:
    """Read the first `config.episodes` of each dataset in `config.path`, and mix them."""
    if config.path is None:
        raise UserError("Name a dataset with demos.path=PATH.")
    datasets = []
    for path in config.paths:
        dataset = read_dataset(path, config, like)
        if (config.episodes or 0) > (count := len(dataset.episodes)):
            raise UserError(f"demos.episodes is {config.episodes}, but {path} has {count}.")
        datasets.append(dataclasses.replace(dataset, episodes=dataset.episodes[: config.episodes]))
    return mixed(config.paths, datasets, config.weights)


def load_demos(config: DemosConfig, spec: Spec, derived: Derived | None = None) -> Dataset:
    """Read demonstrations, check them against a task, and clip their actions to its bounds.

    Args:
        config: The dataset, and how to read it.
        spec: The task's Spec.
        derived: Observations that the task computes from the others, which the file need not hold.
    """
    recorded = {k: v for k, v in spec.observations.items() if derived is None or k not in derived.keys}
    dataset = read_demos(config, dataclasses.replace(spec, observations=recorded))
    episodes, warnings = dataset.episodes, dataset.warnings
    if derived is not None:
        episodes = [
            dataclasses.replace(e, observations={**e.observations, **derived.compute(e.observations)})
            for e in episodes
        ]
    low, high = _bounds(spec)
    actions = np.concatenate([episode.actions for episode in episodes])
    if (outside := (actions < low) | (actions > high)).any():
        warnings += (
            f"{outside.sum():,} of {outside.size:,} action values in {config.source} lie outside the task's "
            f"bounds (they run from {actions.min():.3g} to {actions.max():.3g}) and were clipped.",
        )
        episodes = [dataclasses.replace(e, actions=e.actions.clip(low, high)) for e in episodes]
    return dataclasses.replace(dataset, episodes=episodes, warnings=warnings)


def _bounds(spec: Spec) -> tuple[Array, Array]:
    low = [-np.inf if action.low is None else action.low for action in spec.actions]
    high = [np.inf if action.high is None else action.high for action in spec.actions]
    return np.array(low, np.float32), np.array(high, np.float32)
