"""A success classifier on frozen features, as in SERL (Luo et al. 2024) and RoboFuME (Yang et al. 2024)."""

import torch
from torch import Tensor

from embodied.rewards.config import ClassifierConfig
from embodied.rewards.examples import Labelled, fit_logistic, frame_labels
from embodied.rewards.model import Clip
from embodied.utils.seeding import Random

DECAY = 1e-5


class Classifier(Labelled[ClassifierConfig]):
    """A logistic regression on frozen image features, whose score is the probability of success."""

    usual_threshold = 0.8  # high, since a policy will find a false positive and stay there
    line: Tensor

    def __init__(self, config: ClassifierConfig) -> None:
        super().__init__(config)
        self.register_buffer("line", torch.zeros(self.size + 1))

    def fit(self, random: Random) -> None:
        """Fit with successes' last frames as positives, and their early frames and failures as negatives."""
        features, (positive, negative) = self.standardized(), frame_labels(self.outcomes)
        weights = positive / positive.sum() + negative / negative.sum()
        self.line = fit_logistic(features.flatten(0, 1), positive.flatten().float(), weights.flatten(), DECAY)

    def score(self, clip: Clip) -> float:
        """Return the probability that the clip's last frame shows success."""
        return float((self.features(clip, -1)[0] @ self.line[:-1] + self.line[-1]).sigmoid())
