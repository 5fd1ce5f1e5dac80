"""An episode: what dataset readers, collectors and recorders produce, and what a replay buffer takes."""

from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from embodied_core.errors import UserError
from embodied_core.spec import Array

OPTIONAL_COLUMNS = ("interventions", "loads", "stages_reached")  # an episode's, with a row for each step


class Frames(Protocol):
    """A sequence of uint8 RGB frames, (height, width, 3), which may be decoded on demand. An array is one."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Array: ...


@dataclass(frozen=True, eq=False)
class Episode:
    """One trajectory: T actions, and the T + 1 observations around them.

    Action `t` leads from observation `t` to observation `t + 1`, and earns reward `t`. `len(episode)` is T.
    Names, shapes and units are those of the `Spec` of its task or dataset. Lists become NumPy arrays.

    Attributes:
        observations: Each numeric observation by name, float32 (T + 1, ...).
        actions: float32 (T, action size), in the task's units.
        rewards: float32 (T,). Use zeros if there are none.
        terminated: Whether the last step reached a terminal state. False means that it was truncated, as
            by a time limit.
        success: Whether the task was done, or None if that is unknown.
        seed: The seed that the env was reset with, if known.
        interventions: bool (T,), true where a person chose the action. None if that was not recorded.
        images: Each camera's T + 1 frames by name, each uint8 RGB (height, width, 3).
        score: The suite's own published metric, such as Push-T's coverage, if it has one.
        true_success: The task's own success, if a reward model supplied `success` and `rewards`.
        true_return: The task's own undiscounted return, in the same case.
        instruction: The language instruction, if known.
        loads: float32 (T,), the highest force or load that lasted during each step, as a share of the real
            arm's limit. None if it was not measured.
        stage: The first of the task's named stages that was not reached, if any.
        weight: How often each of its steps is drawn as a demonstration, beside those of other episodes.
        task: Which of several tasks it was, by name. None if there was only one.
        stages_reached: int (T,), how many of the task's stages had been reached after each step, if known.
        judged: What a reward model made of the frames that it checked, from which a run can judge it again.

    Raises:
        UserError: If a field is not an array, or has the wrong number of rows.
    """

    observations: Mapping[str, Array]
    actions: Array
    rewards: Array
    terminated: bool = False
    success: bool | None = None
    seed: int | None = None
    interventions: Array | None = None
    images: Mapping[str, Frames] = field(default_factory=dict)
    score: float | None = None
    true_success: bool | None = None
    true_return: float | None = None
    instruction: str | None = None
    loads: Array | None = None
    stage: str | None = None
    weight: float = 1.0
    task: str | None = None
    stages_reached: Array | None = None
    judged: Mapping[str, Array] | None = None

    def __post_init__(self) -> None:
        self._convert_to_arrays()
        steps = len(self.actions)
        for kind, sequences in (("observation", self.observations), ("camera", self.images)):
            for key, rows in sequences.items():
                if len(rows) != steps + 1:
                    raise UserError(
                        f"An episode of {steps} actions needs {steps + 1} rows of {kind} '{key}', not "
                        f"{len(rows)}: one before each action, and one after the last."
                    )
        for name in ("rewards", *OPTIONAL_COLUMNS):
            if (values := getattr(self, name)) is not None and len(values) != steps:
                raise UserError(
                    f"An episode of {steps} actions needs {steps} rows of {name}, not {len(values)}."
                )

    def _convert_to_arrays(self) -> None:
        for name, given in (("observations", self.observations), ("images", self.images)):
            if not isinstance(given, Mapping):
                raise UserError(
                    f"An episode's {name} must be a dict from names to arrays, not {type(given).__name__}."
                )
        for key, frames in self.images.items():
            if not isinstance(frames, Sized):
                raise UserError(f"Camera '{key}' must be a sequence of frames, not {type(frames).__name__}.")
        arrays = {
            "observations": {key: _rows(f"observation '{key}'", v) for key, v in self.observations.items()},
            "actions": _rows("actions", self.actions),
            "rewards": _rows("rewards", self.rewards),
        }
        for name in OPTIONAL_COLUMNS:
            if (values := getattr(self, name)) is not None:
                arrays[name] = _rows(name, values)
        for name, value in arrays.items():
            object.__setattr__(self, name, value)  # the class is frozen

    def __repr__(self) -> str:
        cameras = f", cameras={list(self.images)}" if self.images else ""
        return (
            f"Episode({len(self)} steps, observations={list(self.observations)}{cameras}, "
            f"success={self.success}, terminated={self.terminated})"
        )

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def peak_load(self) -> float | None:
        """The highest of `loads`, or None if they were not measured."""
        return None if self.loads is None else float(self.loads.max(initial=0))

    @property
    def overloaded(self) -> bool:
        """Whether the real arm's force or load limit would have stopped it."""
        return (self.peak_load or 0.0) > 1

    def part(self, start: int, stop: int) -> "Episode":
        """Return the steps from `start` up to but not including `stop`, as an episode.

        Unless it reaches the end, the part is truncated and its success is unknown.
        """
        steps, rows = slice(start, stop), range(start, stop + 1)
        reaches_end = stop == len(self)
        return replace(
            self,
            observations={key: values[start : stop + 1] for key, values in self.observations.items()},
            actions=self.actions[steps],
            rewards=self.rewards[steps],
            terminated=self.terminated and reaches_end,
            success=self.success if reaches_end else None,
            stage=self.stage if reaches_end else None,
            seed=None if start else self.seed,
            interventions=None if self.interventions is None else self.interventions[steps],
            loads=None if self.loads is None else self.loads[steps],
            stages_reached=None if self.stages_reached is None else self.stages_reached[steps],
            judged=self.judged if reaches_end and not start else None,
            images={key: [frames[row] for row in rows] for key, frames in self.images.items()},
        )


def by_task(episodes: Iterable[Episode]) -> dict[str, list[Episode]]:
    """Group the episodes of several tasks by `Episode.task`. Those of a single task give an empty dict."""
    groups: dict[str, list[Episode]] = {}
    for episode in episodes:
        if episode.task is not None:
            groups.setdefault(episode.task, []).append(episode)
    return groups


def _rows(name: str, values: object) -> Array:
    """Return `values` as an array with a row for each step. An array is not copied."""
    try:
        rows = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:  # ragged lists, or a tensor on a GPU
        raise UserError(f"An episode's {name} cannot be made into one array: {error}") from error
    if rows.ndim == 0:
        raise UserError(
            f"An episode's {name} must have a row for each step, not one {type(values).__name__}."
        )
    return rows
