"""Episodes of a policy on an arm."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np

from embodied.data.demos import EpisodeCount
from embodied.deployment.policies import open_policy
from embodied.deployment.recording import Recording
from embodied.outputs import output_folder
from embodied.starts import Starts
from embodied.text import printable
from embodied_envs.episode import Episode
from embodied_envs.errors import Fault, Stopped
from embodied_envs.schema import Count, Seed
from embodied_envs.spec import Array
from embodied_robot.config import RobotConfig
from embodied_robot.drivers.sim import SimConfig
from embodied_robot.env import RobotEnv
from embodied_robot.feed import Feed
from embodied_robot.operator import Operator
from embodied_robot.serving.client import RemotePolicy


@dataclass(frozen=True)
class DeployConfig:
    checkpoint: str
    robot: RobotConfig
    episodes: EpisodeCount = 10
    time_limit: Count | None = None  # None: the task's, or 20 s
    units: Literal["deg", "rad"] | None = None  # for a policy that does not state its own
    seed: Seed | None = None  # None: the run's own, which gives the starts of its test
    confirm: bool = True
    dry_run: bool = False
    out: str | None = None


def deploy(config: DeployConfig) -> Recording:
    folder = output_folder(config.out, "runs", "deploy")
    with ExitStack() as stack:
        stack.enter_context(stopping_on_sigterm())
        policy = open_policy(config.checkpoint, config.robot.deadline)
        if isinstance(policy, RemotePolicy):
            stack.callback(policy.close)
        operator = stack.enter_context(Operator(config.confirm))
        env = stack.enter_context(
            closing(RobotEnv(config.robot, policy.info, operator, config.units, config.dry_run))
        )
        env.time_limit = config.time_limit or env.time_limit
        feed = Feed(policy, env, config.robot.latency if isinstance(config.robot, SimConfig) else 0.0)
        feed.warm_up()
        recording = Recording(folder, config.checkpoint, env, feed, config.dry_run)
        operator.say(
            printable(
                f"{'Policy':<12}{config.checkpoint}, for {recording.task}, at {1 / env.robot.period:g} Hz"
            )
        )
        operator.say(f"{'Episodes':<12}{config.episodes}, of up to {env.time_limit * env.robot.period:g} s")
        if policy.info.task is not None and policy.info.task.success is not None:
            operator.say(f"{'Success':<12}is the task's own test, not task.success")
        try:
            _episodes(config, env, feed, recording, policy.info.seed if config.seed is None else config.seed)
        finally:
            if env.robot.enabled or env.robot.events or feed.latencies:
                recording.report()
        env.robot.offer_release()
    return recording


def _episodes(config: DeployConfig, env: RobotEnv, feed: Feed, recording: Recording, seed: int) -> None:
    """After a fault, the next reset asks the operator whether to resume, and raises it again if not."""
    robot, seeds = env.robot, Starts.TEST.seeds(seed, config.episodes)
    while seeds:
        try:
            observation, _ = env.reset(seed=seeds[0])
        except Fault:
            if robot.declined or not robot.operator.confirm:
                raise
            continue
        episode = _Episode(env, seeds[0], observation)
        try:
            with robot.guarded():
                episode.play(feed, recording.intervals, config.dry_run)
        except Fault:
            if config.dry_run or (len(seeds) == 1 and episode.actions):
                raise
        finally:
            if episode.actions:
                recording.add(episode.so_far())
        if not episode.actions:  # stopped before it began, so it is tried again
            continue
        seeds.pop(0)
        if episode.success is None and robot.operator.confirm and not config.dry_run:
            episode.success = robot.operator.agrees("Did it succeed?")
            recording.episodes.pop()
            recording.add(episode.so_far())
        outcome = {True: "success", False: "failure", None: "ended"}[episode.success]
        count = config.episodes - len(seeds)
        robot.operator.say(
            f"Episode {count}: {'stopped' if robot.stopped else outcome}, {len(episode.actions)} steps"
        )


class _Episode:
    def __init__(self, env: RobotEnv, seed: int, observation: dict[str, Array]) -> None:
        self._env, self._seed = env, seed
        self.observations, self.terminated = [observation], False
        self.actions: list[Array] = []
        self.success: bool | None = None

    def play(self, feed: Feed, intervals: list[float], dry_run: bool) -> None:
        feed.begin(self._seed)
        truncated, stepped_at = False, None
        while not (self.terminated or truncated):
            action = feed.action(self.observations[-1])
            if stepped_at is not None:
                intervals.append(time.monotonic() - stepped_at)
            stepped_at = time.monotonic()
            observation, _, self.terminated, truncated, info = self._env.step(action)
            self.observations.append(observation)
            self.actions.append(action)
            self.success = info["success"]
            if dry_run and len(self.actions) % round(1 / self._env.robot.period + 0.5) == 1:
                self._env.robot.operator.say(
                    f"Not sent: {np.array2string(action, precision=3, suppress_small=True)}"
                )

    def so_far(self) -> Episode:
        rewards = np.zeros(len(self.actions), np.float32)
        rewards[-1] = bool(self.success)
        rows = self.observations[: len(rewards) + 1]
        signals = {key: np.stack([row[key] for row in rows]) for key in rows[0]}
        images = {key: signals.pop(key) for key in self._env.task_spec.cameras}
        return Episode(
            signals,
            np.array(self.actions, np.float32),
            rewards,
            self.terminated,
            self.success,
            self._seed,
            images=images,
        )


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """As Ctrl-C does: by an exception, on whose way out the arm is brought to rest and the episode saved."""

    def stop(number: int, frame: object) -> None:
        raise Stopped(number)

    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            handlers.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, stop))
        yield
