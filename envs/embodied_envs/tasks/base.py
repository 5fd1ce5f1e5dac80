"""The base class of tasks that are written in Python: one of our arms at a table, a goal, and an object."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple

import mujoco
import numpy as np

from embodied_core.spec import Array
from embodied_envs.arms import Arm, ArmController, Targets
from embodied_envs.arms.model import Scene, scene_mjcf
from embodied_envs.arms.rotations import from_pose, quaternion_of
from embodied_envs.rendering import View
from embodied_envs.tasks.env import SceneEnv, Signals, Step
from embodied_envs.tasks.expert import action_towards, ramp
from embodied_envs.tasks.layout import Arrangement, add_goal
from embodied_envs.tasks.sensing import GOAL, OBJECT, Measurement, arm_signals
from embodied_envs.tasks.world import CONTROL_HZ, World, tabletop

__all__ = ["CONTROL_HZ", "HOLD_STEPS", "ArmEnv", "Region", "Signals", "Start", "Step", "ramp"]

OFFSETS = "tool_to_object", "object_to_goal", "tool_to_goal"  # the signals that are zero where things meet
HOLD_STEPS = CONTROL_HZ // 2


class Region(NamedTuple):
    """A box of poses. `spread` holds its half-sizes: three in metres, and perhaps three in radians."""

    centre: tuple[float, float, float]
    spread: tuple[float, ...]

    def draw(self, random: np.random.Generator) -> Array:
        """Draw a pose, (6,), uniformly from the box."""
        pose = np.zeros(6)
        pose[: len(self.spread)] = random.uniform(-1, 1, len(self.spread)) * self.spread
        pose[:3] += self.centre
        return pose


class Start(NamedTuple):
    """A start state. A pose is (6,): position, then rotation vector."""

    tool: Array
    goal: Array
    item: Array | None = None
    grasped_at: float | None = None  # the gripper joint's position, if it starts closed on the object


class ArmEnv(SceneEnv):
    """A task whose scene has a mocap body, the goal, and at most one free body to observe, the object.

    It succeeds once its goal has held for half a second. `SceneEnv` lists the constructor's arguments.
    """

    arm: ClassVar[Arm]
    view: ClassVar[View]
    physical_goal: ClassVar[bool] = False  # if so, a real robot must measure where the goal is
    controller: ArmController

    @classmethod
    def build_scene(cls, spec: mujoco.MjSpec) -> None:
        """Add the goal, the object and any fixtures to `spec`, which already has the arm and the table.

        `add_goal` and `add_object` add their bodies. By default there is only an invisible goal.
        """
        add_goal(spec)

    @classmethod
    def scene(cls) -> str:
        """Return the scene as MJCF for the inside of the world body: by default, what `build_scene` adds.

        A task may override this in place of `build_scene`. Its model is then built from this text alone.
        """
        return scene_mjcf(cls.build_scene)

    @abstractmethod
    def draw_start(self, random: np.random.Generator) -> Start:
        """Draw the start state of an episode, using no randomness but `random`."""

    @classmethod
    @abstractmethod
    def task_signals(cls, tool: Array, measured: Measurement) -> Signals:
        """Compute the task's own observations, each (N, size), given the tool's transforms, (N, 4, 4)."""

    @classmethod
    @abstractmethod
    def at_goal(cls, signals: Signals) -> Array:
        """Tell which of N observations are at the goal, as (N,) booleans."""

    @classmethod
    def lost(cls, signals: Signals) -> Array:
        """Tell in which of N observations the task can no longer be done, as (N,) booleans."""
        return np.zeros(len(signals["tool_pose"]), dtype=bool)

    @abstractmethod
    def advise(self, observation: Signals) -> tuple[Array, bool]:
        """Return the expert's offset, (6,), from the tool to where it should be, and whether to grip."""

    @classmethod
    def open_world(cls) -> World:
        """Return the arm at its table, with the task's scene."""
        return tabletop(cls.arm, _scene_of(cls), cls.view)

    @property
    def tracked(self) -> tuple[str, ...]:
        """The object if it is observed, and the goal if it is physical."""
        return (OBJECT,) * ("object_pose" in self.task_spec.observations) + (GOAL,) * self.physical_goal

    @classmethod
    def sense(
        cls, controller: ArmController, measured: Measurement, targets: Targets, held: Array
    ) -> tuple[Signals, Array]:
        """Compute the observations of N arms, simulated or real, as `SceneEnv.sense` describes."""
        signals, tool = arm_signals(controller, measured, targets)
        signals |= cls.task_signals(tool, measured)
        held = (held + 1) * cls.at_goal(signals)
        signals["goal_held"] = np.minimum(held, HOLD_STEPS + 1)[:, None] / CONTROL_HZ
        return signals, held

    def arrange(self, random: np.random.Generator) -> Arrangement:
        """Draw a start with `draw_start`."""
        start = self.draw_start(random)
        given = {GOAL: start.goal, OBJECT: start.item}
        poses = {
            name: np.append(pose[:3], quaternion_of(pose[3:]))
            for name, pose in given.items()
            if pose is not None
        }
        return Arrangement(self.start_joints(start), poses, {}, in_hand=start.grasped_at is not None)

    def start_joints(self, start: Start) -> Array:
        """Return the joint positions, (dof + 1,), that put the tool and the gripper at `start`."""
        tool = from_pose(start.tool)
        gripper = self.arm.gripper_open if start.grasped_at is None else start.grasped_at
        return np.append(self.controller.kinematics.solve(tool, self.controller.turn_weight), gripper)

    def outcome(self, observation: Signals, held: int) -> tuple[bool, bool]:
        """Tell whether the goal has held for long enough, and whether the task is `lost`."""
        batch = {key: value[None] for key, value in observation.items()}
        return held > HOLD_STEPS, bool(self.lost(batch)[0])  # n + 1 observations span n periods

    def _judge(
        self, envs: Sequence[Any], signals: Signals, rows: list[Signals]
    ) -> list[tuple[dict[str, Any], bool]]:
        losses = self.lost(signals).tolist()
        return [({"success": env._held > HOLD_STEPS}, lost) for env, lost in zip(envs, losses, strict=True)]

    def make_expert(self) -> Callable[[Mapping[str, Array]], Array]:
        """Return the scripted expert, a function from an observation to an action.

        It has no memory, so it recovers from whatever noise does.
        """

        def expert(observation: Mapping[str, Array]) -> Array:
            signals = {key: np.asarray(value, dtype=np.float64) for key, value in observation.items()}
            return action_towards(self.controller, signals.__getitem__, *self.advise(signals))

        return expert


@cache
def _scene_of(task: type[ArmEnv]) -> Scene:
    """Return what a task's model is built from: its MJCF if it overrides `scene`, or else `build_scene`."""
    owner = next(cls for cls in task.__mro__ if "scene" in vars(cls))
    return task.build_scene if owner is ArmEnv else task.scene()
