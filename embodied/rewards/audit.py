"""Auditing a reward model: its scores on episodes whose outcomes are known."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from embodied.rewards.classifier import Classifier
from embodied.rewards.config import ClassifierConfig, LearnedConfig
from embodied.rewards.model import PIXELS, Clip, RewardModel, evenly
from embodied.utils.seeding import Random
from embodied_core.episode import Frames
from embodied_core.spec import Array

FORMAT = 1
MOST_ABSTENTIONS = 0.2
LEAST_EPISODES = 5  # of successes, and of near misses
FALSE_POSITIVE_COST = 3.0  # in missed successes

Kind = Literal["success", "failure", "near miss"]


class Limits(NamedTuple):
    """The least AUROC and recall that a reward may have, and the most of each kind of failure it may pass."""

    auroc: float
    recall: float
    near_misses: float
    failures: float


FIXED = Limits(auroc=0.9, recall=0.7, near_misses=0.1, failures=0.1)
REFITTED = Limits(auroc=0.8, recall=0.0, near_misses=1.0, failures=0.5)  # training moves the boundary


@dataclass(frozen=True)
class Case:
    """One audited episode: how it really ended, and its score, which is None if the model abstained."""

    kind: Kind
    score: float | None
    picture: Array  # the one that earned the score


def judged(reward_model: RewardModel[LearnedConfig], kind: Kind, frames: Frames) -> Case:
    """Score a success at its end, and any other episode at its highest check, as training would be fooled."""
    config, length = reward_model.config, len(frames) - 1
    steps = evenly(length, config.looks)
    clip = Clip.of(frames, steps, config.image_size)
    checked = [length] if kind == "success" else evenly(length, config.checks)[1:]
    checks = {index: reward_model.check(clip.until(index + 1)) for index in map(steps.index, checked)}
    score, index = max(((c.rating, index) for index, c in checks.items() if c), default=(None, -1))
    return Case(kind, score, clip.frames[index])


def pixel_baseline(episodes: Sequence[tuple[Kind, Frames]], config: LearnedConfig, seed: int) -> list[Case]:
    """Score each half of the episodes with a raw-pixel classifier that was fitted on the other half.

    The classifier is shown successes and plain failures, and no near misses.
    """
    settings, cases = ClassifierConfig(model=PIXELS, image_size=config.image_size, checks=config.checks), []
    ordered = sorted(episodes, key=lambda episode: episode[0])
    for fitted, scored in ((ordered[::2], ordered[1::2]), (ordered[1::2], ordered[::2])):
        classifier, random = Classifier(settings), Random(seed, "baseline")
        for kind, frames in fitted:
            if kind != "near miss":
                classifier.add(frames, kind == "success", random)
        if classifier.outcomes.any():
            classifier.fit(random)
            cases += [judged(classifier, kind, frames) for kind, frames in scored]
    return cases


def auroc(good: Array, bad: Array) -> float | None:
    """Return the chance that a `good` score is above a `bad` one, with a tie counting half."""
    return float((np.sign(good[:, None] - bad).mean() + 1) / 2) if good.size and bad.size else None


def metrics(cases: Sequence[Case], threshold: float) -> dict[str, float | None]:
    """Return the AUROCs, and the share of each kind of episode that passes `threshold`."""

    def passing(scores: Array) -> float | None:
        return float((scores >= threshold).mean()) if scores.size else None

    good, failed, near = (_scores(cases, kind) for kind in ("success", "failure", "near miss"))
    return {
        "auroc": auroc(good, np.append(failed, near)),
        "near_miss_auroc": auroc(good, near),
        "true_positive_rate": passing(good),
        "failure_false_positive_rate": passing(failed),
        "near_miss_false_positive_rate": passing(near),
    }


def suggested_threshold(cases: Sequence[Case]) -> float | None:
    """Return the threshold that best trades recall against false positives, midway between two scores."""
    good, bad = _scores(cases, "success"), _scores(cases, "failure", "near miss")
    levels = np.unique(np.append(good, bad))
    if not good.size or not bad.size or len(levels) < 2:
        return None
    cuts = (levels[1:] + levels[:-1])[::-1, None] / 2
    return float(cuts[((good >= cuts).mean(1) - FALSE_POSITIVE_COST * (bad >= cuts).mean(1)).argmax(), 0])


def objections(cases: Sequence[Case], threshold: float, limits: Limits) -> list[str]:
    """List the reasons not to train on this reward at `threshold`. There are none if it can be trusted."""
    found, reasons = metrics(cases, threshold), []
    if (abstained := sum(case.score is None for case in cases)) > MOST_ABSTENTIONS * len(cases):
        reasons.append(f"it abstained on {abstained} of {len(cases)} episodes")
    if min(len(_scores(cases, "success")), len(_scores(cases, "near miss"))) < LEAST_EPISODES:
        reasons.append(f"it was scored on fewer than {LEAST_EPISODES} successes or near misses")
    allowed = {
        "auroc": (limits.auroc, 1, "it ranks a success above a failure only {:.0%} of the time"),
        "near_miss_false_positive_rate": (0, limits.near_misses, "it passes {:.0%} of near misses"),
        "failure_false_positive_rate": (0, limits.failures, "it passes {:.0%} of plain failures"),
        "true_positive_rate": (limits.recall, 1, "it sees only {:.0%} of successes"),
    }
    return reasons + [
        text.format(value)
        for key, (least, most, text) in allowed.items()
        if (value := found[key]) is not None and not least <= value <= most
    ]


def audit_of(
    task: str, reward_model: RewardModel[LearnedConfig], cases: Sequence[Case], baseline: Sequence[Case]
) -> dict[str, Any]:
    """Return the contents of audit.json, from the model's cases and the pixel baseline's."""
    limits = REFITTED if reward_model.config.refit and reward_model.embed is not None else FIXED
    reasons, suggested = objections(cases, reward_model.threshold, limits), suggested_threshold(cases)
    verdict = "This reward can be trusted, as far as these episodes show. A policy may still find others."
    if reasons:
        verdict = f"Do not train on this reward: {'; '.join(reasons)}."
        if suggested is not None and not objections(cases, suggested, limits):
            verdict += f" It would pass with reward.threshold={suggested:.6g}: audit that with another seed."
    elif flaws := objections(cases, reward_model.threshold, FIXED):
        verdict = f"This reward needs its refits, and reward.questions would help: {'; '.join(flaws)}."
    return {
        "format": FORMAT,
        "task": task,
        "reward": dataclasses.asdict(reward_model.config),
        "trusted": not reasons,
        "verdict": verdict,
        "threshold": reward_model.threshold,
        "suggested_threshold": suggested,
        **metrics(cases, reward_model.threshold),
        "abstentions": sum(case.score is None for case in cases),
        "pixel_baseline": metrics(baseline, Classifier.usual_threshold),
        "per_episode": [{"kind": case.kind, "score": case.score} for case in cases],
    }


def _scores(cases: Sequence[Case], *kinds: str) -> Array:
    return np.array([case.score for case in cases if case.kind in kinds and case.score is not None])
