"""Giving a policy a high level, from datasets of phrases and from what was typed during deployments."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from embodied.algorithms.high_level import Narrated, fit_high_level
from embodied.datasets.read import read_dataset
from embodied.deployment.recording import DATASET, REPORT, REPORT_FORMAT
from embodied_core.errors import UserError
from embodied_core.files import read_versioned_json, user_path
from embodied_core.settings import CountOrZero, Seed, parse
from embodied_core.spec import Spec
from embodied_core.task_config import TaskConfig
from embodied_envs.members import only_member
from embodied_envs.registry import open_tasks
from embodied_policies.bundle import Bundle
from embodied_policies.heads import HighLevel


@dataclass(frozen=True)
class HighLevelConfig:
    """The settings of `embodied highlevel`."""

    checkpoint: str
    """A policy that was trained on several instructions. Any high level that it has is replaced."""
    path: str | tuple[str, ...]
    """All that it is to learn from: datasets whose episodes are each one phrase, and deployments' folders."""
    task: TaskConfig | None = None
    """The long task, by which `eval` and `deploy` will judge. By default that of an earlier high level."""
    instruction: str | None = None
    """The long task in words. By default the task's instruction, or that of an earlier high level."""
    seed: Seed = 0
    """Fixes the first weights and the batches."""
    out: str | None = None
    """A new or empty folder for the bundle. By default a dated one in runs/."""


@dataclass(frozen=True)
class Typed:
    """An entry of `typed_instructions` in deployment.json."""

    episode: CountOrZero
    step: CountOrZero
    instruction: str


def add_high_level(config: HighLevelConfig, folder: Path) -> dict[str, int]:
    """Write the bundle of both levels, and return how many steps taught each phrase."""
    bundle = Bundle.load(config.checkpoint)
    actor, task, instruction = bundle.actor, config.task, config.instruction
    if task is not None:
        task = only_member(task)
        with open_tasks(task, 1) as (opened,):
            actor.spec.require(opened.task_spec, f"the policy {config.checkpoint}", opened.name)
            instruction = instruction or opened.instruction
    if isinstance(actor, HighLevel) and actor.language is not None:
        task, instruction = task or bundle.task, instruction or actor.language.instructions[-1]
    elif task is None and bundle.task is not None:
        raise UserError("Give the long task, with task= or --config, so that its success can be judged.")
    if not instruction:
        raise UserError("Say what the long task is, with instruction=.")
    paths = (config.path,) if isinstance(config.path, str) else config.path
    narrated = [each for path in paths for each in read_narrated(path, actor.spec)]
    fitted = fit_high_level(actor, instruction, narrated, config.seed)
    task = task and dataclasses.replace(task, instruction=instruction)
    dataclasses.replace(bundle, actor=fitted.actor, task=task).save(folder)
    return fitted.steps


def read_narrated(path: str, spec: Spec) -> list[Narrated]:
    """Read a dataset or a deployment, with each episode's first instruction and any that were typed."""
    report, typed = user_path(path) / REPORT, tuple[Typed, ...]()
    if report.is_file():
        listed = read_versioned_json(report, REPORT_FORMAT).get("typed_instructions", [])
        typed, path = parse(tuple[Typed, ...], listed, str(report)), str(report.parent / DATASET)
    episodes = read_dataset(path, like=spec).episodes
    narrated = [Narrated(each, {0: each.instruction} if each.instruction else {}) for each in episodes]
    for entry in typed:
        if entry.episode < len(narrated):  # an episode that was cut off may not have been saved
            narrated[entry.episode].told[entry.step] = entry.instruction
    return narrated
