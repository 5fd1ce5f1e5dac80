"""Relabelling a dataset with a reward model's scores and successes."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from embodied.rewards.config import LearnedConfig
from embodied.rewards.model import Clip, RewardModel, evenly
from embodied_core.episode import Episode
from embodied_core.errors import UserError
from embodied_core.spec import Array

FORMAT = 1


def order_correlation(scores: Sequence[float]) -> float | None:
    """Return Spearman's correlation of the scores with time, as GVL does, or None if they are all equal."""
    from scipy.stats import spearmanr  # here, to keep --help quick

    return float(spearmanr(scores, range(len(scores))).statistic) if len(set(scores)) > 1 else None


def label(
    reward_model: RewardModel[LearnedConfig],
    episodes: Sequence[Episode],
    filmed: Iterable[Episode],
    least: dict[str, float | None],
    done: Callable[[int], None],
) -> tuple[list[Episode], list[dict[str, Any]]]:
    """Relabel episodes, and filter them.

    Each step's reward is the score, from 0 to 1. For a model that only detects success, it is 0 or 1. An
    episode on which the model abstains is left out, since any reward for it would be made up.

    Args:
        reward_model: the reward model.
        episodes: the episodes to relabel.
        filmed: the same episodes, with frames from the model's camera.
        least: the lowest `score` and `order_correlation` to keep. None is no bound.
        done: called with the number of episodes done.

    Returns:
        The episodes that are kept, and a row of labels.json for every episode.
    """
    config, detects, notes = reward_model.config, reward_model.guides == "not", []
    kept: list[Episode] = []
    for index, (episode, seen) in enumerate(zip(episodes, filmed, strict=True)):
        if len(seen) != len(episode):
            raise UserError(f"Episode {index} ends otherwise when replayed, so it is not from this task.")
        steps = evenly(len(episode), config.looks)
        clip = Clip.of(seen.images[config.camera or ""], steps, config.image_size)
        curve = reward_model.curve(clip)
        note: dict[str, Any] = dict.fromkeys(("score", "order_correlation", "success")) | {"kept_as": None}
        if curve is not None:
            ratings = [reward_model.rated(each, clip.until(at + 1)).rating for at, each in enumerate(curve)]
            success, curve = ratings[-1] >= reward_model.threshold, ratings if detects else curve
            note |= {
                "score": curve[-1],
                "order_correlation": order_correlation(curve[1:]),
                "success": success,
            }
            rewards: Array = np.interp(np.arange(1, len(episode) + 1), steps, curve)
            rewards = rewards >= reward_model.threshold if detects else rewards
            if all(
                bound is None or (note[key] is not None and note[key] >= bound)
                for key, bound in least.items()
            ):
                note["kept_as"] = len(kept)
                kept.append(
                    dataclasses.replace(
                        episode, rewards=rewards.astype(np.float32), success=success, terminated=success
                    )
                )
        notes.append({"episode": index, "steps": steps, "scores": curve, **note})
        done(index + 1)
    return kept, notes
