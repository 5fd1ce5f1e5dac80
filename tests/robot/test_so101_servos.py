"""Setting the SO-101's servos up, and its gripper's grasp, against servos on a pty."""

from contextlib import closing

import numpy as np
import pytest

from cells import Scripted, Sweep, until
from embodied_core.errors import Fault
from embodied_core.settings import parse
from embodied_envs.arms import SO101
from embodied_robot import RobotConfig
from embodied_robot.drivers.so101_servos import Grip

CLOSED = np.append(SO101.home, SO101.ranges[0, -1])


@pytest.fixture
def driver(servos, so101):
    servos.put_between_jaws(22)
    with closing(parse(RobotConfig, so101).connect(None)) as connected:
        yield connected


def squeeze(driver, servos, seconds):
    end = servos.data.time + seconds
    while servos.data.time < end:
        driver.command(CLOSED, np.zeros(6), 1 / 60)
        driver.read()


def test_enabling_writes_lerobot_s_settings_and_never_cuts_the_torque(driver, servos):
    driver.enable()
    for address, value in {7: 0, 18: 0x0C, 21: 16, 22: 32, 23: 0, 41: 254, 85: 254}.items():
        assert servos.byte(address).tolist() == [value] * 6
    assert servos.word(16).tolist() == servos.word(48).tolist() == [1000] * 5 + [500]
    assert servos.word(28).tolist() == [500] * 5 + [250]
    assert servos.byte(36).tolist() == [80] * 5 + [25]
    assert [values for address, values in servos.writes if address == 40] == [[1] * 6]
    servos.writes.clear()
    driver.enable()
    assert {address for address, _ in servos.writes} == {85, 42, 40}


def test_a_servo_that_counts_whole_turns_is_read_right(servos, so101):
    servos.turns = 1
    with closing(parse(RobotConfig, so101).connect(None)) as driver:
        np.testing.assert_allclose(driver.read().joints, servos.data.qpos, atol=0.003)


def test_a_firm_grasp_is_kept_up_without_a_trip(driver, servos):
    driver.enable()
    squeeze(driver, servos, 2.6)
    assert servos.trips == 0
    assert 140 < abs(servos.loads[-1]) < 215


def test_a_squeeze_that_has_just_begun_is_eased_when_the_program_ends(driver, servos):
    driver.enable()
    squeeze(driver, servos, 0.22)  # the jaw has settled on the object, and has not yet been eased
    assert abs(servos.loads[-1]) == pytest.approx(500)
    driver.close()
    until(lambda: 140 < abs(servos.loads[-1]) < 215 and abs(servos.data.qvel[-1]) < 0.01, 5)


def test_the_same_grasp_with_no_limit_trips_and_is_relaxed(driver, servos, monkeypatch):
    monkeypatch.setattr(Grip, "limit", lambda _, goal, period: goal)
    servos.cleared_by = "power"
    driver.enable()
    with pytest.raises(Fault, match="gripper reported an overload, and was relaxed"):
        squeeze(driver, servos, 2.6)
    driver.command(CLOSED, np.zeros(6), 1 / 60)  # as the control loop does once after a fault
    driver.read()
    assert abs(servos.word(42)[-1] - servos.word(56)[-1]) < 20
    with pytest.raises(Fault, match="switch its power off and on"):
        driver.enable()
    assert servos.torque == [1] * 6


def test_a_new_goal_clears_an_overload_with_no_torque_cut(driver, servos):
    driver.enable()
    servos.tripped[-1] = True
    with pytest.raises(Fault, match="overload"):
        driver.read()
    driver.enable()
    assert not servos.tripped.any()
    assert [values for address, values in servos.writes if address == 40] == [[1] * 6] * 2


def test_an_overload_that_outlasts_the_program_is_cleared_with_the_arm_held(servos, so101):
    servos.tripped[-1], servos.cleared_by = True, "torque"
    for registers in servos.registers:
        registers[42:44] = (2047).to_bytes(2, "little")
        registers[40] = 1
    with closing(parse(RobotConfig, so101).connect(None)) as driver:
        driver.enable()
    assert not servos.tripped.any()
    assert [values for address, values in servos.writes if address == 40] == [[1] * 5 + [0], [1] * 6]


def test_the_operator_resumes_after_an_overload(connect, servos, so101):
    policy = Sweep((0, 0, 6, 84, 3, 30))
    env = connect(policy, so101, Scripted("y", "", "y", ""))
    env.reset()
    servos.cleared_by, servos.tripped[-1] = "torque", True
    with pytest.raises(Fault, match="overload"):
        until(lambda: not env.step(policy.start), 10)
    env.reset()
    env.step(policy.start)
    assert not servos.tripped.any()


def test_a_hot_servo_stops_the_arm_held_until_it_has_cooled(connect, servos, so101):
    policy = Sweep((0, 0, 6, 84, 3, 30))
    env = connect(policy, so101, Scripted("y", "", "y", "y", ""))
    env.reset()
    servos.registers[2][63] = 66
    with pytest.raises(Fault, match="too hot"):
        until(lambda: not env.step(policy.start), 10)
    with pytest.raises(Fault, match="too hot"):
        env.reset()
    assert servos.torque == [1] * 6
    servos.registers[2][63] = 50
    env.reset()
    env.step(policy.start)


def test_the_limit_adapts_to_a_stiffer_servo_and_lets_go_when_told_to_open():
    grip, goal = Grip(), 2500
    for _ in range(90):
        grip.measure(2500, 0, max(5 * (goal - 2500), -500))
        goal = grip.limit(2000, 1 / 60)
    assert goal == 2460
    assert grip.limit(3000, 1 / 60) == 3000


def test_a_gripper_that_moves_freely_is_not_slowed():
    grip = Grip()
    for position in range(3200, 2000, -17):
        grip.measure(position, -1000, -350)
        assert grip.limit(position - 110, 1 / 60) == position - 110
