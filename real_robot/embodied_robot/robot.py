"""An arm and its cameras, connected: reading it, enabling it, moving it slowly, and stopping it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from operator import itemgetter

import numpy as np

from embodied_core.errors import Fault, Stopped, UserError
from embodied_core.spec import Array
from embodied_core.task_config import TaskConfig
from embodied_envs.arms.rig import join
from embodied_envs.window import Window
from embodied_robot.config import RobotConfig
from embodied_robot.drivers.sim import SimConfig
from embodied_robot.link import Link
from embodied_robot.operator import Operator
from embodied_robot.safety.guard import MotionLimits
from embodied_robot.safety.rig import envelope_of
from embodied_robot.safety.route import plan_route
from embodied_robot.vision.cameras import Camera, open_camera

SETTLE_SECONDS = 2.0
ARRIVED, STILL = 0.003, 0.02  # rad, and rad/s


class Robot:
    """A connected arm and its cameras. Nothing moves until `enable`.

    Args:
        config: The arm and its workcell.
        task: The task whose scene a simulated arm gets, if any.
        period: The seconds between the policy's steps.
        workspace: (2, 3) the lowest and highest corners of the tool's box, in metres, or one for each arm.
        operator: Who is asked before the arm moves, and can stop it.

    Attributes:
        declined: Whether the last chance to resume after a stop was turned down.
        events: Each stop, resumption and parking so far, with its time in seconds.
    """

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
        self.envelope = envelope_of(config, task, workspace)
        self.enabled = self.declined = False
        self._folds: dict[int, Array] = {}  # the folded pose that each arm was found in, or else started from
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
            self._window = None
            if isinstance(config, SimConfig) and config.render_mode == "human":
                keys = "qpos", "mocap_pos", "mocap_quat"
                stage = config.world(task).stage(lambda: itemgetter(*keys)(self.link.report["scene"]))
                self._window = stack.enter_context(closing(Window(stage)))
            self._open = stack.pop_all()

    def close(self) -> None:
        """Close the cameras and any window, and end the control process, which leaves the arm held."""
        self._open.close()

    def value(self, key: str) -> Array:
        """Return the last reported `joints`, `velocities` or `commanded` joints, each (dof + 1,)."""
        return np.array(self.link.report[key])

    def describe(self) -> None:
        """Show the operator the arm, its limits, and each camera's measured rate."""

        def listed(values: Array) -> str:
            return " ".join(f"{value:.3g}" for value in values.round(3))

        config, limits, dof = self.config, MotionLimits.of(self.envelope.arm), self.envelope.arm.dof
        boxes = [
            f"{listed(low)} to {listed(high)} m" for low, high in self.envelope.workspace.reshape(-1, 2, 3)
        ]
        place = getattr(config, "host", None) or getattr(config, "port", None)
        where = f" at {place}" if place else ""
        lowest = self.envelope.lowest_point(self.value("joints")[:dof])
        for title, text in [
            ("Arm", f"{self.envelope.arm.name}, through robot={config.name}{where}"),
            ("Joints now", f"{listed(self.value('joints')[:dof])} rad"),
            ("Table", f"at {config.table:g} m, with the arm's lowest point at {lowest:.3f} m"),
            ("Workspace", "; ".join(boxes)),
            ("Speed", f"at most {listed(limits.velocity)} rad/s, and {limits.acceleration.max():.3g} rad/s²"),
            ("Stops", f"on any key, and within {config.deadline * 1000:,.0f} ms of a fault"),
            *config.summary(),
            *(row for camera in self.cameras.values() for row in camera.summary(1 / self.period)),
        ]:
            self.operator.say(f"{title:<12}{text}")

    def enable(self, question: str) -> None:
        """Take control of the arm, or resume after a stop, once the operator agrees to `question`.

        With `confirm` false nobody is asked, so a stop cannot be ended and raises `Fault`.
        """
        if self.stopped is not None:
            question = f"Stopped: {self.stopped}\nResume? {question.removesuffix(' Go on?')}"
            self.declined = not self.operator.confirm or not self.operator.agrees(question)
            if self.declined:
                raise Fault(self.stopped)
            return self.resume("The operator resumed.")
        self.operator.require(question)
        self._take_control()

    def resume(self, reason: str) -> None:
        """End a stop without asking, and note the reason."""
        self.note("resume", reason)
        self.stopped = None
        self._take_control()

    def _take_control(self) -> None:
        with self.guarded():
            self.link.ask("enable")
        if not self.enabled:
            self._remember_fold(self.value("joints"))
        self.enabled = True

    def offer_release(self) -> None:
        """End a session: park the arm if `robot.park` says so, then ask whether to cut its torque."""
        wanted = getattr(self.config, "park", False)
        wanted = bool(self._folds) if wanted is None else wanted
        if wanted and self.enabled and self.stopped is None:
            question = "The arm will fold slowly to rest. Go on?"
            if not self.operator.confirm or self.operator.agrees(question):
                try:
                    self.park()
                except UserError as error:
                    self.operator.say(f"The arm stays where it is. {error}")
        held = self.enabled and self.link.driver["can_release"] and self.operator.confirm
        if held and self.operator.agrees("The arm is being held. Support it, and release it?"):
            self.link.release()

    def park(self) -> None:
        """Fold the arm slowly to rest, as it lay at first if it lay folded. The gripper keeps its target.

        Raises:
            UserError: There is no safe way there, and the arm has not moved.
        """
        goals = []
        for index, (part, columns) in enumerate(
            zip(self.envelope.parts, self.envelope.arm.columns, strict=True)
        ):
            if (fold := part.arm.fold) is None:
                raise UserError(f"The {part.arm.name} has no rest pose.")
            grip = self.value("commanded")[columns[-1]]
            goal = part.nudged(np.append(self._folds.get(index, fold.park), grip))
            goals.append(part.nudged(np.append(fold.park, grip)) if part.obstacle(goal[None, :-1]) else goal)
        route = self.route_to(join(goals), "rest pose")
        with self.guarded():
            self._follow(route, "rest pose")
        self.note("park", "The arm was folded to rest.")

    def _remember_fold(self, joints: Array) -> None:
        for index, (arm, columns) in enumerate(
            zip(self.envelope.arm.arms, self.envelope.arm.columns, strict=True)
        ):
            if arm.fold is not None and arm.fold.nearness(joints[columns[:-1]]) > 0.5:
                self._folds.setdefault(index, joints[columns[:-1]])

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Stop the arm if the block raises anything, and wait for rest before the exception goes on.

        The stop is latched: the block is not entered again until the operator resumes.
        """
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
        """Add an event to `events`."""
        self.events.append({"seconds": round(time.monotonic() - self._began, 3), "kind": kind, "text": text})

    def tick(self, position: Array | None = None, velocity: Array | None = None) -> None:
        """Spend one control period going to a target, or holding still if there is none.

        Args:
            position: The target joints, (dof + 1,), in radians.
            velocity: Their velocities, in rad/s.

        Raises:
            Fault: If the stop key was pressed, a camera is stale, or the arm has been stopped.
        """
        if self.operator.wants_stop():
            raise Fault("The stop key was pressed.")
        for camera in self.cameras.values():
            camera.require_fresh()
        self.seconds += self.period
        if position is None or velocity is None:
            self.link.ask("hold")
        else:
            self.link.ask("target", position=position.tolist(), velocity=velocity.tolist())
        if self._window is not None:
            self._window.sync()

    def route_to(self, joints: Array, name: str = "start pose") -> Array:
        """Plan a slow move to joints, (dof + 1,), or raise a `UserError` that calls them `name`."""
        start, speed = self.value("commanded"), self.config.start_speed
        return plan_route(self.envelope, start, joints, speed, self.period, name)

    def move_to(self, joints: Array) -> None:
        """Move slowly to a start pose, (dof + 1,), and wait until the arm is still."""
        self._follow(self.route_to(joints), "start pose")
        self._remember_fold(joints)

    def _follow(self, route: Array, name: str) -> None:
        joints = route[-1]
        for position, velocity in zip(route[1:], np.diff(route, axis=0) / self.period, strict=True):
            self.tick(position, velocity)
        for _ in range(round(SETTLE_SECONDS / self.period)):
            self.tick(joints, np.zeros_like(joints))
            arrived = np.abs(self.value("commanded") - joints)[: self.envelope.arm.dof].max() < ARRIVED
            if arrived and np.abs(self.value("velocities")).max() < STILL:
                break
        if not arrived:
            raise Fault(f"The safety layer did not let the arm reach its {name}.")
        self.tick()
