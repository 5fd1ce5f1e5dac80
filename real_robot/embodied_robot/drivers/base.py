"""The interface of an arm's driver, which runs in the control process, behind the safety layer."""

import importlib
import time
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from embodied_core.errors import Fault, UserError, how_to_install
from embodied_core.spec import Array


class GripperFault(Fault):
    """A failed motion of the gripper. The arm is still under control, so the loop brakes it smoothly."""


class Reading(NamedTuple):
    """One measurement of an arm."""

    joints: Array  # (dof + 1,): radians, with the gripper last, in its joint's own unit
    velocities: Array
    load: float = 0.0  # force or load, as a share of its limit
    real_load: float | None = None  # in a rehearsal: as a share of the limit that the real arm would have
    heat: float = 0.0  # the hottest motor's temperature, as a share of its limit


class Driver(ABC):
    """The connection to one arm.

    Any exception stops the arm until the operator resumes. A `Fault` says why in plain words.
    """

    hz = 100.0  # about how often it takes commands
    has_gripper = True
    can_release = False  # whether it holds only while powered, and so has to be let go of
    lockstep = False  # whether its time stands still until it is told what to do
    coast: Array | float = 0.0
    """Seconds, for all joints or for each of (dof,), that the arm carries on at the last commanded velocity
    if commands cease. The control loop keeps the pose where it would stop inside the safety limits."""
    _due = 0.0

    @abstractmethod
    def read(self) -> Reading:
        """Return a fresh reading. Raise rather than return a stale one."""

    @abstractmethod
    def enable(self) -> None:
        """Take control, holding the arm where it is. Called again to recover from a fault."""

    @abstractmethod
    def command(self, position: Array, velocity: Array, period: float) -> None:
        """Send the arm to be at `position`, moving at `velocity`, in `period` seconds.

        Both are (dof + 1,), in radians and rad/s, with the gripper last.
        """

    @abstractmethod
    def close(self) -> None:
        """Disconnect, leaving the arm held."""

    def aim_gripper(self, position: float, velocity: float) -> None:  # noqa: B027
        """Give a gripper that takes no stream its target. Called once a policy step, never during a stop."""

    def release(self) -> None:
        """Cut the torque, at the operator's word."""
        raise NotImplementedError

    def wait(self, period: float) -> None:
        """Sleep until the next tick. Missed ticks are not made up for, as that would hurry the arm."""
        now = time.monotonic()
        self._due = max(self._due + period, now)
        time.sleep(self._due - now)


def vendor_library(module: str, extra: str) -> Any:
    """Import a vendor's module, or raise a `UserError` that names the extra which installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f"{module} cannot be imported ({error}). {how_to_install(extra)}") from error
