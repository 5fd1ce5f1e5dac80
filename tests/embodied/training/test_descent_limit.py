"""Training slows a policy's descent after impacts, and the policy keeps that limit."""

import dataclasses

import numpy as np
import pytest
import torch

import embodied
import networks
from embodied.algorithms.dppo import DPPOConfig
from embodied.algorithms.resip import ResiPConfig
from embodied.runs.checkpoint import from_bytes, to_bytes
from embodied.training.descent_limit import SLOWER, SLOWEST, adapt_descent_limit, descent_limit
from embodied_core.episode import Episode
from embodied_core.spec import Action
from embodied_policies.bundle import Bundle
from updates import METHODS, SPEC

MOVES = tuple(Action(-1, 1, axis, "m", relative_to="previous tool target") for axis in "xyz")
ARM = dataclasses.replace(SPEC, actions=MOVES)
OBS = networks.obs(np.random.default_rng(0).normal(size=(64, 6)))


def actor():
    return networks.actor(ARM, denoising_steps=2, width=8, depth=1)


def episode(z=-1.0, peak=2.0, success=True):
    actions = np.tile([0.0, 0.0, z], (3, 1))
    loads = np.array([0, peak, 0])
    return Episode({"state": np.zeros((4, 6))}, actions, np.zeros(3), True, success, loads=loads)


def limit_after(*episodes):
    normalizer = actor().normalizer
    for each in episodes:
        adapt_descent_limit(normalizer, each)
    return descent_limit(normalizer)


def test_each_impact_slows_the_descent_and_each_other_failure_undoes_one():
    impact, failure, gentle = episode(), episode(peak=0.9, success=False), episode(peak=0.9)
    assert limit_after(impact, impact, gentle) == pytest.approx(SLOWER**2)
    assert limit_after(failure, failure, impact, impact, failure) == pytest.approx(SLOWER)
    assert limit_after(*[impact] * 100) == SLOWEST


def test_an_overload_with_no_descent_changes_nothing():
    assert limit_after(episode(z=0.5), episode(z=-0.1)) == 1


@pytest.mark.parametrize(
    ("task", "limit"), [("franka/lift", 1), ("so101/reach", 1), ("gym/Pendulum-v1", None)]
)
def test_only_an_arm_s_deltas_are_limited(task, limit):
    assert descent_limit(networks.actor(embodied.make_env(task).task_spec).normalizer) == limit


@pytest.mark.parametrize("config", [*METHODS, DPPOConfig(), ResiPConfig()], ids=lambda config: config.name)
def test_every_method_explores_resumes_and_ships_within_the_limit(config, tmp_path):
    first, resumed = (networks.algorithm(config, actor()) for _ in range(2))
    first.normalizer.action_floor[2] = 0.5
    resumed.load_state_dict(from_bytes(to_bytes(first.state_dict()), "The state"))
    Bundle(resumed.policy(), None, 0).save(tmp_path / "policy")
    shipped, noise = Bundle.load(tmp_path / "policy").actor, resumed.random.normal
    with torch.no_grad():
        explored = resumed.correct(OBS, resumed.act(OBS).actions[:, 0]).actions
        played = shipped.correct(OBS, shipped.plan(OBS, noise(*shipped.noise_shape(64)))[:, 0])
    for actions in (explored, played):
        assert actions[:, 2].min() == 0.5 > actions[:, 1].min()


def test_a_critic_is_asked_about_the_chunk_that_would_be_executed():
    limited = actor()
    limited.normalizer.action_floor[2] = -0.25
    assert limited.executed(torch.full((1, 4, 3), -3.0))[0, 0].tolist() == [-1, -1, -0.25]
