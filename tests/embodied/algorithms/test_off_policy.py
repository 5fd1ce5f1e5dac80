"""Each off-policy rule against a case worked by hand. A state of 0 has features of 0."""

import math

import numpy as np
import pytest
import torch
from torch import distributions, tensor

import networks
import toy
from embodied.algorithms import Batch, Clock, OffPolicyBatch, with_cloning_noise
from embodied.algorithms.cloning import cloning_loss
from embodied.algorithms.dsrl import DSRLConfig
from embodied.algorithms.expo import EXPOConfig
from embodied.algorithms.iql import IQLConfig
from embodied.algorithms.objectives import advantage_weights, expectile_loss
from embodied.algorithms.residual import ResidualConfig
from embodied.algorithms.rlpd import RLPDConfig
from embodied.rewards.task import DenseReward
from embodied.utils.seeding import Random
from embodied_policies.config import CriticConfig
from embodied_policies.critics import CriticEnsemble
from networks import START, mixer, obs

ZERO = torch.zeros(1, 1)
PAIR = CriticConfig(members=2)


class Slopes(CriticEnsemble):
    """Member i values an action a at slopes[i] * a."""

    def __init__(self, *slopes):
        super().__init__(CriticConfig(len(slopes), 1, 1), 1, scale=5.0)
        self.slopes = tensor(slopes)

    def forward(self, features, chunk=None, members=None):
        return self.slopes[slice(None) if members is None else members, None] * chunk.flatten()


def draws(algorithm, value):
    """Make every normal draw `value`."""
    algorithm.random.normal = lambda *shape: torch.full(shape, value)


def build(config, **policy):
    return networks.algorithm(
        config, networks.actor(**{"chunk": 1, "denoising_steps": 3, "width": 8} | policy)
    )


def target(algorithm, **annotation):
    """For a reward of -1 and a discount of 0.5."""
    return networks.td_target(algorithm, obs(ZERO, **annotation)).item()


def test_the_soft_actor_s_density_is_that_of_a_squashed_gaussian():
    soft = build(DSRLConfig(scale=1.5, repeated=False), chunk=3).soft
    soft.head.output.bias.data, soft.log_deviation.bias.data = tensor([0.3, -1, 0]), tensor([-1, 0, 0.2])
    outputs, density = soft.sample(torch.zeros(50, 1), Random(0, "test").normal(50, 3))
    normal = distributions.Normal(soft.head.output.bias, soft.log_deviation.bias.exp())
    reference = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    torch.testing.assert_close(density, reference.log_prob(outputs / 1.5).sum(1), atol=1e-2, rtol=0)


@pytest.mark.parametrize(("entropy", "direction"), [(0.69, 1), (-3, -1)])
def test_the_soft_actor_s_loss_and_temperature(entropy, direction):
    algorithm = build(RLPDConfig(temperature=0.5, entropy=entropy, temperature_learning_rate=0.1))
    draws(algorithm, 1.0)
    density = -0.5 - 0.5 * math.log(2 * math.pi) - math.log(1 - math.tanh(1) ** 2)  # -0.55
    metrics = algorithm.soft.gradients(ZERO, torch.ones(1, 1), lambda action: 3 * action[:, 0])
    algorithm.soft.step(OffPolicyBatch(None, None, None, 1.0, 1.0, False))
    assert metrics["actor_loss"] == pytest.approx(0.5 * density - 3 * math.tanh(1))
    assert algorithm.soft.temperature == pytest.approx(0.5 * math.exp(0.1 * direction))  # Adam's first step


def test_rlpd_s_target_is_the_lower_critic_less_the_entropy_cost():
    algorithm = build(RLPDConfig(critic=PAIR, temperature=0.5))
    algorithm.target_critic = Slopes(4.0, 2.0)
    draws(algorithm, 1.0)
    density = -0.5 - 0.5 * math.log(2 * math.pi) - math.log(1 - math.tanh(1) ** 2)
    assert target(algorithm) == pytest.approx(-1 + 0.5 * (2 * math.tanh(1) - 0.5 * density))


def test_targets_use_any_two_critics_and_the_actor_all_unless_there_are_only_two():
    algorithm, one = build(RLPDConfig(critic=CriticConfig(members=3))), torch.ones(1, 1)
    algorithm.target_critic = algorithm.critic = Slopes(1.0, 2.0, 6.0)
    data = mixer(algorithm, [toy.episode(1)])
    lows = [algorithm.lower_value(algorithm.sample(data, START).critic, ZERO, one).item() for _ in range(300)]
    assert set(lows) == {1, 2}
    assert lows.count(2) == pytest.approx(100, abs=25)
    assert algorithm.actor_value(ZERO, one) == 3
    algorithm.critic = Slopes(2.0, 6.0)
    assert algorithm.actor_value(ZERO, one) == 2


@pytest.mark.parametrize(("demos", "expected"), [([toy.episode(5, first=100)], 64), ([], 0)])
def test_half_of_rlpd_s_batch_is_from_the_demonstrations_if_there_are_any(demos, expected):
    algorithm = build(RLPDConfig())
    batch = algorithm.sample(mixer(algorithm, [toy.episode(5, success=True)], demos), START).critic
    assert (batch.size, (batch.obs["state"] >= 100).sum()) == (128, expected)


def test_the_residual_s_critic_scores_the_clamped_sum():
    algorithm = build(ResidualConfig(critic=PAIR, scale=0.2, noise=0.5, penalty=0.1))
    algorithm.target_critic = algorithm.critic = Slopes(4.0, 2.0)
    algorithm.ema.output.bias.data[:] = algorithm.actor.head.output.bias.data[:] = math.atanh(0.5)
    draws(algorithm, 1.0)
    assert target(algorithm, proposal=[[0.3]]) == pytest.approx(-1 + 0.5 * 2 * (0.3 + 0.1 + 0.05))
    assert target(algorithm, proposal=[[0.95]]) == pytest.approx(-1 + 0.5 * 2 * 1)
    loss = algorithm.actor_loss(obs(ZERO, proposal=[[0.3]]))
    assert loss.item() == pytest.approx(0.1 * math.atanh(0.5) ** 2 - 2 * (0.3 + 0.1))
    draws(algorithm, 9.0)
    assert algorithm.correct(obs(ZERO), tensor([[0.3]])).actions.item() == pytest.approx(0.3 + 0.2)


def test_replay_keeps_what_the_frozen_policy_would_propose_at_each_step():
    algorithm = build(ResidualConfig(), chunk=3)
    algorithm.actor.plan = lambda seen, noise: 10 * seen["state"] + torch.arange(3.0)[:, None]
    replay = mixer(algorithm, [toy.episode(7, success=False)]).replay
    steps = replay.batch(np.arange(7), 1, 1, 0.9)
    assert steps.obs["$proposal"].flatten().tolist() == [0, 1, 2, 30, 31, 32, 60]
    assert [values[-1].item() for values in steps.next_obs.values()] == [7, 61]


@pytest.mark.parametrize(("edit", "best"), [(0.5, 0.4 + 0.1 * math.tanh(0.5)), (-0.5, 0.4)])
def test_expo_acts_on_and_bootstraps_from_the_best_of_edited_and_unedited(edit, best):
    algorithm = build(EXPOConfig(critic=PAIR, best_of=3))
    algorithm.target_critic = Slopes(4.0, 2.0)
    algorithm.actor.base.sampler.denoise = lambda start, features: tensor([-0.2, 0.4, 0.1]).view(3, 1, 1)
    draws(algorithm, edit)
    assert algorithm.act(obs(ZERO)).actions.item() == pytest.approx(best)
    assert target(algorithm) == pytest.approx(-1 + 0.5 * 2 * best)


def test_dsrl_scores_noise_by_the_action_that_it_becomes():
    algorithm = build(DSRLConfig(critic=PAIR, scale=1.5, temperature=1e-9))
    algorithm.target_critic, algorithm.noise_critic = Slopes(4.0, 2.0), Slopes(1.0)
    algorithm.actor.base.sampler.denoise = lambda start, features: start / 2
    draws(algorithm, 1.0)
    noise = 1.5 * math.tanh(1)
    assert target(algorithm) == pytest.approx(-1 + 0.5 * 2 * noise / 2)
    loss = algorithm.distillation_loss(ZERO, tensor([[1.0], [-1.0]]))
    assert loss.item() == pytest.approx((2 * noise - 3 * noise) ** 2)


@pytest.mark.parametrize("config", [DSRLConfig(), ResidualConfig(), EXPOConfig()], ids=lambda c: c.name)
def test_only_expo_changes_the_sampler(config):
    algorithm = build(config)
    before = algorithm.policy()
    algorithm.update(algorithm.sample(mixer(algorithm, [toy.episode(1, success=True)]), START))
    after = algorithm.policy()
    same = all(map(torch.equal, before.base.sampler.parameters(), after.base.sampler.parameters()))
    assert same == (config.name != "expo")
    assert after.head.output.bias.any()


def test_the_expectile_loss():
    assert expectile_loss(tensor([2.0, -1.0]), 0.8) == pytest.approx((0.8 * 4 + 0.2 * 1) / 2)


def test_iql_s_value_is_the_expectile_of_what_was_tried():
    """From one state, one action is worth 0 and the other -10. Their 0.8 expectile is -2."""
    good, bad = toy.episode(1, rewards=[0], terminated=True), toy.episode(1, rewards=[-10], terminated=True)
    good.actions[:], bad.actions[:] = 0.5, -0.5
    config = IQLConfig(
        gamma=0.9, critic=CriticConfig(2, 16), critic_learning_rate=5e-3, critic_tau=0.5, bc_batch=2
    )
    algorithm = build(config)
    data = mixer(algorithm, [], [good, bad])
    for update in range(200):
        algorithm.update(algorithm.sample(data, Clock(update, 200, offline=True)))
    values = algorithm.target_critic(torch.zeros(2, 1), tensor([[0.5], [-0.5]])).mean(0)
    assert values.tolist() == pytest.approx([0, -10], abs=0.2)
    assert algorithm.in_sample_value(obs(ZERO)).item() == pytest.approx(-2, abs=0.25)


def test_iql_weighs_each_chunk_by_its_advantage():
    assert advantage_weights(tensor([3.0, 7.0]), 2).tolist() == pytest.approx([math.exp(-2), math.exp(2)])
    assert advantage_weights(tensor([3.0, 7.0]), 50).max() == pytest.approx(100)
    actor = build(IQLConfig()).actor
    actor.sampler.velocity.forward = lambda chunk, *_: 0 * chunk
    random = Random(0, "test")
    random.normal = torch.zeros
    batch = Batch.of_actions(obs(torch.zeros(2, 1)), tensor([[[0.2]], [[0.6]]]), torch.ones(2, 1))
    loss = cloning_loss(actor, with_cloning_noise(batch, random), tensor([1.0, 3.0]))
    assert loss == pytest.approx((0.04 + 3 * 0.36) / 4)


def test_with_a_dense_reward_finishing_is_never_worse_than_lingering():
    def labelled(last):
        return DenseReward(0.9).label(toy.episode(2, rewards=[1, last], success=True)).rewards.tolist()

    assert labelled(2) == pytest.approx([1, 20])
    assert labelled(-2) == [1, -2]
