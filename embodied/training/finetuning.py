"""The loop that `algo=` asks for, with its algorithm, reward and experience."""

from collections.abc import Sequence

import torch

from embodied.algorithms.off_policy import OffPolicyAlgorithm, OffPolicyConfig
from embodied.algorithms.on_policy import OnPolicyConfig
from embodied.algorithms.sb3 import SB3Config
from embodied.data.experience import Experience
from embodied.data.replay import Replay
from embodied.rewards.task import DenseReward, ScaledReward, SuccessReward, TaskReward
from embodied.seeding import Random, seeded_weights
from embodied.training.collector import Collector
from embodied.training.config import TrainConfig
from embodied.training.loops.off_policy import OffPolicyLoop
from embodied.training.loops.on_policy import OnPolicyLoop
from embodied.training.loops.online import OnlineLoop
from embodied_envs.episode import Episode
from embodied_envs.task import Task
from embodied_policies.actor import Actor


def choose_reward(config: TrainConfig, task: Task, base_episodes: Sequence[Episode]) -> TaskReward:
    gamma = config.algo.gamma
    if not task.has_success:
        return ScaledReward(gamma, base_episodes)
    return DenseReward(gamma) if config.algo.dense_reward else SuccessReward(gamma, task.progress)


def make_loop(
    config: TrainConfig,
    base: Actor,
    demos: Sequence[Episode],
    reward: TaskReward,
    collector: Collector,
    device: torch.device,
) -> OnlineLoop:
    algo, random = config.algo, Random(config.seed, "algorithm", device)
    if isinstance(algo, SB3Config):
        from embodied.training.loops.sb3 import SB3Loop  # which no other run need wait for

        return SB3Loop(algo, base, reward, collector, config.steps, config.seed, device)
    with seeded_weights(config.seed, "critic"):
        if isinstance(algo, OnPolicyConfig):
            return OnPolicyLoop(algo.build(base, random), reward, collector)
        assert isinstance(algo, OffPolicyConfig)
        algorithm = algo.build(base, random)
    return OffPolicyLoop(algorithm, _experience(config, algorithm, demos, reward), collector)


def _experience(
    config: TrainConfig,
    algorithm: OffPolicyAlgorithm[OffPolicyConfig],
    demos: Sequence[Episode],
    reward: TaskReward,
) -> Experience:
    algo, spec, history = algorithm.config, algorithm.normalizer.spec, config.policy.history
    replayed = demos if algo.demos_in_replay else []
    rows = (
        2 * config.steps + 2 + sum(len(episode) + 1 for episode in replayed)
    )  # even if each step is an episode
    labelled = [reward.label(episode) for episode in demos] if algo.values_demos else demos
    experience = Experience(
        Replay(spec, min(algo.replay_capacity, rows), history, algorithm.annotation),
        Replay.of(spec, labelled, history, algorithm.annotation),
        reward,
        algo.success_window,
        Random(config.seed, "replay", algorithm.random.device),
    )
    for episode in replayed:
        experience.add(episode)
    return experience
