"""An arm and its cameras, connected: reading it, enabling it, moving it slowly, and stopping it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from embodied_envs.errors import Fault, Stopped, UserError
from embodied_envs.registry import TaskConfig
from embodied_envs.spec import Array
from embodied_robot.config import RobotConfig
from embodied_robot.link import Link
from embodied_robot.operator import Operator
from embodied_robot.safety.envelope import Envelope
from embodied_robot.safety.guard import MotionLimits
from embodied_robot.safety.route import plan_route
from embodied_robot.vision.cameras import Camera, open_camera

SETTLE_SECONDS = 2.0
ARRIVED, STILL = 0.003, 0.02  # rad, and rad/s


class Robot:
    def __init__(
        self,
        config: RobotConfig,
        task: TaskConfig | None,
        period: float,
        workspace: Array,
        operator: Operator,
    ) -> None:
        if config.deadline < 2 * period:
            raise UserError(f"robot.deadline must be at least two control periods, {2 * period:.3g} s.")
        self.config, self.period, self.operator = config, period, operator
        self.envelope = Envelope(config.arm(), config.table, workspace)
        self.enabled = self.declined = False
        self.stopped: str | None = None  # why, until the operator resumes
        self.events: list[dict[str, object]] = []
        self.seconds = 0.0  # of control periods, which for a simulated arm may pass faster than the clock's
        self._began = time.monotonic()
        with ExitStack() as stack:
            self.link = Link(config, task, period, workspace)
            stack.callback(self.link.close)
            self.cameras: dict[str, Camera] = {}
            for name in config.cameras:
                self.cameras[name] = open_camera(name, config, task, lambda: self.link.report["scene"])
                stack.callback(self.cameras[name].close)
            self._open = stack.pop_all()

    def close(self) -> None:
        self._open.close()

    def value(self, key: str) -> Array:
        """`joints`, `velocities` or `commanded`, as last reported."""
        return np.array(self.link.report[key])

    def describe(self) -> None:
        def listed(values: Array) -> str:
            return " ".join(f"{value:.3g}" for value in values.round(3))

        config, limits, (low, high) = self.config, MotionLimits.of(self.envelope.arm), self.envelope.workspace
        place = getattr(config, "host", None) or getattr(config, "port", None)
        for title, text in [
            (
                "Arm",
                f"{self.envelope.arm.name}, through robot={config.name}{f' at {place}' if place else ''}",
            ),
            ("Joints now", f"{listed(self.value('joints')[:-1])} rad"),
            ("Table", f"at {config.table:g} m"),
            ("Workspace", f"{listed(low)} to {listed(high)} m"),
            ("Speed", f"at most {listed(limits.velocity)} rad/s, and {limits.acceleration.max():.3g} rad/s²"),
            ("Stops", f"on any key, and within {config.deadline * 1000:,.0f} ms of a fault"),
        ]:
            self.operator.say(f"{title:<12}{text}")

    def enable(self, question: str) -> None:
        """The first time, or after a stop. Only an operator who is asked can end a stop."""
        if self.stopped is not None:
            question = f"Stopped: {self.stopped}\nResume? {question.removesuffix(' Go on?')}"
            self.declined = not self.operator.confirm or not self.operator.agrees(question)
            if self.declined:
                raise Fault(self.stopped)
            self.note("resume", "The operator resumed.")
        else:
            self.operator.require(question)
        self.stopped = None
        with self.guarded():
            self.link.ask("enable")
        self.enabled = True

    def offer_release(self) -> None:
        held = self.enabled and self.link.driver["can_release"] and self.operator.confirm
        if held and self.operator.agrees("The arm is being held. Support it, and release it?"):
            self.link.release()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Whatever interrupts this block, the arm is at rest, and stays so, before that goes any further."""
        if self.stopped is not None:
            raise Fault(self.stopped)
        try:
            yield
        except BaseException as error:
            if self.stopped is None:
                interrupted = isinstance(error, KeyboardInterrupt | Stopped)
                self.stopped = "Interrupted." if interrupted else str(error) or repr(error)
                self.note("stop", self.stopped)
                self.link.stop(self.stopped)
            raise

    def note(self, kind: str, text: str) -> None:
        self.events.append({"seconds": round(time.monotonic() - self._began, 3), "kind": kind, "text": text})

    def tick(self, position: Array | None = None, velocity: Array | None = None) -> None:
        """Spend one period, going to `position` if there is one."""
        if self.operator.wants_stop():
            raise Fault("The stop key was pressed.")
        for camera in self.cameras.values():
            camera.require_fresh()
        self.seconds += self.period
        if position is None or velocity is None:
            self.link.ask("hold")
        else:
            self.link.ask("target", position=position.tolist(), velocity=velocity.tolist())

    def route_to(self, joints: Array) -> Array:
        return plan_route(
            self.envelope, self.value("commanded"), joints, self.config.start_speed, self.period
        )

    def move_to(self, joints: Array) -> None:
        route = self.route_to(joints)
        for position, velocity in zip(route[1:], np.diff(route, axis=0) / self.period, strict=True):
            self.tick(position, velocity)
        for _ in range(round(SETTLE_SECONDS / self.period)):
            self.tick(joints, np.zeros_like(joints))
            arrived = np.abs(self.value("commanded") - joints)[:-1].max() < ARRIVED
            if arrived and np.abs(self.value("velocities")).max() < STILL:
                break
        if not arrived:
            raise Fault("The safety layer did not let the arm reach its start pose.")
        self.tick()
