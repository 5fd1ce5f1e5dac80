"""Behaviour cloning. What it ships is an exponential moving average (EMA) of the weights."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

from torch import Tensor

from embodied.buffers.augmentation import augmented, with_pose_noise
from embodied.buffers.batch import Batch, DataSource
from embodied.buffers.hindsight import TO_GO
from embodied.utils.optim import TrainState, cosine_decay, ema_rate, frozen_copy
from embodied.utils.seeding import Random
from embodied.utils.state import Composite
from embodied_core.language import INSTRUCTION
from embodied_core.settings import CountOrZero, Fraction, NonNegative, Positive, Range, Rate, Size
from embodied_policies.actor import Actor
from embodied_policies.encoders.images import ImageEncoder
from embodied_policies.observations import VISION, Observations

UNTOLD = 0.1  # the share of steps that are cloned with no instruction, by a policy that may be given none


@dataclass(frozen=True)
class CloningConfig:
    """The settings of behaviour cloning."""

    steps: CountOrZero = 4000
    """Gradient steps of behaviour cloning."""
    batch_size: Size = 256
    """Steps in each update."""
    image_batch: Size = 32
    """The batch size when an image encoder learns from pixels."""
    shift: Annotated[float, Range(0, 0.5)] = 0.06
    """The largest random shift of an image, as a share of its side."""
    jitter: Fraction = 0.1
    """The largest random change in the contrast and brightness of each of an image's colours."""
    pose_noise: NonNegative = 0.0
    """Noise on joints and on poses' x, y and yaw, in standard deviations. OGPO's cloning loss has it too."""
    hindsight: NonNegative = 1.0
    """The weight of the image encoder's side loss: usually, to predict how far the tool still had to go."""
    learning_rate: Positive = 1e-3
    """The learning rate, which decays by a cosine to a tenth."""
    tau: Rate = 0.005
    """The rate of the EMA that becomes the clone."""

    def augment(self, batch: Batch, random: Random, encoder: ImageEncoder | None = None) -> Batch:
        """Augment the poses, and any frames for `encoder`. A frozen trunk's stored features cannot be."""
        cameras = encoder.cameras if encoder is not None and encoder.trunk is None else []
        obs = augmented(batch.obs, cameras, random, self.shift, self.jitter)
        return batch._replace(obs=with_pose_noise(obs, random, self.pose_noise))


def with_cloning_noise(batch: Batch, random: Random) -> Batch:
    """Add the extras that `cloning_loss` needs: `noise` for each action, and a denoising `time`."""
    return batch.with_extras(noise=random.normal(*batch.action.shape), time=random.uniform(batch.size))


def cloning_loss(actor: Actor, batch: Batch, weights: Tensor | None = None) -> Tensor:
    """Return the actor's loss on the actions that were executed, with any `weights`, (B,), for the rows."""
    actions = actor.normalizer.normalize_actions(batch.action, batch.obs)
    mask = batch.mask if weights is None else batch.mask * weights[:, None]
    noise, time = batch.extras["noise"], batch.extras["time"]
    return actor.cloning_loss(actor.encode(batch.obs), actions, mask, noise, time)


def hindsight_loss(obs: Observations, cameras: int) -> Tensor:
    """Return the squared error between each camera's first features and the labels, where there are any.

    The features themselves are the prediction, so the policy reads it directly.
    """
    features = obs[VISION][:, -1].unflatten(1, (cameras, -1))
    labels = obs[TO_GO][..., : features.shape[2] // 2]
    known = labels.isfinite()
    errors = (features[..., : labels.shape[2]] - labels.nan_to_num()).square() * known
    loss: Tensor = errors.sum() / (cameras * known.sum()).clamp(min=1)
    return loss


class CloningBatch(NamedTuple):
    """One update's data, with its factor on the learning rate and the rate of the EMA."""

    steps: Batch
    rate_factor: float
    ema_rate: float


class Cloning(Composite):
    """Trains `actor`, with any image encoder, to predict the actions of a `DataSource`."""

    parts = ("actor_state", "random")
    values = ("updates",)
    stored_names: ClassVar = {"actor_state": "learner"}

    def __init__(self, config: CloningConfig, actor: Actor, random: Random) -> None:
        self.config = config
        self.actor = actor
        self.ema = frozen_copy(actor)
        self.actor_state = TrainState(actor, config.learning_rate, max_norm=1.0, target=self.ema)
        self.random = random
        self.updates = 0

    def sample(self, source: DataSource, progress: float) -> CloningBatch:
        """Draw the next update's batch, augmentation and noise. `progress` goes from 0 to 1."""
        encoder, horizon = self.actor.image_encoder, self.actor.config.predicted
        from_pixels = encoder is not None and encoder.trunk is None
        count = self.config.image_batch if from_pixels else self.config.batch_size
        batch = self.config.augment(source.sample(count, self.random, horizon), self.random, encoder)
        if self.actor.language is not None and self.actor.language.manifest.optional:
            told = self.random.uniform(batch.size, 1, 1) >= UNTOLD
            batch = batch._replace(obs=batch.obs | {INSTRUCTION: told * batch.obs[INSTRUCTION]})
        self.updates += 1
        rates = cosine_decay(progress, floor=0.1), ema_rate(self.config.tau, self.updates)
        return CloningBatch(with_cloning_noise(batch, self.random), *rates)

    def update(self, batch: CloningBatch) -> dict[str, Tensor]:
        """Take one gradient step, and move the EMA."""
        steps, encoder = batch.steps, self.actor.image_encoder
        if encoder is not None:
            steps = steps._replace(obs=steps.obs | {VISION: encoder(steps.obs)})
        total = loss = cloning_loss(self.actor, steps)
        metrics = {"loss": loss.detach()}
        if encoder is not None and steps.obs[TO_GO].numel():
            side_loss = hindsight_loss(steps.obs, len(encoder.cameras))
            total, metrics["hindsight_loss"] = loss + self.config.hindsight * side_loss, side_loss.detach()
        norm = self.actor_state.minimize(total, batch.rate_factor)
        self.actor_state.update_target(batch.ema_rate)
        return metrics | {"gradient_norm": norm}

    def policy(self) -> Actor:
        """Return a copy of the EMA."""
        return frozen_copy(self.ema)
