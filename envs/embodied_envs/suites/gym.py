"""Any registered Gymnasium env with Box actions and Box or Dict observations."""

import importlib
import math
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from embodied_envs.errors import UserError, unknown_name
from embodied_envs.registry import TaskConfig
from embodied_envs.spec import STATE, Action, Signal, Spec
from embodied_envs.task import Env, TaskParts, reported_success

DEFAULT_TIME_LIMIT = 1000


def names(suite: str) -> list[str]:
    return []  # any id will do


def build(config: TaskConfig, render_mode: str | None) -> TaskParts:
    env = _make(config, render_mode)
    parts = replace(describe(env, config.name), goes_on=False)
    if config.success is None and _reports_success(env, parts.time_limit):
        return replace(parts, success=reported_success)
    return parts


def describe(env: Env, name: str) -> TaskParts:
    """What an env's spaces and registration say about it, which does not include a success test."""
    if not isinstance(space := env.action_space, spaces.Box) or space.low.dtype.kind != "f":
        raise UserError(f"{name} has actions {space}; only a Box of floats can be learned.")
    bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
    actions = tuple(Action(*(end if math.isfinite(end) else None for end in ends)) for ends in bounds)
    period = getattr(env.unwrapped, "dt", None)
    rate = 1 / period if isinstance(period, float) and period > 0 else None
    spec = Spec(_signals(name, env.observation_space), actions, rate)
    time_limit = (env.spec and env.spec.max_episode_steps) or DEFAULT_TIME_LIMIT
    return TaskParts(env, spec, name, time_limit, None)


def _make(config: TaskConfig, render_mode: str | None) -> Env:
    module, _, env_id = config.name.rpartition(":")
    kwargs: dict[str, Any] = config.kwargs | ({"render_mode": render_mode} if render_mode else {})
    try:
        if env_id.startswith("embodied/"):
            importlib.import_module("embodied_envs.tasks")
        if module:
            importlib.import_module(module)
        return gymnasium.make(env_id, max_episode_steps=config.time_limit, **kwargs)
    except gymnasium.error.UnregisteredEnv:
        raise unknown_name("Gymnasium id", env_id, gymnasium.registry) from None
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise UserError(f"The env {config.name} cannot be made: {error}") from error


def _signals(name: str, space: spaces.Space[Any], key: str = "") -> dict[str, Signal]:
    if isinstance(space, spaces.Dict):
        found: dict[str, Signal] = {}
        for part, inner in space.items():
            found |= _signals(name, inner, f"{key}.{part}" if key else part)
        return found
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiBinary | spaces.MultiDiscrete):
        return {key or STATE: Signal(tuple(int(size) for size in space.shape or ()))}
    raise UserError(f"{name} observes {space}; only a Box, or a Dict of them, can be learned from.")


def _reports_success(env: Env, time_limit: int) -> bool:
    """Play one episode, because some envs set the flag only on their last step."""
    space = env.action_space
    assert isinstance(space, spaces.Box)
    action = np.clip(np.zeros_like(space.low), space.low, space.high)
    env.reset(seed=0)
    for _ in range(time_limit):
        _, _, terminated, truncated, info = env.step(action.copy())
        if "success" in info or "is_success" in info:
            return True
        if terminated or truncated:
            break
    return False
