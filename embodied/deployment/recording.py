"""What a deployment leaves on disk, brought up to date after every episode."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from embodied.data.dataset import Dataset
from embodied.data.guards import optional_module
from embodied.data.lerobot_writer import write_dataset
from embodied.evaluation.eval_file import write_eval
from embodied.outputs import default_folder
from embodied_envs.episode import Episode
from embodied_envs.files import write_json
from embodied_robot.env import RobotEnv
from embodied_robot.feed import Feed

DATASET, REPORT = "dataset", "deployment.json"
REPORT_FORMAT = 1


class Recording:
    def __init__(self, folder: Path, checkpoint: str, env: RobotEnv, feed: Feed, dry_run: bool) -> None:
        self.folder = folder
        self.episodes: list[Episode] = []
        self.intervals: list[float] = []  # s between the policy's steps
        self._checkpoint, self._env, self._feed, self._dry_run = checkpoint, env, feed, dry_run
        if env.task_spec.cameras:
            optional_module("av", "Recording the cameras")
        self.task = "none/data" if env.view.task is None else env.view.task.full_name

    def add(self, episode: Episode) -> None:
        """A dry run's actions were never taken, so they are no data."""
        if self._dry_run:
            return
        self.episodes.append(episode)
        view = self._env.view
        replace_dataset(Dataset(view.spec, self.episodes, view.instruction), self.folder / DATASET)
        write_eval(self.folder, self.task, self._checkpoint, self.episodes)
        self.report()

    def report(self) -> dict[str, Any]:
        robot, figures = self._env.robot, dict(self._env.robot.link.figures)
        servo = {key: figures.pop(key, None) for key in ("period_ms", "interval_ms")}
        report = {
            "format": REPORT_FORMAT,
            "robot": robot.config.name,
            "dry_run": self._dry_run,
            "success_is_inferred": self._env.scene.assumed,
            "timing": {
                "control_loop": servo,
                "policy_loop": {
                    "period_ms": round(1000 * robot.period, 3),
                    "interval_ms": _spread(self.intervals),
                },
                "inference_ms": _spread(self._feed.latencies),
                "starved_steps": self._feed.starved_steps,
            },
            "safety": {"deadline_ms": 1000 * robot.config.deadline, **figures, "events": robot.events},
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        write_json(self.folder / REPORT, report)
        return report


def replace_dataset(dataset: Dataset, current: Path) -> None:
    """At every moment, one whole copy is there or beside it."""
    newer, older = (default_folder(current.parent, f"{current.name}-{age}") for age in ("next", "previous"))
    write_dataset(dataset, newer)
    if current.exists():
        current.rename(older)
    newer.rename(current)
    shutil.rmtree(older, ignore_errors=True)


def _spread(seconds: Sequence[float]) -> dict[str, float]:
    found = 1000 * np.percentile(seconds, [50, 99, 100]) if seconds else ()
    return {
        name: round(float(value), 1) for name, value in zip(("median", "p99", "max"), found, strict=False)
    }
