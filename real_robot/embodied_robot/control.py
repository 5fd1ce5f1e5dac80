"""The fixed-rate control loop. It is the only caller of a driver, and sends it only what the guard allows.

Once in each of the policy's periods it sends a report, and gets a target for the next. It brakes when no
target comes, and after any fault it takes no target until it is told to resume.
"""

import queue
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from embodied_core.errors import Fault
from embodied_core.spec import Array
from embodied_envs.arms.load import SustainedLoad
from embodied_robot.drivers.base import Driver, GripperFault, Reading
from embodied_robot.drivers.sim import SimDriver
from embodied_robot.safety.envelope import MARGIN
from embodied_robot.safety.guard import Guard, MotionLimits
from embodied_robot.safety.metrics import ControlMetrics
from embodied_robot.safety.rig import RobotEnvelope

Message: TypeAlias = dict[str, Any]

OVERLOADED = "The force or load on the arm reached"  # how that stop's reason begins
TRACKING_ERROR = 2.5  # times the controller's lead, by which a joint may lag its command
SETTLE_SECONDS = 0.5  # for which the last target is still steered to
COAST_SAMPLES = np.linspace(0, 1, 9)  # shares of the coasting distance at which the limits are checked


def coasting_share(envelope: RobotEnvelope, joints: Array, travel: Array) -> float:
    """Return how much of `travel` keeps within the safety limits, from 0 to 1.

    A limit that `joints` already breaks may get no worse. The share changes continuously with its inputs,
    so that scaling a velocity by it does not jolt the arm.

    Args:
        envelope: The limits.
        joints: (dof,) where the arm is commanded to be, in radians.
        travel: (dof,) how much further it would go if commands ceased, in radians.
    """
    clearances = envelope.clearances(joints + COAST_SAMPLES[:, None] * travel)
    spare = clearances - (np.minimum(clearances[0], MARGIN) - MARGIN / 2)
    broken = spare < 0
    if not broken.any():
        return 1.0
    first = int(broken.any(axis=1).argmax())
    before, after = spare[first - 1, broken[first]], spare[first, broken[first]]
    return float(COAST_SAMPLES[first - 1] + COAST_SAMPLES[1] * (before / (before - after)).min())


class ControlLoop:
    """The loop that streams checked commands to one driver.

    Args:
        driver: The connected arm.
        envelope: Where the arm may be.
        policy_period: Seconds between the policy's targets, and between reports.
        deadline: Seconds without a target after which the arm is stopped.
        inbox: Requests from the policy's side.
        send: Takes each report. It must not block.
    """

    def __init__(
        self,
        driver: Driver,
        envelope: RobotEnvelope,
        policy_period: float,
        deadline: float,
        inbox: "queue.SimpleQueue[Message]",
        send: Callable[[Message], None],
    ) -> None:
        self._driver, self._envelope, self._deadline = driver, envelope, deadline
        self._inbox, self._send = inbox, send
        self._substeps = max(round(driver.hz * policy_period), 1)
        self._period = policy_period / self._substeps
        self._metrics = ControlMetrics(MotionLimits.of(envelope.arm), self._period)
        self._dof = envelope.arm.dof
        self._tracking_limit = TRACKING_ERROR * envelope.arm.gather(lambda arm: arm.limits.lead)[: self._dof]
        self._reading = _finite(driver.read())
        self._guard: Guard | None = None  # None: the driver is not enabled, and is sent nothing
        self._target: tuple[Array, Array, int] | None = None  # position, velocity, and the tick it is for
        self._heard_at: float | None = None  # None: no target is owed
        self._fault: str | None = None
        self._lost = self._closing = self._wants_metrics = False
        self._ticks = self._answered = 0
        self._load, self._real_load, self._heat = (SustainedLoad(self._period) for _ in range(3))

    def run(self) -> None:
        """Run until told to close, and then until the arm is at rest."""
        try:
            while not (self._closing and self._resting):
                reports = self._ticks % self._substeps == 0
                if reports:
                    self._report()
                self._listen(self._patience() if reports else 0.0)
                self._tick()
            self._wants_metrics = True
            self._report()
        finally:
            self._driver.close()

    @property
    def _resting(self) -> bool:
        return self._guard is None or (self._target is None and self._guard.still)

    def _patience(self) -> float:
        """Return the seconds to wait for a report's answer, so that a target acts from its first tick."""
        if self._driver.lockstep and (self._heard_at is not None or self._resting):
            return self._deadline
        return self._period / 2 if self._heard_at is not None else 0.0

    def _listen(self, patience: float) -> None:
        with suppress(queue.Empty):
            message = self._inbox.get(timeout=patience)
            while True:
                try:
                    self._handle(message)
                except Exception as error:
                    self._lose(error)
                self._answered = message.get("id", self._answered)
                message = self._inbox.get_nowait()
        if self._heard_at is not None and time.monotonic() - self._heard_at > self._deadline:
            self._stop(f"No command came for {self._deadline * 1000:.0f} ms.")

    def _handle(self, message: Message) -> None:
        match message["do"]:
            case "target" if self._fault is None and self._guard is not None:
                position = np.array(message["position"], float)
                velocity = np.array(message["velocity"], float)
                fits = position.shape == velocity.shape == self._guard.position.shape
                if not (fits and np.isfinite([position, velocity]).all()):
                    return self._stop("A target was not finite, or not of this arm's size.")
                self._target = position, velocity, (self._ticks // self._substeps + 1) * self._substeps
                self._heard_at = time.monotonic()
                self._driver.aim_gripper(position[-1], velocity[-1])
            case "hold" if self._fault is None:
                self._target = self._heard_at = None
                self._wants_metrics = True
            case "stop" | "close":
                self._closing = self._closing or message["do"] == "close"
                self._stop(message["reason"])
            case "enable" if self._resting and not self._closing:
                self._enable()
            case "release" if self._resting:
                self._guard = None
                self._driver.release()
            case "arrange" if isinstance(self._driver, SimDriver):
                self._driver.arrange(message["poses"], message["positions"], message["hold"])

    def _enable(self) -> None:
        """Take control, or resume after a stop. An arm still in our control keeps its pose and its grip."""
        if self._guard is None:
            self._driver.enable()
            self._reading = self._read()
            self._guard = Guard(self._envelope, self._period, self._reading.joints)
            self._metrics.restart(self._guard.position)
        self._fault, self._lost = None, False
        self._load, self._heat = SustainedLoad(self._period), SustainedLoad(self._period)

    def _tick(self) -> None:
        self._ticks += 1
        if self._lost:
            return time.sleep(self._period)
        try:
            if (guard := self._guard) is not None:
                self._steer(guard)
                self._driver.command(guard.position, self._feedforward(guard), self._period)
                self._metrics.commanded(guard.position, time.monotonic())
            self._driver.wait(self._period)
            self._reading = self._read()
        except Exception as error:
            return self._lose(error)
        self._metrics.measured(reading := self._reading)
        self._real_load.add(reading.load if reading.real_load is None else reading.real_load)
        if guard is not None and self._fault is None:
            self._watch(guard)

    def _steer(self, guard: Guard) -> None:
        """Follow the target's ramp, a little past its end in case the next is late, then hold the target."""
        if self._target is not None and (self._ticks - self._target[2]) * self._period > SETTLE_SECONDS:
            self._target = None
        if self._target is None:
            return guard.brake()
        position, velocity, tick = self._target
        velocity = velocity * (self._ticks - tick <= self._substeps / 2)
        if reason := guard.follow(position + velocity * (self._ticks - tick) * self._period, velocity):
            self._metrics.braked_for[reason] += 1

    def _feedforward(self, guard: Guard) -> Array:
        """Return the velocity to command: the guard's, cut so that a hang would end within limits."""
        travel = self._driver.coast * guard.velocity[: self._dof]
        if not travel.any():
            return guard.velocity
        share = coasting_share(self._envelope, guard.position[: self._dof], travel)
        return np.append(share * guard.velocity[: self._dof], guard.velocity[self._dof :])

    def _read(self) -> Reading:
        try:
            return _finite(self._driver.read())
        except GripperFault as fault:
            self._stop(str(fault))
            return _finite(self._driver.read())

    def _watch(self, guard: Guard) -> None:
        """Stop an arm that has met something, at its measured pose: its last target would go on pushing."""
        joints = self._reading.joints
        if self._heat.add(self._reading.heat) > 1:  # first, since only one reason is told
            self._stop("A motor is too hot. Let it cool, with the arm supported or at rest.")
        if self._load.add(self._reading.load) > 1:
            self._stop(f"{OVERLOADED} {self._reading.load:.0%} of its limit.")
        elif (lagging := np.abs(joints - guard.position)[: self._dof] > self._tracking_limit).any():
            joint = self._envelope.arm.joints[lagging.argmax()]["name"]
            self._stop(f"{joint} is not following its commands.")
        else:
            return
        self._target = (
            np.append(joints[: self._dof], guard.position[self._dof :]),
            np.zeros_like(joints),
            self._ticks,
        )

    def _stop(self, reason: str) -> None:
        if self._fault is None:
            self._fault, self._target, self._heard_at = reason, None, None
            self._wants_metrics = True
            self._report()

    def _lose(self, error: Exception) -> None:
        """Give up an arm that cannot be read or reached, telling it once to stay where it was last sent."""
        guard, self._guard, self._lost, self._target = self._guard, None, True, None
        if guard is not None:
            with suppress(Exception):
                self._driver.command(guard.position, np.zeros_like(guard.position), self._period)
        self._fault = None  # this one says more
        self._stop(str(error) if isinstance(error, Fault) else f"The arm's driver failed: {error!r}")

    def _report(self) -> None:
        reading = self._reading
        report: Message = {
            "id": self._answered,
            "joints": reading.joints.tolist(),
            "velocities": reading.velocities.tolist(),
            "commanded": (reading.joints if self._guard is None else self._guard.position).tolist(),
            "load": self._real_load.take_peak(),
            "resting": self._resting,
            "fault": self._fault,
        }
        if isinstance(self._driver, SimDriver):
            report["scene"] = self._driver.scene()
        if self._wants_metrics:
            report["metrics"], self._wants_metrics = self._metrics.summary(), False
        self._send(report)


def _finite(reading: Reading) -> Reading:
    if not np.isfinite([*reading.joints, *reading.velocities, reading.load]).all():
        raise Fault("The arm reported a value that is not finite.")
    return reading
