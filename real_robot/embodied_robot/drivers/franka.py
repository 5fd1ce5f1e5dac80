"""A Franka FR3 through franky, in joint impedance with the gains of our simulated servos."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from embodied_envs.arms import FR3, Arm
from embodied_envs.errors import Fault, UserError
from embodied_envs.registry import TaskConfig
from embodied_envs.schema import Positive, Range
from embodied_envs.spec import Array
from embodied_robot.config import RobotConfig
from embodied_robot.drivers.base import Driver, Reading, vendor_library

REFLEX_TORQUE = 40.0  # N·m
REFLEX_MARGIN = 1.25  # the arm's own force reflex lies this far beyond our limit
HAND_DEADLINE = 1.0  # s: it reports only about ten times a second


@dataclass(frozen=True, kw_only=True)
class FrankaConfig(RobotConfig):
    name: Literal["franka"] = "franka"
    host: str
    realtime: bool = True  # whether to insist on a real-time kernel
    force_limit: Positive = 60.0
    hand: bool = True
    grip_force: Annotated[float, Range(1, 70)] = 40.0
    hand_speed: Annotated[float, Range(0.001, 0.1)] = (
        2 * FR3.limits.velocity[-1]
    )  # of the width, as in training
    recoveries: Annotated[int, Range(0, 100)] = 3

    def arm(self) -> Arm:
        return FR3

    def connect(self, task: TaskConfig | None) -> "FrankaDriver":
        return FrankaDriver(self)


class FrankaDriver(Driver):
    """Ticks follow the arm's own clock."""

    hz = 200.0

    def __init__(self, config: FrankaConfig) -> None:
        self._config = config
        self._franky = franky = vendor_library("franky", "franka")
        kernel = franky.RealtimeConfig.Enforce if config.realtime else franky.RealtimeConfig.Ignore
        try:
            self._robot = franky.Robot(
                config.host,
                default_torque_threshold=REFLEX_TORQUE,
                default_force_threshold=REFLEX_MARGIN * config.force_limit,
                realtime_config=kernel,
            )
            self._hand = Hand(franky.Gripper(config.host), config) if config.hand else None
        except franky.RealtimeException as error:
            raise UserError(
                f"{error} Use a real-time kernel, or at your own risk robot.realtime=false."
            ) from error
        except franky.Exception as error:
            raise UserError(f"No Franka answers at {config.host}: {error} Is FCI active in Desk?") from error
        self.has_gripper = config.hand
        self._tracker: Any = None
        self._recoveries = 0
        self._state = self._robot.state

    def wait(self, period: float) -> None:
        began = time.monotonic()
        self._due = max(self._due + period, self._state.time.to_sec() + period / 2)
        while (left := self._due - (state := self._robot.state).time.to_sec()) > 1e-6:
            if time.monotonic() - began > self._config.deadline:
                raise Fault("The Franka's state has stopped arriving.")
            time.sleep(min(left, period))
        self._state = state

    def read(self) -> Reading:
        if self._tracker is not None and not self._robot.is_in_control:
            self._tracker = None
            try:
                self._robot.join_motion(0.0)
            except self._franky.Exception as error:
                raise Fault(f"The Franka stopped itself: {' '.join(str(error).split())}") from error
            raise Fault("The Franka has left our control.")
        state = self._state
        finger, speed = (FR3.gripper_open, 0.0) if self._hand is None else self._hand.read()
        force = float(np.linalg.norm(state.O_F_ext_hat_K[:3]))
        return Reading(
            np.append(state.q, finger), np.append(state.dq, speed), force / self._config.force_limit
        )

    def enable(self) -> None:
        self._stop_tracking()
        if self._robot.has_errors:
            if self._recoveries == self._config.recoveries:
                raise Fault(f"The Franka has been recovered {self._recoveries} times. Find the cause first.")
            self._recoveries += 1
            self._robot.recover_from_errors()
        servos = FR3.servos
        self._tracker = self._franky.JointImpedanceTracker(
            self._robot, stiffness=np.array(servos.stiffness[:-1]), damping=np.array(servos.damping[:-1])
        )
        self._state, self._due = self._robot.state, 0.0

    def command(self, position: Array, velocity: Array, period: float) -> None:
        if self._tracker is not None:
            self._tracker.set_target(position[:-1], velocity[:-1])

    def aim_gripper(self, position: float, velocity: float) -> None:
        if self._hand is not None:
            self._hand.follow(position, velocity)

    def close(self) -> None:
        self._stop_tracking()
        if self._hand is not None:
            self._hand.close()

    def _stop_tracking(self) -> None:
        """The arm's own controller then holds it."""
        tracker, self._tracker = self._tracker, None
        if tracker is not None:
            with suppress(self._franky.Exception):  # a reflex, which stopped it already
                tracker.stop()


class Hand:
    """The Franka Hand takes no stream of targets, and its calls block. So a thread opens it, or grasps.

    One motion ends before the next begins: franky waits for ever on one that was stopped and not answered.
    """

    def __init__(self, gripper: Any, config: FrankaConfig) -> None:
        self._gripper, self._speed, self._force = gripper, config.hand_speed, config.grip_force
        self._deadline = max(HAND_DEADLINE, config.deadline)
        self._latest = gripper.width / 2, 0.0, time.monotonic()  # a finger's position and speed, and when
        self._closing: bool | None = None
        self._motions: list[
            Any
        ] = []  # dropping one blocks until it is answered, which a stopped one may not be
        self._error: Exception | None = None
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def read(self) -> tuple[float, float]:
        finger, speed, when = self._latest
        if self._error is not None or time.monotonic() - when > self._deadline:
            raise Fault(f"The Franka Hand does not answer: {self._error or 'its state is stale'}.")
        return finger, speed

    def follow(self, target: float, velocity: float) -> None:
        """A target counts if it is moving away from the fingers, or waits as far from them as it may.

        One that is only catching up with them does not, so a squeeze is not undone.
        """
        gap = target - self._latest[0]
        leaving = velocity * gap > 0 and abs(gap) > 0.001
        waiting = abs(velocity) < 0.001 and abs(gap) > 0.9 * FR3.limits.lead[-1]
        if leaving or waiting:
            self._closing = gap < 0

    def close(self) -> None:
        self._done.set()
        self._thread.join(HAND_DEADLINE)

    def _work(self) -> None:
        doing, motion, clock = None, None, 0.0
        try:
            while not self._done.wait(0.01):
                if (closing := self._closing) != doing and (motion is None or motion.wait(0.0)):
                    doing, motion = closing, self._begin(bool(closing))
                state = self._gripper.state
                finger, elapsed, clock = state.width / 2, state.time.to_sec() - clock, state.time.to_sec()
                speed = (finger - self._latest[0]) / elapsed if elapsed > 0 else self._latest[1]
                self._latest = finger, speed, time.monotonic()
        except Exception as error:  # reported by `read`, in the thread that can stop the arm
            self._error = error

    def _begin(self, closing: bool) -> Any:
        """A grasp aims at no width and accepts any: one that aimed at the object's would not squeeze it."""
        widest = 2 * FR3.gripper_open
        if closing:
            return self._gripper.grasp_async(0.0, self._speed, self._force, widest, widest)
        return self._gripper.move_async(widest, self._speed)
