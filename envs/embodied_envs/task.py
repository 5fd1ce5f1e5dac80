"""A task is a Gymnasium env with a Spec, an instruction, a time limit and, where possible, an expert."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsFloat, TypeAlias

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from embodied_envs.cameras import Cameras, Sight
from embodied_envs.errors import DivergenceError, UserError
from embodied_envs.spec import STATE, Array, Camera, Observation, Signal, Spec, named_arrays

if TYPE_CHECKING:
    from embodied_envs.rendering import Stage

BODY = "robot_state"

Env: TypeAlias = gymnasium.Env[Any, Any]
Agent: TypeAlias = Callable[[Any], Array]
"""From an observation to an action. One is made for each episode, so it may keep state."""
SuccessTest: TypeAlias = Callable[[Any, dict[str, Any]], object]
Progress: TypeAlias = Callable[[Array], Array]
"""From an episode's rewards to the share of the task that is done after each step. Its peak is the score."""


class Step(NamedTuple):
    observation: Observation
    reward: SupportsFloat
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Derived(NamedTuple):
    """Observations that follow from the others, so that a dataset need not hold them."""

    keys: tuple[str, ...]
    compute: Callable[[Mapping[str, Array]], dict[str, Array]]  # for any leading dimensions


class Body(NamedTuple):
    """The columns of one observation that are the robot's own. With cameras, they are also `BODY`."""

    key: str
    columns: Sequence[int]

    def of(self, signals: Mapping[str, Array]) -> dict[str, Array]:
        return {BODY: np.asarray(signals[self.key])[..., list(self.columns)].astype(np.float32)}


@dataclass(frozen=True)
class TaskParts:
    """What a suite supplies for one task."""

    env: Env
    spec: Spec
    instruction: str
    time_limit: int
    success: SuccessTest | None
    make_expert: Callable[[], Agent] | None = None
    step_batch: Callable[[Sequence[Any], Array], Sequence[tuple[Any, ...]]] | None = None
    progress: Progress | None = None
    derived: Derived | None = None
    stage: "Stage | None" = None
    proprioception: tuple[str, ...] | Body | None = None  # what the robot senses of itself; None: everything
    tells_success: tuple[str, ...] = ()  # observations that come from the success test
    goes_on: bool = True  # whether the env may be stepped after it has terminated


class Task(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Ends an episode at success or at the time limit, and refuses values that are not finite.

    Actions are flat. Where `has_success` is true, every step has `info["success"]`. `reset` and `step` draw
    the `observed` cameras. Our own loops use `begin` and `step_all`, which leave that to `sight`.
    """

    def __init__(
        self, name: str, parts: TaskParts, cameras: Cameras, observed: Mapping[str, Camera] | None = None
    ) -> None:
        super().__init__(parts.env)
        self.name = name
        self.task_spec = parts.spec
        self.instruction = parts.instruction
        self.time_limit = parts.time_limit
        self.has_success = parts.success is not None
        self.make_expert = parts.make_expert
        self.progress = parts.progress
        self.derived = parts.derived
        self.parts, self.cameras = parts, cameras
        self.steps = 0
        self._body: Body | None = None
        self._latest: Observation = {}
        space = parts.env.action_space
        assert isinstance(space, Box)
        self._native = space
        if len(space.shape) != 1:
            self.action_space = Box(space.low.ravel(), space.high.ravel(), dtype=space.low.dtype.type)
        if observed:
            self._observe_cameras(dict(observed))

    def _observe_cameras(self, cameras: dict[str, Camera]) -> None:
        parts, native = self.parts, self.env.observation_space
        signals = {key: signal for key, signal in parts.spec.observations.items() if key not in cameras}
        spaces = dict(native.spaces) if isinstance(native, Dict) else {STATE: native}
        if isinstance(body := parts.proprioception, Body):
            self._body, signals[BODY] = body, Signal((len(body.columns),))
            spaces[BODY] = Box(-np.inf, np.inf, signals[BODY].shape)
            keys, compute = parts.derived or ((), lambda _: {})
            self.derived = Derived((*keys, BODY), lambda given: compute(given) | body.of(given))
        spaces |= {key: Box(0, 255, (size.height, size.width, 3), np.uint8) for key, size in cameras.items()}
        self.observation_space = Dict(list(spaces.items()))
        self.task_spec = replace(parts.spec, observations=signals, cameras=cameras)

        def make_expert() -> Agent:
            assert parts.make_expert is not None
            expert = parts.make_expert()
            if isinstance(native, Dict):
                return lambda observation: expert({key: observation[key] for key in native.spaces})
            return lambda observation: expert(observation[STATE])

        self.make_expert = parts.make_expert and make_expert

    @property
    def proprioception(self) -> tuple[str, ...]:
        keys = self.parts.proprioception
        return (BODY,) if isinstance(keys, Body) else keys or tuple(self.task_spec.observations)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        _, info = self.begin(seed, options)
        return self._drawn(), info

    def step(self, action: Array) -> Step:
        (step,) = self.step_all([self], [action])
        return step._replace(observation=self._drawn())

    def close(self) -> None:
        if self.parts.stage is not None:
            self.parts.stage.close()
        self.env.close()

    def begin(
        self, seed: int | None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.steps = 0
        self.cameras.begin(int(np.random.default_rng().integers(2**32)) if seed is None else seed)
        return self._take(observation, 0.0), info

    def picture(self, camera: str, size: Camera | None = None) -> Array:
        """Of the present state. A camera that is observed has a size of its own."""
        return self.cameras.picture(camera, size or self.task_spec.cameras[camera], self._latest)

    def sight(self) -> Observation:
        """The latest observation, with images that are drawn when they are read."""
        if isinstance(self._latest, Mapping) and self.task_spec.cameras:
            return Sight(self._latest, self.task_spec.cameras, self.picture)
        return self._latest

    def truth(self) -> tuple[bool | None, float | None]:
        """The task's own success and return so far, if those that it gives come from elsewhere."""
        return None, None

    def _drawn(self) -> Observation:
        return dict(sight) if isinstance(sight := self.sight(), Sight) else sight

    @staticmethod
    def step_all(tasks: Sequence["Task"], actions: Sequence[Array]) -> list[Step]:
        """Step copies of one task together, in one call to the simulator where the suite has one."""
        step_batch = tasks[0].parts.step_batch
        if step_batch is None:
            return [task._judge(task._move(action)) for task, action in zip(tasks, actions, strict=True)]
        native = np.array([tasks[0]._to_native(action) for action in actions])
        results = step_batch([task.env for task in tasks], native)
        values = [value for signals, reward, *_ in results for value in (*signals.values(), (reward,))]
        finite = bool(np.isfinite(np.concatenate(values)).all())
        return [task._judge(Step(*result), finite) for task, result in zip(tasks, results, strict=True)]

    def _move(self, action: Array) -> Step:
        return Step(*self.env.step(self._to_native(action)))

    def _to_native(self, action: Array) -> Array:
        native = np.array(action, dtype=self._native.dtype)  # a copy: some envs write to their action
        if native.size != self._native.low.size:
            raise UserError(f"{self.name} takes {self._native.low.size} action values, not {native.size}.")
        return native.reshape(self._native.shape)

    def _judge(self, step: Step, finite: bool = False) -> Step:
        self.steps += 1
        observation = self._take(step.observation, step.reward, finite)
        info, terminated = step.info, bool(step.terminated)
        if self.parts.success is not None:
            info = {**info, "success": bool(self.parts.success(step.observation, info))}
            terminated = terminated or info["success"]
        truncated = not terminated and (bool(step.truncated) or self.steps >= self.time_limit)
        return Step(observation, float(step.reward), terminated, truncated, info)

    def _take(self, observation: Observation, reward: SupportsFloat, finite: bool = False) -> Observation:
        """As this task gives it before any image is drawn: checked, unless it is known to be `finite`."""
        if self.task_spec.cameras:
            observation = dict(observation) if isinstance(observation, Mapping) else {STATE: observation}
            observation |= self._body.of(observation) if self._body else {}
        if not finite:
            self._require_finite(observation, reward)
        self._latest = observation
        return observation

    def _require_finite(self, observation: Observation, reward: SupportsFloat) -> None:
        arrays = named_arrays(observation)
        keys = self.task_spec.observations
        if not np.isfinite(np.concatenate([*(arrays[key] for key in keys), np.asarray(reward)], None)).all():
            spoiled = (f"observation '{key}'" for key in keys if not np.isfinite(arrays[key]).all())
            raise DivergenceError(
                f"The env {self.name} gave NaN or infinity in its {next(spoiled, 'reward')} at episode step "
                f"{self.steps}."
            )


def reported_success(observation: object, info: dict[str, Any]) -> object:
    """The success flag of an env that reports one, under either of the usual names."""
    return info.get("success", info.get("is_success", False))
