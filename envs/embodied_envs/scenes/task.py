"""The env of a task file."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import mujoco
import numpy as np

from embodied_core.errors import UserError
from embodied_core.spec import Array
from embodied_core.task_config import TaskConfig
from embodied_envs.arms import Controller, Targets
from embodied_envs.arms.rotations import as_any_pose
from embodied_envs.scenes.calls import is_calls
from embodied_envs.scenes.conditions import Condition, read_condition
from embodied_envs.scenes.script import Script, read_script
from embodied_envs.scenes.snapshot import Snapshot, Thing
from embodied_envs.scenes.starts import Starts
from embodied_envs.scenes.world import shared_world, signal_name
from embodied_envs.tasks.env import SceneEnv, Signals, rows_of
from embodied_envs.tasks.layout import Arrangement
from embodied_envs.tasks.sensing import Measurement, robot_signals
from embodied_envs.tasks.world import World
from embodied_envs.user_code import expert_factory, import_callable

TIME_LIMIT = 200
_DIVERGED = mujoco.mjtWarning.mjWARN_BADQACC.value


class FileTask(SceneEnv):
    """A task that `task=scene` describes. It succeeds at the first step at which `task.success` holds.

    Args:
        config: The task.
        world: Its compiled scene, if that does not come from `config`.
        options: The arguments of `SceneEnv`.
    """

    def __init__(self, config: TaskConfig, world: World | None = None, **options: Any) -> None:
        self._config = config
        self.instruction, self.time_limit = config.instruction or config.name, config.time_limit or TIME_LIMIT
        self.world = world = world or shared_world(config)
        dexterous = all(arm.dof >= 6 for arm in world.robot.arms)
        self.controls = ("pose", "position", "joints") if dexterous else ("position", "joints")
        self._path = config.scene or config.name
        self._scene = scene = Snapshot(world, self._path)
        self._starts = Starts(scene, config.starts, self._path)
        self._offsets = {name: self._offset(name) for name in config.offsets}
        self._conditions: dict[str, Condition] = {}
        self._success = self._read_success()
        stages = [stage for each in config.stages if isinstance(each, dict) for stage in each.items()]
        self.stages, self.reached = tuple(name for name, _ in stages), 0
        self._stage_tests = [self._condition(text, f"task.stages.{name}") for name, text in stages]
        is_script = config.expert is not None and is_calls(config.expert)
        self._script = read_script(config.expert or "", scene) if is_script else None
        super().__init__(**options)

    def check_starts(self) -> None:
        """Raise a `UserError` if starts are out of reach, always collide, or always meet the goal."""
        self._starts.require_within_reach()
        self.arrange(np.random.default_rng(0))

    def open_world(self) -> World:
        return self.world

    @property
    def tracked(self) -> tuple[str, ...]:
        return (*self.world.layout.bodies, *self.world.layout.joints)

    def arrange(self, random: np.random.Generator) -> Arrangement:
        def done(data: mujoco.MjData) -> bool:
            measured = self._layout.measure([data])
            signals, _ = self.sense(
                self.controller, measured, self.controller.start(measured.joints), np.zeros(1)
            )
            return self.outcome(rows_of(signals)[0], 0)[0]

        return self._starts.draw(random, done)

    def sense(
        self, controller: Controller, measured: Measurement, targets: Targets, held: Array
    ) -> tuple[Signals, Array]:
        signals, layout = robot_signals(controller, measured, targets), self.world.layout
        if layout.bodies:
            poses = as_any_pose(np.array([measured.frames[name] for name in layout.bodies]))
            signals |= {
                f"{signal_name(name)}_pose": pose for name, pose in zip(layout.bodies, poses, strict=True)
            }
        signals |= {f"{signal_name(name)}_position": measured.positions[name] for name in layout.joints}
        if self._offsets:
            scene, shifts = self._scene, []
            for row in rows_of(signals):
                scene.load(row)
                shifts.append(
                    [scene.centre(end) - scene.centre(start) for start, end in self._offsets.values()]
                )
            signals |= dict(zip(map(signal_name, self._offsets), np.swapaxes(shifts, 0, 1), strict=True))
        return signals, held

    def units(self, key: str, size: int) -> str:
        for name, joint in self.world.layout.joints.items():
            if key == f"{signal_name(name)}_position":
                return ("1", "m", "rad")[self.model.jnt_type[joint] - 1]  # a ball's is a quaternion
        own = (key.removeprefix(arm.prefix) for arm in self.world.robot.arms if key.startswith(arm.prefix))
        return super().units(next(own, key), size)

    def outcome(self, observation: Signals, held: int) -> tuple[bool, bool]:
        return self._success(self._scene.load(observation)), False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Signals, dict[str, Any]]:
        """Start an episode, and return its first observation and info."""
        observation, info = super().reset(seed=seed, options=options)
        self.reached = 0
        return observation, info | self._next_stage()

    def _judge(
        self, envs: Sequence[Any], signals: Signals, rows: list[Signals]
    ) -> list[tuple[dict[str, Any], bool]]:
        """Also end an episode whose physics has diverged, since MuJoCo then resets it to another state."""
        return [
            (env._info(row), env.data.warning[_DIVERGED].number > 0)
            for env, row in zip(envs, rows, strict=True)
        ]

    def _info(self, observation: Signals) -> dict[str, Any]:
        success, _ = self.outcome(observation, 0)
        while self.reached < len(self.stages) and (success or self._stage_tests[self.reached](self._scene)):
            self.reached += 1
        return {"success": success} | self._next_stage()

    def _next_stage(self) -> dict[str, Any]:
        info = {"stages_reached": self.reached} if self.stages else {}
        return info | ({"stage": self.stages[self.reached]} if self.reached < len(self.stages) else {})

    @property
    def has_expert(self) -> bool:
        """Whether `task.expert` is given."""
        return self._config.expert is not None

    def make_expert(self) -> Callable[[Mapping[str, Array]], Array]:
        """Return `task.expert` for one episode. A module is imported only now, as a policy can do without."""
        if self._script is not None:
            return Script(self._script, self._scene, self.controller)
        if self._config.expert is None:
            raise UserError(f"{self._config.full_name} has no scripted expert. Give one as task.expert.")
        return expert_factory(self._config.expert, self._config.folder)()

    def _read_success(self) -> Condition:
        return self._condition(self._config.success, "task.success")

    def _condition(self, text: str | None, key: str) -> Condition:
        """Read a condition, or import the user's function and give it `info["holds"]` to read others with."""
        if text is None or text == "info":
            raise UserError(
                f"task=scene needs {key}: a condition such as on(red, blue), or module:function. See "
                "docs/scenes.md."
            )
        if is_calls(text):
            return read_condition(text, self._scene, key)
        function = import_callable(key, text, ("observation", "info"), self._config.folder)
        info = {"holds": partial(self._holds, key=f"{key}={text}")}
        return lambda scene: bool(function(scene.observation, dict(info)))

    def _holds(self, text: str, key: str) -> bool:
        if text not in self._conditions:
            self._conditions[text] = read_condition(text, self._scene, key)
        return self._conditions[text](self._scene)

    def _offset(self, name: str) -> tuple[Thing, Thing]:
        start, to, end = name.partition("_to_")
        if not to:
            raise UserError(
                f"task.offsets lists '{name}'. Write each as THING_to_THING, such as tool_to_cube."
            )
        return self._scene.thing(start, "task.offsets"), self._scene.thing(end, "task.offsets")
