"""summary.json, and the report that goes with it. A run is finished once it has them."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from embodied.experiment.config import TrainConfig
from embodied.reporting.action_errors import ErrorSection
from embodied.reporting.failures import Failures
from embodied.reporting.report import write_report
from embodied.reporting.video import Video
from embodied.rollout.scores import Scores
from embodied.runs.folder import (
    SUMMARY,
    SUMMARY_FORMAT,
)
from embodied.training.run import ActiveRun
from embodied_core.files import LOCK, read_versioned_json, write_json

PACKAGES = (
    "embodied-suite",
    "torch",
    "numpy",
    "mujoco",
    "gymnasium",
    "hydra-core",
    "diffusers",
    "stable-baselines3",
    "transformers",
)
PACKAGES_OF_SUITES = ("metaworld", "gym-pusht", "robosuite", "gymnasium-robotics")
_NO_SCORES = dict.fromkeys(field.name for field in dataclasses.fields(Scores))
UNSCORED = dict.fromkeys(("base", "last", "final"), _NO_SCORES) | {"shipped_step": 0}
"""The results of a run that has no task to test on."""


def finish(
    run: ActiveRun,
    config: TrainConfig,
    env_steps: int,
    results: Mapping[str, Any],
    video: Video | None,
    failures: Failures | None = None,
    errors: ErrorSection | None = None,
) -> dict[str, Any]:
    """Write report.html and then summary.json, which marks the run as finished. Return the summary."""
    summary = {
        "format": SUMMARY_FORMAT,
        "task": config.task.full_name,
        "algo": config.algo.name,
        "seed": config.seed,
        "env_steps": env_steps,
        "wall_seconds": run.wall_seconds,
        "versions": {name: _installed(name) for name in (*PACKAGES, *PACKAGES_OF_SUITES)},
        **results,
    }
    if run.stop_requested:
        summary["stopped_early"] = True
    write_report(run.folder, summary, run.log.rows, video, failures, errors)
    write_json(run.folder / SUMMARY, summary)
    summary = read_versioned_json(run.folder / SUMMARY, SUMMARY_FORMAT)  # in which tuples are lists
    _tidy(run)
    for callback in run.callbacks:
        callback.on_end(summary)
    return summary


def _tidy(run: ActiveRun) -> None:
    """Delete what only an unfinished run can use, and what a killed process left."""
    checkpoints = run.checkpoint.parent
    unfinished_saves = checkpoints.glob(".tmp??????")  # safetensors' own, from version 0.1
    for path in (*checkpoints.glob("*frames.bin"), *unfinished_saves, run.folder / LOCK):
        with suppress(OSError):
            path.unlink()


def _installed(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None
