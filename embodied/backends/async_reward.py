"""Scoring one episode on an arm with a learned reward, while it is played."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from embodied.buffers.batch import failure_value
from embodied.rewards.config import LearnedConfig
from embodied.rewards.learned import EpisodeRewards, rejudged
from embodied.rewards.model import RewardModel
from embodied_core.episode import Episode
from embodied_core.errors import Fault, SensorLost, UserError
from embodied_core.images import resized, squared
from embodied_core.spec import Array, Camera
from embodied_robot.env import RobotEnv
from embodied_robot.episode_recorder import EpisodeRecorder

RELEASE_STEPS = 4


class AsyncReward:
    """A learned reward that runs in a thread, so as not to hold up control. It may be some steps behind.

    Args:
        env: The arm, which has the reward's camera.
        reward_model: The learned reward.
        gamma: The discount.
        thread: An executor with one worker, so that steps are scored in order.
        lets_go: Whether a success ends with opening the gripper, which the policy then learns as its own.

    Attributes:
        lost: Why the model cannot answer, as when its endpoint is down.
    """

    def __init__(
        self,
        env: RobotEnv,
        reward_model: RewardModel[LearnedConfig],
        gamma: float,
        thread: ThreadPoolExecutor,
        lets_go: bool = False,
    ) -> None:
        self._env, self._reward_model, self._gamma, self._thread = env, reward_model, gamma, thread
        self._frames: list[Array] = []
        self._steps: list[Future[tuple[float, bool]]] = []
        self._true_success = False
        self._release_steps = RELEASE_STEPS * lets_go
        self.lost: str | None = None

    def begin(self) -> None:
        """Take the episode's first frame."""
        self._frames.append(reward_frame(self._env, self._reward_model.config))
        self._rewards = EpisodeRewards(
            self._reward_model, self._env.time_limit, self._gamma, self._frames.__getitem__
        )

    def after_step(self, recorder: EpisodeRecorder) -> None:
        """Queue the latest step for scoring, and end the episode if any so far was a success."""
        env = self._env
        self._frames.append(reward_frame(env, self._reward_model.config))
        step = len(recorder.actions)
        # A scene that was left alone may meet the goal at the start, so there only the end counts.
        self._true_success = bool(env.outcome[0]) or (self._true_success and not env.keeps_scene)
        self._steps.append(self._thread.submit(self._score, step, step >= env.time_limit))
        if env.robot.link.driver["lockstep"]:  # simulated time waits for the model
            self._steps[-1].result()
        if any(future.done() and future.result()[1] for future in self._steps):
            if self._release_steps and recorder.override is None:
                recorder.override = env.releasing_action()
            if recorder.override is not None and self._release_steps:
                self._release_steps -= 1
            else:
                recorder.terminated = recorder.success = True
        elif self.lost is not None:
            raise SensorLost(self.lost)

    def _score(self, step: int, last: bool) -> tuple[float, bool]:
        """Return a step's reward and success. Once the model is lost, it abstains."""
        try:
            return (-1.0, False) if self.lost else self._rewards.step(step, last)
        except (Fault, UserError) as error:
            self.lost = f"The reward model is lost. {error}"
            return -1.0, False

    def label(self, episode: Episode, ended: bool, stopped: bool) -> Episode:
        """Return the episode with the model's rewards, cut at its first success.

        Args:
            episode: The episode as it was played.
            ended: Whether it ended before the time limit. Its own `success` then overrules the model's.
            stopped: Whether a fault ended it, in which case it is not cut.
        """
        results: Sequence[tuple[float, bool]] = [future.result() for future in self._steps]
        found = [step for step, (_, success) in enumerate(results, 1) if success]
        length = found[0] if found and not stopped else len(episode)
        rewards = np.array([*(reward for reward, _ in results), -1.0][:length], np.float32)
        success = bool(episode.success) if ended else bool(found)
        if overruled := ended and not (found and success):
            rewards[-1] = 0.0 if success else failure_value(self._gamma)
        known = None if self._env.outcome[0] is None else self._true_success
        return dataclasses.replace(
            episode.part(0, length),
            rewards=rewards,
            success=success,
            terminated=ended or success,
            true_success=known,
            true_return=float(self._true_success),
            judged=None if overruled or stopped else self._rewards.judged(length),
        )

    def by_one_look(self, episode: Episode) -> Episode | None:
        """Return the episode as judged by what the camera sees now, or None if the model abstains."""
        env, model, length = self._env, self._reward_model, len(episode)
        frame = reward_frame(env, model.config)
        look = EpisodeRewards(model, length, self._gamma, [self._frames[0], *[frame] * length].__getitem__)
        try:
            look.step(length, last=True)
        except UserError as error:
            raise SensorLost(f"The reward model is lost. {error}") from error
        if not len((judged := look.judged())["steps"]):
            return None
        judged["final"] = np.ones(1, bool)  # or ending early would be as good as succeeding
        rewards, success = rejudged(model, judged, length, self._gamma)
        return dataclasses.replace(
            episode,
            rewards=rewards.astype(np.float32),
            success=success,
            terminated=True,
            true_success=env.outcome[0],
            true_return=float(bool(env.outcome[0])),
            judged=judged,
        )


def reward_frame(env: RobotEnv, config: LearnedConfig) -> Array:
    """Return the latest frame of a reward's camera, at the size that its model takes."""
    image = env.robot.cameras[config.camera or ""].latest().image
    if env.view.task is not None:  # the model was fitted on the square images that our tasks render
        return resized(image, Camera(config.image_size, config.image_size))
    return squared(image, config.image_size)
