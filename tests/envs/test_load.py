"""Training measures force and load as the safety layer does, and the envs behave as they would without it."""

import numpy as np
import pytest

import embodied
import toy
from embodied.buffers.mixer import DataMixer
from embodied.rewards.task import LOAD_COST, SAFE_LOAD, SuccessReward
from embodied.rollout.gentleness import gentleness
from embodied.rollout.selection import merit
from embodied_core.episode import Episode
from embodied_envs.arms import FR3
from embodied_envs.arms.load import SustainedLoad
from embodied_envs.rollout import run_episodes
from embodied_robot import make_robot
from embodied_robot.episode_recorder import EpisodeRecorder
from forking import forked_control_process  # noqa: F401

PUSH = np.array([0, 0, -1, 0, 0, 0, 1], np.float32)  # the peg onto the block, as hard as it can


def pushed(**kwargs):
    task = embodied.make_env("franka/peg_insert", time_limit=30, **kwargs)
    (episode,) = run_episodes([task], lambda _: lambda _: PUSH, [3])
    return episode


def loaded(loads, success=True):
    steps = len(loads)
    actions = np.array([[0.5 * (step % 2), 0.0] for step in range(steps)])
    return Episode({"state": np.zeros((steps + 1, 2))}, actions, np.zeros(steps), True, success, loads=loads)


@pytest.mark.parametrize(("period", "readings"), [(1 / 160, 5), (0.01, 3), (0.001, 30)])
def test_a_load_counts_once_it_has_lasted_30_ms(period, readings):
    load = SustainedLoad(period)
    assert [load.add(3.0) for _ in range(readings)] == [0.0] * (readings - 1) + [3.0]
    assert (load.add(1.0), load.take_peak(), load.take_peak()) == (1.0, 3.0, 0.0)


def test_pressing_is_measured_against_the_limit_and_ends_no_episode():
    default, strict = pushed(), pushed(kwargs={"load_limit": 15})
    assert default.loads[0] < 0.1 and default.peak_load > 0.5
    np.testing.assert_allclose(strict.loads, 4 * default.loads, rtol=1e-5)
    assert strict.overloaded and len(strict) == 30
    np.testing.assert_array_equal(strict.observations["tool_pose"], default.observations["tool_pose"])


def test_an_so101_is_judged_by_its_servos():
    task = embodied.make_env("so101/reach", time_limit=3)
    (episode,) = run_episodes([task], lambda _: lambda _: np.zeros(4), [0])
    forces = task.unwrapped.data.actuator_force[:5]
    assert episode.loads[-1] == pytest.approx(np.abs(forces).max() / 2.94 / 0.8, rel=0.05)


def test_a_rehearsal_measures_the_load_that_training_did():
    class Pusher:
        begin = staticmethod(lambda seed: None)
        action = staticmethod(lambda observation: PUSH)

    settings = {"confirm": False, "realtime": False, "deadline": 20, "start_speed": 1}
    with make_robot("sim", "franka/peg_insert", **settings) as env:
        env.time_limit = 30
        recorder = EpisodeRecorder(env, 3, env.reset(seed=3)[0], [])
        recorder.play(Pusher)
        rehearsed = recorder.episode()
    assert rehearsed.loads[-1] == pytest.approx(pushed().loads[-1], rel=0.15)


def test_only_load_beyond_a_margin_costs_the_learner():
    rewards = SuccessReward(0.9).label(loaded([0.0, SAFE_LOAD, 1.0, 0.1])).rewards
    np.testing.assert_allclose(rewards, [-1, -1, -1 - LOAD_COST, 0], atol=1e-5)


@pytest.mark.parametrize(("algo", "cost"), [("residual", 4), ("rlpd", 1)])
def test_a_policy_that_learns_from_scratch_pays_less_for_pressing(monkeypatch, tmp_path, algo, cost):
    stored, add = [], DataMixer.add
    monkeypatch.setattr(DataMixer, "add", lambda self, each: (stored.append(each.episode), add(self, each)))
    brief = {"demos.episodes": 2, "bc.steps": 2, "eval.episodes": 1, "eval.validation_episodes": 1}
    overloaded = {"task.kwargs.load_limit": 1e-6, "report.video": False, "num_envs": 1}
    embodied.train(
        task="so101/reach", algo=algo, steps=80, out=tmp_path / "run", overrides=brief | overloaded
    )
    assert stored[-1].rewards[5] == pytest.approx(-1 - cost * (2 - SAFE_LOAD) / (1 - SAFE_LOAD))


def test_of_two_policies_that_succeed_as_often_the_gentler_is_chosen_before_the_quicker():
    assert merit([loaded([1.1]), loaded([1.1])]) > merit([loaded([0.5, 0.9, 0.9])]) > merit([loaded([1.1])])


def test_the_report_s_metrics_are_in_the_limit_s_units():
    episodes = [loaded([0.1, peak]) for peak in (0.2, 0.5, 2.0)]
    assert gentleness(episodes, toy.spec(2, 2), FR3.load_limit) == pytest.approx(
        {"action_change": 0.125, "overload_rate": 1 / 3, "median_peak": 30, "highest_peak": 120}
    )
