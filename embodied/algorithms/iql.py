"""IQL (Kostrikov et al. 2022): behaviour cloning in which a chunk counts more, the higher its advantage.

Its critic learns in-sample, as any off-policy method's does during `algo.offline_updates`. Given env steps,
it goes on with the same updates as its replay grows.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from embodied.algorithms.base import Clock, Context, Metrics, Requirements
from embodied.algorithms.cloning import cloning_loss, with_cloning_noise
from embodied.algorithms.off_policy import OffPolicyAlgorithm, OffPolicyBatch, OffPolicyConfig
from embodied.buffers.batch import Batch
from embodied.buffers.mixer import DataMixer, Mix
from embodied.rollout.collector import ActionOutput
from embodied.utils.optim import TrainState, frozen_copy
from embodied.utils.seeding import Random
from embodied_core.registry import register
from embodied_core.settings import Count, CountOrZero, Fraction, NonNegative, Positive, Size
from embodied_policies.actor import Actor
from embodied_policies.config import Few
from embodied_policies.heads import best_of
from embodied_policies.observations import Observations, batch_size

LARGEST_WEIGHT = 100.0


@register("algo", "iql")
@dataclass(frozen=True)
class IQLConfig(OffPolicyConfig):
    """IQL: offline, by advantage-weighted cloning of demonstrations of mixed quality."""

    name: str = "iql"
    offline_updates: Count = 1500
    warmup_steps: CountOrZero = 0
    warmup_updates: CountOrZero = 0
    demo_share: Fraction = 0.25
    failure_share: Fraction = 0.0
    actor_learning_rate: Positive = 5e-4
    beta: NonNegative = 3.0
    """A chunk is cloned with the weight exp(β × its standardised advantage)."""
    bc_batch: Size = 256
    """Steps in each update of the actor."""
    best_of: Few = 1
    """Chunks from which the critic picks, in training and in the shipped policy."""

    @property
    def requirements(self) -> Requirements:
        needs = super().requirements
        return replace(needs, start="denoiser", learns_offline=True, ships_critic=self.best_of > 1)

    def build(self, context: Context) -> "IQL":
        return IQL(self, context)


class IQL(OffPolicyAlgorithm[IQLConfig]):
    """Trains the sampler, and acts with its EMA."""

    parts = (*OffPolicyAlgorithm.parts, "actor_state")
    graphable = True

    def __init__(self, config: IQLConfig, context: Context) -> None:
        self.actor, ema = context.copy_of_denoiser(), context.copy_of_denoiser()
        super().__init__(config, context, ema)
        self.actor_state = TrainState(self.actor.sampler, config.actor_learning_rate, 1.0, ema.sampler)
        self.ema = best_of(ema, self.target_critic, config.best_of)

    def policy(self) -> Actor:
        return frozen_copy(self.ema)

    def act(self, obs: Observations) -> ActionOutput:
        return ActionOutput(self.ema.plan(obs, self.random.normal(*self.ema.noise_shape(batch_size(obs)))))

    def sample(self, buffer: DataMixer, clock: Clock) -> OffPolicyBatch:
        return super().sample(buffer, clock)._replace(in_sample=True)

    def next_value(self, batch: Batch) -> Tensor:
        return self.in_sample_value(batch.next_obs)

    def sample_actor(self, buffer: DataMixer, random: Random, mix: Mix) -> dict[str, Batch]:
        steps = buffer.sample(self.config.bc_batch, random, self.actor.config.predicted, mix=Mix(mix.demos))
        return {"steps": with_cloning_noise(steps, random)}

    def actor_gradients(self, batch: OffPolicyBatch, data: Mapping[str, Batch]) -> Metrics:
        steps = data["steps"]
        with torch.no_grad():
            chunk = self.normalizer.normalize_actions(steps.action[:, : self.chunk], steps.obs)
            value = self.target_critic(self.encode(steps.obs), chunk).mean(0)
            advantage = value - self.in_sample_value(steps.obs)
        loss = cloning_loss(self.actor, steps, advantage_weights(advantage, self.config.beta))
        return {"bc_loss": loss.detach(), "actor_gradient_norm": self.actor_state.backward(loss)}


def advantage_weights(advantage: Tensor, beta: float) -> Tensor:
    """Return exp(β·A), with A standardised over the batch so that one β suits every task."""
    standard = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
    return (beta * standard).clamp(max=math.log(LARGEST_WEIGHT)).exp()
