"""Edits to a run's config.yaml: which a resumed run can honour, and which would falsify its record."""

import dataclasses
import json
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from embodied.experiment.config import TrainConfig
from embodied.runs.folder import (
    CONFIG,
)
from embodied.utils.settings_keys import flatten
from embodied_core.errors import UserError

SETTINGS_USED = "checkpoints/settings.yaml"
"""A copy of the settings that the run has used so far, against which config.yaml is compared."""

EDITABLE = (
    *("device", "precision", "threads", "second_core", "confirm", "eval.episodes", "eval.every"),
    *("eval.tiebreak_episodes", "stop.*", "reward.questions", "reward.labeller"),
    *("checkpoint.*", "logger.*", "report.*", "runtime.*", "robot.*", "teleop.*", "practice.*"),
)
FIXED = ("runtime.name", "robot.name", "teleop.name")
PATHS = (
    *(
        "init",
        "adapter.dataset",
        "demos.path",
        "logs.path",
        "algo.teacher",
        "practice.reset",
        "robot.calibration",
        "teleop.calibration",
    ),
    *("reward.path", "reward.goal_image", "reward.goal_video", "reward.cache"),
)


@dataclasses.dataclass(frozen=True)
class Edit:
    """One setting whose value in config.yaml is not the one that the run has used."""

    key: str
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{self.key} from {json.dumps(self.old)} to {json.dumps(self.new)}"

    @property
    def resumable(self) -> bool:
        """Return whether the rest of the run can honour this edit, and what it has done still holds."""
        if self.key == "steps":
            return bool(self.new > self.old)
        if self.key in PATHS and self.old and self.new and not Path(self.old).exists():
            return True  # it has moved
        return self.key not in FIXED and any(fnmatchcase(self.key, pattern) for pattern in EDITABLE)


def find_edits(used: TrainConfig, config: TrainConfig) -> list[Edit]:
    """Return the settings whose values differ. The layout of a file and the order of its keys are no edit."""
    old, new = (flatten(TrainConfig, dataclasses.asdict(settings)) for settings in (used, config))
    edits = (Edit(".".join(path), old.get(path), new.get(path)) for path in old | new)
    return [edit for edit in edits if repr(edit.old) != repr(edit.new) and _differ(edit.old, edit.new)]


def edits_since_summary(summary: Mapping[str, Any], config: TrainConfig) -> list[Edit]:
    """Return the edits that summary.json alone reveals, for a finished run that has no `SETTINGS_USED`."""
    steps = config.steps if summary.get("stopped_early") else summary["env_steps"]
    edits = Edit("steps", steps, config.steps), Edit("seed", summary["seed"], config.seed)
    return [edit for edit in edits if edit.old != edit.new]


def require_resumable(folder: Path, edits: list[Edit], finished: bool) -> None:
    """Refuse the edits that the run in `folder` cannot honour. A finished run can honour none."""
    refused = [edit for edit in edits if finished or not edit.resumable]
    if not refused:
        return
    changes = f"{folder / CONFIG} changes {', '.join(map(str, refused))}"
    if finished:
        raise UserError(
            f"{changes}, but this run is finished and tested. Undo that. To train its policy for longer, "
            f"start a new run: embodied train init={folder} steps=N"
        )
    raise UserError(
        f"{changes}, after the run has used the old values. Undo that to resume, or start a new run with "
        f"the new ones: embodied train --config {folder / CONFIG}"
    )


def _differ(old: object, new: object) -> bool:
    """Compare values, taking an empty mapping for an absent one: its entries are edits of their own."""
    return old != new and not all(value in (None, {}) for value in (old, new))
