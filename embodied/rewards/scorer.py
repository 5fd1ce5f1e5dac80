"""What every learned reward is: a score for how an episode's pictures stand so far."""

import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from embodied.rewards.config import LearnedConfig
from embodied_envs.episode import Frames
from embodied_envs.images import squared
from embodied_envs.spec import Array
from embodied_policies.pretrained import image_model

PIXELS, PIXELS_SIDE = "pixels", 32  # the "model" that is no model: the baseline that any other must beat

C = TypeVar("C", bound=LearnedConfig, covariant=True)


class Cost(NamedTuple):
    """Of a scorer's verdicts, in one process."""

    seconds: float = 0.0
    abstentions: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.abstentions + other.abstentions)


class Clip:
    """Pictures in time order, from an episode's first. Each is embedded at most once, and only if needed."""

    def __init__(self, frames: Sequence[Array], embedded: dict[int, Tensor] | None = None) -> None:
        self.frames = list(frames)
        self._embedded = {} if embedded is None else embedded

    @staticmethod
    def of(frames: Frames, steps: Sequence[int], side: int) -> "Clip":
        return Clip([squared(frames[step], side) for step in steps])

    def until(self, count: int) -> "Clip":
        return Clip(self.frames[:count], self._embedded)

    @torch.no_grad()
    def embedded(self, embed: Callable[[Tensor], Tensor], first: int = 0) -> Tensor:
        """From picture `first` on. One at a time, so that a result never depends on its batch."""
        wanted = range(len(self.frames))[first:]
        for index in set(wanted) - self._embedded.keys():
            self._embedded[index] = embed(torch.from_numpy(np.array(self.frames[index]))[None])[0]
        return torch.stack([self._embedded[index] for index in wanted])


class Scorer(nn.Module, ABC, Generic[C]):
    """Its state dict is all that was fitted. A score at or above `threshold` is a success."""

    # How scores short of success enter the reward: not at all, as a potential, or as a step's lower cost.
    guides: Literal["not", "potential", "cost"] = "not"
    usual_threshold: ClassVar[float] = 0.9

    def __init__(self, config: C) -> None:
        super().__init__()
        self.config = config
        self.threshold = self.usual_threshold if config.threshold is None else config.threshold
        self.labelled = 0  # episodes whose outcomes it was told
        self.cost = Cost()

    @abstractmethod
    def score(self, clip: Clip) -> float | None:
        """Of the last picture. None is an abstention."""

    def verdict(self, clip: Clip) -> float | None:
        """`score`, counted in `cost`."""
        began, score = time.monotonic(), self.score(clip)
        self.cost = self.cost.plus(Cost(time.monotonic() - began, score is None))
        return score

    def curve(self, clip: Clip) -> list[float] | None:
        """The score at every picture."""
        scores = [self.score(clip.until(count + 1)) for count in range(len(clip.frames))]
        return None if None in scores else [score for score in scores if score is not None]

    def restored(self, tensors: dict[str, Tensor]) -> Self:
        """Buffers take their sizes from the data, so they are replaced and not filled."""
        for name, _ in list(self.named_buffers(recurse=False)):
            setattr(self, name, tensors[name])
        self.load_state_dict(tensors)
        return self.requires_grad_(False)


def patch_features(model: str, layer: int | None = None) -> tuple[Callable[[Tensor], Tensor], int]:
    """A frozen function of uint8 images, (N, side, side, 3), and the size of what it gives."""
    if model != PIXELS:
        frozen = image_model(model)
        if layer is None:
            return frozen.patches, frozen.size
        return functools.partial(frozen.extremes, layer=layer), 2 * frozen.width

    def pixels(images: Tensor) -> Tensor:
        return nn.functional.adaptive_avg_pool2d(images.permute(0, 3, 1, 2) / 255, PIXELS_SIDE).flatten(1)

    return pixels, 3 * PIXELS_SIDE**2


def evenly(length: int, looks: int) -> list[int]:
    """Step 0, and `looks` steps that end with the last. There are fewer if the episode is shorter."""
    return sorted({-(-length * look // looks) for look in range(looks + 1)})
