"""Opening and checking a run's inputs before anything is written."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict

from embodied.backends.arm import ArmBackend
from embodied.backends.base import RolloutBackend
from embodied.backends.cluster import connected
from embodied.backends.config import BackendConfig, RayConfig
from embodied.backends.ray_backend import RayBackend
from embodied.buffers.frame_store import require_disk
from embodied.datasets.demos import load_demos
from embodied.experiment import language, preflight, validation
from embodied.experiment.cloning import new_actor
from embodied.experiment.config import TrainConfig
from embodied.experiment.dataset_only import clone_dataset, dataset_to_clone, require_only_cloning
from embodied.experiment.learned_reward import reward_settings
from embodied.experiment.logs import load_logs, with_logs
from embodied.experiment.logs_only import LogsPipeline
from embodied.experiment.observations import demo_spec, privileged_spec, spec_for_task
from embodied.experiment.origin import origin_of
from embodied.experiment.pipeline import Pipeline
from embodied.experiment.teacher import (
    one_for_all,
    student_config,
    teacher_config,
    teacher_of,
    trains_its_teacher,
)
from embodied.rewards.config import LearnedConfig
from embodied.rewards.fitting import needs_fitting, open_reward, settled
from embodied.rollout.observer import Observer
from embodied.runs.folder import BASE, CHECKPOINT, CONFIG, SUMMARY, TEACHER
from embodied.training.run import ActiveRun
from embodied.utils.progress import Progress
from embodied.utils.settings_file import to_yaml
from embodied_core.connection import is_address
from embodied_core.episode import Episode
from embodied_core.errors import UserError
from embodied_core.files import write_text
from embodied_core.spec import Camera, Spec
from embodied_envs.cameras import SCENE, Cameras
from embodied_envs.registry import open_tasks
from embodied_envs.success_flags import reported_success
from embodied_envs.task import Env, Task, TaskParts
from embodied_policies.actor import Actor
from embodied_policies.adapters.openpi import require_storable
from embodied_policies.bundle import Bundle
from embodied_policies.heads import unwrapped
from embodied_robot.joint_view import SECONDS

UNUSED_REWARD = (
    "With steps=0 the reward judges nothing. The clone is one that a run with it could start from."
)

Stages: TypeAlias = Callable[[ActiveRun], dict[str, Any]]
"""Does all that is left of a run, and returns its summary."""


def prepare(
    folder: Path, config: TrainConfig, device: torch.device, progress: Progress, stack: ExitStack
) -> tuple[TrainConfig, Stages]:
    """Open and check all that the run in `folder` needs. Whatever is opened closes with `stack`.

    Returns:
        The config with `num_envs`, `stop`, `algo.gamma` and `demos` decided, and the stages.
    """
    validation.require_runtime(config)
    if config.task.suite != "none" or config.robot is not None:
        return _prepare_task(folder, config, device, progress, stack)
    if config.init is not None:
        return _prepare_task(folder, with_logs(config), device, progress, stack)
    require_only_cloning(config)
    dataset = told = None
    if not (folder / CHECKPOINT).exists():
        config, dataset, told = dataset_to_clone(config, progress)
    return config, lambda run: clone_dataset(run, config, dataset, told, device)


def _prepare_task(
    folder: Path, config: TrainConfig, device: torch.device, progress: Progress, stack: ExitStack
) -> tuple[TrainConfig, Stages]:
    rewards = reward_settings(folder, config)
    reward = next(iter(rewards.values()), None)
    watched = None if reward is None else reward.camera or SCENE
    simulated = config.task.suite != "none"
    begun = Bundle.load(folder / BASE) if (folder / BASE).exists() else None
    init = None if begun or config.init is None else Bundle.load(config.init, config.adapter, config.task)
    if simulated:
        (task,) = stack.enter_context(open_tasks(config.task, 1, watched))
    else:
        task = _unsimulated(config, begun or init, reward)

    language.require_several_tasks_possible(config, task)
    validation.require_reward_possible(config, task)
    added = () if init is None else _fit_to_task(config, task, init.actor, progress)
    if given := begun or init:
        start = given.actor
    else:
        told = language.language_for_task(config, task)
        config = language.with_code_size(config, told)
        start = new_actor(config, spec_for_task(config, task), told)
    validation.require_suitable_policy(config, start)
    privileged = privileged_spec(config, task, start.spec)
    preflight.require_memory(config, Observer.of(start).spec)
    needs = config.algo.requirements
    keeps_frames = config.encoder.learns and needs.learns_encoder and start.image_encoder is not None
    teacher, train_teacher, demos = teacher_of(config, task, start), None, None
    if trains_its_teacher(config):
        train_teacher = _teacher(
            folder / TEACHER, teacher_config(config, task, start.spec), device, progress, stack
        )
    logs = cache(partial(load_logs, config, task, start.spec, watched, progress))
    if not (folder / CHECKPOINT).exists():
        _require_room_for_frames(folder, config, start, keeps_frames)
        logs()
        if train_teacher is None:
            config, demos = _demonstrations(config, task, start, progress)
            validation.require_each_task_shown(config, task, demos, added)
    reward_models = {
        name: open_reward(settled(own, task.wordings[name][0] if name else task.instruction), config.seed)
        for name, own in rewards.items()
    }
    if watched is not None and simulated:  # so that a camera that cannot be drawn fails now
        task.begin(0)
        task.picture(watched, Camera(16, 16))
    warnings = [
        simulated and preflight.start_state_warning(task, config.seed),
        validation.leak_warning(config, task, start.spec),
        task.image_warning(start.spec),
        config.reward.learned and not config.finetunes and UNUSED_REWARD,
    ]
    for warning in warnings:
        if warning:
            progress.warn(warning)

    count = config.env_count(task) if simulated else 1
    config = dataclasses.replace(
        config, num_envs=count, stop=config.stop_for(task), algo=config.algo_for(task)
    )
    tasks = [task, *stack.enter_context(open_tasks(config.task, count - 1, watched, task))]
    settings = BackendConfig(
        config.task,
        config.algo,
        config.reward,
        config.seed,
        count,
        privileged,
        config.robot,
        config.teleop,
        config.practice,
        config.confirm,
        keeps_frames,
        config.eval.from_practice,
    )
    make_backend: Callable[[ActiveRun], RolloutBackend]
    on_ray = config.runtime if isinstance(config.runtime, RayConfig) and config.finetunes else None
    if config.robot is not None:
        preflight.require_arm(config, start.spec)
        if on_ray is not None:
            progress.warn("The arm is the only collector and evaluator, so runtime=ray has nothing to do.")
        make_backend = partial(ArmBackend, config=settings, tasks=tasks)
    elif on_ray is not None:
        ray = stack.enter_context(connected(on_ray))
        make_backend = partial(RayBackend, config=settings, tasks=tasks, ray=ray, runtime=on_ray)
    else:
        training = stack.enter_context(open_tasks(config.task, count if config.steps else 0, watched, task))
        make_backend = partial(RolloutBackend, config=settings, tasks=tasks, training_tasks=training)

    def stages(run: ActiveRun) -> dict[str, Any]:
        own, taught_by = config, teacher
        if train_teacher is not None:
            own, taught_by = student_config(config), one_for_all(train_teacher(run), task, start)
        backend = stack.enter_context(closing(make_backend(run)))
        parts = run, own, backend, device, start, taught_by, reward_models, added, logs
        if given is not None and not simulated and config.robot is None:
            return LogsPipeline(*parts, given.task).complete(demos, init)
        return Pipeline(*parts).complete(demos, init)

    return config, stages


def _teacher(
    folder: Path, config: TrainConfig, device: torch.device, progress: Progress, stack: ExitStack
) -> Callable[[ActiveRun], Actor]:
    """Check a teacher's run, inside its student's. Return a function that runs it and gives its policy."""
    if (folder / SUMMARY).exists():
        return lambda run: Bundle.load(folder).actor
    opened = stack.enter_context(ExitStack())
    config, stages = prepare(folder, config, device, progress, opened)

    def finish(student: ActiveRun) -> Actor:
        student.save()  # from here on, its settings are checked for edits
        folder.mkdir(exist_ok=True)
        write_text(folder / CONFIG, to_yaml(config))
        progress.say(f"First training a teacher that reads the task's state, in {folder}")
        run = ActiveRun(folder, progress, student.precision)
        with opened, run.stoppable():
            progress.say(f"The teacher: {stages(run)['verdict']} Now its student.")
        return Bundle.load(folder).actor

    return finish


def _require_room_for_frames(folder: Path, config: TrainConfig, actor: Actor, keeps_frames: bool) -> None:
    """Refuse a run whose disk cannot hold the frames that finetuning will store."""
    if actor.image_encoder is None or not (keeps_frames or config.algo.requirements.teacher is not None):
        return
    head = config.algo.requirements.head
    every_step = (head is not None and head.role in ("residual", "direct")) or config.teleop is not None
    looks = config.steps // (1 if every_step else Observer.of(actor).stride)
    rows = round(1.2 * looks)  # each episode adds its last frame
    fix = "Lower steps or policy.image_size" + (", or set encoder.learns=false." if keeps_frames else ".")
    require_disk(folder, actor.image_encoder, rows, f"The frames of {config.steps:,} steps", fix)


def _unsimulated(config: TrainConfig, start: Bundle | None, reward: LearnedConfig | None) -> Task:
    """Make a task with a Spec and a time limit but no env, for `task=none` on an arm or with logs."""
    if start is None:
        raise UserError(
            "With task=none, practice starts from a policy. Clone one first, and give it as init=."
        )
    if reward is not None and (needs_fitting(reward) or config.algo.requirements.demo_outcomes):
        raise UserError(
            "With task=none, fit the reward first and give reward.path; and leave algo.demo_share at 0."
        )
    spec = start.actor.spec
    env: Env = gymnasium.Env()
    env.observation_space, env.action_space = Dict({}), Box(-np.inf, np.inf, (len(spec.actions),))
    limit = config.task.time_limit or round(SECONDS * (spec.control_hz or 1))
    parts = TaskParts(env, spec, config.task.instruction or "", limit, reported_success)
    return Task(config.task.full_name, parts, Cameras(config.task.full_name, None, None, spec.cameras))


def _fit_to_task(config: TrainConfig, task: Task, actor: Actor, progress: Progress) -> tuple[str, ...]:
    """Check the policy that `init=` names, and teach it the task's words. Return the tasks new to it."""
    if is_address(config.init or ""):
        require_storable(config.init or "")
    actor.spec.require(task.task_spec, f"the policy {config.init}", task.name)
    validation.require_head_kept(config, actor)
    if warning := validation.scratch_warning(config, actor):
        progress.warn(warning)
    added = language.new_tasks(config, task, actor, progress)
    if added and unwrapped(actor) is not actor:
        raise UserError(
            f"Tasks can be added only to a plain policy, and {config.init} has a head or a critic."
        )
    if actor.language is not None and task.instruction:
        extended = actor.language.extended(task.wordings)
        for part in actor.modules():
            if isinstance(part, Actor):
                part.language = extended
    return added


def _demonstrations(
    config: TrainConfig, task: Task, start: Actor, progress: Progress
) -> tuple[TrainConfig, list[Episode] | None]:
    """Load the demonstrations that were given, or else any that `init=` came from, which join the config."""
    if config.finetunes and (origin := origin_of(config, start)) is not None:
        with_origin = dataclasses.replace(config, demos=origin)
        try:
            demos = _given_demos(with_origin, task, start.spec, progress)
        except UserError as error:
            progress.warn(f"The demonstrations that the policy came from are not used. {error}")
        else:
            progress.say(f"Using the demonstrations that the policy came from: {origin.source}")
            return with_origin, demos
    return config, _given_demos(config, task, start.spec, progress)


def _given_demos(config: TrainConfig, task: Task, seen: Spec, progress: Progress) -> list[Episode] | None:
    """Load and check the demonstrations in `demos.path`. With none, check that none are lacking."""
    if config.demos.path is None:
        validation.require_recordable(config, task)
        return None
    dataset = load_demos(config.demos, demo_spec(task, seen), task.derived)
    for warning in dataset.warnings:
        progress.warn(warning)
    validation.require_outcomes(config, task, dataset.episodes)
    return language.assigned_to_tasks(dataset.episodes, task, config.demos.source)
