"""Old logs: episodes that a policy played before this run, such as those that `deploy` wrote."""

import dataclasses

from embodied.datasets.demos import load_demos
from embodied.deployment.recording import DATASET, REPORT
from embodied.experiment.config import TrainConfig
from embodied.experiment.language import assigned_to_tasks
from embodied.experiment.observations import demo_spec
from embodied.utils.progress import Progress
from embodied.utils.text import counted
from embodied_core.episode import Episode
from embodied_core.errors import UserError
from embodied_core.files import user_path
from embodied_core.spec import Spec
from embodied_envs.task import Task


def with_logs(config: TrainConfig) -> TrainConfig:
    """Check the settings of a run with `init=` but no task or arm. Its `demos.path` may name the logs."""
    if config.steps or isinstance(config.stop.success, float):
        raise UserError(
            "task=none has no simulator to practise in, so it takes neither steps= nor stop.success."
        )
    if config.logs.path is not None:
        return config
    if config.demos.path is None:
        raise UserError(
            "task=none improves init= from episodes that it has played. Name them with logs.path=PATH, such "
            "as a folder that `embodied deploy` wrote."
        )
    logs = dataclasses.replace(config.logs, path=config.demos.path)
    return dataclasses.replace(
        config, logs=logs, demos=dataclasses.replace(config.demos, path=None, weights=None)
    )


def load_logs(
    config: TrainConfig, task: Task, seen: Spec, camera: str | None, progress: Progress
) -> list[Episode]:
    """Read `logs.path`, as `demos.` says to read a dataset, and check that the run can learn from it.

    Args:
        config: The run's settings.
        task: Its task.
        seen: The policy's Spec.
        camera: The one that a reward model watches, if there is such a model.
        progress: For warnings.
    """
    if config.logs.path is None:
        return []
    paths = (config.logs.path,) if isinstance(config.logs.path, str) else config.logs.path
    reading = dataclasses.replace(
        config.demos, path=tuple(map(_dataset_of, paths)), weights=None, episodes=None
    )
    dataset, source = load_demos(reading, demo_spec(task, seen), task.derived), reading.source
    for warning in dataset.warnings:
        progress.warn(warning)
    episodes = assigned_to_tasks(dataset.episodes, task, source)
    unlabelled = sum(episode.success is None for episode in episodes)
    if camera is not None:
        if camera not in episodes[0].images:
            raise UserError(
                f"reward={config.reward.name} watches the camera '{camera}', which {source} lacks."
            )
    elif unlabelled and task.has_success and not explores_logs(config):
        if unlabelled == len(episodes):
            raise UserError(
                f"{source} does not say which episodes succeeded. Label them with a learned reward=, or give "
                "the run a task and steps=, from which it learns to label them."
            )
        progress.warn(f"{counted(unlabelled, 'episode')} of {source} with no outcome will count as failed.")
    elif task.has_success and not unlabelled and not config.steps and not any(e.success for e in episodes):
        raise UserError(f"No episode of {source} succeeded, so there is nothing to learn from it alone.")
    return episodes


def _dataset_of(path: str) -> str:
    """Return the dataset in a deployment's folder, or any other path as it is."""
    return str(user_path(path) / DATASET) if (user_path(path) / REPORT).is_file() else path


def explores_logs(config: TrainConfig) -> bool:
    """Say whether the run's own episodes are to label any logs that have no outcomes, as in ExPLORe."""
    return config.steps > 0 and config.reward.name == "task"
