"""Episodes of a policy on an arm."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from embodied.data.demos import EpisodeCount
from embodied.deployment.policies import open_policy
from embodied.deployment.recording import Recording
from embodied.outputs import output_folder
from embodied.starts import Starts
from embodied.text import printable
from embodied_envs.errors import Fault, Stopped
from embodied_envs.schema import Count, Seed
from embodied_robot.config import RobotConfig
from embodied_robot.drivers.sim import SimConfig
from embodied_robot.env import RobotEnv
from embodied_robot.feed import Feed
from embodied_robot.operator import Operator
from embodied_robot.serving.client import RemotePolicy
from embodied_robot.take import Take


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
        episode = Take(env, seeds[0], observation, recording.intervals)
        try:
            with robot.guarded():
                episode.play(feed, after=partial(_show_unsent, env) if config.dry_run else None)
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


def _show_unsent(env: RobotEnv, take: Take) -> None:
    if len(take.actions) % round(1 / env.robot.period + 0.5) == 1:
        env.robot.operator.say(
            f"Not sent: {np.array2string(take.actions[-1], precision=3, suppress_small=True)}"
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
