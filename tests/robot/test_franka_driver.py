"""The Franka driver and its control loop, against a stand-in for franky that fails when told to."""

import queue
import sys
from concurrent.futures import Future
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from cells import until
from embodied_core.errors import Fault, UserError
from embodied_envs.arms import FR3
from embodied_robot.control import ControlLoop, coasting_share
from embodied_robot.drivers.base import GripperFault
from embodied_robot.drivers.franka import FrankaConfig
from embodied_robot.safety.envelope import Envelope
from embodied_robot.safety.guard import MotionLimits

ENVELOPE = Envelope(FR3, 0.0, np.array(FR3.limits.workspace))


class Motion(Future):
    def wait(self, timeout):
        return self.done()

    get = Future.result


class Franky:
    """The module, its robot, its tracker and its gripper, all in one. The arm follows perfectly."""

    Exception = type("FrankaException", (Exception,), {})
    RealtimeException = type("RealtimeException", (Exception,), {})
    IncompatibleVersionException = type("IncompatibleVersionException", (Exception,), {})
    RealtimeConfig = SimpleNamespace(Enforce=0, Ignore=1)
    model_urdf, is_in_control, has_errors = '<robot name="fr3"/>', True, False

    def __init__(self):
        self.targets, self.motions = [(np.array(FR3.home), np.zeros(7))], []
        self.clock, self.refusal, self.failed_reads, self.width = 0.0, None, 0, 0.08

    def Robot(self, host, realtime_config):
        if self.refusal:
            raise self.refusal
        return self

    def JointImpedanceTracker(self, robot, stiffness, damping):
        self.stiffness, self.damping = stiffness, damping
        return self

    def Gripper(self, host):
        return Gripper(self)

    @property
    def state(self):
        self.clock += 0.005
        return SimpleNamespace(q=self.targets[-1][0], dq=np.zeros(7), O_F_ext_hat_K=np.zeros(6), time=self)

    def to_sec(self):
        return self.clock

    def set_collision_behavior(self, torques, forces):
        self.thresholds = torques, forces

    def set_target(self, q, dq):
        self.targets.append((q, dq))

    def stop(self):
        pass


class Gripper:
    def __init__(self, franky):
        self._franky = franky

    @property
    def state(self):
        if self._franky.failed_reads:
            self._franky.failed_reads -= 1
            raise Franky.Exception("UDP receive: Timeout")
        return SimpleNamespace(width=self._franky.width, max_width=0.0795, time=self._franky)

    def grasp_async(self, width, *_):
        self._franky.motions.append(motion := Motion())
        motion.width = width
        return motion

    move_async = grasp_async


@pytest.fixture
def franky(monkeypatch):
    monkeypatch.setitem(sys.modules, "franky", stand_in := Franky())
    return stand_in


@pytest.fixture
def connect(franky):
    with ExitStack() as stack:

        def connected(**settings):
            driver = FrankaConfig(host="127.0.0.1", table_height=0, **settings).connect(None)
            stack.callback(driver.close)
            return driver

        yield connected


def read_until_it_fails(driver):
    with pytest.raises(Fault) as raised:
        until(lambda: driver.read() is None, 20)
    return raised.value


def test_the_reflex_thresholds_are_franky_s_unless_raised_and_then_it_is_said(connect, franky):
    connect(force_limit=200)
    assert franky.thresholds == ([20] * 7, [30] * 6)
    connect(reflex_torque=40, reflex_force=75)
    assert franky.thresholds == ([40] * 4 + [20] * 3, [75] * 3 + [30] * 3)
    usual = dict(FrankaConfig(host="127.0.0.1").summary())
    assert "Warning" not in usual and "30 N on the tool, which comes before" in usual["Reflexes"]
    for raised in ({"reflex_torque": 21}, {"reflex_force": 31}):
        assert "raised" in dict(FrankaConfig(host="127.0.0.1", **raised).summary())["Warning"]


def test_a_version_mismatch_is_not_taken_for_a_missing_arm(connect, franky):
    franky.refusal = Franky.IncompatibleVersionException("server version: 5, library version: 10")
    with pytest.raises(UserError, match=r"answers, but .* different versions: server version: 5"):
        connect()
    franky.refusal = Franky.Exception("Connection timeout.")
    with pytest.raises(UserError, match="No Franka answers"):
        connect()


def test_only_an_fr3_is_driven(connect, franky):
    for name in ("panda", "fer"):
        franky.model_urdf = f'<robot name="{name}"/>'
        with pytest.raises(UserError, match=f"is a '{name}'"):
            connect(model="fr3")
    franky.model_urdf = ""
    with pytest.raises(UserError, match=r"set robot\.model=fr3"):
        connect()
    assert connect(model="fr3").has_gripper
    franky.model_urdf = '<robot name="fr3v2"/>'
    assert connect().has_gripper


@pytest.mark.parametrize(("velocity", "verb", "width"), [(-0.05, "grasp", 0), (0.05, "open", 0.0795)])
@pytest.mark.parametrize("how", ["no success", "aborted", "not ended"])
def test_a_failed_motion_of_the_hand_is_reported_and_can_be_asked_for_again(
    connect, franky, how, velocity, verb, width
):
    driver = connect()
    driver.aim_gripper(0.04 + velocity / 10, velocity)
    until(lambda: franky.motions)
    (motion,) = franky.motions
    assert motion.width == width
    if how == "aborted":
        motion.set_exception(Franky.Exception("Command aborted!"))
    elif how == "no success":
        motion.set_result(False)
    else:
        franky.clock += 60
    fault = read_until_it_fails(driver)
    assert isinstance(fault, GripperFault) and f"failed to {verb}" in str(fault) and how in str(fault)
    assert driver.read().joints[-1] == 0.04
    assert len(franky.motions) == 1
    if not motion.done():
        motion.set_result(True)
    driver.aim_gripper(0.04 + velocity / 10, velocity)
    until(lambda: len(franky.motions) == 2, 20)


def test_the_hand_outlives_failed_reads_and_is_a_fault_only_while_it_is_silent(connect, franky):
    driver = connect()
    franky.failed_reads, franky.width = 2, 0.06
    until(lambda: driver.read().joints[-1] == 0.03, 20)
    franky.failed_reads = 10**6
    assert "does not answer: UDP receive" in str(read_until_it_fails(driver))
    franky.width, franky.failed_reads = 0.02, 0
    until(lambda: driver._hand._latest[0] == 0.01, 20)
    assert driver.read().joints[-1] == 0.01


def enabled_loop(driver):
    reports = []
    loop = ControlLoop(driver, ENVELOPE, 0.05, 60, queue.SimpleQueue(), reports.append)
    loop._handle({"do": "enable"})
    return loop, reports


def drive(loop, direction, ticks):
    for _ in range(ticks):
        loop._handle({"do": "target", "position": [*(FR3.home + direction), 0.04], "velocity": [0] * 8})
        loop._tick()


def test_a_failed_grasp_brakes_the_arm_within_its_limits(connect, franky):
    driver = connect()
    loop, reports = enabled_loop(driver)
    drive(loop, np.eye(7)[0] * 0.5, 30)
    driver.aim_gripper(0.03, -0.05)
    until(lambda: franky.motions)
    franky.motions[0].set_result(False)
    until(lambda: not driver._hand._failures.empty())
    drive(loop, np.eye(7)[0] * 0.5, 60)
    assert "failed to grasp" in reports[-1]["fault"]
    speeds = np.diff([q[0] for q, _ in franky.targets]) * driver.hz
    assert speeds.max() > 0.5 and speeds[-1] == 0
    assert np.abs(np.diff(speeds)).max() * driver.hz <= MotionLimits.of(FR3).acceleration[0] + 1e-6


@pytest.mark.parametrize("seed", range(4))
def test_a_hang_at_any_tick_leaves_the_arm_at_rest_within_the_limits(connect, franky, seed):
    """franky's torque is K (q_target - q) + D (dq_target - dq), so at rest q = q_target + D dq_target / K."""
    loop, _ = enabled_loop(connect(hand=False))
    towards_the_table = np.eye(7)[1] + np.random.default_rng(seed).uniform(-0.4, 0.4, 7)
    drive(loop, towards_the_table, 160)
    q, dq = map(np.array, zip(*franky.targets, strict=True))
    coast, speeds = franky.damping / franky.stiffness, np.gradient(q, 0.005, axis=0)
    assert ENVELOPE.clearances(q + coast * speeds).min() < -0.005  # were the whole velocity sent
    assert ENVELOPE.clearances(q + coast * dq).min() > 0
    np.testing.assert_allclose(dq[2:12], speeds[2:12], atol=0.01)  # far from any limit, it is


def test_the_share_of_the_velocity_falls_smoothly_towards_a_limit():
    down = np.eye(7)[1]
    poses = [FR3.home + angle * down for angle in np.arange(0, 1, 0.002)]
    allowed = [pose for pose in poses[:200] if ENVELOPE.obstacle(pose[None]) is None]
    shares = np.array([coasting_share(ENVELOPE, pose, 0.1 * down) for pose in allowed])
    assert shares[0] == 1 and shares[-1] < 0.05
    assert np.abs(np.diff(shares)).max() < 0.025


def test_a_hot_arm_that_is_also_pushing_stops_for_heat_and_relaxes_to_its_measured_pose(connect, franky):
    driver = connect()
    loop, reports = enabled_loop(driver)
    read = driver.read
    blocked = read().joints
    driver.read = lambda: read()._replace(joints=blocked)
    drive(loop, np.eye(7)[0] * 0.02, 100)
    assert franky.targets[-1][0][0] == pytest.approx(blocked[0] + 0.02, abs=1e-3)
    driver.read = lambda: read()._replace(joints=blocked, load=1.5, heat=1.1)
    drive(loop, np.eye(7)[0] * 0.02, 100)
    assert "too hot" in reports[-1]["fault"]
    assert franky.targets[-1][0][0] == pytest.approx(blocked[0], abs=1e-3)
