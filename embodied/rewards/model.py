"""The base class of reward models, which score an episode's frames so far."""

import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar, Generic, Literal, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from embodied.rewards.config import LearnedConfig
from embodied.utils.devices import CPU
from embodied.utils.progress import Progress
from embodied.utils.seeding import Random
from embodied_core.episode import Frames
from embodied_core.images import squared
from embodied_core.spec import Array
from embodied_policies.encoders.pretrained import image_model

PIXELS, PIXELS_SIDE = "pixels", 32  # the "model" that is no model: the baseline that any other must beat

C = TypeVar("C", bound=LearnedConfig, covariant=True)


class Cost(NamedTuple):
    """The inference time and the abstentions of a reward model, in one process."""

    seconds: float = 0.0
    abstentions: int = 0

    def plus(self, other: "Cost") -> "Cost":
        """Return the sum of two costs."""
        return Cost(self.seconds + other.seconds, self.abstentions + other.abstentions)


class Check(NamedTuple):
    """What a reward model makes of one frame.

    Attributes:
        score: The model's own score, which also shapes the reward.
        rating: That score with the model's `correction`. At or above the threshold, it is a success.
        features: The frame's frozen features, float16 (D,), from which it can be rated again.
    """

    score: float
    rating: float
    features: Array


class Clip:
    """An episode's frames in time order, from its first. Each is embedded at most once, when it is needed."""

    def __init__(self, frames: Sequence[Array], embedded: dict[int, Tensor] | None = None) -> None:
        self.frames = list(frames)
        self._embedded = {} if embedded is None else embedded

    @staticmethod
    def of_features(features: Tensor) -> "Clip":
        """Make a clip of frames that are known only by their embeddings, (frames, D)."""
        return Clip([np.zeros(0)] * len(features), dict(enumerate(features.float())))

    @staticmethod
    def of(frames: Frames, steps: Sequence[int], side: int) -> "Clip":
        """Take the frames at `steps`, each made a square of `side` pixels."""
        return Clip([squared(frames[step], side) for step in steps])

    def until(self, count: int) -> "Clip":
        """Return the first `count` frames, as a clip that shares this one's embeddings."""
        return Clip(self.frames[:count], self._embedded)

    @torch.no_grad()
    def embedded(self, embed: Callable[[Tensor], Tensor], first: int = 0) -> Tensor:
        """Embed the frames from index `first` on: (frames, D). One at a time, so no batch alters a result."""
        wanted = range(len(self.frames))[first:]
        for index in set(wanted) - self._embedded.keys():
            self._embedded[index] = embed(torch.from_numpy(np.array(self.frames[index]))[None])[0]
        return torch.stack([self._embedded[index] for index in wanted])


class RewardModel(nn.Module, ABC, Generic[C]):
    """A reward model. A score at or above `threshold` is a success. Its state dict is all that was fitted.

    Attributes:
        embed: Gives the frozen features, (N, D), of uint8 images. Without it, a run cannot refit the model.
        correction: What training has added to the score: a weight for each feature, then a bias. Or empty.
    """

    # How scores short of success enter the reward: not at all, as a potential, or as a step's lower cost.
    guides: Literal["not", "potential", "cost"] = "not"
    usual_threshold: ClassVar[float] = 0.9
    embed: Callable[[Tensor], Tensor] | None = None
    correction: Tensor

    def __init__(self, config: C) -> None:
        super().__init__()
        self.config = config
        self.threshold = self.usual_threshold if config.threshold is None else config.threshold
        self.labelled = 0  # episodes whose outcomes it was told
        self.cost = Cost()
        self.device = CPU  # where its frozen image model runs. What is fitted is small, and stays on the CPU
        self.register_buffer("correction", torch.zeros(0))

    def on_device(self, embed: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        """Return a function that gives `embed` its images on `device`, and brings the features back."""
        return lambda images: embed(images.to(self.device)).cpu()

    @abstractmethod
    def score(self, clip: Clip) -> float | None:
        """Score the last of `clip.frames`, which are uint8 (side, side, 3), or return None to abstain."""

    def fit_episodes(
        self, episodes: Iterable[tuple[Frames, bool]], random: Random, progress: Progress
    ) -> None:
        """Fit the model, if its config `fits`. Keep what is fitted in parameters or buffers.

        Args:
            episodes: Each episode's frames from the reward's camera, and whether it succeeded. In simulation,
                only some steps are drawn: the first, the last and a few between.
            random: The only stream to draw from.
            progress: For messages and warnings.
        """

    def verdict(self, clip: Clip) -> float | None:
        """Call `score`, and add its time and any abstention to `cost`."""
        began, score = time.monotonic(), self.score(clip)
        self.cost = self.cost.plus(Cost(time.monotonic() - began, score is None))
        return score

    def check(self, clip: Clip) -> Check | None:
        """Score and rate the clip's last frame, or return None if the model abstains."""
        return None if (score := self.verdict(clip)) is None else self.rated(score, clip)

    def rated(self, score: float, clip: Clip) -> Check:
        """Return the check of a clip's last frame, given its score."""
        features = np.zeros(0) if self.embed is None else clip.embedded(self.embed, -1)[0].numpy()
        features = features.astype(np.float16)
        return Check(score, float(self.ratings(np.array([score]), features[None])[0]), features)

    def ratings(self, scores: Array, features: Array) -> Array:
        """Add the `correction` to the scores, (N,), of frames with these features, (N, D)."""
        if not len(line := self.correction.numpy()) or not len(scores):
            return scores
        return np.asarray(scores + features.astype(np.float32) @ line[:-1] + line[-1])

    def curve(self, clip: Clip) -> list[float] | None:
        """Return the score at every frame, or None if the model abstains on any."""
        scores = [self.score(clip.until(count + 1)) for count in range(len(clip.frames))]
        return None if None in scores else [score for score in scores if score is not None]

    def restored(self, tensors: dict[str, Tensor]) -> Self:
        """Load fitted tensors, and freeze the model. Buffers are replaced, as their sizes follow the data."""
        tensors = {"correction": torch.zeros(0)} | tensors  # which format 1 lacks
        for name, _ in list(self.named_buffers(recurse=False)):
            setattr(self, name, tensors[name])
        self.load_state_dict(tensors)
        return self.requires_grad_(False)


RewardModels: TypeAlias = Mapping[str, RewardModel[LearnedConfig]]
"""A run's reward model for each of its tasks, by name. A single task's has the empty name."""


def patch_features(model: str, layer: int | None = None) -> tuple[Callable[[Tensor], Tensor], int]:
    """Return a frozen function from uint8 images (N, side, side, 3) to features (N, D), and D."""
    if model != PIXELS:
        frozen = image_model(model)
        if layer is None:
            return frozen.patches, frozen.size
        return functools.partial(frozen.extremes, layer=layer), 2 * frozen.width

    def pixels(images: Tensor) -> Tensor:
        return nn.functional.adaptive_avg_pool2d(images.permute(0, 3, 1, 2) / 255, PIXELS_SIDE).flatten(1)

    return pixels, 3 * PIXELS_SIDE**2


def evenly(length: int, looks: int) -> list[int]:
    """Return step 0 and `looks` evenly spaced steps that end at `length`, or fewer in a short episode."""
    return sorted({-(-length * look // looks) for look in range(looks + 1)})
