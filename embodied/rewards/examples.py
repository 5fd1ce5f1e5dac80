"""Labelled episodes as frozen features. A fitted reward keeps them, so that it can be refitted with more."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from embodied.buffers.augmentation import shifted
from embodied.rewards.config import LabelledConfig
from embodied.rewards.model import Clip, RewardModel, patch_features
from embodied.utils.progress import Progress
from embodied.utils.seeding import Random
from embodied_core.episode import Frames
from embodied_core.errors import UserError

LOOKS = 12  # evenly from an episode's first picture to its last
ENDS = 4  # further pictures of the ending, each moved a little: successes are the scarce examples
ENDING = 0.06  # of an episode
SHIFT = 0.04
UNFINISHED = 0.65  # of a successful episode. What lies between that and its end could be either.

C = TypeVar("C", bound=LabelledConfig, covariant=True)


def example_steps(length: int) -> list[int]:
    """Return the `LOOKS` evenly spaced steps that stand for an episode of `length` steps."""
    return [round(step) for step in np.linspace(0, length, LOOKS)]


def ending_steps(length: int) -> list[int]:
    """Return `ENDS` steps from the end of an episode of `length` steps, the last first."""
    return [math.ceil(step) for step in np.linspace(length, (1 - ENDING) * length, ENDS)]


def example_features(frames: Frames, embed: Callable[[Tensor], Tensor], side: int, random: Random) -> Tensor:
    """Embed an episode's example frames, then randomly shifted frames of its ending: (LOOKS + ENDS, D)."""
    length = len(frames) - 1
    clip = Clip.of(frames, example_steps(length) + ending_steps(length), side)
    offsets = ((2 * random.uniform(ENDS, 2) - 1) * SHIFT * side).round().long()
    endings = torch.from_numpy(np.array(clip.frames[LOOKS:]))[:, None]
    clip.frames[LOOKS:] = shifted(endings, offsets, int(offsets.abs().max()))[:, 0].numpy()
    return clip.embedded(embed).half()


def frame_labels(outcomes: Tensor) -> tuple[Tensor, Tensor]:
    """Return which example frames show success and which do not, each (episodes, LOOKS + ENDS)."""
    look = torch.arange(LOOKS + ENDS)
    return outcomes[:, None] & (look >= LOOKS - 1), ~outcomes[:, None] | (look <= UNFINISHED * (LOOKS - 1))


class Labelled(RewardModel[C]):
    """A reward model that is fitted on frozen features of episodes labelled as success or failure."""

    embed: Callable[[Tensor], Tensor]
    examples: Tensor  # (episodes, LOOKS + ENDS, D)
    outcomes: Tensor  # (episodes,), bool
    centre: Tensor
    spread: Tensor

    def __init__(self, config: C) -> None:
        super().__init__(config)
        embed, self.size = patch_features(config.model, config.layer)
        self.embed = self.on_device(embed)
        self.register_buffer("examples", torch.zeros(0, LOOKS + ENDS, self.size, dtype=torch.float16))
        self.register_buffer("outcomes", torch.zeros(0, dtype=torch.bool))
        self.register_buffer("centre", torch.zeros(self.size))
        self.register_buffer("spread", torch.ones(()))

    def fit_episodes(
        self, episodes: Iterable[tuple[Frames, bool]], random: Random, progress: Progress
    ) -> None:
        for frames, success in episodes:
            self.add(frames, success, random)
        self.fit(random)
        if self.outcomes.all():
            progress.warn("The reward has seen no failure, so it may well take near misses for successes.")

    def add(self, frames: Frames, success: bool, random: Random) -> None:
        """Keep an episode's `example_features`, and its outcome."""
        features = example_features(frames, self.embed, self.config.image_size, random)
        self.examples, self.correction = torch.cat([self.examples, features[None]]), torch.zeros(0)
        self.outcomes = torch.cat([self.outcomes, torch.tensor([success])])
        self.labelled = len(self.outcomes)

    @abstractmethod
    def fit(self, random: Random) -> None:
        """Fit the model to all the examples that were added."""

    def standardized(self) -> Tensor:
        """Fit the features' mean and scale, and return the standardised examples, in their own shape."""
        if not self.outcomes.any():
            raise UserError(f"reward={self.config.name} needs a successful episode, and has none to fit on.")
        examples = self.examples.float()
        self.centre = examples.mean((0, 1))
        self.spread = (examples - self.centre).square().mean().sqrt().clamp(min=1e-6)
        return (examples - self.centre) / self.spread

    def features(self, clip: Clip, first: int) -> Tensor:
        """Return the standardised features of the clip's frames from index `first` on: (frames, D)."""
        return (clip.embedded(self.embed, first) - self.centre) / self.spread


def fit_logistic(
    inputs: Tensor,
    targets: Tensor,
    weights: Tensor,
    decay: float,
    biased: bool = True,
    offsets: Tensor | float = 0.0,
) -> Tensor:
    """Fit an L2-regularised logistic regression with L-BFGS.

    Args:
        inputs: (N, D), with entries near 1 in size.
        targets: (N,), each 0 or 1.
        weights: (N,), how much each example counts.
        decay: the weight of the L2 penalty.
        biased: whether to fit a bias, which otherwise stays 0.
        offsets: (N,), logits that the fit adds to.

    Returns:
        The coefficients, (D + 1,), with the bias last.
    """
    scaled = inputs / inputs.shape[1] ** 0.5
    line = torch.zeros(inputs.shape[1] + 1, requires_grad=True)
    optimizer = torch.optim.LBFGS([line], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = scaled @ line[:-1] + biased * line[-1] + offsets
        errors = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        total = errors @ weights / weights.sum() + decay * line[:-1].square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    return torch.cat([line[:-1] / inputs.shape[1] ** 0.5, line[-1:]]).detach()
