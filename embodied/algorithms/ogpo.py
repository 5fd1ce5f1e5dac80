"""OGPO (Patil et al. 2026, arXiv 2605.03065): an off-policy critic, and PPO inside the denoising chain.

Real steps are dear and denoising is cheap. The critic learns from replay. For each replayed state the
slow policy draws a group of chains, the critic's value of each final chunk is that chain's reward, and
PPO moves every denoising step towards the chains that beat their group.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor

from embodied.algorithms import objectives
from embodied.algorithms.base import Metrics, Move, bare_copy
from embodied.algorithms.cloning import cloning_loss
from embodied.algorithms.learner import Learner, follow, frozen_copy
from embodied.algorithms.off_policy import OffPolicyAlgorithm, OffPolicyConfig
from embodied.data.experience import Experience
from embodied.seeding import Random
from embodied_envs.schema import Fraction, NonNegative, Positive, Range, Rate, Size
from embodied_policies.actor import Actor, Denoiser
from embodied_policies.config import Few
from embodied_policies.normalizer import Normalizer
from embodied_policies.sampler import Chain, Sampler


@dataclass(frozen=True)
class OGPOConfig(OffPolicyConfig):
    name: Literal["ogpo"] = "ogpo"

    target_samples: Few = 1
    actor_tau: Rate = 0.05
    sigma: Positive = 0.25
    states: Size = 64
    group: Annotated[int, Range(2, 256)] = 2
    paired_noise: bool = True
    advantage: Literal["mean", "conservative"] = "conservative"
    scale_advantage: bool = True
    ratio: Literal["chain", "guard"] = "chain"
    clip: Rate = 0.01
    pg_weight: NonNegative = 3.0
    pg_by_evidence: bool = True

    bc_weight: NonNegative = 1.0
    bc_batch: Size = 128
    best_of: Few = 1
    chi2_weight: NonNegative = 0.0
    chi2_tau: Fraction = 0.0005
    privileged: bool = (
        True  # whether the critic of a policy with cameras sees the task's state in their place
    )

    def build(self, base: Actor, random: Random, informed: Normalizer | None = None) -> "OGPO":
        return OGPO(self, base, random, informed)


class OGPO(OffPolicyAlgorithm[OGPOConfig]):
    parts = (*OffPolicyAlgorithm.parts, "actor_learner", "average", "reference")
    values = (*OffPolicyAlgorithm.values, "advantage_square")

    def __init__(
        self, config: OGPOConfig, base: Actor, random: Random, informed: Normalizer | None = None
    ) -> None:
        self.slow = bare_copy(base, random)
        super().__init__(config, self.slow, self.slow.chunk, random, informed)
        self.actor = frozen_copy(self.slow)
        self.average = frozen_copy(self.slow.sampler)
        self.reference = frozen_copy(self.slow.sampler)
        self.actor_learner = Learner(self.actor, self.slow, config.actor_learning_rate, max_norm=1.0)
        self.advantage_square: Tensor | None = None
        self._acting = self._acting_with(self.slow.sampler)

    def _acting_with(self, sampler: Sampler) -> Denoiser:
        acting = frozen_copy(self.slow)
        acting.sampler = sampler
        acting.choose_with(self.target, self.config.best_of)
        return acting

    def policy(self) -> Actor:
        return frozen_copy(self._acting_with(self.average))

    @torch.no_grad()
    def explore(self, state: Tensor) -> Move:
        shape = (len(state) * self._acting.best_of, *self.slow.noise_shape)
        start, noise = self.random.normal(*shape), self.random.normal(self.slow.sampler.steps, *shape)
        return Move(self._acting(state, start, noise, self.config.sigma))

    def next_value(self, state: Tensor) -> Tensor:
        """The ensemble's mean at the slow policy's next chunk, averaged over `target_samples` of them."""
        samples = self.config.target_samples
        features = self.features(state).repeat_interleave(samples, 0)
        chunk = self.slow.sampler.denoise(self.random.normal(len(features), *self.slow.noise_shape), features)
        values: Tensor = self.target(self._for_critic(state, features, samples), self.slow.executed(chunk))
        return values.mean(0).view(-1, samples).mean(1)

    def _for_critic(self, state: Tensor, features: Tensor, repeats: int) -> Tensor:
        return features if self.informed is None else self.critic_state(state).repeat_interleave(repeats, 0)

    def update_actor(self, experience: Experience, rate_factor: float) -> Metrics:
        config = self.config
        losses: list[Tensor] = []
        metrics: Metrics = {}
        if config.pg_weight:
            loss, metrics = self.policy_gradient(experience.states(config.states, config.failure_share))
            trust = experience.evidence() if config.pg_by_evidence else 1.0
            losses.append(config.pg_weight * trust * loss)
        if config.bc_weight and (good := experience.good_chunks(config.bc_batch, self.slow.config.predicted)):
            loss = cloning_loss(self.actor, good, self.random)
            losses.append(config.bc_weight * loss)
            metrics["bc_loss"] = loss.detach()
        if losses:
            total = torch.stack(losses).sum()
            metrics["actor_gradient_norm"] = self.actor_learner.step(total, config.actor_tau, rate_factor)
        weights = list(self.actor.sampler.parameters())
        follow(list(self.average.parameters()), weights, self.average_rate())
        if config.chi2_weight:
            follow(list(self.reference.parameters()), weights, config.chi2_tau)
        return metrics

    def policy_gradient(self, state: Tensor) -> tuple[Tensor, Metrics]:
        config = self.config
        features = self.features(state).repeat_interleave(config.group, 0)
        old = self._draw_groups(features)
        advantage, size = self._advantage(old, features, self._for_critic(state, features, config.group))
        used = advantage.nonzero().squeeze(1)  # the others have no gradient
        old = old.select(used)
        new = self.actor.sampler.rescore(old, features[used], config.sigma)
        log_ratio = objectives.guarded_log_ratio if config.ratio == "guard" else objectives.chain_log_ratio
        losses, clipped = objectives.clipped_objective(log_ratio(new, old), advantage[used], config.clip)
        loss = losses.sum() / len(advantage)
        return loss, {
            "pg_loss": loss.detach(),
            "clipped_fraction": clipped,
            "advantage_size": size,
            "used_fraction": torch.tensor(len(used) / len(advantage)),
        }

    @torch.no_grad()
    def _draw_groups(self, features: Tensor) -> Chain:
        """With paired noise a group shares its start, and its members take opposite steps two by two.

        The start is not the policy's choice, so a difference in value that it causes is pure noise in the
        gradient. Opposite steps cancel the part of the difference that is even in the noise.
        """
        sampler, group, shape = self.slow.sampler, self.config.group, self.slow.noise_shape
        start = self.random.normal(len(features) // group, group, *shape)
        noise = self.random.normal(sampler.steps, *start.shape)
        if self.config.paired_noise:
            start = start[:, :1].expand_as(start)
            noise[:, :, 1::2] = -noise[:, :, : group - 1 : 2]
        return sampler.sample(start.flatten(0, 1), noise.flatten(1, 2), features, self.config.sigma)

    @torch.no_grad()
    def _advantage(self, chain: Chain, features: Tensor, judged: Tensor) -> tuple[Tensor, Tensor]:
        """Each chain's advantage, and their root mean square in the critic's units."""
        config = self.config
        values = self.target(judged, self.slow.executed(chain.points[-1])).unflatten(1, (-1, config.group))
        conservative = config.advantage == "conservative"
        advantage = (objectives.conservative_advantage if conservative else objectives.mean_advantage)(values)
        square = advantage.square().mean()
        if config.scale_advantage:
            # One running scale for all states. Scaling each group would magnify those where nothing matters.
            previous = square if self.advantage_square is None else self.advantage_square.to(square)
            self.advantage_square = previous.lerp(square, 0.01)
            advantage = advantage / (self.advantage_square.sqrt() + 1e-8)
        if config.chi2_weight:
            # χ²(π, reference) = E[π/reference] - 1, whose policy gradient has the ratio as its cost.
            reference = self.reference.rescore(chain, features, config.sigma)
            cost = objectives.chain_log_ratio(chain, reference).clamp(max=10).exp().view(1, -1, config.group)
            advantage = advantage - config.chi2_weight * objectives.mean_advantage(cost)
        return advantage.flatten(), square.sqrt()
