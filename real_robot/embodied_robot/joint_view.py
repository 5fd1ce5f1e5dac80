"""How a policy that was cloned with no task sees an arm: it observes joints, and sets their targets."""

import math

import numpy as np

from embodied_envs.arms import ArmController, Targets
from embodied_envs.errors import UserError
from embodied_envs.planner import PolicyInfo
from embodied_envs.spec import Array, Spec
from embodied_envs.tasks.base import Signals
from embodied_envs.tasks.sensing import Measurement
from embodied_robot.config import RobotConfig
from embodied_robot.views import Beginning, View

UNITS = {
    "deg": "deg",
    "degree": "deg",
    "degrees": "deg",
    "°": "deg",
    "rad": "rad",
    "radian": "rad",
    "radians": "rad",
}
BEYOND_RANGE = math.radians(20)  # by which demonstrations may pass a joint's range in our model
FASTEST_HZ = 125.0
SECONDS = 20  # of an episode with no task


class JointView(View):
    """With degrees, the gripper runs from 0 to 100, as in LeRobot."""

    def __init__(self, info: PolicyInfo, config: RobotConfig, units: str | None = None) -> None:
        arm, spec = config.arm(), info.spec
        self._size = size = len(spec.actions)
        if size - arm.dof not in (0, 1) or [signal.shape for signal in spec.observations.values()] != [
            (size,)
        ]:
            shapes = ", ".join(f"{key} {signal.shape}" for key, signal in spec.observations.items())
            raise UserError(
                f"A policy with no task must see and set the {arm.name}'s {arm.dof} joints, then any "
                f"gripper. This one sees {shapes} and has {size} actions."
            )
        if spec.control_hz is None or spec.control_hz > FASTEST_HZ:
            raise UserError(
                f"The policy's control_hz must be at most {FASTEST_HZ:.0f}, not {spec.control_hz}. "
                "Train with demos.control_hz=."
            )
        reach = sum(math.hypot(*link["position"]) for link in arm.links) + math.hypot(*arm.tool_position)
        super().__init__(config, np.array([[-reach] * 3, [reach] * 3]))
        self.spec = spec
        self.controller = ArmController(self._arm_within(), "joints", spec.control_hz)
        self.time_limit, self.needs_gripper = round(SECONDS * spec.control_hz), size > arm.dof

        unit, (closed, wide) = _units(spec, units), arm.ranges[:, -1]
        self._scale, self._zero = np.ones(arm.dof + 1), np.zeros(arm.dof + 1)
        if unit == "deg":
            self._scale[:-1], self._scale[-1], self._zero[-1] = math.pi / 180, (wide - closed) / 100, closed
        self._start = (
            np.append(arm.home, arm.gripper_open) if info.start is None else self._joints(info.start)
        )
        self._require_plausible(info, unit)

    def _joints(self, values: Array | tuple[float, ...]) -> Array:
        joints = np.full_like(self._zero, self.controller.arm.gripper_open)
        joints[: self._size] = self._zero[: self._size] + self._scale[: self._size] * values
        return joints

    def _values(self, joints: Array) -> Array:
        return np.asarray((joints - self._zero) / self._scale, np.float32)[: self._size]

    def _require_plausible(self, info: PolicyInfo, unit: str) -> None:
        """A dataset's units are only its owner's word, so they are held against its numbers."""
        arm, low, high = self.controller.arm, self._joints(info.action_low), self._joints(info.action_high)
        slack = np.append(np.full(arm.dof, BEYOND_RANGE), 0.2 * np.ptp(arm.ranges[:, -1]))
        for index in range(self._size):
            span = f"{info.action_low[index]:.4g} to {info.action_high[index]:.4g}"
            said = f"{arm.joints[index]['name']} runs from {span}"
            if (
                low[index] < arm.ranges[0, index] - slack[index]
                or high[index] > arm.ranges[1, index] + slack[index]
            ):
                raise UserError(
                    f"The policy's {said}, which as {unit} is beyond that joint. Are its units right?"
                )
            if (
                info.start is not None
                and not low[index] - slack[index] <= self._start[index] <= high[index] + slack[index]
            ):
                raise UserError(
                    f"The policy's {said}, far from where it starts. Actions must be joint targets."
                )
        if (
            unit == "deg"
            and np.abs([info.action_low[: arm.dof], info.action_high[: arm.dof]]).max() < math.tau
        ):
            raise UserError("The policy's units are deg, but no joint passes 6.3, as if they were rad.")

    def _draw(self, random: np.random.Generator) -> Beginning:
        low, high = self.controller.arm.allowed
        return Beginning(self._start.clip(low + 0.005 * (high - low), high - 0.005 * (high - low)))

    def observe(self, measured: Measurement, targets: Targets, held: int) -> tuple[Signals, int]:
        return dict.fromkeys(self.spec.observations, self._values(measured.joints[0])), 0

    def control(self, action: Array) -> Array:
        return self.joint_action(Targets(self._joints(action)[None], np.zeros(0)))

    def from_joints(self, control: Array) -> Array:
        low, high = self.controller.arm.ranges
        return self._values(low + (high - low) * (np.append(control[:-1], -control[-1]) + 1) / 2)

    def idle(self, targets: Targets, closed: bool) -> Array:
        return self._values(targets.position[0])


def _units(spec: Spec, given: str | None) -> str:
    stated = [each.units for each in spec.observations.values()] + [each.units for each in spec.actions]
    named = {UNITS.get(unit.lower(), unit) for unit in (*stated, given) if unit}
    if not named:
        raise UserError("The policy does not state its units. Pass units=deg or units=rad.")
    if len(named) > 1 or named - set(UNITS.values()):
        raise UserError(
            f"The policy's joints must be all in deg or all in rad, not in {' and '.join(sorted(named))}."
        )
    return named.pop()
