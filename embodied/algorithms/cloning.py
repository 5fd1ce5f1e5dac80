"""Behaviour cloning, shipping an exponential moving average of the weights."""

from dataclasses import dataclass

from torch import Tensor

from embodied.algorithms.base import Metrics
from embodied.algorithms.learner import Learner, averaging_rate, cosine_decay, frozen_copy
from embodied.data.replay import Chunks, Replay
from embodied.seeding import Random
from embodied.state import Composite
from embodied_envs.schema import CountOrZero, Positive, Rate, Size
from embodied_policies.actor import Denoiser


@dataclass(frozen=True)
class CloningConfig:
    steps: CountOrZero = 4000
    batch_size: Size = 256
    learning_rate: Positive = 1e-3
    tau: Rate = 0.005


def cloning_loss(actor: Denoiser, batch: Chunks, random: Random, weights: Tensor | None = None) -> Tensor:
    """The sampler's regression loss, over the actions that were executed. `weights` are (B,)."""
    chunk = actor.normalizer.action(batch.actions, batch.state)
    noise, time = random.normal(*chunk.shape), random.uniform(len(chunk))
    error = actor.sampler.cloning_error(chunk, actor.normalizer.state(batch.state), noise, time)
    counted = batch.executed if weights is None else batch.executed * weights[:, None]
    return (error.mean(2) * counted).sum() / counted.sum()


class Cloning(Composite):
    parts = ("learner", "random")
    values = ("updates",)

    def __init__(self, config: CloningConfig, actor: Denoiser, random: Random) -> None:
        self.config = config
        self.actor = actor
        self.average = frozen_copy(actor)
        self.learner = Learner(actor, self.average, config.learning_rate, max_norm=1.0)
        self.random = random
        self.updates = 0

    def update(self, demos: Replay, progress: float) -> Metrics:
        rows = demos.draw(self.config.batch_size, self.random)
        batch = demos.chunks(rows, self.actor.config.predicted, self.random.device)
        loss = cloning_loss(self.actor, batch, self.random)
        self.updates += 1
        tau = averaging_rate(self.config.tau, self.updates)
        norm = self.learner.step(loss, tau, cosine_decay(progress, floor=0.1))
        return {"loss": loss.detach(), "gradient_norm": norm}

    def policy(self) -> Denoiser:
        return frozen_copy(self.average)
