"""A physical arm as a Gymnasium env. `step` takes one control period of real time."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from embodied_core.errors import Fault, UserError
from embodied_core.images import resized
from embodied_core.policy import BasePolicy, PolicyInfo
from embodied_core.settings import parse
from embodied_core.spec import Array, Spec
from embodied_core.task_config import TaskConfig
from embodied_envs.arms.rig import split_actions
from embodied_envs.arms.rotations import offset
from embodied_envs.members import only_member
from embodied_envs.tasks.base import Signals, Step
from embodied_envs.tasks.sensing import Measurement
from embodied_envs.trust import require_trusted_scene
from embodied_robot.config import RobotConfig
from embodied_robot.drivers.sim import SimConfig
from embodied_robot.instructions import instruct_first
from embodied_robot.joint_view import JointView
from embodied_robot.latency import predict_step
from embodied_robot.operator import Operator
from embodied_robot.rig_view import RigView
from embodied_robot.robot import SETTLE_SECONDS, STILL, Robot
from embodied_robot.scene import Scene, is_gripping
from embodied_robot.views import StartState, TaskView, View, joint_action, simulated_arm, still
from embodied_robot.vision.cameras import with_cameras
from embodied_robot.vision.markers import Markers

GRASP_SECONDS = 1.0
RELEASE_SECONDS, MOST_RISING_SECONDS = 0.4, 3.0
RISING = np.array([0, 0, 0.3, 0, 0, 0])  # as shares of the tool's top speed
FOLLOWING = 0.4  # of the way to a leader's pose at each step, which leaves room to brake
HUGE = 2.0  # widest action ranges beyond its bounds, past which an action is a fault and not clipped


def make_robot(
    robot: str, task: str | BasePolicy, *, confirm: bool = True, units: str | None = None, **settings: Any
) -> "RobotEnv":
    """Open an arm as a Gymnasium env. Nothing moves until `reset`.

    Args:
        robot: The driver's name, such as "so101".
        task: "suite/name", or a policy, for what that was trained on.
        confirm: Whether the operator is asked before the arm moves.
        units: "deg", "rad" or "normalized", for a policy with no task that does not state its own.
        settings: The `robot.` config keys.
    """
    config = parse(RobotConfig, {**settings, "name": robot}, "robot")  # type: ignore[type-abstract]
    if isinstance(task, BasePolicy):
        require_trusted_scene(task.info.task, getattr(task, "folder", None) or "The policy")
        operator = Operator(confirm)
        told = task.info.instructions and task.instruction
        return RobotEnv(config, instruct_first(task, told, operator) if told else task.info, operator, units)
    suite, _, name = task.partition("/")
    return RobotEnv(config, TaskConfig(suite, name), Operator(confirm))


def _observation_space(spec: Spec) -> gymnasium.Space[Any]:
    signals = [(key, Box(-np.inf, np.inf, signal.shape)) for key, signal in spec.observations.items()]
    images = [(key, Box(0, 255, (c.height, c.width, 3), np.uint8)) for key, c in spec.cameras.items()]
    return Dict([*signals, *images])


class RobotEnv(gymnasium.Env[Signals, Array]):
    """An arm, real or simulated, behind the safety layer.

    A fault raises `Fault` once the arm is at rest. The next `reset` asks the operator whether to resume.

    Args:
        config: The arm and its workcell.
        use: The policy that is to run, or the task that is to be recorded.
        operator: Who is asked before the arm moves.
        units: The joints' unit, for a policy with no task that does not state its own.
        dry_run: Whether to read the arm without ever commanding it.

    Attributes:
        prompts_for_reset: Whether the operator is asked to set the scene before each episode.
        keeps_scene: Whether a simulated scene stays as the last episode left it, as a real one does.
        outcome: The task's own latest (success, terminated). Success is None if it cannot be measured.
        ends_on_outcome: Whether `step` returns that outcome. If not, only the time limit ends an episode.
    """

    def __init__(
        self,
        config: RobotConfig,
        use: PolicyInfo | TaskConfig,
        operator: Operator,
        units: str | None = None,
        dry_run: bool = False,
    ) -> None:
        info, task = (use, use.task) if isinstance(use, PolicyInfo) else (None, use)
        task = task and only_member(task)
        if isinstance(config, SimConfig) and config.model is None and task is None:
            model: Any = simulated_arm(len(info.spec.actions) if info else 0)
            config = dataclasses.replace(config, model=model)
        self.view: View
        if isinstance(use, TaskConfig):
            self.view = TaskView(use, config)
        elif use.task is not None:
            self.view = TaskView(use.task, config, use.spec)
        else:
            self.view = (RigView if config.each() else JointView)(use, config, units, operator)
        self.task_spec, self.time_limit = self.view.spec, self.view.time_limit
        config = with_cameras(config, self.task_spec, task)
        low, high = -np.ones(len(self.task_spec.actions)), np.ones(len(self.task_spec.actions))
        if info is not None:
            if task is not None:  # with none, the Spec is the policy's own
                info.spec.require(self.task_spec, "the policy", f"robot={config.name}")
            low, high = np.array(info.action_low), np.array(info.action_high)
        self.action_space: Box = Box(low.astype(np.float32), high.astype(np.float32))
        self.observation_space = _observation_space(self.task_spec)

        self.prompts_for_reset = self.ends_on_outcome = True
        self.keeps_scene = False
        self._simulated, self._dry_run = isinstance(config, SimConfig), dry_run
        self._controller = self.view.controller
        self.scene = Scene(config, self.view, self._simulated)
        self._markers = Markers(config, self.scene.markers)
        self._steps: int | None = None  # None: no episode is under way
        self.robot = Robot(config, task, self._controller.period, self.view.workspace, operator)
        if self.view.needs_gripper and not self.robot.link.driver["has_gripper"]:
            self.close()
            raise UserError(f"The policy works a gripper, and robot={config.name} has none.")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Signals, dict[str, Any]]:
        """Move slowly to a start state, once the operator agrees, and return the first observation."""
        super().reset(seed=seed)
        robot, start_state = self.robot, self.view.begin(self.np_random)
        if self._steps is not None:
            with suppress(Fault), robot.guarded():  # a stop is for the question below
                robot.link.ask("hold")
        self._steps = None
        if not robot.enabled:
            robot.describe()
            robot.route_to(start_state.joints)  # refuses before the arm is so much as enabled
        if not self._dry_run:
            self._ask_to_move()
        with robot.guarded():
            self._set_up(start_state)
            self._held, self._steps = 0, 0
            self.scene.begin(start_state.scene, self.view.tools(robot.value("joints")))
            robot.operator.forget_keys()
            observation = self._observe()
            self.outcome = self.view.outcome(self._signals, 0)
            return observation, {"success": self.outcome[0]}

    def step(self, action: Array) -> Step:
        """Execute an action, (A,), for one control period. The reward is 1 on success, and else 0."""
        robot = self.robot
        if self._steps is None and robot.stopped is None:
            raise UserError("Call reset() before step().")
        with robot.guarded():
            control = self.view.control(self._checked(action))
            self._closed = [bool(own[-1] > 0) for own in split_actions(self._controller, control)]
            if self._dry_run:
                robot.tick()
                self._targets = self._controller.start(robot.value("joints")[None])
            else:
                self._drive(control)
            signals, self._steps = self._observe(), (self._steps or 0) + 1
            self.outcome = self.view.outcome(self._signals, self._held)
            success, terminated = self.outcome if self.ends_on_outcome else (None, False)
            truncated = not terminated and self._steps >= self.time_limit
            if terminated or truncated:
                self._steps = None
                robot.tick()
        return signals, float(bool(success)), terminated, truncated, {"success": success}

    def close(self) -> None:
        """Bring the arm to rest, and disconnect it and the cameras."""
        self.robot.close()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Hold the arm during the block. The episode then goes on from wherever the arm came to rest."""
        self.robot.tick()
        yield
        self._come_to_rest()

    def _come_to_rest(self) -> None:
        robot = self.robot
        for _ in range(round(SETTLE_SECONDS / robot.period)):
            robot.tick()
            if np.abs(robot.value("velocities")).max() < STILL:
                break
        self._targets = self._controller.start(robot.value("commanded")[None])

    def hold(self) -> None:
        """End any episode that is under way."""
        if self._steps is not None:
            self._steps = None
            self.robot.tick()

    def action_along(self, twist: Array, close: bool | None, arm: int = 0) -> Array:
        """Return the action that moves a tool at a given velocity, and holds any other arm still.

        Args:
            twist: (6,) along and about the base's axes, as shares of the tool's top speed.
            close: Whether to close or open the gripper. None leaves it as it is.
            arm: The index of the arm to move.
        """
        controller = self._controller
        each = zip(controller.parts, controller.arm.columns, self._closed, strict=True)
        controls = [still(part, self._targets.of(columns), closed) for part, columns, closed in each]
        controls[arm] = self._along(arm, twist, self._closed[arm] if close is None else close)
        return self._as_action(controls)

    def action_towards(self, joints: Array) -> Array:
        """Return the action that brings the robot nearer to a joint vector, in radians."""
        controls = []
        for index, (part, at) in enumerate(
            zip(self._controller.parts, self._controller.arm.columns, strict=True)
        ):
            if part.control == "joints":
                controls.append(joint_action(part.arm, joints[at]))
            else:
                target, goal = part.kinematics.tool(np.array([self._targets.position[0, at], joints[at]]))
                twist = (FOLLOWING * offset(target, goal) / part.tool_step).clip(-1, 1)
                controls.append(self._along(index, twist, bool(joints[at[-1]] < part.arm.gripper_open / 2)))
        return self._as_action(controls)

    def _along(self, arm: int, twist: Array, closed: bool) -> Array:
        """Return one arm's share of the controller's action."""
        part, columns = self._controller.parts[arm], self._controller.arm.columns[arm]
        turns = part.arm.dof >= 6 and part.control != "position"
        control = np.append(twist[: 6 if turns else 3], 1.0 if closed else -1.0)
        if part.control == "joints":
            measured = self.robot.value("joints")[None, columns]
            (control,) = part.joint_actions(control[None], self._targets.position[:, columns], measured)
        return control

    def _as_action(self, controls: list[Array]) -> Array:
        action = self.view.from_joints(np.concatenate(controls))
        return action.astype(np.float32).clip(self.action_space.low, self.action_space.high)

    def idle_action(self) -> Array:
        """Return the action that holds the arm and the gripper as they are."""
        return self.view.idle(self._targets, self._closed).astype(np.float32)

    def releasing_action(self) -> Array | None:
        """Return the action that holds the arm and opens each gripper, or None if none is closed."""
        if not any(self._closed):
            return None
        return self.view.idle(self._targets, [False] * len(self._closed)).astype(np.float32)

    def predict_observations(self, actions: Sequence[Array]) -> list[Signals]:
        """Predict the observation after each of `actions`, for latency compensation."""
        measured, targets, held, predicted = self._measured, self._targets, self._held, []
        for action in actions:
            measured, targets = predict_step(self.view, self.scene, measured, targets, action)
            signals, held = self.view.observe(measured, targets, held)
            predicted.append(signals | self._images)  # images cannot be predicted
        return predicted

    def _ask_to_move(self) -> None:
        robot, question = self.robot, "The gripper will open, and the arm move slowly to its start. Go on?"
        if not robot.enabled or robot.stopped is not None:
            robot.enable(question)
        elif not self._simulated and self.prompts_for_reset:
            robot.operator.require(question)

    def _set_up(self, start_state: StartState) -> None:
        robot, start, joints = self.robot, start_state.scene, start_state.joints.copy()
        in_hand = start is not None and start.in_hand
        if not self._simulated and in_hand:
            joints[-1] = self._controller.parts[-1].arm.gripper_open
        scene = {
            "poses": {name: pose.tolist() for name, pose in start.poses.items()} if start else {},
            "positions": {name: value.tolist() for name, value in start.positions.items()} if start else {},
        }
        if self.keeps_scene:
            self._back_off(self.view.tools(joints)[:, 2, 3])
            robot.move_to(joints)
        else:
            if not self._dry_run:
                robot.link.ask("arrange", poses={}, positions={}, hold=True)
                robot.move_to(joints)
            robot.link.ask("arrange", **scene, hold=in_hand)
        if (
            robot.operator.confirm
            and (self.prompts_for_reset or in_hand)
            and not self._simulated
            and not self._dry_run
        ):
            holding = "Hold the object between the fingers, which will close"
            robot.operator.wait(f"{holding if in_hand else 'Set the scene, stand clear'}, and press Enter.")
        robot.tick()
        self._targets = self._controller.start(robot.value("commanded")[None])
        self._closed = [in_hand] * len(self._controller.parts)
        if in_hand and not self._dry_run:
            for _ in range(round(GRASP_SECONDS / robot.period)):
                self._drive(np.append(self.idle_action()[:-1], 1.0))
            robot.link.ask("arrange", **scene, hold=False)
            robot.tick()
            if robot.operator.confirm and not self._simulated:
                robot.operator.wait("Stand clear, and press Enter.")

    def _back_off(self, heights: Array) -> None:
        """Open each gripper where it is, and raise its tool to these heights, so that it drags nothing."""
        robot = self.robot
        robot.tick()
        self._targets = self._controller.start(robot.value("commanded")[None])
        for seconds in np.arange(0, RELEASE_SECONDS + MOST_RISING_SECONDS, robot.period):
            released = seconds >= RELEASE_SECONDS
            rising = released & (self.view.tools(self._targets.position[0])[:, 2, 3] < heights)
            if released and not rising.any():
                break
            self._drive(
                np.concatenate([self._along(arm, up * RISING, False) for arm, up in enumerate(rising)])
            )
        self._come_to_rest()

    def _checked(self, action: Array) -> Array:
        values, low, high = np.asarray(action, np.float64), self.action_space.low, self.action_space.high
        if values.shape != low.shape:
            raise UserError(f"An action has shape {low.shape}, not {values.shape}.")
        if not np.isfinite(values).all():
            raise Fault("An action was not finite.")
        if (np.maximum(low - values, values - high) > HUGE * (high - low).max()).any():
            raise Fault(f"An action was far beyond its bounds: {values.round(3).tolist()}.")
        return np.asarray(values.clip(low, high))

    def _drive(self, control: Array) -> None:
        self._targets = self._controller.step(self._targets, control[None], self.robot.value("joints")[None])
        self.robot.tick(self._targets.position[0], self._targets.velocity[0])

    def _observe(self) -> Signals:
        report, robot, scene = self.robot.link.report, self._controller.arm, self.scene
        joints, velocities = np.array(report["joints"]), np.array(report["velocities"])

        def gripping(arm: int) -> bool:
            own = robot.columns[arm]
            return is_gripping(robot.arms[arm], joints[own], velocities[own], self._targets.of(own))

        seen = self._markers.locate(self.robot.cameras)
        scene.update(self.view.tools(joints), gripping, seen, report.get("scene", {}))
        frames = {name: frame[None] for name, frame in scene.frames.items()}
        positions = {name: position[None] for name, position in scene.positions.items()}
        self._measured = Measurement(joints[None], velocities[None], frames, positions)
        self._signals, self._held = self.view.observe(self._measured, self._targets, self._held)
        cameras = self.task_spec.cameras.items()
        self._images = {
            name: resized(self.robot.cameras[name].latest().image, size) for name, size in cameras
        }
        return self._signals | self._images
