"""IQL (Kostrikov et al. 2022): behaviour cloning in which a chunk counts more, the higher its advantage.

Its critic learns in-sample, as any off-policy method's does during `algo.offline_updates`. Given env steps,
it goes on with the same updates as its replay grows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from embodied.algorithms.balance import Balance
from embodied.algorithms.base import Clock, Context, Metrics, Requirements
from embodied.algorithms.cloning import cloning_loss, with_cloning_noise
from embodied.algorithms.objectives import advantage_weights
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
    famo2o: bool = False
    """Let each state have a β of its own, up to twice `beta`, chosen as in FamO2O to maximise the critic."""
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
        self.balance = None
        if config.famo2o:
            actions = self.chunk * len(ema.spec.actions)
            self.balance = Balance(config.beta, ema.condition_size, actions, self.random.device)
            self.parts += ("balance",)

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
        steps = with_cloning_noise(steps, random)
        return {"steps": steps.with_extras(share=random.uniform(steps.size)) if self.balance else steps}

    def actor_gradients(self, batch: OffPolicyBatch, data: Mapping[str, Batch]) -> Metrics:
        steps = data["steps"]
        with torch.no_grad():
            chunk = self.normalizer.normalize_actions(steps.action[:, : self.chunk], steps.obs)
            state = self.encode(steps.obs)
            advantage = self.target_critic(state, chunk).mean(0) - self.in_sample_value(steps.obs)
        beta: float | Tensor = self.config.beta
        metrics = {}
        if self.balance is not None:
            share = steps.extras["share"]
            beta = self.balance.learn(
                state, chunk, advantage, share, lambda own: self.target_value(state, own)
            )
            metrics["beta"] = beta.mean()
        loss = cloning_loss(self.actor, steps, advantage_weights(advantage, beta))
        return {"bc_loss": loss.detach(), "actor_gradient_norm": self.actor_state.backward(loss)} | metrics
