"""An image encoder that goes on learning during finetuning, beside any method that allows it.

A convolution costs far more than the rest of an update. So the method learns from stored features, as quickly
as it would from states, while a copy of the encoder learns from stored frames. Now and then that copy's EMA
replaces the encoder that acts, and all the features are computed again. The copy learns through the method's
own actor and critic, which keeps the new features meaning to them what the old ones did.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, cast

import torch

from embodied.algorithms.base import Algorithm, Buffer, BufferInputs, Clock, Metrics
from embodied.algorithms.cloning import cloning_loss, hindsight_loss, with_cloning_noise
from embodied.algorithms.off_policy import OffPolicyAlgorithm
from embodied.buffers.batch import Batch, Trajectory
from embodied.buffers.frame_replay import FrameReplay
from embodied.buffers.hindsight import TO_GO
from embodied.buffers.mixer import DataMixer
from embodied.buffers.replay import Layout, ReplayBuffer
from embodied.utils.optim import TrainState, cosine_decay, frozen_copy
from embodied.utils.seeding import Random
from embodied.utils.state import Composite, State
from embodied_core.episode import Episode
from embodied_core.settings import NonNegative, Positive, Range
from embodied_policies.actor import Actor
from embodied_policies.encoders.images import ImageEncoder
from embodied_policies.heads import unwrapped
from embodied_policies.observations import VISION

ROUND = 16  # updates for each copy of the actor that they go through
EMA_RATE = 0.03
SUCCESS_WINDOW = 20_000  # steps, beside a method that has no replay buffer of its own
LAST_CHANGE = 0.9  # of a run. The actor has the rest to settle on the final features


@dataclass(frozen=True)
class EncoderConfig:
    """How the image encoder learns during finetuning. Its batch, augmentation and side loss are `bc.`'s."""

    learns: bool = True
    """Whether it does, with OGPO, RLPD, EXPO and the residual methods. Otherwise it stays as cloned."""
    steps_per_update: Annotated[float, Range(0.01, 10**6)] = 8.0
    """Env steps for each of its updates."""
    learning_rate: Positive = 5e-4
    """Its learning rate, which decays by a cosine to a tenth."""
    critic_weight: NonNegative = 1.0
    """The weight of a Q function's loss beside that of cloning successes, unless it is privileged."""
    memory: Annotated[float, Range(0, 1024)] = 1.0
    """The GiB of frames that stay in memory, in cloning too. Any more are read from the run's folder."""


class EncoderBatch(NamedTuple):
    """One update's data, with augmented frames: any steps worth cloning, and any for the critic."""

    successes: Batch | None
    transitions: Batch | None


class EncoderLearning(Composite):
    """Trains the encoder of an algorithm that `keeps_frames`.

    Args:
        config: Its settings.
        algorithm: The method.
        frames: The frames, which begin with the demonstrations'.
        buffer: The method's, from which steps are drawn. Beside an on-policy method, they are kept here.
        inputs: What that buffer was built from.
        random: A stream of its own.
    """

    parts: tuple[str, ...] = ("encoder_state", "frames", "random")
    values = ("updates", "changed_at")

    def __init__(
        self,
        config: EncoderConfig,
        algorithm: Algorithm,
        frames: FrameReplay,
        buffer: Buffer,
        inputs: BufferInputs,
        random: Random,
    ) -> None:
        self.config, self.frames, self.random = config, frames, random
        self.replay = buffer if isinstance(buffer, DataMixer) else _own_replay(algorithm, inputs)
        self._algorithm, self._cloning = algorithm, algorithm.context.cloning
        self._acting = cast(ImageEncoder, algorithm.observer.encoder)
        self.encoder, self.ema = frozen_copy(self._acting), frozen_copy(self._acting)
        self.encoder_state = TrainState(self.encoder, config.learning_rate, 1.0, self.ema)
        self.updates = self.changed_at = 0
        self._owns_replay = self.replay is not buffer
        if self._owns_replay:
            self.parts += ("replay",)
        asks_critic = config.critic_weight and algorithm.context.privileged is None
        self._critic = None
        if asks_critic and isinstance(algorithm, OffPolicyAlgorithm) and algorithm.dynamics is None:
            self._critic = algorithm

    def remember(self, episode: Episode) -> Episode:
        """Store a training episode's frames, and return it as the method's buffer takes it."""
        episode = self.frames.add(episode)
        if self._owns_replay:
            self.replay.add(Trajectory(episode))
        return episode

    def is_due(self, clock: Clock) -> bool:
        """Say whether to `learn` before taking more env steps."""
        owed = min(clock.step, LAST_CHANGE * clock.total) / self.config.steps_per_update - self.updates
        return owed >= ROUND and len(self.replay.replay) > 0

    def learn(self, clock: Clock) -> list[Metrics]:
        """Take a round of updates. Change the acting encoder once it has been worth encoding replay again."""
        actor, metrics = unwrapped(self._algorithm.policy()), []
        rate_factor = cosine_decay(min(clock.progress / LAST_CHANGE, 1), floor=0.1)
        for _ in range(ROUND):
            batch = self.sample(actor.config.predicted)
            if batch.successes is not None or batch.transitions is not None:
                metrics.append(self.update(batch, actor, rate_factor))
        self.updates += ROUND
        seen = (self.updates - self.changed_at) * self._cloning.image_batch
        is_last = (self.updates + ROUND) * self.config.steps_per_update > LAST_CHANGE * clock.total
        if seen >= len(self.frames.store) or is_last:
            self._acting.load_state_dict(self.ema.state_dict())
            self.frames.encode_again()
            self.frames.write_into([self.replay.replay, self.replay.demos])
            self.changed_at = self.updates
        return metrics

    def sample(self, horizon: int) -> EncoderBatch:
        """Draw one update's frames. Once the critic has begun to learn, a quarter are for it."""
        count, transitions = self._cloning.image_batch, None
        if self._critic is not None and self._critic.updates:
            for_critic = max(count // 4, 1)
            drawn = self._critic.sample_critic(self.replay, self.random, self._critic.config.mix, for_critic)
            transitions, count = self._with_frames(drawn), max(count - for_critic, 1)
        good = self.replay.sample_successes(count, self.random, horizon)
        return EncoderBatch(good and with_cloning_noise(self._with_frames(good), self.random), transitions)

    def update(self, batch: EncoderBatch, actor: Actor, rate_factor: float) -> Metrics:
        """Take one gradient step on the encoder alone, through `actor` and the method's critic."""
        losses, total = {}, torch.zeros((), device=self.random.device)
        if (steps := batch.successes) is not None:
            steps = steps._replace(obs=steps.obs | {VISION: self.encoder(steps.obs)})
            losses["encoder_bc_loss"] = cloning_loss(actor, steps)
            total = total + losses["encoder_bc_loss"]
            if steps.obs[TO_GO].numel():
                losses["hindsight_loss"] = hindsight_loss(steps.obs, len(self.encoder.cameras))
                total = total + self._cloning.hindsight * losses["hindsight_loss"]
        if (steps := batch.transitions) is not None and self._critic is not None:
            steps = steps._replace(obs=steps.obs | {VISION: self.encoder(steps.obs)})
            losses["encoder_critic_loss"] = self._critic.relative_td_error(steps)
            total = total + self.config.critic_weight * losses["encoder_critic_loss"]
        self.encoder_state.minimize(total, rate_factor)
        self.encoder_state.update_target(EMA_RATE)
        return {name: loss.detach() for name, loss in losses.items()}

    def _with_frames(self, batch: Batch) -> Batch:
        return self._cloning.augment(self.frames.with_frames(batch), self.random, self.encoder)

    def load_state_dict(self, state: State, /) -> None:
        super().load_state_dict(state)
        self.frames.write_into([self.replay.demos])  # which the checkpoint need not hold


def _own_replay(algorithm: Algorithm, inputs: BufferInputs) -> DataMixer:
    observer = algorithm.observer
    layout = Layout(observer.spec, observer.history, stride=observer.stride, device=algorithm.random.device)
    recent = ReplayBuffer(layout, 5 * SUCCESS_WINDOW)
    return DataMixer(recent, ReplayBuffer.of(layout, inputs.demos()), 1.0, SUCCESS_WINDOW)
