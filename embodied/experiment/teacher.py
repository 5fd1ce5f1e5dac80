"""A run's teacher: those that `algo.teacher` names, or one that the run trains from the task's state."""

import dataclasses
from typing import Any

from embodied.datasets.demos import DemosConfig
from embodied.experiment.compose import compose
from embodied.experiment.config import TrainConfig
from embodied.utils.text import counted
from embodied_core.errors import UserError
from embodied_core.spec import Spec
from embodied_envs.members import members_of
from embodied_envs.task import Task
from embodied_policies.actor import Actor
from embodied_policies.bundle import Bundle
from embodied_policies.teachers import Teachers

SHARED = ("demos", "checkpoint", "seed", "device", "precision", "threads", "second_core")
SHARED_BY_POLICIES = (
    "name",
    "scheduler",
    "denoising_steps",
    "backbone",
    "width",
    "depth",
    "resolution",
    "language",
)
MOST_TEST_EPISODES = 50  # its own test only says whether a poor student had a poor teacher


def teacher_of(config: TrainConfig, task: Task, student: Actor) -> Actor | None:
    """Load and check what the method imitates, if it was given any. Each of a list teaches its own tasks."""
    if not (given := config.algo.requirements.teacher):
        return None
    paths = (given,) if isinstance(given, str) else given
    bundles = {path: _checked(path, config, task) for path in paths}
    if len(bundles) == 1 and (not task.members or bundles[paths[0]].actor.language is not None):
        return one_for_all(bundles[paths[0]].actor, task, student)
    teachers: dict[str, Actor] = {}
    for path, bundle in bundles.items():
        own = [name for name in (members_of(bundle.task) if bundle.task else ()) if name in task.wordings]
        if not own or any(name in teachers for name in own):
            problem = f"and an earlier one both teach {own[0]}" if own else "was trained on none of the tasks"
            raise UserError(f"The teacher {path} {problem}.")
        teachers |= dict.fromkeys(own, bundle.actor)
    if lacking := [name for name in task.wordings if name not in teachers]:
        raise UserError(f"No policy in algo.teacher was trained on {', '.join(lacking)}.")
    return _joined(teachers, task, student)


def one_for_all(teacher: Actor, task: Task, student: Actor) -> Actor:
    """Return a teacher that is told each task's instruction, if it takes one."""
    return (
        teacher if teacher.language is None else _joined(dict.fromkeys(task.wordings, teacher), task, student)
    )


def _joined(teachers: dict[str, Actor], task: Task, student: Actor) -> Teachers:
    if task.members and student.language is None:
        raise UserError("A student of several tasks needs policy.language, to tell them apart.")
    instructions = {name: own[0] for name, own in task.wordings.items()}
    return Teachers(teachers, instructions, student.language, student.config.predicted)


def _checked(path: str, config: TrainConfig, task: Task) -> Bundle:
    bundle, student = Bundle.load(path), config.policy
    teacher = bundle.actor
    if teacher.spec.cameras:
        raise UserError(f"The teacher {path} has cameras. A teacher reads the task's state.")
    teacher.spec.require(task.task_spec, f"the teacher {path}", task.name)
    if student.predicted > (taught := 1 if teacher.corrects else teacher.chunk):
        raise UserError(
            f"The teacher {path} settles {counted(taught, 'action')} at a time, too few for a "
            f"student that predicts {student.predicted}. Pass policy.chunk={taught} policy.horizon=null."
        )
    return bundle


def trains_its_teacher(config: TrainConfig) -> bool:
    """Say whether the run's method needs a teacher, and was given none."""
    return config.algo.requirements.teacher == ""


def teacher_config(config: TrainConfig, task: Task, seen: Spec) -> TrainConfig:
    """Return the settings of the teacher's run: the default method, on the task without its cameras.

    Args:
        config: The student's run's settings.
        task: Its task.
        seen: The student's Spec.
    """
    hidden = task.task_spec.observations.keys() - seen.observations.keys() - set(task.unnamed_images)
    if not seen.cameras or not hidden:
        raise UserError(
            f"algo={config.algo.name} needs algo.teacher=RUN_OR_BUNDLE: a policy that reads the task's "
            "state. It trains one only for a student with task.cameras, who lacks some of that state."
        )
    given = dataclasses.asdict(config)
    settings: dict[str, Any] = {key: given[key] for key in SHARED}
    settings["task"] = given["task"] | {"cameras": (), "appearance": 0.0}
    usual = dataclasses.asdict(TrainConfig(config.task))  # where these stand, the teacher has its own presets
    for group, keys in (("policy", SHARED_BY_POLICIES), ("bc", given["bc"]), ("eval", given["eval"])):
        settings[group] = {key: given[group][key] for key in keys if given[group][key] != usual[group][key]}
    settings["policy"] |= {"chunk": config.policy.predicted, "horizon": None}
    settings["eval"]["episodes"] = min(config.eval.episodes, MOST_TEST_EPISODES)
    if (steps := config.algo.requirements.teacher_steps) is not None:
        settings["steps"] = steps
    return compose("train", TrainConfig, settings, {"report.video": False})


def student_config(config: TrainConfig) -> TrainConfig:
    """Return the settings for the rest of the run. The student clones its teacher, and not `demos.path`."""
    return dataclasses.replace(config, demos=DemosConfig(episodes=config.demos.episodes))
