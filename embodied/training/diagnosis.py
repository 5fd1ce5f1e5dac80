"""Noticing from a run's log that it is not learning, and saying what to try."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, TypeAlias

from embodied.rollout.evidence import Tally, is_clearly_better

Rows: TypeAlias = Sequence[Mapping[str, Any]]

LEAST_EPISODES = 30  # of training, before anything is said of them
PATIENCE = 0.35  # the share of a run after which no gain is a stall
LEAST_STEPS = 15_000  # before that, unless the run ends: the first 10,000 often bring no gain
GOOD = 0.85  # a success rate at which there is little left to gain
CLIPPED, AGREED = 0.5, 0.1  # the most `clipped_fraction`, and the least `used_fraction`, that are healthy


def success_rate(row: Mapping[str, Any]) -> float | None:
    """Return a row's success rate as the learner knows it: by the learned reward, if there is one."""
    rate: float | None = row.get("judged_success_rate", row.get("success_rate"))
    return rate


def validation_tally(row: Mapping[str, Any]) -> Tally:
    """Return the successes of a validation row."""
    return Tally(round((success_rate(row) or 0.0) * row["episodes"]), row["episodes"])


def diagnose(rows: Rows, total_steps: int) -> str | None:
    """Return what is going wrong and what to try, or None if the log so far shows nothing of the kind."""
    training = [row for row in rows if row["stage"] == "train" and success_rate(row) is not None]
    validations = [row for row in rows if row["stage"] == "validation" and success_rate(row) is not None]
    if not training or not validations or training[-1]["step"] < LEAST_EPISODES * training[-1]["mean_length"]:
        return None
    tallies, rates = list(map(validation_tally, validations)), [success_rate(row) or 0.0 for row in training]
    if not any(rates):
        return _never_succeeds(tallies)
    best = max(tallies, key=lambda tally: tally.mean)
    if best.mean - tallies[-1].mean > 0.25 and is_clearly_better(best, tallies[-1]):
        return (
            f"The policy is getting worse: validation fell from {best.successes / best.episodes:.0%} to "
            f"{tallies[-1].successes / tallies[-1].episodes:.0%}. {_likely_cause(training)}"
        )
    third = max(len(rates) // 3, 1)
    gained = is_clearly_better(best, tallies[0]) or fmean(rates[-third:]) > fmean(rates[:third]) + 0.1
    patience = max(PATIENCE * total_steps, min(LEAST_STEPS, total_steps))
    if validations[-1]["step"] >= patience and not gained and best.mean < GOOD:
        return f"The policy is no better than it was at the start. {_likely_cause(training)}"
    return None


def _never_succeeds(validations: Sequence[Tally]) -> str:
    if any(tally.successes >= 0.15 * tally.episodes for tally in validations):
        return (
            "No training episode has succeeded, though validation episodes do. Exploration is probably too "
            "rough: lower algo.sigma, or the method's algo.noise or algo.scale."
        )
    return (
        "No training episode has succeeded, so there is little to learn from. Add demonstrations, raise "
        "bc.steps or task.time_limit, and check that the success test passes on the demonstrations."
    )


def _likely_cause(training: Rows) -> str:
    def recent(name: str) -> float | None:
        values = [row[name] for row in training[-5:] if name in row]
        return fmean(values) if values else None

    if recent("critic_loss") is None and recent("bc_loss") is not None:  # it only imitates
        return (
            "The student may not see enough to do as its teacher does: check the teacher's own score, add "
            "cameras or observations, or raise steps."
        )
    if (clipped := recent("clipped_fraction")) is not None and clipped > CLIPPED:
        return (
            f"PPO clips {clipped:.0%} of its ratios, so steps are too large: lower algo.actor_learning_rate."
        )
    if (used := recent("used_fraction")) is not None and used < AGREED:
        return (
            f"The critics agree on only {used:.0%} of actions, which is near chance: raise "
            "algo.warmup_steps, or lower algo.steps_per_update."
        )
    return (
        "The critic probably has too little to go on: add demonstrations, lower algo.steps_per_update, or "
        "for long episodes raise algo.gamma."
    )
