"""Turning a reward model's scores into rewards, and a task that gives only those."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from embodied.buffers.batch import failure_value
from embodied.rewards.config import LearnedConfig
from embodied.rewards.model import Check, Clip, RewardModel, evenly
from embodied.rewards.task import TaskReward
from embodied_core.episode import Episode
from embodied_core.images import squared
from embodied_core.spec import Array, Camera, Observation
from embodied_envs.task import Step, Task


class EpisodeRewards:
    """The rewards of one episode: -1 a step until a success, which must still stand `hold` steps later.

    A score stands until the next, and an abstention changes nothing.
    """

    def __init__(
        self,
        reward_model: RewardModel[LearnedConfig],
        limit: int,
        gamma: float,
        picture: Callable[[int], Array],
    ) -> None:
        self._reward_model, self._gamma, self._picture = reward_model, gamma, picture
        self._looks, self._checks = (
            evenly(limit, reward_model.config.looks),
            evenly(limit, reward_model.config.checks),
        )
        self._clip = Clip([self._look(0)])
        self._score, self._confirm_at = 0.0, -1
        self._made: dict[int, Check] = {}

    def step(self, step: int, last: bool, may_end: bool = True) -> tuple[float, bool]:
        """Return the reward for reaching `step`, and whether that is a success.

        Args:
            step: how many actions have been taken.
            last: whether the episode ends here. A passing score then needs no confirmation.
            may_end: whether a success may be declared before the last step.
        """
        reward_model, before, success = self._reward_model, self._score, False
        waiting = step < self._confirm_at
        due = last or step == self._confirm_at or (step in self._checks and not waiting)
        if due or step in self._looks:
            self._clip.frames.append(self._look(step))
        if due and (check := self._made.get(step) or reward_model.check(self._clip)) is not None:
            self._made[step], self._score = check, check.score
            if check.rating >= reward_model.threshold:
                success = last or (may_end and (step == self._confirm_at or not reward_model.config.hold))
                self._confirm_at = step + reward_model.config.hold
        (reward,) = _rewards(reward_model, self._gamma, np.array([before, self._score]), success)
        return float(reward), success

    def judged(self, until: float = math.inf) -> dict[str, Array]:
        """Return the `steps` of the checks up to `until`, with their `scores`, `ratings` and `features`.

        `picture` is the latest frame, or empty if no labeller will be shown it.
        """
        steps, shown = [step for step in self._made if step <= until], self._reward_model.config.questions
        checks = [self._made[step] for step in steps]
        return {
            "steps": np.array(steps, np.int64),
            "scores": np.array([check.score for check in checks]),
            "ratings": np.array([check.rating for check in checks]),
            "features": np.array([check.features for check in checks], np.float16),
            "picture": np.array(self._clip.frames[-1] if shown else (), np.uint8),
        }

    def recall(self, judged: Mapping[str, Array]) -> None:
        """Use the checks that `judged` gave, in place of making them again."""
        checks = map(Check, judged["scores"].tolist(), judged["ratings"].tolist(), judged["features"])
        self._made = dict(zip(judged["steps"].tolist(), checks, strict=True))

    def _look(self, step: int) -> Array:
        return squared(self._picture(step), self._reward_model.config.image_size)


def rejudged(
    reward_model: RewardModel[LearnedConfig],
    judged: Mapping[str, Array],
    length: int,
    gamma: float,
    told: bool | None = None,
) -> tuple[Array, bool]:
    """Return the rewards and the success that an episode's checks earn from the model as it is now.

    The rewards end at the success, which may be before the episode's `length` steps did. If a labeller has
    `told` how it ended, that overrules the model. A failure that is `final` costs as much as never finishing.
    """
    steps = judged["steps"]
    passed = reward_model.ratings(judged["scores"], judged["features"]) >= reward_model.threshold
    confirmed = np.append(False, passed[:-1]) | (steps == length) | (not reward_model.config.hold)
    ends = steps[passed & confirmed] if told is None else np.full(int(told), length)
    standing = np.searchsorted(steps, np.arange((ends[0] if len(ends) else length) + 1), "right")
    scores = np.append(0.0, judged["scores"])[standing]
    rewards = _rewards(reward_model, gamma, scores, bool(len(ends)))
    if "final" in judged and not len(ends):
        rewards[-1] = failure_value(gamma)
    return rewards, bool(len(ends))


def _rewards(reward_model: RewardModel[LearnedConfig], gamma: float, scores: Array, success: bool) -> Array:
    """Return the rewards, (T,), between the scores that stand at T + 1 steps, the last of which may succeed.

    With shaping, a potential Φ = shaping·(score - 1) adds γΦ' - Φ. That sums to the same along any path, so
    going back and forth earns nothing.
    """
    left, rewards = scores.clip(0, 1) - 1, np.full(len(scores) - 1, -1.0)
    if success:
        left[-1] = rewards[-1] = 0.0
    if reward_model.guides == "cost":
        rewards = left[1:]
    elif reward_model.guides == "potential":
        rewards += shaping(reward_model) * (gamma * left[1:] - left[:-1])
    return rewards


def shaping(reward_model: RewardModel[LearnedConfig]) -> float:
    """Return the weight of the model's potential-based shaping, or 0 if it has none."""
    return float(getattr(reward_model.config, "shaping", 0.0))


def relabelled(
    reward_model: RewardModel[LearnedConfig], episode: Episode, limit: int, gamma: float
) -> Episode:
    """Return a recorded episode, at its full length, with the reward model's rewards and success."""
    judge = EpisodeRewards(
        reward_model, limit, gamma, episode.images[reward_model.config.camera or ""].__getitem__
    )
    verdicts = [judge.step(step, step == len(episode), False) for step in range(1, len(episode) + 1)]
    rewards, success = np.array([reward for reward, _ in verdicts], np.float32), verdicts[-1][1]
    return dataclasses.replace(
        episode, rewards=rewards, success=success, terminated=success, score=None, judged=judge.judged()
    )


class LearnedRewardTask(Task):
    """A task whose reward, success and termination come from a reward model. Its own are only logged."""

    def __init__(self, task: Task, reward_model: RewardModel[LearnedConfig], gamma: float) -> None:
        super().__init__(task.name, task.parts, task.cameras, task.task_spec.cameras)
        self._knows_success, self.has_success, self.progress = self.has_success, True, None
        self._reward_model, self._gamma = reward_model, gamma
        self._size = Camera(reward_model.config.image_size, reward_model.config.image_size)
        self._ended: Step | None = None

    def begin(
        self, seed: int | None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Reset the env, and start scoring a new episode."""
        observation, _ = super().begin(seed, options)
        camera = self._reward_model.config.camera or ""
        size = self.cameras.observed.get(camera, self._size)
        self._verdicts = EpisodeRewards(
            self._reward_model, self.time_limit, self._gamma, lambda _: self.picture(camera, size)
        )
        self._succeeded, self._return, self._ended = False, 0.0, None
        return observation, {}

    def truth(self) -> tuple[bool | None, float]:
        """Return the env's own success, or None if it has no test, and its own return so far."""
        return self._succeeded if self._knows_success else None, self._return

    def judged(self) -> dict[str, Array]:
        return self._verdicts.judged()

    def recall(self, judged: Mapping[str, Array]) -> None:
        self._verdicts.recall(judged)

    def _move(self, action: Array) -> Step:
        """Step the env, unless it has terminated: an outside env need not survive another step."""
        if self._ended is not None:
            return self._ended
        step = super()._move(action)
        if step.terminated and not self.parts.goes_on:
            self._ended = step._replace(reward=0.0)
        return step

    def _judge(self, step: Step, finite: bool = False) -> Step:
        true = super()._judge(step, finite)
        if not self._succeeded:  # where the task itself would have ended
            self._succeeded, self._return = bool(true.info.get("success")), self._return + float(true.reward)
        last = self.steps >= self.time_limit or bool(step.truncated)
        reward, success = self._verdicts.step(self.steps, last)
        return Step(true.observation, reward, success, last and not success, {"success": success})


class LearnedReward(TaskReward):
    """The learner's reward for episodes whose rewards already come from a reward model."""

    def __init__(self, gamma: float, reward_model: RewardModel[LearnedConfig]) -> None:
        super().__init__(gamma)
        self._most = shaping(reward_model)

    def rewards(self, own: Array, terminated: bool, success: bool | None) -> Array:
        """Return the rewards unchanged."""
        return own

    def value_bounds(self) -> tuple[float, float]:
        """Return the value of never succeeding, and the most that shaping can add."""
        return failure_value(self.gamma), self._most


def with_true_outcome(episode: Episode) -> Episode:
    """Return an episode with the task's own success and return in place of a learned reward's."""
    if episode.true_return is None:
        return episode
    rewards = np.zeros_like(episode.rewards)
    rewards[-1] = episode.true_return
    return dataclasses.replace(episode, success=episode.true_success, rewards=rewards)
