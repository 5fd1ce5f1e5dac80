"""What the off-policy methods share: a critic ensemble learned from replay, and when to update it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, ClassVar, Generic, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from embodied.algorithms.base import (
    AlgoConfig,
    Algorithm,
    BufferInputs,
    Clock,
    Context,
    Metrics,
    Requirements,
)
from embodied.algorithms.dynamics import Dynamics
from embodied.algorithms.objectives import expectile_loss
from embodied.buffers.batch import Batch, Trajectory, normalized_states
from embodied.buffers.mixer import DataMixer, Drawn, Mix
from embodied.buffers.replay import Annotation, Layout, ReplayBuffer
from embodied.buffers.task_mixer import TaskMixer
from embodied.utils.optim import TrainState, compounded, cosine_decay, ema_rate, frozen_copy
from embodied.utils.seeding import Random
from embodied_core.settings import Count, CountOrZero, Fraction, Positive, Range, Rate, Size
from embodied_policies.actor import Actor
from embodied_policies.config import CriticConfig, Few
from embodied_policies.critics import CriticEnsemble
from embodied_policies.observations import Observations

PRIVILEGED = "$privileged"  # the observation in replay that holds the task's state, normalised
# A critic with a dynamics model would know each episode by its start, and learn its outcome by heart. So its
# inputs get this much noise, and this weight on a group lasso makes it ignore those that it can do without.
# Several tasks share one normalisation, in which each varies less, so they get less of both.
NOISE_AND_SPARSITY, FOR_SEVERAL_TASKS = (0.2, 0.005), (0.07, 0.001)
CRITIC_FIRST = 0.25  # the share of the updates on logs that comes before the actor's first


@dataclass(frozen=True)
class OffPolicyConfig(AlgoConfig):
    """The settings that every off-policy method has."""

    steps_per_update: Annotated[float, Range(0.01, 10**6)] = 8.0
    """Env steps for each update: the inverse of the update-to-data ratio."""
    warmup_steps: CountOrZero = 6000
    """Env steps before the first update. It shrinks to fit a quarter of a short run."""
    warmup_updates: CountOrZero = 1000
    """Updates of the critic alone, before the actor moves. It shrinks with `warmup_steps`."""
    offline_updates: CountOrZero = 0
    """IQL's updates from the demonstrations, before any env step."""
    expectile: Annotated[float, Range(0, 1, "()")] = 0.8
    """The expectile of the Q values that those updates take for a state's value."""

    replay_capacity: Annotated[int, Range(2, 10**9)] = 1_000_000
    """Steps in the replay buffer. One that cannot fit in memory is refused."""
    success_window: Count = 20_000
    """How many of the latest steps of successful episodes count as recent successes."""
    demos_in_replay: bool = False
    """Put the demonstrations in replay, as if the policy had played them."""
    demo_share: Fraction = 0.0
    """The share of the critic's batch that is demonstrations."""
    demo_starts: Annotated[float, Range(0, 1, "[)")] = 0.0
    """The share of episodes that begin part-way through a demonstration, while the policy never succeeds."""
    success_share: Fraction = 0.25
    """The share of the rest that is recent successes."""
    failure_share: Fraction = 0.33
    """The share of what then remains that is recent failures, once they are rare."""

    critic: CriticConfig = field(default_factory=CriticConfig)
    critic_batch: Size = 128
    """Steps in each update of the critic."""
    critic_learning_rate: Positive = 5e-4
    """The critic's learning rate."""
    critic_tau: Rate = 0.05
    """The Polyak rate of the target critic."""
    return_chunks: Few = 3
    """The length of the n-step return, in chunks. For methods that act a step at a time, in steps."""

    actor_learning_rate: Positive = 2e-4
    """The actor's learning rate."""
    average_tau: Rate = 0.002
    """The rate of the actor's EMA, which is what is validated and shipped."""
    final_rate: Fraction = 0.2
    """Both learning rates decay by a cosine to this share."""

    @property
    def requirements(self) -> Requirements:
        outcomes = [key for key in ("demos_in_replay", "demo_share", "offline_updates") if getattr(self, key)]
        return Requirements(
            off_policy=True,
            replay_capacity=self.replay_capacity,
            offline_updates=self.offline_updates,
            demo_outcomes=tuple(outcomes),
            demo_starts=self.demo_starts,
        )

    @property
    def mix(self) -> Mix:
        """Where the critic's batches come from."""
        return Mix(self.demo_share, self.success_share, self.failure_share)


class OffPolicyBatch(NamedTuple):
    """All that one update needs.

    Attributes:
        critic: Transitions, with the extras that `critic_noise` gave.
        actor: What `sample_actor` gave, or None while only the critic learns.
        value_range: The least and the most that a return can be.
        rate_factor: The factor on both learning rates.
        ema_rate: The rate of the actor's EMA.
        in_sample: Whether the critic learns as in IQL, asking only about actions that were taken.
    """

    critic: Batch
    actor: Mapping[str, Batch] | None
    value_range: tuple[float, float]
    rate_factor: float
    ema_rate: float
    in_sample: bool


C = TypeVar("C", bound=OffPolicyConfig, covariant=True)


class OffPolicyAlgorithm(Algorithm, ABC, Generic[C]):
    """An actor-critic method that learns from replay.

    A subclass says how to `act`, what the `next_value` is, and how the actor learns, in `actor_gradients`.
    The critic's and the actor's gradients are computed at once, on two cores, and no optimiser steps until
    both are known. So each half sees the other's weights as they were before.

    Args:
        config: Its settings.
        context: What it is built from.
        actor: The networks that act while it trains, on the device.
        dynamics: Whether the critic scores a chunk through a `Dynamics` model. Ask it with `target_value`.

    Attributes:
        annotation: One more observation for replay to compute and keep.
        critic_size: How many values `critic_inputs` gives.
        bounded: Whether TD targets are clipped to what the rewards alone can add up to.
        round: With several updates in one batch, the actor may ask only `target_critic`.
    """

    parts: tuple[str, ...] = ("critic_state", "random")
    values: tuple[str, ...] = ("updates", "actor_updates")
    stored_names: ClassVar[Mapping[str, str]] = {
        "critic_state": "critic_learner",
        "value_state": "value_learner",
        "actor_state": "actor_learner",
    }
    actor_state: TrainState
    annotation: Annotation | None = None
    bounded = True

    def __init__(self, config: C, context: Context, actor: Actor, dynamics: bool = False) -> None:
        super().__init__(context, actor)
        self.config = config
        self.encode = actor.encode
        self.chunk = 1 if actor.corrects else actor.chunk  # the actions that the critic scores at a time
        self.actor_updates = 0
        inputs = actor.condition_size
        if (privileged := context.privileged) is not None:
            inputs = privileged.size
            self.annotation = Annotation(PRIVILEGED, inputs, partial(normalized_states, privileged))
        self.critic_size = inputs
        scale, device = 0.5 / (1 - config.gamma), self.random.device
        actions = self.chunk * len(actor.spec.actions)
        self.critic = CriticEnsemble(config.critic, inputs + (0 if dynamics else actions), scale).to(device)
        self.dynamics = Dynamics(inputs, actions, device, 2 * config.critic.width) if dynamics else None
        self.parts += ("dynamics",) if dynamics else ()
        several = actor.language is not None and len(actor.language.codes) > 1
        self._state_noise, self._sparsity = FOR_SEVERAL_TASKS if several else NOISE_AND_SPARSITY
        self.target_critic = frozen_copy(self.critic)
        self.critic_state = TrainState(self.critic, config.critic_learning_rate, 10.0, self.target_critic)
        if config.offline_updates:
            self.state_value = CriticEnsemble(replace(config.critic, members=1), inputs, scale).to(device)
            self.value_state = TrainState(self.state_value, config.critic_learning_rate, max_norm=10.0)
            self.parts += ("value_state",)

    # What a method writes.

    @abstractmethod
    def next_value(self, batch: Batch) -> Tensor:
        """Return what the policy can expect from `batch.next_obs`, (B,), by the target critic."""

    @abstractmethod
    def actor_gradients(self, batch: OffPolicyBatch, data: Mapping[str, Batch]) -> Metrics:
        """Compute the actor's loss on `data`, from `sample_actor`, and call `TrainState.backward` with it."""

    def step_actor(self, batch: OffPolicyBatch) -> None:
        """Apply the actor's gradients, and move its EMA. By default, `actor_state` and its target."""
        self.actor_state.step(batch.rate_factor)
        self.actor_state.update_target(batch.ema_rate)

    def critic_noise(self, count: int, random: Random) -> dict[str, Tensor]:
        """Draw any noise that `next_value` needs for `count` rows. It becomes the batch's extras."""
        return {}

    def critic_extras(self, buffer: DataMixer, drawn: Drawn, random: Random) -> dict[str, Tensor]:
        """Return anything else that `critic_penalty` needs for the rows that were drawn."""
        return {}

    def critic_penalty(self, steps: Batch, rows: slice, inputs: Tensor, values: Tensor) -> Tensor | None:
        """Return anything to add to a Q function's loss, given its `values` of these rows of the batch."""
        return None

    def sample_actor(self, buffer: DataMixer, random: Random, mix: Mix) -> dict[str, Batch]:
        """Draw the actor's batches and their noise. By default there is one, `states`, with no actions."""
        return {"states": buffer.sample(self.config.critic_batch, random, mix=mix)}

    # Sampling.

    def make_buffer(self, inputs: BufferInputs) -> DataMixer:
        config, observer, demos = self.config, self.observer, inputs.demos()
        if config.requirements.demo_outcomes:
            demos = [self.context.reward.label(episode) for episode in demos]
        replayed = demos if config.demos_in_replay else []
        steps = self.context.steps + inputs.overrun + inputs.logged
        most_rows = 2 * (steps + 1) + sum(
            len(episode) + 1 for episode in replayed
        )  # if each step is an episode
        capacity = min(config.replay_capacity, most_rows)
        layout = Layout(observer.spec, observer.history, self.annotation, observer.stride, self.random.device)
        shown = ReplayBuffer.of(layout, demos, room=capacity if inputs.interventions else 0)
        parts = ReplayBuffer(layout, capacity), shown, config.gamma, config.success_window
        buffer = TaskMixer(*parts, demos) if inputs.several_tasks else DataMixer(*parts)
        for episode in replayed:
            buffer.add(Trajectory(episode))
        return buffer

    def is_due(self, buffer: DataMixer, clock: Clock) -> bool:
        warmup_steps, warmup_updates = self._warmup(clock.total)
        if clock.step < warmup_steps or not len(buffer.replay):
            return False
        return self.updates < warmup_updates + int((clock.step - warmup_steps) / self.config.steps_per_update)

    def _warmup(self, total: int) -> tuple[float, int]:
        """Return the env steps and the updates of the warm-up, which takes at most a quarter of a run."""
        shrink = min(1.0, total / max(4 * self.config.warmup_steps, 1))
        return shrink * self.config.warmup_steps, round(shrink * self.config.warmup_updates)

    def sample(self, buffer: DataMixer, clock: Clock) -> OffPolicyBatch:
        config = self.config
        if clock.offline:
            mix, count, actor_learns = Mix(demos=1.0), 1, config.requirements.learns_offline
        elif clock.from_logs:
            mix, count, actor_learns = config.mix, self.round, clock.progress >= CRITIC_FIRST
        else:
            mix, count, actor_learns = config.mix, self.round, self.updates >= self._warmup(clock.total)[1]
            self.updates += count
        critic = self.sample_critic(buffer, self.random, mix, count * config.critic_batch)
        actor = self.sample_actor(buffer, self.random, mix) if actor_learns else None
        self.actor_updates += count if actor_learns else 0
        return OffPolicyBatch(
            critic,
            actor,
            self.context.reward.value_bounds(),
            cosine_decay(clock.progress, config.final_rate) if actor_learns else 1.0,
            ema_rate(config.average_tau, self.actor_updates),
            in_sample=clock.offline,
        )

    def sample_critic(self, buffer: DataMixer, random: Random, mix: Mix, count: int) -> Batch:
        """Draw `count` transitions. Their extras are `critic_noise`, and two `members` of the ensemble."""
        drawn = buffer.draw(count, random, mix)
        batch = buffer.batch(drawn, self.chunk, self.chunk * self.config.return_chunks)
        if self.dynamics is not None:
            first = buffer.batch(drawn, 0, self.chunk)
            after = self.critic_inputs(first.next_obs)
            batch = batch.with_extras(after=after, earned=first.reward, blur=random.normal(*after.shape))
        members = random.permutation(self.config.critic.members)[:2]
        extras = self.critic_noise(count, random) | self.critic_extras(buffer, drawn, random)
        return batch.with_extras(members=members, **extras)

    # Updating.

    def update(self, batch: OffPolicyBatch) -> Metrics:
        if (data := batch.actor) is None:
            metrics = self.critic_gradients(batch)
            self.step_critic(batch)
            return metrics
        parallel = self.context.parallel
        critic, actor = parallel(
            lambda: self.critic_gradients(batch), lambda: self.actor_gradients(batch, data)
        )
        parallel(lambda: self.step_critic(batch), lambda: self.step_actor(batch))
        return critic | actor

    def critic_gradients(self, batch: OffPolicyBatch) -> Metrics:
        """Compute the critic's gradients. In a round, it also takes every step but the last.

        The round's rows are dealt to its updates in turn, so that each has the same mix.
        """
        steps, metrics = batch.critic, {}
        inputs = self.critic_inputs(steps.obs)
        chunk = self.normalizer.normalize_actions(steps.action, steps.obs)
        if batch.in_sample:
            metrics["expectile_loss"] = self._value_gradients(inputs, chunk)
        target, count = self.td_target(batch), steps.size // self.config.critic_batch
        for index in range(count):
            if index:
                self.critic_state.step(batch.rate_factor)
            rows = slice(index, None, count)
            if self.dynamics is None:
                values = self.critic(inputs[rows], chunk[rows])
                penalty = self.critic_penalty(steps, rows, inputs[rows], values)
            else:
                after, earned, blur = (steps.extras[name][rows] for name in ("after", "earned", "blur"))
                metrics["dynamics_loss"] = self.dynamics.learn(
                    inputs[rows], chunk[rows], (after, earned), batch.rate_factor
                )
                values = earned + self.critic(after + self._state_noise * blur)
                penalty = self._sparsity * self.critic.weights[0].norm(dim=2).sum(1).mean()
            loss = mse_loss(values, target[rows].expand_as(values)) / self.critic.scale.square()
            norm = self.critic_state.backward(loss if penalty is None else loss + penalty)
        value = values.detach().mean()
        return {"critic_loss": loss.detach(), "critic_gradient_norm": norm, "value": value} | metrics

    def step_critic(self, batch: OffPolicyBatch) -> None:
        """Apply the critic's gradients, and move the target critic."""
        count = batch.critic.size // self.config.critic_batch
        self.critic_state.step(batch.rate_factor)
        self.critic_state.update_target(compounded(self.config.critic_tau, count))
        if self.dynamics is not None:
            self.dynamics.state.update_target(1.0)
        if batch.in_sample:
            self.value_state.step(batch.rate_factor)

    @torch.no_grad()
    def td_target(self, batch: OffPolicyBatch) -> Tensor:
        """Return what the critic regresses on, (B,)."""
        steps = batch.critic
        value = self.in_sample_value(steps.next_obs) if batch.in_sample else self.next_value(steps)
        target = steps.reward + steps.discount * value
        return target.clamp(*batch.value_range) if self.bounded else target

    def relative_td_error(self, steps: Batch) -> Tensor:
        """Return the critic's loss on a batch from `sample_critic`, over the variance of its targets."""
        target = self.td_target(OffPolicyBatch(steps, None, self.context.reward.value_bounds(), 1, 0, False))
        chunk = self.normalizer.normalize_actions(steps.action, steps.obs)
        values = self.critic(self.critic_inputs(steps.obs), chunk)
        return mse_loss(values, target.expand_as(values)) / (target.var(correction=0) + 1)

    def _value_gradients(self, inputs: Tensor, chunk: Tensor) -> Tensor:
        """Compute the gradients of IQL's V(s), an upper expectile of Q(s, a) over the actions in the data."""
        gap = self.target_critic(inputs, chunk).mean(0) - self.state_value(inputs)[0]
        loss = expectile_loss(gap / self.critic.scale, self.config.expectile)
        self.value_state.backward(loss)
        return loss.detach()

    # What a method may use.

    def critic_inputs(self, obs: Observations) -> Tensor:
        """Return what the critic sees, (B, F): the task's state if it is privileged, else the condition."""
        return obs[PRIVILEGED][:, 0] if PRIVILEGED in obs else self.encode(obs)

    def target_value(self, inputs: Tensor, chunk: Tensor) -> Tensor:
        """Return each target critic's value of a normalised chunk, (members, B)."""
        if self.dynamics is None:
            return cast(Tensor, self.target_critic(inputs, chunk))
        after, earned = self.dynamics(inputs, chunk)
        return earned + cast(Tensor, self.target_critic(after))

    def in_sample_value(self, obs: Observations) -> Tensor:
        """Return IQL's V(s), (B,). There is one only if `offline_updates` is set."""
        values: Tensor = self.state_value(self.critic_inputs(obs))
        return values[0]

    def lower_value(self, batch: Batch, inputs: Tensor, chunk: Tensor) -> Tensor:
        """Return the lower of the two target critics that were drawn for `batch`, (B,), as in REDQ."""
        values: Tensor = self.target_critic(inputs, chunk, batch.extras["members"])
        return values.amin(0)

    def actor_value(self, inputs: Tensor, chunk: Tensor) -> Tensor:
        """Return what an actor maximises, (B,): the ensemble's mean or, as in SAC, the lower of only two."""
        values: Tensor = self.critic(inputs, chunk)
        return values.mean(0) if len(values) > 2 else values.amin(0)
