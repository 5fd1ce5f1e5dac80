"""The settings of `robot=`. docs/configuration.md describes each."""

import importlib
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Annotated, Any

from embodied_envs.arms import Arm
from embodied_envs.errors import UserError
from embodied_envs.registry import TaskConfig
from embodied_envs.schema import Positive, Range, Size
from embodied_robot.drivers.base import Driver

ENTRY_POINTS = "embodied.robots"
BUILT_IN = {"sim": "SimConfig", "franka": "FrankaConfig", "so101": "SO101Config", "ur": "URConfig"}

Metres = Annotated[float, Range(-10, 10)]
Angle = Annotated[float, Range(-7, 7)]
MarkerId = Annotated[int, Range(0, 49)]
MarkerSize = Annotated[float, Range(0.005, 1)]


@dataclass(frozen=True)
class CameraConfig:
    source: str  # a device's number or path, a stream's URL, or "sim"
    width: Size = 1280
    height: Size = 720
    calibration: str | None = None
    resize: bool = False  # whether a policy that was trained at another size gets the middle, scaled


@dataclass(frozen=True)
class PoseConfig:
    """Where a thing is: at a fixed `pose`, or at `offset` from a marker. Each is x, y, z, rotation vector."""

    pose: tuple[Metres, ...] | None = None
    marker: MarkerId | None = None
    size: MarkerSize | None = None
    offset: tuple[Metres, ...] = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        if (self.pose is None) == (self.marker is None):
            raise UserError("robot.object and robot.goal each take either a pose or a marker.")
        if self.marker is not None and self.size is None:
            raise UserError(f"Marker {self.marker} needs its size: the side of its black square, in metres.")
        for values in (self.pose, self.offset):
            if values is not None and len(values) not in (3, 6):
                raise UserError(f"A pose or offset is [x,y,z] or [x,y,z,rx,ry,rz], not {list(values)}.")


@dataclass(frozen=True, kw_only=True)
class RobotConfig(ABC):
    """A driver's settings extend these, and give `name` its value."""

    name: str
    table_height: Metres | None = None  # required before any motion
    workspace: tuple[Metres, ...] | None = None
    deadline: Annotated[float, Range(0.02, 60)] = 0.25
    start: tuple[Angle, ...] | None = None
    start_speed: Annotated[float, Range(0.01, 1)] = 0.3
    cameras: dict[str, CameraConfig] = field(default_factory=dict)
    object: PoseConfig | None = None
    goal: PoseConfig | None = None
    marker_patience: Positive = 2.0

    def __post_init__(self) -> None:
        corners = self.workspace
        if corners is not None and (len(corners) != 6 or any(corners[i] >= corners[i + 3] for i in range(3))):
            raise UserError(
                f"robot.workspace is its lowest corner's x, y, z, then its highest's, not {corners}."
            )

    @property
    def table(self) -> float:
        if self.table_height is None:
            raise UserError(
                "robot.table_height is required: the table top's height above the arm's base, in metres. "
                "It is 0 for an arm that is bolted to it."
            )
        return self.table_height

    @abstractmethod
    def arm(self) -> Arm: ...

    @abstractmethod
    def connect(self, task: TaskConfig | None) -> Driver:
        """Called in the control process. It may read the arm, but must not move it."""

    @staticmethod
    @cache
    def variants() -> dict[str, Any]:
        found = {}
        for entry in metadata.entry_points(group=ENTRY_POINTS):
            try:
                found[entry.name] = entry.load()
            except Exception as error:  # another's broken driver must not take ours with it
                warnings.warn(f"The driver '{entry.name}' cannot be loaded: {error!r}", stacklevel=1)
        for name, kind in BUILT_IN.items():
            found[name] = getattr(importlib.import_module(f"embodied_robot.drivers.{name}"), kind)
        return found
