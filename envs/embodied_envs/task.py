"""A task is a Gymnasium env with a Spec, an instruction, a time limit and, where possible, an expert."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsFloat, TypeAlias

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple, flatdim, flatten_space, unflatten

from embodied_core.errors import DivergenceError, UserError
from embodied_core.images import image_size
from embodied_core.spec import STATE, Array, Camera, Observation, Signal, Spec, named_arrays
from embodied_envs.arms.arm import LoadLimit
from embodied_envs.cameras import Cameras, LazyObservation
from embodied_envs.spaces import Space, flat_action, parts_of
from embodied_envs.success_flags import reports_success

if TYPE_CHECKING:
    from embodied_envs.rendering import Stage

BODY = "robot_state"
IMAGE_SIDE = 16
"""The smallest side of an observation that is taken for an image unless the user says so."""

Env: TypeAlias = gymnasium.Env[Any, Any]
Agent: TypeAlias = Callable[[Any], Array]
"""From an observation to an action. One is made for each episode, so it may keep state."""
SuccessTest: TypeAlias = Callable[[Any, dict[str, Any]], object]
Progress: TypeAlias = Callable[[Array], Array]
"""From an episode's rewards to the share of the task that is done after each step. Its peak is the score."""


class Step(NamedTuple):
    """The result of one step, in Gymnasium's order.

    Attributes:
        observation: The observation after the action.
        reward: The env's own reward.
        terminated: Whether the episode reached success or another terminal state.
        truncated: Whether it was cut short, as by the time limit. Never true together with `terminated`.
        info: The env's info, with `success` if the task has a success test.
    """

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
    """Proprioception that is some columns of a larger observation. With cameras, it is observed as `BODY`."""

    key: str
    columns: Sequence[int]

    def of(self, signals: Mapping[str, Array]) -> dict[str, Array]:
        """Pick these columns out of `signals`, which may have leading dimensions."""
        return {BODY: np.asarray(signals[self.key])[..., list(self.columns)].astype(np.float32)}


@dataclass(frozen=True)
class TaskParts:
    """What a suite supplies to make one `Task`.

    Attributes:
        env: The Gymnasium env.
        spec: Its observations, actions and control rate.
        instruction: What to do, in words.
        time_limit: The most steps in an episode.
        success: From (observation, info) to whether the task is done. None if it has no success test.
        make_expert: Makes a scripted expert for one episode.
        step_batch: Steps several of these envs in one call, given their actions as (envs, action size).
        progress: From an episode's rewards, (T,), to the share of the task that is done after each step.
        derived: Observations that are computed from the others.
        stage: Renders the cameras of its MuJoCo scene.
        proprioception: The observations that the robot senses of itself. None means all but the images.
        tells_success: Observations that come from the success test, and so would give it away.
        goes_on: Whether the env may be stepped after it has terminated.
        load: Returns the highest force or load that lasted during the last step, as a share of `load_limit`.
        load_limit: What would stop the real arm.
        reward: From (observation, info) to progress from 0 to 1, which replaces the env's own reward.
        wordings: Other ways to say the instruction.
    """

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
    proprioception: tuple[str, ...] | Body | None = None
    tells_success: tuple[str, ...] = ()
    goes_on: bool = True
    load: Callable[[], float] | None = None
    load_limit: LoadLimit | None = None
    reward: SuccessTest | None = None
    wordings: tuple[str, ...] = ()


class Task(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A Gymnasium env with a Spec, a success test, a time limit and, where possible, a scripted expert.

    Make one with `embodied.make_env`, and use it as any Gymnasium env: `reset`, `step`, `render` and `close`.
    Actions are flat vectors. An episode terminates at success, and is truncated at the time limit.

    `reset` and `step` render every observed camera. To render only the images that are read, or to step
    several copies together, use `begin`, `step_all` and `sight`.

    Args:
        name: `suite/name`.
        parts: The env, and what its suite knows of it.
        cameras: The cameras that it offers.
        observed: The size of each camera to add to the observations.

    Attributes:
        name: `suite/name`, such as "franka/lift".
        short_name: Its name within its suite or, if it is one of a scene's goals, the goal's.
        task_spec: The names, shapes and units of its observations and actions, and its control rate.
            (`spec` is Gymnasium's own registration record.)
        instruction: What to do, in words.
        time_limit: The most steps in an episode.
        has_success: Whether it has a success test. If so, every step has `info["success"]`.
        make_expert: Call it for a scripted expert for one episode: a function from an observation to an
            action. None if the task has no expert.
        steps: The steps taken so far in this episode.
        members: Where it stands for several tasks, their names. Otherwise it is empty.
        member: Which of those this episode is, or None.
    """

    members: tuple[str, ...] = ()
    member: str | None = None

    def __init__(
        self, name: str, parts: TaskParts, cameras: Cameras, observed: Mapping[str, Camera] | None = None
    ) -> None:
        super().__init__(parts.env)
        self.name, self.short_name = name, name.partition("/")[2]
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
        self._warned_of_flag = False
        self._native = space = parts.env.action_space
        self._action_size = flatdim(space)
        if len(space.shape or ()) != 1:
            self.action_space = flatten_space(space)
        if observed:
            self._observe_cameras(dict(observed))
        if parts.make_expert is not None and (observed or parts_of(space)):
            self.make_expert = partial(self._adapted_expert, parts.make_expert)

    def _observe_cameras(self, cameras: dict[str, Camera]) -> None:
        parts, native = self.parts, self.env.observation_space
        signals = {key: signal for key, signal in parts.spec.observations.items() if key not in cameras}
        spaces = {str(key): part for key, part in parts_of(native).items()} or {STATE: native}
        if isinstance(body := parts.proprioception, Body):
            self._body, signals[BODY] = body, Signal((len(body.columns),))
            spaces[BODY] = Box(-np.inf, np.inf, signals[BODY].shape)
            keys, compute = parts.derived or ((), lambda _: {})
            self.derived = Derived((*keys, BODY), lambda given: compute(given) | body.of(given))
        spaces |= {key: Box(0, 255, (size.height, size.width, 3), np.uint8) for key, size in cameras.items()}
        self.observation_space = Dict(list(spaces.items()))
        self.task_spec = replace(parts.spec, observations=signals, cameras=cameras)

    def _adapted_expert(self, make_expert: Callable[[], Agent]) -> Agent:
        """Make an expert that is written for the env itself take our observations and give flat actions."""
        expert = make_expert()
        return lambda observation: flat_action(self._native, expert(self._as_native(observation)))

    def _as_native(self, observation: Any) -> Any:
        """Undo what observing cameras does to an observation."""
        if not self.task_spec.cameras:
            return observation

        def part(key: str, space: Space) -> Any:
            value = observation[key]
            moved = key in self.task_spec.cameras and value.shape != space.shape
            return value.transpose(2, 0, 1) if moved and key in self.cameras.observed else value

        native = self.env.observation_space
        parts = {key: part(str(key), space) for key, space in parts_of(native).items()}
        return tuple(parts.values()) if isinstance(native, Tuple) else parts or part(STATE, native)

    @property
    def wordings(self) -> dict[str, tuple[str, ...]]:
        """For it or each of its `members`, by name: the instruction, then other ways to say it."""
        return {self.short_name: (self.instruction, *self.parts.wordings)}

    @property
    def time_limits(self) -> tuple[int, ...]:
        """Its time limit, or that of each of its `members`."""
        return (self.time_limit,)

    @property
    def proprioception(self) -> tuple[str, ...]:
        """The names of the observations that the robot senses of itself. In a user's env, all but images."""
        keys = self.parts.proprioception
        if isinstance(keys, Body):
            return (BODY,)
        return keys or tuple(key for key in self.task_spec.observations if key not in self.unnamed_images)

    @property
    def unnamed_images(self) -> tuple[str, ...]:
        """The names of the env's own RGB images, of 16 pixels a side or more, that `task.cameras` omits."""
        sizes = {key: image_size(signal.shape) for key, signal in self.task_spec.observations.items()}
        return tuple(
            key for key, size in sizes.items() if size and min(size.height, size.width) >= IMAGE_SIDE
        )

    @property
    def default_observations(self) -> tuple[str, ...]:
        """The names of what a new policy observes besides cameras, unless `policy.observations` is given."""
        if self.task_spec.cameras:
            return self.proprioception
        keys = tuple(self.task_spec.observations)
        return tuple(key for key in keys if key not in self.unnamed_images) or keys

    def image_warning(self, seen: Spec) -> str | None:
        """Return a warning if a policy misses one of the env's images or reads it as numbers, or else None.

        Args:
            seen: The policy's Spec.
        """
        notes = []
        for key, signal in self.task_spec.observations.items():
            is_image = sum(side >= IMAGE_SIDE for side in signal.shape) >= 2
            if key in seen.observations and is_image:
                notes.append(f"takes '{key}', which has an image's shape, as {signal.size:,} plain numbers")
            elif key in self.unnamed_images:
                notes.append(f"does not see the image '{key}'")
        if not notes:
            return None
        return (
            f"The policy {', and '.join(notes)}. Name uint8 RGB images in task.cameras, and choose the other "
            "inputs with policy.observations."
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: Fixes the start state and the cameras' randomisation.
            options: Passed to the env's own `reset`.

        Returns:
            The first observation, and the env's info. With cameras, the observation is a dict that has
            each image as uint8 RGB, (height, width, 3).
        """
        _, info = self.begin(seed, options)
        return self._rendered(), info

    def step(self, action: Array) -> Step:
        """Take one action.

        Args:
            action: (action size,), in the units of `task_spec.actions`. An env whose own action space is a
                Dict or a Tuple also takes that structure.

        Returns:
            A named tuple of `observation`, `reward`, `terminated`, `truncated` and `info`.

        Raises:
            UserError: If the action has the wrong size.
            DivergenceError: If the env gives NaN or infinity.
        """
        (step,) = self.step_all([self], [action])
        return step._replace(observation=self._rendered())

    def close(self) -> None:
        """Close the env and its renderer."""
        if self.parts.stage is not None:
            self.parts.stage.close()
        self.env.close()

    def begin(
        self, seed: int | None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode as `reset` does, with the same arguments, but render no images."""
        observation, info = self.env.reset(seed=seed, options=options)
        self.steps = 0
        self.cameras.begin(int(np.random.default_rng().integers(2**32)) if seed is None else seed)
        return self._record(observation, 0.0), info

    def picture(self, camera: str, size: Camera | None = None) -> Array:
        """Render the present state from one camera.

        Args:
            camera: Its name, such as "scene" or "wrist".
            size: The image's size. Needed for a camera that the task does not observe.

        Returns:
            uint8 RGB, (height, width, 3).
        """
        return self.cameras.picture(camera, size or self.task_spec.cameras[camera], self._latest)

    def sight(self) -> Observation:
        """Return the latest observation. Each image is rendered when read, so read it before stepping."""
        if isinstance(self._latest, Mapping) and self.task_spec.cameras:
            return LazyObservation(self._latest, self.task_spec.cameras, self.picture)
        return self._latest

    def truth(self) -> tuple[bool | None, float | None]:
        """Return the task's own (success, return) if a reward model replaces them, or else two Nones."""
        return None, None

    def judged(self) -> dict[str, Array] | None:
        """Return what a reward model has made of this episode so far, or None if there is no such model."""
        return None

    def recall(self, judged: Mapping[str, Array]) -> None:
        """Make the episode that has just begun repeat the verdicts that `judged` gave, as it is replayed."""

    def _rendered(self) -> Observation:
        observation = self.sight()
        return dict(observation) if isinstance(observation, LazyObservation) else observation

    @staticmethod
    def step_all(tasks: Sequence["Task"], actions: Sequence[Array]) -> list[Step]:
        """Step several copies of one task, in one call to the simulator if the suite can. Render no images.

        Args:
            tasks: Copies of the same task.
            actions: One for each, (action size,).

        Returns:
            Each task's `Step`, in order.
        """
        step_batch = tasks[0].parts.step_batch
        mixed = bool(tasks[0].members) and len({type(task.env) for task in tasks}) > 1
        if step_batch is None or mixed:
            return [task._judge(task._move(action)) for task, action in zip(tasks, actions, strict=True)]
        native = np.array([tasks[0]._to_native(action) for action in actions])
        results = step_batch([task.env for task in tasks], native)
        values = [value for signals, reward, *_ in results for value in (*signals.values(), (reward,))]
        finite = bool(np.isfinite(np.concatenate(values)).all())
        return [task._judge(Step(*result), finite) for task, result in zip(tasks, results, strict=True)]

    def _move(self, action: Array) -> Step:
        return Step(*self.env.step(self._to_native(action)))

    def _to_native(self, action: Array) -> Any:
        space = self._native
        flat = action if isinstance(space, Box) else flat_action(space, action)
        values = np.array(flat, dtype=space.dtype)  # a copy: some envs write to their action
        if values.size != self._action_size:
            raise UserError(f"{self.name} takes {self._action_size} action values, not {values.size}.")
        return values.reshape(space.shape) if isinstance(space, Box) else unflatten(space, values)

    def _judge(self, step: Step, finite: bool = False) -> Step:
        """Count a step, check it, and apply the success test and the time limit."""
        self.steps += 1
        observation = self._record(step.observation, step.reward, finite)
        info, terminated = step.info, bool(step.terminated)
        if self.parts.success is not None:
            info = {**info, "success": bool(self.parts.success(step.observation, info))}
            terminated = terminated or info["success"]
        elif not self._warned_of_flag and reports_success(info):
            self._warned_of_flag = True
            warnings.warn(
                f"{self.name} has set a success flag, which is ignored because the env did not show one when "
                "it was opened. To use it, add task.success=info.",
                stacklevel=1,
            )
        truncated = not terminated and (bool(step.truncated) or self.steps >= self.time_limit)
        reward = (
            step.reward if self.parts.reward is None else _progress(self.parts.reward(step.observation, info))
        )
        return Step(observation, float(reward), terminated, truncated, info)

    def _record(self, observation: Observation, reward: SupportsFloat, finite: bool = False) -> Observation:
        """Keep an observation as the latest, and check it unless it is known to be `finite`."""
        if self.task_spec.cameras:
            observation = self._as_dict(observation)
            observation |= self._body.of(observation) if self._body else {}
        if not finite:
            self._require_finite(observation, reward)
        self._latest = observation
        return observation

    def _as_dict(self, observation: Any) -> dict[str, Any]:
        if isinstance(self.env.observation_space, Tuple):
            return {str(index): part for index, part in enumerate(observation)}
        if isinstance(observation, Mapping):
            return {str(key): part for key, part in observation.items()}
        return {STATE: observation}

    def _require_finite(self, observation: Observation, reward: SupportsFloat) -> None:
        if np.asarray(reward).dtype.kind not in "biuf":
            raise UserError(f"The env {self.name} gave the reward {reward!r}. With no reward, give 0.")
        keys = self.task_spec.observations
        arrays = named_arrays(observation, keys)
        values = np.concatenate([*(arrays[key] for key in keys), np.asarray(reward)], axis=None)
        if not np.isfinite(values).all():
            spoiled = (f"observation '{key}'" for key in keys if not np.isfinite(arrays[key]).all())
            raise DivergenceError(
                f"The env {self.name} gave NaN or infinity in its {next(spoiled, 'reward')} at episode step "
                f"{self.steps}."
            )


def _progress(given: object) -> float:
    value = np.asarray(given)
    if value.size != 1 or value.dtype.kind not in "biuf" or not -1e-6 <= value.item() <= 1 + 1e-6:
        raise UserError(f"task.reward must return progress from 0 to 1, not {given!r}.")
    return float(value.clip(0, 1).item())
