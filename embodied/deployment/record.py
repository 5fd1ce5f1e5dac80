"""Demonstrations by teleoperation. Each that is kept is on disk at once, and more can be added later."""

import dataclasses
import itertools
import shutil
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from embodied.data.dataset import Dataset
from embodied.data.demos import EpisodeCount
from embodied.data.guards import optional_module
from embodied.data.journal import Journal
from embodied.data.lerobot_notes import NOTES_PATH
from embodied.data.read import read_dataset
from embodied.deployment.deploy import stopping_on_sigterm
from embodied.deployment.recording import replace_dataset
from embodied.outputs import output_folder
from embodied.starts import Starts
from embodied_envs.episode import Episode
from embodied_envs.errors import Fault, UserError
from embodied_envs.planner import PolicyInfo
from embodied_envs.registry import TaskConfig
from embodied_envs.schema import Count, Seed, parse
from embodied_envs.spec import STATE, Action, Camera, Signal, Spec
from embodied_robot.config import RobotConfig
from embodied_robot.env import RobotEnv
from embodied_robot.operator import Operator
from embodied_robot.take import Take, give_keys
from embodied_robot.teleop.base import Teleop, TeleopConfig

JOINT_HZ = 20.0


@dataclass(frozen=True)
class RecordConfig:
    robot: RobotConfig
    task: TaskConfig
    teleop: TeleopConfig
    episodes: EpisodeCount = 10  # to keep this time
    time_limit: Count | None = None  # None: the task's, or 20 s
    append: bool = False  # to the dataset at `out`
    seed: Seed = 0
    confirm: bool = True
    out: str | None = None


def record(config: RecordConfig) -> tuple[Path, int]:
    """The dataset's folder, and how many episodes it now has."""
    if config.append and config.out is None:
        raise UserError("append=true needs out=, the dataset to add to.")
    folder = (
        Path(config.out or "").expanduser().absolute()
        if config.append
        else output_folder(config.out, "datasets", "recorded")
    )
    journal, earlier = Journal(folder.with_name(f"{folder.name}-unmerged")), None
    if len(journal) and not config.append:
        raise UserError(
            f"{journal.folder} holds episodes of a recording that was cut short. Add append=true to keep "
            "them."
        )
    if config.append and (folder.exists() or not len(journal)):
        if not (folder / NOTES_PATH).is_file():
            raise UserError(
                f"{folder} is not a dataset of ours. `embodied convert` makes one that can be added to."
            )
        earlier = read_dataset(str(folder))
    with ExitStack() as stack:
        stack.enter_context(stopping_on_sigterm())
        operator = stack.enter_context(Operator(config.confirm))
        use = _joints(config) if config.task.suite == "none" else config.task
        env = stack.enter_context(closing(RobotEnv(config.robot, use, operator)))
        env.time_limit, spec = config.time_limit or env.time_limit, env.task_spec
        if spec.cameras:
            optional_module("av", "Recording the cameras")
        for source, found in [
            (folder, earlier and earlier.spec),
            (journal.folder, len(journal) and parse(Spec, journal.read(0)[1]["spec"])),
        ]:
            if isinstance(found, Spec):
                found.require(spec, str(source), "this recording")
                spec.require(found, "this recording", str(source))
        teleop = stack.enter_context(closing(config.teleop.open(env)))
        give_keys(operator, teleop)
        episodes = list(earlier.episodes) if earlier else []
        instruction = config.task.instruction or (earlier.instruction if earlier else env.view.instruction)
        try:
            _take_episodes(config, env, teleop, journal, episodes)
            env.robot.offer_release()
        finally:
            env.close()
            kept = map(journal.read, range(len(journal)))
            new = [
                episode for episode, notes in kept if notes["index"] >= len(episodes)
            ]  # not merged already
            if new:
                replace_dataset(Dataset(spec, episodes + new, instruction), folder)
            shutil.rmtree(journal.folder, ignore_errors=True)
    return folder, len(episodes) + len(new)


def _take_episodes(
    config: RecordConfig, env: RobotEnv, teleop: Teleop, journal: Journal, earlier: list[Episode]
) -> None:
    robot, merged, taken = env.robot, len(earlier), {episode.seed for episode in earlier}
    first = max(merged, journal.read(len(journal) - 1)[1]["index"] + 1 if len(journal) else 0)
    index, used = first, taken | {journal.read(n)[0].seed for n in range(len(journal))}
    starts = (
        seed for n in itertools.count() for seed in Starts.DEMOS.seeds(config.seed, 1, n) if seed not in used
    )
    seed = next(starts)
    while index < first + config.episodes:
        take = None
        try:
            take = Take(env, seed, env.reset(seed=seed)[0], [])
            with robot.guarded():
                take.play(None, teleop)
        except Fault:
            if robot.declined or not config.confirm:
                raise
        if take is None or not take.actions:
            continue
        choice = _choice(robot.operator, episode := take.so_far(), index)
        if choice == "k":
            journal.add(episode, {"index": index, "spec": dataclasses.asdict(env.task_spec)})
        index, seed = index + (choice == "k"), seed if choice == "r" else next(starts)


def _choice(operator: Operator, episode: Episode, index: int) -> str:
    outcome = {True: "a success", False: "a failure", None: "ended"}[episode.success]
    operator.say(f"Episode {index}: {outcome}, {len(episode)} steps")
    choice = "" if operator.confirm else "k"
    while choice not in ("k", "d", "r"):
        choice = operator.wait("Keep it, discard it, or redo it from the same start? [K/d/r]")[:1] or "k"
    return choice


def _joints(config: RecordConfig) -> PolicyInfo:
    """With no task, what is recorded is the joints in degrees, as LeRobot does, and every camera."""
    arm, cameras = (
        config.robot.arm(),
        {name: Camera(c.height, c.width) for name, c in config.robot.cameras.items()},
    )
    low, high = (
        np.append(np.degrees(ends[:-1]), gripper).tolist()
        for ends, gripper in zip(arm.ranges, (0, 100), strict=True)
    )
    actions = tuple(Action(name=joint["name"], units="deg", relative_to="nothing") for joint in arm.joints)
    spec = Spec({STATE: Signal((len(actions),), "deg")}, actions, JOINT_HZ, cameras)
    return PolicyInfo(spec, 1, 1, False, tuple(low), tuple(high), image_size=16 * bool(cameras))
