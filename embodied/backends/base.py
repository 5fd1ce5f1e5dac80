"""The interface of a backend, and the local one: episodes played in this process."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from torch import Tensor

from embodied.backends.config import BackendConfig
from embodied.rewards.config import LearnedConfig
from embodied.rewards.learned import LearnedRewardTask
from embodied.rewards.model import Cost, RewardModel
from embodied.rollout.batched import play_batched
from embodied.rollout.collector import Collector, LocalCollector
from embodied.rollout.curriculum import ReverseCurriculum
from embodied.rollout.observer import Observer
from embodied.training.run import ActiveRun
from embodied_core.episode import Episode
from embodied_envs.task import Task
from embodied_policies.actor import Actor
from embodied_policies.policy import play
from embodied_robot.operator import Operator

POLL_SECONDS = 0.1


class RolloutBackend:
    """A place where a run's episodes are played. This one is the present process, and is exactly repeatable.

    Args:
        run: The run.
        config: The task, the algorithm and the reward.
        tasks: Copies of the task, for demonstrations, validation and the test.
        training_tasks: Other copies, so that validation interrupts no training episode.

    Attributes:
        cannot_film: Why replaying its episodes in simulation would not show them, if it would not.
        reward_cost: What a learned reward has cost in other processes.
    """

    cannot_film: str | None = None

    def __init__(
        self,
        run: ActiveRun,
        config: BackendConfig,
        tasks: Sequence[Task],
        training_tasks: Sequence[Task] = (),
    ) -> None:
        self.run, self.config, self.tasks = run, config, tasks
        self._validating, self._training = tasks, training_tasks or tasks
        self.reward_cost = Cost()

    def begin(self, reward_model: RewardModel[LearnedConfig] | None) -> None:
        """Get ready for finetuning. The run's folder has its `base/` and any `reward/` by now."""
        if reward_model is not None:
            gamma = self.config.algo.gamma
            self._validating = [LearnedRewardTask(task, reward_model, gamma) for task in self._validating]
            self._training = [LearnedRewardTask(task, reward_model, gamma) for task in self._training]

    def collector(self, observer: Observer, curriculum: ReverseCurriculum | None) -> Collector:
        """Make the source of training episodes. Only envs in this process follow a `curriculum`."""
        seed, warn = self.config.seed, self.run.progress.warn
        return LocalCollector(self._training, observer, seed, warn, curriculum=curriculum)

    def play(self, actor: Actor, seeds: Sequence[int], test: bool) -> Iterable[Episode]:
        """Play an episode from each seed. Unless it is the `test`, any learned reward says how they end."""
        return play(self.tasks, actor, seeds) if test else play_batched(self._validating, actor, seeds)

    def validate(self, actor: Actor, seeds: Sequence[int], then: Callable[[list[Episode]], None]) -> None:
        """Play validation episodes and call `then` with them: perhaps later, but before `settle` returns."""
        then(self.run.gather(self.play(actor, seeds, test=False)))

    def correct_rewards(self, corrections: Mapping[str, Tensor]) -> None:
        """Send each task's reward model's new `correction` to any copy of it in another process."""

    def hold(self) -> None:
        """Wait until nothing moves, before a person is asked a question."""

    def ask(self, question: str) -> str:
        """Ask the person at the terminal, and return the line that they type."""
        self.run.progress.say(question)
        while (line := self._operator.line(timeout=0)) is None:
            self.run.poll()
            time.sleep(POLL_SECONDS)
        return line

    @cached_property
    def _operator(self) -> Operator:
        return Operator()

    def summary(self) -> dict[str, Any]:
        """Return anything of its own for summary.json."""
        return {}

    def settle(self) -> None:
        """Wait for any validation that is under way."""

    def close(self) -> None:
        """End any process that it has started."""
