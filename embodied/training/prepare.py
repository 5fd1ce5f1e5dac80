"""A run's inputs, opened and checked before anything is written, and the stages that will use them."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias

import torch

from embodied.data.demos import load_demos, read_demos
from embodied.progress import Progress
from embodied.training import pairing, preflight
from embodied.training.config import TrainConfig
from embodied.training.pipeline import Pipeline
from embodied.training.run import CHECKPOINT, Run
from embodied.training.without_task import clone_dataset
from embodied_envs.episode import Episode
from embodied_envs.errors import UserError
from embodied_envs.registry import open_tasks
from embodied_envs.task import Task
from embodied_policies.actor import Actor
from embodied_policies.bundle import Bundle
from embodied_policies.config import PolicyConfig
from embodied_policies.normalizer import origin_columns

Stages: TypeAlias = Callable[[Run], dict[str, Any]]


def prepare_task(
    folder: Path, config: TrainConfig, device: torch.device, progress: Progress, stack: ExitStack
) -> tuple[TrainConfig, Stages]:
    """The envs close with `stack`. The config that comes back has the architecture of `init`, if any."""
    (task,) = stack.enter_context(open_tasks(config.task, 1))
    init = None if (folder / "base").exists() else _initial_policy(config, task, progress)
    config = dataclasses.replace(config, policy=init.config) if init else config
    origin_columns(task.task_spec, config.policy)
    preflight.require_memory(config, task)
    demos = None if (folder / CHECKPOINT).exists() else _given_demos(config, task, progress)
    if warning := preflight.start_state_warning(task, config.seed):
        progress.warn(warning)
    count = config.num_envs
    tasks = [task, *stack.enter_context(open_tasks(config.task, (2 if config.steps else 1) * count - 1))]
    return config, lambda run: Pipeline(run, tasks[:count], tasks[count:], device).complete(demos, init)


def prepare_dataset(folder: Path, config: TrainConfig, device: torch.device, progress: Progress) -> Stages:
    if config.demos.path is None:
        raise UserError("task=none clones from a dataset. Name one with demos.path=PATH.")
    if config.steps or config.init is not None:
        raise UserError("task=none has no simulator to finetune in, so it takes neither steps= nor init=.")
    if config.algo.name != TrainConfig(config.task).algo.name:
        raise UserError(
            f"task=none only clones. algo={config.algo.name} needs a task, on which its policy can be "
            "checked against the clone before it is shipped."
        )
    if (folder / CHECKPOINT).exists():
        return lambda run: clone_dataset(run, None, device)
    dataset = read_demos(config.demos)
    spec, warnings = dataset.spec, list(dataset.warnings)
    if not spec.observations:
        raise UserError(f"{config.demos.path} observes only through cameras, which policies do not read yet.")
    origin_columns(spec, config.policy)
    if spec.cameras:
        warnings.append(f"The policy sees no images, so it leaves out: {', '.join(spec.cameras)}.")
    unstated = [key for key, signal in spec.observations.items() if signal.units is None]
    if unstated := unstated + ["action"] * any(action.units is None for action in spec.actions):
        settings = " ".join(f"demos.units.{key}=UNIT" for key in unstated)
        warnings.append(
            f"Some units are not stated, so they cannot be checked later. Give them as {settings}"
        )
    for warning in warnings:
        progress.warn(warning)
    blind = dataclasses.replace(dataset, spec=dataclasses.replace(spec, cameras={}))
    return lambda run: clone_dataset(run, blind, device)


def _initial_policy(config: TrainConfig, task: Task, progress: Progress) -> Actor | None:
    if config.init is None:
        return None
    actor = Bundle.load(config.init).actor
    actor.spec.require(task.task_spec, f"the policy {config.init}", task.name)
    if list(actor.spec.observations) != list(task.task_spec.observations):
        keys = ", ".join(actor.spec.observations)
        raise UserError(f"To finetune {config.init}, {task.name} must observe exactly: {keys}.")
    for key, value in vars(config.policy).items():
        if value not in (fixed := getattr(actor.config, key), getattr(PolicyConfig, key)):
            raise UserError(f"init={config.init} has policy.{key}={fixed}, which cannot become {value}.")
    pairing.require_start(config, actor)
    if warning := pairing.scratch_warning(config, actor):
        progress.warn(warning)
    return actor


def _given_demos(config: TrainConfig, task: Task, progress: Progress) -> list[Episode] | None:
    if config.demos.path is None:
        pairing.require_recordable(config, task)
        return None
    dataset = load_demos(config.demos, task.task_spec, task.derived)
    for warning in dataset.warnings:
        progress.warn(warning)
    pairing.require_outcomes(config, task, dataset.episodes)
    return dataset.episodes
