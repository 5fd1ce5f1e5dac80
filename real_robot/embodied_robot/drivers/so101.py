"""An SO-101 on its Feetech bus. Its servos hold their last goal for as long as they have power."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from embodied_core.errors import Fault, UserError
from embodied_core.settings import Rate
from embodied_core.spec import Array
from embodied_core.task_config import TaskConfig
from embodied_envs.arms import SO101, Arm
from embodied_robot.config import RobotConfig
from embodied_robot.drivers import feetech
from embodied_robot.drivers.base import Driver, Reading
from embodied_robot.drivers.so101_calibration import JOINTS, SETTINGS, find_calibration, read_calibration
from embodied_robot.drivers.so101_servos import Grip, set_up

FULL_LOAD = 1000
HOTTEST = 65  # °C. At 70 a servo cuts its own torque, and the arm would fall
BEYOND_RANGE = 60  # counts, about 5°, by which a joint may lie past its calibrated ends


@dataclass(frozen=True, kw_only=True)
class SO101Config(RobotConfig):
    """An SO-101 follower arm."""

    name: Literal["so101"] = "so101"
    port: str
    """The serial port of its servo bus."""
    id: str | None = None
    """The name under which LeRobot keeps its calibration. By default LeRobot's only one."""
    calibration: str | None = None
    """Its calibration file, or the folder that `embodied calibrate` wrote, in place of an id."""
    load_limit: Rate = SO101.load_limit.value
    """The share of a servo's full load at which the arm is stopped. The gripper is exempt."""
    park: bool | None = None
    """Whether the arm folds to rest at the end. By default, if it began folded."""

    def arm(self) -> Arm:
        """Return the SO-101's model and limits."""
        return SO101

    def connect(self, task: TaskConfig | None) -> "SO101Driver":
        """Connect to the arm, without moving it."""
        return SO101Driver(self)


class SO101Driver(Driver):
    """The driver of an SO-101. It writes nothing to the servos until it is enabled."""

    hz = 60.0
    can_release = True

    def __init__(self, config: SO101Config) -> None:
        self._path = find_calibration(config.calibration, config.id)
        self._calibration = read_calibration(self._path)
        self._load_limit = config.load_limit * FULL_LOAD
        self._grip = Grip()
        self._goals: list[int] | None = None  # as last sent. None: commands are not passed on
        self._bus = feetech.Bus(config.port, self._calibration.ids, config.deadline / 2)
        try:
            self._require_calibrated()
        except Fault as error:
            self._bus.close()
            raise UserError(str(error)) from error

    def _require_calibrated(self) -> None:
        calibration = self._calibration
        models, modes, positions, *settings = self._bus.read(
            feetech.MODEL, feetech.MODE, feetech.POSITION, *SETTINGS
        )
        positions %= feetech.COUNTS
        beyond = np.maximum(calibration.low - positions, positions - calibration.high)
        problems = {
            "is not an STS3215": models != feetech.STS3215,
            "is not in position mode": modes != 0,
            f"holds another offset or range than {self._path}": np.not_equal(
                settings, calibration.settings
            ).any(axis=0),
            f"lies outside its range in {self._path}": beyond > BEYOND_RANGE,
        }
        for problem, found in problems.items():
            if found.any():
                raise Fault(
                    f"The servo of {JOINTS[found.argmax()]} {problem}. Is this that arm? Calibrate it."
                )

    def read(self) -> Reading:
        """Read the joints. An overloaded servo is told to stay where it is, and raises `Fault`."""
        positions, speeds, loads, temperatures = self._bus.read(
            feetech.POSITION, feetech.VELOCITY, feetech.LOAD, feetech.TEMPERATURE
        )
        positions %= feetech.COUNTS
        self._grip.measure(int(positions[-1]), int(speeds[-1]), int(loads[-1]))
        if self._goals is not None and self._bus.overloaded.any():
            name = self._overloaded_joint()
            goals = np.where(self._bus.overloaded, positions, self._lasting(self._goals))
            self._goals = None
            self._bus.set(feetech.GOAL, goals.tolist())
            raise Fault(
                f"The servo of {name} reported an overload, and was relaxed. Free it before resuming."
            )
        load = float(np.abs(loads[:-1]).max()) / self._load_limit
        joints, heat = self._calibration.joints(positions), float(temperatures.max()) / HOTTEST
        return Reading(joints, speeds * self._calibration.scale, load, heat=heat)

    def enable(self) -> None:
        """Set the servos up, and hold the arm where it is.

        The goal is set, and seen to be set, before the torque goes on: an old one would throw the arm.
        """
        self._goals, self._grip = None, Grip()
        self._bus.reopen()
        self._require_calibrated()
        set_up(self._bus)
        goals = self._calibration.counts(self.read().joints)
        self._bus.set(feetech.GOAL, goals)
        if self._bus.overloaded[-1]:  # only the gripper can go limp without the arm falling
            self._bus.change(feetech.TORQUE, [None] * SO101.dof + [0])
        self._bus.set(feetech.TORQUE, [1] * len(JOINTS))
        if self._bus.overloaded.any():
            raise Fault(
                f"The servo of {self._overloaded_joint()} still reports an overload. "
                "Support the arm, and switch its power off and on."
            )
        self._goals = goals

    def command(self, position: Array, velocity: Array, period: float) -> None:
        """Send the goals, with the gripper's squeeze limited."""
        if self._goals is not None:
            *joints, gripper = self._calibration.counts(position)
            self._goals = [*joints, self._grip.limit(gripper, period)]
            self._bus.write(feetech.GOAL, self._goals)

    def release(self) -> None:
        """Cut every servo's torque."""
        self._goals = None
        self._bus.set(feetech.TORQUE, [0] * len(JOINTS))

    def close(self) -> None:
        """Disconnect, leaving the arm held, and the gripper with a squeeze that it can keep up."""
        if self._goals is not None and self._lasting(self._goals) != self._goals:
            with suppress(Exception):  # the bus may be gone
                self._bus.write(feetech.GOAL, self._lasting(self._goals))
        self._bus.close()

    def _lasting(self, goals: list[int]) -> list[int]:
        return [*goals[:-1], self._grip.lasting(goals[-1])]

    def _overloaded_joint(self) -> str:
        return str(JOINTS[self._bus.overloaded.argmax()])
