"""OGPO (Patil et al. 2026, arXiv 2605.03065): an off-policy critic, and PPO inside the denoising chain.

Env steps are dear and denoising is cheap. The critic learns from replay. For each replayed state the target
actor draws a group of chains, the critic's value of each final chunk is that chain's reward, and PPO moves
every denoising step towards the chains that beat their group.

The target networks change little from one update to the next, so they draw and score the chains for a round
of updates at once, which spares most of the small operations.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from embodied.algorithms import objectives
from embodied.algorithms.base import Context, Metrics, Requirements
from embodied.algorithms.off_policy import PRIVILEGED, OffPolicyAlgorithm, OffPolicyBatch, OffPolicyConfig
from embodied.buffers.batch import Batch
from embodied.buffers.mixer import DataMixer, Mix
from embodied.rollout.collector import ActionOutput
from embodied.utils.optim import TrainState, compounded, frozen_copy, soft_update
from embodied.utils.seeding import Random
from embodied_core.language import INSTRUCTION
from embodied_core.registry import register
from embodied_core.settings import Fraction, NonNegative, Positive, Range, Rate, Size
from embodied_policies.actor import Actor, weighted_error
from embodied_policies.config import Few
from embodied_policies.heads import best_of
from embodied_policies.observations import Observations
from embodied_policies.samplers.base import Chain, DenoiserInput, Schedule

LEAST_PG = 0.15  # under `pg_by_failure`, since a policy that always succeeds may still press too hard


@register("algo", "ogpo")
@dataclass(frozen=True)
class OGPOConfig(OffPolicyConfig):
    """OGPO: PPO inside the denoising chain, scored by an off-policy critic."""

    name: str = "ogpo"

    round: Few = 4
    """Updates whose chains and TD targets are drawn at once. 1 is the paper's, and slower."""
    target_samples: Few = 1
    """Next actions that each TD target averages over."""
    actor_tau: Rate = 0.05
    """The Polyak rate of the target actor, which acts and draws the chains."""
    sigma: Positive = 0.25
    """The exploration noise in the denoising steps."""
    states: Size = 64
    """States in each update of the actor."""
    group: Annotated[int, Range(2, 256)] = 2
    """Chains for each state."""
    paired_noise: bool = True
    """A group shares its starting noise, and its chains take opposite steps: antithetic sampling."""
    advantage: Literal["mean", "conservative"] = "conservative"
    """`conservative` takes the critics' smallest advantage, and zero where their signs differ."""
    scale_advantage: bool = True
    """Divide advantages by one running root mean square."""
    ratio: Literal["chain", "guard"] = "chain"
    """The likelihood ratio of the whole chain, or GRPO-Guard's for each step."""
    clip: Rate = 0.01
    """PPO's clip range."""
    pg_weight: NonNegative = 3.0
    """The weight of the policy gradient. 0 leaves only the cloning of successes."""
    pg_by_evidence: bool = True
    """Scale that weight by the share of successful steps that came from training and not demonstrations."""
    pg_by_failure: bool = False
    """Scale that weight by the share of the latest steps that failed, down to 0.15."""

    dynamics: bool = False
    """Score a chunk by the value of the state that a learned model says it leads to.

    It is not used with `best_of` or `offline_updates`, which need a Q function.
    """

    bc_weight: NonNegative = 1.0
    """The weight of the cloning loss on demonstrations and successes."""
    bc_batch: Size = 128
    """Steps in that loss."""
    best_of: Few = 1
    """Chunks from which the critic picks, in training and in the shipped policy."""
    chi2_weight: NonNegative = 0.0
    """The weight of a χ² penalty towards a reference policy."""
    chi2_tau: Fraction = 0.0005
    """The Polyak rate of that reference."""
    privileged: bool = True
    """With cameras, the critic sees the task's state in place of the image features."""

    @property
    def requirements(self) -> Requirements:
        return replace(
            super().requirements,
            start="denoiser",
            outside_policies=True,
            privileged_critic=self.privileged,
            ships_critic=self.best_of > 1,
            learns_encoder=True,
        )

    def build(self, context: Context) -> "OGPO":
        return OGPO(self, context)


class Term(Protocol):
    """One part of the actor's loss. All the parts of an update share one pass through the backbone."""

    @property
    def inputs(self) -> DenoiserInput: ...

    def loss(self, output: Tensor) -> tuple[Tensor, Metrics]:
        """Return the weighted loss, given the backbone's output for `inputs`, and its metrics."""


class CloningTerm(NamedTuple):
    """Behaviour cloning of demonstrations and successes."""

    inputs: DenoiserInput
    target: Tensor
    mask: Tensor
    weight: float

    def loss(self, output: Tensor) -> tuple[Tensor, Metrics]:
        error = weighted_error(output, self.target, self.mask)
        return self.weight * error, {"bc_loss": error.detach()}


class PolicyGradientTerm(NamedTuple):
    """PPO's clipped objective on chains that the target actor drew."""

    inputs: DenoiserInput
    chains: Chain
    advantage: Tensor
    schedule: Schedule
    weight: Tensor
    config: OGPOConfig

    def loss(self, output: Tensor) -> tuple[Tensor, Metrics]:
        config = self.config
        log_ratio = objectives.guarded_log_ratio if config.ratio == "guard" else objectives.chain_log_ratio
        ratios = log_ratio(self.schedule.rescored(self.chains, output), self.chains)
        losses, clipped = objectives.clipped_objective(ratios, self.advantage, config.clip)
        mean = losses.sum() / (config.states * config.group)
        return self.weight * mean, {"pg_loss": mean.detach(), "clipped_fraction": clipped}


class OGPO(OffPolicyAlgorithm[OGPOConfig]):
    """The critic reads only `target_actor`, so `actor` can take all the steps of a round without waiting."""

    parts = (*OffPolicyAlgorithm.parts, "actor_state", "ema", "reference")
    graphable = True
    values = (*OffPolicyAlgorithm.values, "advantage_square")
    stored_names: ClassVar = {**OffPolicyAlgorithm.stored_names, "ema": "average"}

    def __init__(self, config: OGPOConfig, context: Context) -> None:
        self.target_actor = context.copy_of_denoiser()
        needs_q = config.best_of > 1 or config.offline_updates
        super().__init__(config, context, self.target_actor, dynamics=config.dynamics and not needs_q)
        self.round = config.round
        self.actor = frozen_copy(self.target_actor)
        self.ema = frozen_copy(self.actor.sampler)
        self.reference = frozen_copy(self.actor.sampler)
        self.actor_state = TrainState(self.actor, config.actor_learning_rate, 1.0, self.target_actor)
        self.advantage_square: Tensor | None = None  # with instructions, each task's
        language = self.actor.language
        self._codes = None if language is None else torch.from_numpy(language.codes).to(self.random.device)
        # A chain with no advantage has no gradient, but finding those would stall a GPU.
        self.drops_idle_chains = config.advantage == "conservative" and self.random.device.type == "cpu"

    def policy(self) -> Actor:
        actor = frozen_copy(self.target_actor)
        actor.sampler = frozen_copy(self.ema)
        return best_of(actor, frozen_copy(self.target_critic), self.config.best_of)

    def act(self, obs: Observations) -> ActionOutput:
        actor, count, condition = (
            self.target_actor,
            self.config.best_of,
            self.target_actor.encode_for_planning(obs),
        )
        noise = self.random.normal(1 + actor.sampler.steps, len(condition) * count, *actor.prediction_shape)
        chains = actor.sampler.sample(noise[0], noise[1:], _repeated(condition, count), self.config.sigma)
        chunk = actor.executed(chains.points[-1])
        if count > 1:
            chunk = self.target_critic.best(
                condition[:, : actor.condition_size], chunk.view(-1, count, *chunk.shape[1:])
            )
        return ActionOutput(self.normalizer.unnormalize_actions(chunk, obs))

    def critic_noise(self, count: int, random: Random) -> dict[str, Tensor]:
        return {"start": random.normal(1, count * self.config.target_samples, *self.actor.prediction_shape)}

    def next_value(self, batch: Batch) -> Tensor:
        """Return the ensemble's mean at the target actor's next chunk, averaged over `target_samples`."""
        samples = self.config.target_samples
        condition, inputs = self._encoded(batch.next_obs, samples)
        values = self.target_value(inputs, self.target_actor.predict_chunk(condition, batch.extras["start"]))
        return values.mean(0).view(-1, samples).mean(1)

    def sample_actor(self, buffer: DataMixer, random: Random, mix: Mix) -> dict[str, Batch]:
        """Draw `states` for the policy gradient, with their chains' noise, and `successes` to clone."""
        config, data = self.config, {}
        if config.pg_weight:
            states = buffer.sample(config.states * self.round, random, mix=Mix(failures=mix.failures))
            weight = config.pg_weight * (buffer.evidence() if config.pg_by_evidence else 1.0)
            weight *= max(buffer.failure_rate(), LEAST_PG) if config.pg_by_failure else 1.0
            noise = self.group_noise(states.size, random)
            data["states"] = states.with_extras(noise=noise, weight=noise.new_full((), weight))
        if config.bc_weight:
            good = buffer.sample_successes(config.bc_batch * self.round, random, self.actor.config.predicted)
            if good is not None:
                data["successes"] = self.context.cloning.augment(good, random).with_extras(
                    noise=random.normal(good.size, *self.actor.prediction_shape),
                    time=random.uniform(good.size),
                )
        return data

    def group_noise(self, states: int, random: Random) -> Tensor:
        """Draw the start and the steps of each state's group of chains, (1 + K, states * group, H, A).

        With paired noise a group shares its start, and its members take opposite steps two by two. The start
        is not the policy's choice, so a difference in value that it causes is pure noise in the gradient.
        Opposite steps cancel the part of the difference that is even in the noise.
        """
        draws, group, shape = 1 + self.actor.sampler.steps, self.config.group, self.actor.prediction_shape
        if not self.config.paired_noise:
            return random.normal(draws, states * group, *shape)
        half = random.normal(draws, states, (group + 1) // 2, *shape)
        noise = torch.stack([half, -half], dim=3).flatten(2, 3)[:, :, :group]
        noise[0] = half[0, :, :1]
        return noise.flatten(1, 2)

    def actor_gradients(self, batch: OffPolicyBatch, data: Mapping[str, Batch]) -> Metrics:
        """Take all of the round's steps. The metrics are those of the last."""
        metrics: Metrics = {}
        kinds: list[list[Term]] = []
        if "states" in data:
            terms, metrics = self._policy_gradient_terms(data["states"])
            kinds.append(terms)
        if "successes" in data:
            kinds.append(self._cloning_terms(data["successes"]))
        for update in zip(*kinds, strict=True):
            outputs, losses = self.actor.sampler.predict([term.inputs for term in update]), []
            for term, output in zip(update, outputs, strict=True):
                loss, of_term = term.loss(output)
                losses.append(loss)
                metrics |= of_term
            total = sum(losses[1:], losses[0])
            metrics["actor_gradient_norm"] = self.actor_state.minimize(total, batch.rate_factor)
        return metrics

    def step_actor(self, batch: OffPolicyBatch) -> None:
        """Move the target actor, the EMA and any reference as far as the round's updates would have."""
        config, weights = self.config, list(self.actor.sampler.parameters())
        followers = [(self.target_actor.sampler, config.actor_tau), (self.ema, batch.ema_rate)]
        if config.chi2_weight:
            followers.append((self.reference, config.chi2_tau))
        for follower, tau in followers:
            soft_update(follower.parameters(), weights, compounded(tau, self.round))

    def _encoded(self, obs: Observations, repeats: int) -> tuple[Tensor, Tensor]:
        """Return the actor's condition and the critic's inputs, with each row repeated."""
        condition = _repeated(self.target_actor.encode_for_planning(obs), repeats)
        if PRIVILEGED in obs:
            return condition, _repeated(self.critic_inputs(obs), repeats)
        return condition, condition[:, : self.actor.condition_size]

    def _cloning_terms(self, batch: Batch) -> list[Term]:
        """Deal a batch of successes to the round's updates."""
        actions = self.normalizer.normalize_actions(batch.action, batch.obs)
        noise, time = batch.extras["noise"], batch.extras["time"]
        condition = self.target_actor.encode_for_planning(batch.obs)
        inputs, target = self.actor.sampler.cloning_pair(actions, condition, noise, time)
        terms: list[Term] = []
        for update in range(self.round):
            rows = slice(update, None, self.round)
            dealt = DenoiserInput(*(column[rows] for column in inputs))
            terms.append(CloningTerm(dealt, target[rows], batch.mask[rows], self.config.bc_weight))
        return terms

    @torch.no_grad()
    def _policy_gradient_terms(self, batch: Batch) -> tuple[list[Term], Metrics]:
        """Draw and score a group of chains for each state, and deal the groups to the round's updates."""
        config, noise = self.config, batch.extras["noise"]
        condition, inputs = self._encoded(batch.obs, config.group)
        chains = self.target_actor.sampler.sample(noise[0], noise[1:], condition, config.sigma)
        advantage, size = self._advantage(chains, condition, inputs, batch.obs)
        schedule = self.actor.sampler.schedule(config.sigma, condition.device)
        groups = torch.arange(len(condition), device=condition.device).view(-1, self.round, config.group)
        terms: list[Term] = []
        for rows in groups.transpose(0, 1).flatten(1):
            if self.drops_idle_chains:
                rows = rows[advantage[rows] != 0]
            kept, weight = chains.select(rows), batch.extras["weight"]
            steps = schedule.inputs(kept, condition.index_select(0, rows))
            terms.append(PolicyGradientTerm(steps, kept, advantage[rows], schedule, weight, config))
        return terms, {"advantage_size": size, "used_fraction": advantage.count_nonzero() / len(advantage)}

    def _advantage(
        self, chains: Chain, condition: Tensor, inputs: Tensor, obs: Observations
    ) -> tuple[Tensor, Tensor]:
        """Return each chain's advantage, and their root mean square in the critic's units."""
        config = self.config
        values = self.target_value(inputs, self.target_actor.executed(chains.points[-1]))
        values = values.unflatten(1, (-1, config.group))
        conservative = config.advantage == "conservative"
        advantage = (objectives.conservative_advantage if conservative else objectives.mean_advantage)(values)
        square = advantage.square().mean()
        if config.scale_advantage:
            advantage = advantage / (self._running_square(advantage, square, obs).sqrt() + 1e-8)
        if config.chi2_weight:
            # χ²(π, reference) = E[π/reference] - 1, whose policy gradient has the ratio as its cost.
            reference = self.reference.rescore(chains, condition, config.sigma)
            cost = objectives.chain_log_ratio(chains, reference).clamp(max=10).exp().view(1, -1, config.group)
            advantage = advantage - config.chi2_weight * objectives.mean_advantage(cost)
        return advantage.flatten(), square.sqrt()

    def _running_square(self, advantage: Tensor, square: Tensor, obs: Observations) -> Tensor:
        """Update the running mean square of advantages, (states, group), and return each state's.

        `square` is this batch's. All the states of a task share the result.
        Scaling each group would magnify those where nothing matters.
        """
        rate = compounded(0.01, self.round)
        if self.advantage_square is None:
            self.advantage_square = square.expand(() if self._codes is None else len(self._codes)).clone()
        self.advantage_square = running = self.advantage_square.to(square)
        if self._codes is None:
            return running.lerp_(square, rate)
        tasks = (obs[INSTRUCTION][:, -1] @ self._codes.T).argmax(1)
        counts = torch.zeros_like(running).index_add_(0, tasks, square.new_ones(len(tasks)))
        sums = torch.zeros_like(running).index_add_(0, tasks, advantage.square().mean(1))
        return running.lerp_(sums / counts.clamp(min=1), rate * counts.clamp(max=1))[tasks, None]


def _repeated(rows: Tensor, count: int) -> Tensor:
    return rows if count == 1 else rows.repeat_interleave(count, 0)
