"""What runs in Ray's actors. Weights and episodes travel in the checkpoint's format."""

import functools
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from embodied.algorithms.base import Algorithm
from embodied.backends.cluster import restore_home
from embodied.backends.config import BackendConfig
from embodied.backends.replica import load_weights, make_replica, unpack_folder
from embodied.rewards.config import LearnedConfig
from embodied.rewards.learned import LearnedRewardTask
from embodied.rewards.model import Check, Clip, Cost, RewardModel
from embodied.rewards.stored import load_reward
from embodied.rollout.batched import play_batched
from embodied.rollout.collector import LocalCollector
from embodied.runs.checkpoint import episode_state, to_bytes
from embodied_core.settings import parse
from embodied_core.spec import Array
from embodied_envs.registry import open_tasks
from embodied_envs.task import Task
from embodied_policies.bundle import Bundle

STARTS_EACH = 10**6  # training starts set aside for each collector that a run ever has


class RemoteReward(NamedTuple):
    """What a rollout worker needs of a learned reward whose model is in another Ray actor."""

    settings: dict[str, Any]
    threshold: float
    guides: Literal["not", "potential", "cost"]
    check: Callable[[list[Array]], Check | None]


class RemoteRewardModel(RewardModel[LearnedConfig]):
    """A reward model that has its frames scored by the `RewardWorker`."""

    def __init__(self, remote: RemoteReward) -> None:
        super().__init__(parse(LearnedConfig, remote.settings))
        self.threshold, self.guides, self._check = remote.threshold, remote.guides, remote.check

    def check(self, clip: Clip) -> Check | None:
        return self._check(clip.frames)

    def score(self, clip: Clip) -> float | None:
        return None if (check := self.check(clip)) is None else check.score


class RewardWorker:
    """The Ray actor that holds a run's one copy of a learned reward, given its settings and its files."""

    def __init__(self, settings: dict[str, Any], files: dict[str, bytes]) -> None:
        restore_home()
        torch.set_num_threads(1)
        with tempfile.TemporaryDirectory() as folder:
            config = parse(LearnedConfig, settings | {"path": str(unpack_folder(files, Path(folder)))})
            self._reward_model = load_reward(config)
        self._features = functools.lru_cache(maxsize=4096)(self._empty_slot)  # by each frame's hash

    def _empty_slot(self, digest: int) -> list[Tensor]:
        return []

    def correct(self, correction: Tensor) -> None:
        """Take the `correction` of the learner's refitted model."""
        self._reward_model.correction = correction

    def check(self, frames: list[Array]) -> Check | None:
        """Score an episode's frames so far. Those that were embedded before are not embedded again."""
        slots = [self._features(hash(np.ascontiguousarray(frame).tobytes())) for frame in frames]
        known = {index: slot[0] for index, slot in enumerate(slots) if slot}
        check = self._reward_model.check(Clip(frames, known))
        for index, features in known.items():
            slots[index][:] = [features]
        return check

    def cost(self) -> Cost:
        """Return what scoring has cost so far."""
        return self._reward_model.cost


class RolloutWorker:
    """A Ray actor that plays episodes, as a collector or as an evaluator."""

    def ready(self, settings: dict[str, Any], base: dict[str, bytes], remote: RemoteReward | None) -> None:
        """Open the envs, and load the cloned policy.

        This is not done in `__init__`, where Ray would report any error as the actor's death.

        Args:
            settings: A `BackendConfig`, as a dict.
            base: The files of the cloned policy's bundle.
            remote: The learned reward, if there is one.
        """
        restore_home()
        torch.set_num_threads(1)
        self._config = config = parse(BackendConfig, settings)
        self._stack, reward_model = ExitStack(), None if remote is None else RemoteRewardModel(remote)
        watched = None if reward_model is None else reward_model.config.camera
        self._tasks: Sequence[Task] = self._stack.enter_context(
            open_tasks(config.task, config.num_envs, watched)
        )
        if reward_model is not None:
            self._tasks = [LearnedRewardTask(task, reward_model, config.algo.gamma) for task in self._tasks]
        with tempfile.TemporaryDirectory() as folder:
            self._base = Bundle.load(unpack_folder(base, Path(folder))).actor
        self._collecting: tuple[Algorithm, LocalCollector] | None = None

    def collect(self, identity: int, weights: bytes, steps: int) -> bytes:
        """Explore for `steps` env steps with `weights`, and return the episodes that end, serialised.

        `identity` chooses its start states and random numbers, and is never another collector's.
        """
        if self._collecting is None:
            algorithm = make_replica(self._config, self._base, f"collector {identity}")
            first = identity * STARTS_EACH
            collector = LocalCollector(self._tasks, algorithm.observer, self._config.seed, print, first)
            self._collecting = algorithm, collector
        algorithm, collector = self._collecting
        load_weights(algorithm, weights)
        episodes, until = [], collector.steps + steps
        while collector.steps < until:
            for trajectory in algorithm.collect(collector, until - collector.steps):
                episodes.append(episode_state(trajectory.episode))
        return to_bytes({"episodes": episodes})

    def play(self, bundle: dict[str, bytes], seeds: list[int]) -> bytes:
        """Play a bundle, given as its files, once from each seed. Return the episodes, serialised."""
        with tempfile.TemporaryDirectory() as folder:
            actor = Bundle.load(unpack_folder(bundle, Path(folder))).actor
        return to_bytes({"episodes": list(map(episode_state, play_batched(self._tasks, actor, seeds)))})
