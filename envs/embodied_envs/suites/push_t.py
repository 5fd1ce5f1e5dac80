"""Push-T (Chi et al. 2023), through gym-pusht: push a T-shaped block onto its outline with a round pusher."""

import io
import math
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from embodied_core.errors import UserError, how_to_install, unknown_name
from embodied_core.spec import STATE, Action, Array, Signal, Spec
from embodied_core.task_config import TaskConfig
from embodied_envs.success_flags import reported_success
from embodied_envs.task import Body, Derived, TaskParts

try:
    with redirect_stdout(io.StringIO()):  # pygame prints a greeting
        from gym_pusht.envs import PushTEnv
except ImportError as error:
    raise UserError(f"Push-T cannot be loaded ({error}). {how_to_install('pusht')}") from error

NAME = "pusht"
TIME_LIMIT = 300
VIDEO_SIDE = 300
GEOMETRY = "geometry"
SPEC = Spec(
    {STATE: Signal((5,)), GEOMETRY: Signal((18,))},
    tuple(Action(0, 512, axis, "px", relative_to="nothing") for axis in "xy"),
    control_hz=10.0,
)

_GOAL_POSITION, _GOAL_TURN = 256 + 256j, np.exp(1j * math.pi / 4)
_TIPS = np.array([-60 + 15j, 60 + 15j, 120j])  # the ends of the T's three arms, in its own frame


def geometry(signals: Mapping[str, Array]) -> dict[str, Array]:
    """Compute offsets between the pusher, the T and the goal, which have no angle to wrap.

    Args:
        signals: Has the state, (..., 5): the pusher's x and y, and the block's x, y and angle.

    Returns:
        `geometry`, (..., 18), in pixels: nine (x, y) pairs, which are computed here as complex numbers.
    """
    state = signals[STATE].astype(np.float64)
    pusher, block = state[..., 0:1] + 1j * state[..., 1:2], state[..., 2:3] + 1j * state[..., 3:4]
    turn = np.exp(1j * state[..., 4:5])
    tips = block + turn * _TIPS
    to_goal = _GOAL_POSITION + _GOAL_TURN * _TIPS - tips
    parts = tips - pusher, to_goal, (pusher - block) / turn, 60 * turn, (_GOAL_POSITION - block) / turn
    return {GEOMETRY: np.concatenate(parts, axis=-1).view(np.float64).astype(np.float32)}


class _Native(PushTEnv):  # type: ignore[misc]
    """gym-pusht's env, with coverage cached while the block is still: it costs more than the physics."""

    _measured: tuple[object, float] = (None, 0.0)

    def _get_coverage(self) -> float:
        if (pose := (*self.block.position, self.block.angle)) != self._measured[0]:
            self._measured = pose, super()._get_coverage()
        return self._measured[1]

    def render(self) -> Array:
        """Draw the observation's image, as in the human data. gym-pusht's `render` marks the last action."""
        image: Array = self._render(visualize=False)
        return image


class PushT(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Push-T, observed as its five-number state and its `geometry`. It is drawn `side` pixels square."""

    def __init__(self, side: int = VIDEO_SIDE) -> None:
        super().__init__(_Native(observation_width=side, observation_height=side))
        self.observation_space = spaces.Dict(
            [(key, spaces.Box(-np.inf, np.inf, signal.shape)) for key, signal in SPEC.observations.items()]
        )

    def observation(self, observation: Array) -> dict[str, Array]:
        signals = {STATE: observation.astype(np.float32)}
        return signals | geometry(signals)


def names(suite: str) -> list[str]:
    """List the suite's tasks."""
    return [NAME]


def build(config: TaskConfig, render_mode: str | None) -> TaskParts:
    """Make the Push-T task from its settings."""
    if config.name != NAME:
        raise unknown_name("Push-T task", config.name, [NAME])
    if config.kwargs:
        raise UserError("Push-T takes no task.kwargs.")
    instruction = "Push the T-shaped block onto the T-shaped target."
    return TaskParts(
        PushT(config.image_size if config.cameras else VIDEO_SIDE),
        SPEC,
        instruction,
        TIME_LIMIT,
        reported_success,
        progress=lambda rewards: rewards,  # coverage over 0.95, capped at 1
        derived=Derived((GEOMETRY,), geometry),
        proprioception=Body(STATE, range(2)),
    )
