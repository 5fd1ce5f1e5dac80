"""An SO-101 on its Feetech bus. Its servos hold their last goal for as long as they have power."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from embodied_envs.arms import SO101, Arm
from embodied_envs.errors import Fault, UserError
from embodied_envs.registry import TaskConfig
from embodied_envs.schema import Rate
from embodied_envs.spec import Array
from embodied_robot.config import RobotConfig
from embodied_robot.drivers import feetech
from embodied_robot.drivers.base import Driver, Reading
from embodied_robot.drivers.so101_calibration import JOINTS, SETTINGS, lerobot_file, read_calibration
from embodied_robot.vision.lens import calibration_file

FULL_LOAD = 1000
GRIPPER_TORQUE = 500  # it stalls on whatever it holds, and would overheat at full torque
BEYOND_RANGE = 60  # counts, about 5°, by which a joint may lie past its calibrated ends


@dataclass(frozen=True, kw_only=True)
class SO101Config(RobotConfig):
    name: Literal["so101"] = "so101"
    port: str
    id: str | None = None
    calibration: str | None = None
    load_limit: Rate = 0.8

    def arm(self) -> Arm:
        return SO101

    def connect(self, task: TaskConfig | None) -> "SO101Driver":
        return SO101Driver(self)


class SO101Driver(Driver):
    hz = 60.0
    can_release = True

    def __init__(self, config: SO101Config) -> None:
        self._path = calibration_file(config.calibration) if config.calibration else lerobot_file(config.id)
        self._calibration = read_calibration(self._path)
        self._load_limit = config.load_limit * FULL_LOAD
        self._bus = feetech.Bus(config.port, self._calibration.ids, config.deadline / 2)
        try:
            self._require_calibrated()
        except Fault as error:
            raise UserError(str(error)) from error

    def _require_calibrated(self) -> None:
        calibration = self._calibration
        models, modes, positions, *settings = self._bus.read(
            feetech.MODEL, feetech.MODE, feetech.POSITION, *SETTINGS
        )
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
        positions, speeds, loads = self._bus.read(feetech.POSITION, feetech.VELOCITY, feetech.LOAD)
        load = float(np.abs(loads[:-1]).max()) / self._load_limit
        return Reading(self._calibration.joints(positions), speeds * self._calibration.scale, load)

    def enable(self) -> None:
        """The goal is set, and seen to be set, before the torque goes on: an old one would throw the arm."""
        self._bus.reopen()
        self._require_calibrated()
        self._bus.set(feetech.GOAL, self._calibration.counts(self.read().joints))
        limits = self._bus.read(feetech.MODEL, feetech.TORQUE_LIMIT)[1].tolist()
        self._bus.set(feetech.TORQUE_LIMIT, [*limits[:-1], min(limits[-1], GRIPPER_TORQUE)])
        self._bus.set(feetech.TORQUE, [1] * len(JOINTS))

    def command(self, position: Array, velocity: Array, period: float) -> None:
        self._bus.write(feetech.GOAL, self._calibration.counts(position))

    def release(self) -> None:
        self._bus.set(feetech.TORQUE, [0] * len(JOINTS))

    def close(self) -> None:
        self._bus.close()
