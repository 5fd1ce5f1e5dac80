"""Two SO-101s, each on its own bus, as one robot. A fault in either stops both."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, fields
from typing import Literal

from embodied_core.errors import Fault, UserError
from embodied_core.settings import Rate
from embodied_core.spec import Array
from embodied_core.task_config import TaskConfig
from embodied_envs.arms import SO101, Arm, Rig
from embodied_envs.arms.rig import join
from embodied_robot.config import Angle, Metres, RobotConfig
from embodied_robot.drivers.base import Driver, Reading
from embodied_robot.drivers.so101 import SO101Config, SO101Driver

SIDES = ("left", "right")
NEAREST_BASES = 0.11  # m: the width of a base


@dataclass(frozen=True, kw_only=True)
class BusConfig:
    """One SO-101 of a pair."""

    port: str
    """The serial port of its servo bus."""
    id: str | None = None
    """The name under which LeRobot keeps its calibration."""
    calibration: str | None = None
    """Its calibration file, or the folder that `embodied calibrate` wrote, in place of an id."""


@dataclass(frozen=True, kw_only=True)
class SideConfig(BusConfig):
    """One follower of a pair, and where it stands."""

    position: tuple[Metres, Metres, Metres]
    """Where its base stands, in metres, in a frame that both arms share."""
    yaw: Angle = 0.0
    """The turn of its base about the vertical, in radians."""


@dataclass(frozen=True, kw_only=True)
class SO101PairConfig(RobotConfig):
    """Two SO-101 follower arms."""

    name: Literal["so101_pair"] = "so101_pair"
    left: SideConfig
    """The left arm, whose joints come first."""
    right: SideConfig
    """The right arm."""
    load_limit: Rate = SO101Config.load_limit
    """The share of a servo's full load at which both arms are stopped. The grippers are exempt."""
    park: bool | None = None
    """Whether the arms fold to rest at the end. By default, if they began folded."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.left.port == self.right.port:
            raise UserError(f"robot.left.port and robot.right.port are both {self.left.port}.")
        if math.dist(self.left.position, self.right.position) < NEAREST_BASES:
            raise UserError("robot.left.position and robot.right.position put the bases inside each other.")

    def arm(self) -> Arm:
        """Return the model and limits of each arm, in its own frame."""
        return SO101

    def rig(self, task: TaskConfig | None) -> Rig:
        """Return both arms, where they stand."""
        sides = zip(SIDES, (self.left, self.right), strict=True)
        return Rig(tuple(SO101.mounted(label, side.position, side.yaw) for label, side in sides))

    def each(self) -> dict[str, RobotConfig]:
        """Return the settings of each arm alone."""
        return {label: self._alone(side) for label, side in zip(SIDES, (self.left, self.right), strict=True)}

    def connect(self, task: TaskConfig | None) -> "PairDriver":
        """Connect to both arms, without moving them."""
        return PairDriver(self.rig(task), [self._alone(self.left), self._alone(self.right)])

    def _alone(self, side: SideConfig) -> SO101Config:
        bus = {field.name: getattr(side, field.name) for field in fields(BusConfig)}
        table = None if self.table_height is None else self.table_height - side.position[2]
        return SO101Config(**bus, table_height=table, deadline=self.deadline, load_limit=self.load_limit)


class PairDriver(Driver):
    """The drivers of a rig's SO-101s, behind one joint vector."""

    hz = SO101Driver.hz
    can_release = True

    def __init__(self, rig: Rig, configs: list[SO101Config]) -> None:
        self._rig, self._drivers = rig, list[SO101Driver]()
        with ExitStack() as stack:
            for arm, config in zip(rig.arms, configs, strict=True):
                try:
                    self._drivers.append(SO101Driver(config))
                except UserError as error:
                    raise UserError(f"The {arm.label} arm: {error}") from error
                stack.callback(self._drivers[-1].close)
            self._open = stack.pop_all()

    def read(self) -> Reading:
        """Read both arms. The load and the heat are the larger."""
        readings: list[Reading] = []
        self._for_each(lambda driver, _: readings.append(driver.read()))
        joints, velocities = join([r.joints for r in readings]), join([r.velocities for r in readings])
        return Reading(joints, velocities, max(r.load for r in readings), heat=max(r.heat for r in readings))

    def enable(self) -> None:
        """Hold both arms where they are."""
        self._for_each(lambda driver, _: driver.enable())

    def command(self, position: Array, velocity: Array, period: float) -> None:
        """Send each arm its goals."""
        self._for_each(lambda driver, at: driver.command(position[at], velocity[at], period))

    def release(self) -> None:
        """Cut every servo's torque."""
        self._for_each(lambda driver, _: driver.release())

    def close(self) -> None:
        """Disconnect, leaving both arms held."""
        self._open.close()

    def _for_each(self, call: Callable[[SO101Driver, Array], None]) -> None:
        """Call both drivers even if the first fails, so that a command to hold reaches the arm that works."""
        failure = None
        for arm, driver, columns in zip(self._rig.arms, self._drivers, self._rig.columns, strict=True):
            try:
                call(driver, columns)
            except Exception as error:
                failure = failure or Fault(f"The {arm.label} arm: {error}")
        if failure is not None:
            raise failure
