"""Refitting a reward model during training, after VICE with active queries (Singh et al. 2019).

The model itself stays as it was. A linear correction on its frozen features is added to its score, and fitted
by logistic regression to three kinds of frame: the examples that the model began with, the ends of episodes
that a labeller was asked about, and, if there is no labeller, the policy's own ends that look nothing like
success.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from embodied.buffers.mixer import DataMixer
from embodied.rewards.config import LearnedConfig
from embodied.rewards.examples import Labelled, example_features, fit_logistic, frame_labels
from embodied.rewards.learned import rejudged
from embodied.rewards.model import Clip, RewardModel, RewardModels
from embodied.rewards.relabelling import Relabeller
from embodied.utils.seeding import Random
from embodied.utils.state import State
from embodied_core.episode import Episode, Frames
from embodied_core.images import squared
from embodied_core.spec import Array

MOST_EXAMPLES = 10  # demonstrations that are embedded for a model that keeps no examples
LOGITS = 8.0  # between the mean scores of success and of its absence, before any correction
DECAY = 1e-4
RECENT = 100  # episodes whose ends are taken for the policy's own
EARLY = 0.4  # of a passed episode: until then it is certainly unfinished
UNLABELLED = 0.5  # the weight of the policy's own ends, if all are strange, beside the examples of success
LAST_QUESTION = 0.8  # of a run. The policy has the rest to learn from the answers
CANDIDATES = 40  # the latest episodes, whose pictures are kept to ask about
EXPLOITED, LEAST_PASSES = 0.5, 8  # the share of recent passes whose loss is reported, and of how many


class Examples(NamedTuple):
    """Checked frames, with the weight of each as an example of success, and of its absence."""

    scores: Array
    features: Array
    positive: Array
    negative: Array


class Question(NamedTuple):
    """An episode to label: its last frame, which task it was, and the task's own verdict if there is one."""

    picture: Array
    task: str
    true_success: bool | None


def first_examples(
    model: RewardModel[LearnedConfig], demos: Iterable[tuple[Frames, bool]], random: Random
) -> Examples | None:
    """Return the frames that a model was fitted on, or else those of `demos`, or else None."""
    if isinstance(model, Labelled):
        features, outcomes = model.examples, model.outcomes
    elif model.embed is not None and (shown := list(islice(demos, MOST_EXAMPLES))):
        side = model.config.image_size
        features = torch.stack([example_features(each, model.embed, side, random) for each, _ in shown])
        outcomes = torch.tensor([success for _, success in shown])
    else:
        return None
    if not outcomes.any():
        return None
    positive, negative = (each.flatten().numpy() * 1.0 for each in frame_labels(outcomes))
    scores = [score for own in features for score in model.curve(Clip.of_features(own)) or ()]
    return Examples(np.array(scores), features.flatten(0, 1).numpy(), positive, negative)


def with_undoing(model: RewardModel[LearnedConfig], examples: Examples, starts: Iterable[Array]) -> Examples:
    """Add the first frames of the demonstrations that undo a task, as examples of its success.

    They show what it leaves once the arm is back at its start, which its own demonstrations never do.
    """
    looks = (Clip([squared(frame, model.config.image_size)]) for frame in starts)
    if not (checks := [check for look in looks if (check := model.check(look)) is not None]):
        return examples
    scores, _, features = map(np.array, zip(*checks, strict=True))
    return _joined([examples, Examples(scores, features, np.ones(len(checks)), np.zeros(len(checks)))])


def correct(model: RewardModel[LearnedConfig], frames: Examples, first: Examples) -> None:
    """Add to a model's `correction`, so that its ratings best classify `frames`."""
    fitted = correction(model, frames, first)
    model.correction = fitted + model.correction if len(model.correction) else fitted


class Refitter(Relabeller):
    """Refits reward models on the policy's episodes, asking about those that matter most.

    Args:
        models: The models, whose `correction` it changes.
        examples: For each, what `first_examples` gave.
        buffer: As for `Relabeller`.
        steps: Likewise.
        gamma: The discount.
        ask: Returns whether an episode succeeded, or None if the labeller cannot tell.
        share: Is given the `corrections` whenever they change, for copies of the models elsewhere.
        warn: Shows a warning.

    Attributes:
        answers: Each episode that was asked about, with its `answer`.
        exploited: How many refits have rejected most of what had lately passed.
    """

    values = (*Relabeller.values, "answers", "exploited", "corrections", "first_corrections")

    def __init__(
        self,
        models: RewardModels,
        examples: Mapping[str, Examples],
        buffer: DataMixer | None,
        steps: int,
        gamma: float,
        ask: Callable[[Question], bool | None],
        share: Callable[[Mapping[str, Tensor]], None],
        warn: Callable[[str], None],
    ) -> None:
        super().__init__(buffer, steps)
        self._models, self._examples, self._gamma, self._ask, self._warn = models, examples, gamma, ask, warn
        self._config, self._share = next(iter(models.values())).config, share
        self.answers: list[State] = []
        self.exploited = 0
        self.first_corrections = self.corrections

    @property
    def corrections(self) -> dict[str, Tensor]:
        """Each model's `correction`."""
        return {task: model.correction for task, model in self._models.items()}

    @corrections.setter
    def corrections(self, corrections: Mapping[str, Tensor]) -> None:
        for task, correction in corrections.items():
            self._models[task].correction = correction
        self._share(corrections)

    def note(self, episode: Episode, from_log: bool) -> State | None:
        if episode.judged is None or not len(episode.judged["steps"]):
            return None
        if len(self.episodes) >= CANDIDATES:
            self.episodes[-CANDIDATES]["picture"] = None
        own = {key: value for key, value in episode.judged.items() if key != "ratings"}
        return own | {"truth": episode.true_success if self._config.labeller == "task" else None}

    def label(self, episode: State) -> tuple[Array, bool]:
        model = self._models[episode["task"]]
        return rejudged(model, episode, episode["length"], self._gamma, episode.get("answer"))

    def fit(self, progress: float) -> dict[str, float]:
        due = round(self._config.questions * min(progress / LAST_QUESTION, 1))
        while len(self.answers) < due and (episode := self._most_telling()) is not None:
            answer = self._ask(Question(episode["picture"], episode["task"], episode["truth"]))
            episode |= {"answer": answer, "picture": None}
            kept = "steps", "scores", "features", "length", "task", "answer"
            self.answers.append({key: episode[key] for key in kept})
        passed = [episode for episode in self.episodes[-CANDIDATES:] if episode["success"]]
        self.corrections = {task: self._refitted(task) for task in self._models}
        rejected = sum(not self.label(episode)[1] for episode in passed)
        if len(passed) >= LEAST_PASSES and rejected > EXPLOITED * len(passed):
            self.exploited += 1
            self._warn(
                f"The policy was exploiting the reward: {rejected} of the {len(passed)} episodes that it had "
                "lately passed fail now that it is refitted. They are relabelled. If this goes on, raise "
                "reward.questions, or move the camera nearer."
            )
        return {"answers": len(self.answers), "passed": len(passed), "rejected": rejected}

    def _most_telling(self) -> State | None:
        """Return, by turns, the passed episode least like any labelled one, and the nearest to the threshold.

        A policy that exploits a reward passes with ease, so doubt alone would never find it.
        """
        unasked = [each for each in self.episodes[-CANDIDATES:] if each["picture"] is not None]
        if len(self.answers) % 2 == 0 and (passed := [each for each in unasked if each["success"]]):
            return max(passed, key=self._novelty)
        return min(unasked, key=self._margin, default=None)

    def _novelty(self, episode: State) -> float:
        examples = self._examples[episode["task"]]
        asked = [each["features"][-1:] for each in self.answers if each["task"] == episode["task"]]
        known = np.concatenate([examples.features[examples.positive > 0], *asked])
        return float(_distances(episode["features"][-1:], known)[0])

    def _margin(self, episode: State) -> float:
        model = self._models[episode["task"]]
        return abs(float(model.ratings(episode["scores"], episode["features"])[-1]) - model.threshold)

    def _refitted(self, task: str) -> Tensor:
        model, first = self._models[task], self._examples[task]
        answered = [_answered(each) for each in self.answers if each["task"] == task]
        known = balanced([first, *answered])
        groups = [known]
        if own := [each for each in self.episodes[-RECENT:] if each["task"] == task]:
            groups.append(_strange_ends(own, first, known))
        model.correction = self.first_corrections[task]
        correct(model, _joined(groups), first)
        return model.correction


def correction(model: RewardModel[LearnedConfig], frames: Examples, first: Examples) -> Tensor:
    """Return what to add to a model's ratings, in their own units, so that they best classify `frames`."""
    rated = model.ratings(first.scores, first.features)
    gap = np.average(rated, weights=first.positive) - np.average(rated, weights=first.negative)
    temperature = max(abs(gap), rated.std(), 1e-6) / LOGITS
    offsets = torch.from_numpy(
        (model.ratings(frames.scores, frames.features) - model.threshold) / temperature
    )
    features = torch.from_numpy(frames.features).float()
    centre = features.mean(0)
    spread = (features - centre).square().mean().sqrt().clamp(min=1e-6)
    weights = torch.from_numpy(frames.positive + frames.negative).float()
    targets = torch.from_numpy(frames.positive > 0).float()
    line = fit_logistic((features - centre) / spread, targets, weights, DECAY, offsets=offsets.float())
    slope = line[:-1] / spread
    return float(temperature) * torch.cat([slope, line[-1:] - slope @ centre])


def _answered(episode: State) -> Examples:
    """Return an episode's frames as its answer labels them. The last counts for an example's ending."""
    last, early = episode["steps"] == episode["length"], episode["steps"] <= EARLY * episode["length"]
    positive = 5.0 * last * (episode["answer"] is True)
    negative = 1 + 15.0 * last if episode["answer"] is False else 1.0 * early
    return Examples(episode["scores"], episode["features"], positive, negative)


def _strange_ends(episodes: Sequence[State], first: Examples, known: Examples) -> Examples:
    """Return as negatives the episodes' ends that are further from any success than a usual negative is.

    VICE takes all of a policy's frames for negatives. With a few demonstrations, that only memorises them.
    """
    scores, features = (np.array([each[key][-1] for each in episodes]) for key in ("scores", "features"))
    successes = known.features[known.positive > 0]
    usual = np.median(_distances(first.features[first.negative > 0], successes))
    strange = _distances(features, successes) > usual
    return Examples(scores, features, np.zeros(len(scores)), strange * UNLABELLED / len(scores))


def _distances(features: Array, known: Array) -> Array:
    """Return how far each of some frames, (N, D), is from the nearest of those `known`."""
    return torch.cdist(torch.from_numpy(features).float(), torch.from_numpy(known).float()).amin(1).numpy()


def balanced(groups: Sequence[Examples]) -> Examples:
    """Join examples, and give success and its absence the same weight in all."""
    frames = _joined(groups)
    return frames._replace(
        positive=frames.positive / frames.positive.sum(), negative=frames.negative / frames.negative.sum()
    )


def _joined(groups: Sequence[Examples]) -> Examples:
    return Examples(*map(np.concatenate, zip(*groups, strict=True)))
