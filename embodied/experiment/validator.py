"""Validating a run's policies: logging their scores, stopping when one is good enough, and choosing one."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from embodied.backends.base import RolloutBackend
from embodied.experiment.config import TrainConfig
from embodied.experiment.learned_reward import disagreement
from embodied.rewards.learned import rejudged, with_true_outcome
from embodied.rewards.model import RewardModels
from embodied.rollout import tiebreak
from embodied.rollout.evidence import Tally, reaches
from embodied.rollout.gentleness import is_gentle_success
from embodied.rollout.scores import Scores, as_stored
from embodied.rollout.selection import Selection, merit
from embodied.training.diagnosis import diagnose, success_rate, validation_tally
from embodied.training.run import ActiveRun
from embodied.training.trainer import GENTLE, RECENT_EPISODES
from embodied.utils.optim import frozen_copy
from embodied.utils.starts import Starts
from embodied_core.episode import Episode, by_task
from embodied_policies.actor import Actor
from embodied_policies.weights import load_weights

LAG = 0.2  # a run of several tasks does not stop while one is further than this below `stop.success`
MOST_OVERLOADS = 0.04  # nor does any run, while the real arm's limit would stop more of its episodes
TRAINING_WEIGHT = 0.5  # of a training episode beside a validation episode: its policy was a little older
DOUBT = 0.15  # in a success rate, if a reward model gave it or it comes from practice
FIRST_ON_AN_ARM = 3  # episodes of each task that the starting policy plays, where practice judges the rest


class Validator:
    """Validates `base` when it is made, and then each policy that the trainer gives it.

    All that it knows is in the run's log and in `selection`, so a resumed run chooses alike.

    Attributes:
        base_episodes: The validation episodes of the policy that finetuning starts from.
    """

    def __init__(
        self, run: ActiveRun, config: TrainConfig, backend: RolloutBackend, base: Actor, models: RewardModels
    ) -> None:
        self._run, self._config, self._backend, self._base, self._models = run, config, backend, base, models
        self._task_count = len(backend.tasks[0].wordings)
        self._seeds = Starts.VALIDATION.seeds(config.seed, self._task_count * config.eval.validation_episodes)
        self._warned: set[str] = set()
        run.progress.begin("Validating", len(self._seeds))
        self.base_episodes = run.episodes("base_validation", self._validate_base)
        self.selection = run.attach("selection", Selection(merit(self.base_episodes)))

    def _validate_base(self) -> list[Episode]:
        seeds = self._seeds[: FIRST_ON_AN_ARM * self._task_count if self._config.eval.from_practice else None]
        episodes = self._run.gather(self._backend.play(self._base, seeds, test=False), running_score)
        self._log(0, episodes, self._test_for_stop(self._base, episodes))
        return episodes

    def __call__(self, step: int, actor: Actor) -> None:
        """Validate the policy of an env step. On Ray, training goes on meanwhile."""
        step, actor = min(step, self._config.steps), actor.cpu()

        def consider(episodes: list[Episode]) -> None:
            passed = self._test_for_stop(actor, episodes)
            if passed:
                self.selection.keep(step, actor, merit(episodes))
            elif not self._confirmed():
                self.selection.consider(step, actor, merit(episodes))
            self._log(step, episodes, passed)

        self._backend.validate(actor, self._seeds, consider)

    def choose(self, last: Actor, last_step: int) -> tuple[Actor, int]:
        """Return the policy to ship, and the env step that it comes from."""
        best, step = self._base, 0
        if self.selection.weights is not None:
            best, step = last, self.selection.step
            if step != last_step:
                best = frozen_copy(last)
                load_weights(best, self.selection.weights)
        rows = self._rows("validation")
        if self._confirmed() or len(rows) == 1 or self.base_episodes[0].success is None:
            return best, step
        clone, final = self._candidate(self._base, rows[0]), self._candidate(last, rows[-1])
        earlier, practised = None, self._config.eval.from_practice
        if refitted := [own for own in self._models.values() if own.config.refit and len(own.correction)]:
            if not refitted[0].config.questions:  # its only new failures are the latest policy's own ends
                return last, last_step
            clone.validation = Tally(sum(map(self._passes_now, self.base_episodes)), len(self.base_episodes))
        elif best is not last and best is not self._base:  # which an older reward would have judged
            earlier = self._candidate(best, next(row for row in reversed(rows) if row["step"] == step))
        batch, extra = len(self._seeds), self._task_count * self._config.eval.tiebreak_episodes
        doubt = DOUBT if self._models or practised else 0.0
        if practised:  # its few episodes of the clone show only what is gross
            doubt += math.sqrt(clone.validation.variance)
        chosen = tiebreak.choose(clone, earlier, final, batch, 0 if practised else batch + extra, doubt)
        tied = chosen.validation.mean == clone.validation.mean and self.selection.weights is None
        if chosen is clone or tied or (doubt and not chosen.validation.successes):
            return self._base, 0
        return (last, last_step) if chosen is final else (best, step)

    def _passes_now(self, episode: Episode) -> bool:
        """Say whether an episode is a success by the reward as it has been refitted."""
        if episode.judged is None:
            return bool(episode.success)
        model = self._models[episode.task or ""]
        return rejudged(model, episode.judged, len(episode), self._config.algo.gamma)[1]

    def _test_for_stop(self, actor: Actor, episodes: Sequence[Episode]) -> Tally | None:
        """Play more episodes until it is clear whether `stop.success` is reached. If so, return them all."""
        target, played = self._config.stop.success, list(episodes)
        if not isinstance(target, float) or self._run.stop_requested:
            return None
        if any(_tally(own).successes < (target - LAG) * len(own) for own in by_task(episodes).values()):
            return None
        while fmean(episode.overloaded for episode in played) <= MOST_OVERLOADS:
            if (verdict := reaches(_tally(played), target)) is not None:
                return _tally(played) if verdict else None
            played += self._play(actor, len(played), len(self._seeds))
        return None

    def _log(self, step: int, episodes: Sequence[Episode], passed: Tally | None) -> None:
        run, scores = self._run, Scores.of(list(map(with_true_outcome, episodes)))
        metrics, aside = as_stored(scores), ""
        if self._config.reward.learned:
            metrics["judged_success_rate"] = Scores.of(episodes).success_rate
            aside = f"; by the learned reward, {metrics['judged_success_rate']:.1%}"
        if episodes[0].success is not None and episodes[0].loads is not None:
            metrics[GENTLE] = fmean(map(is_gentle_success, episodes))
            aside += f"; within the arm's force or load limit, {metrics[GENTLE]:.1%}"
        if scores.per_task:
            worst, own = next(iter(scores.per_task.items()))
            aside += f"; the worst task is {worst}, with {str(own).split(' (')[0]}"
        if practised := self._config.eval.from_practice and step > 0:
            metrics["from_practice"] = True
        run.progress.say(
            f"{'Recent practice' if practised else 'Validation'} at step {step:,}: {scores}{aside}"
        )
        if passed:
            metrics["stop_test"] = passed._asdict()
            run.request_stop()
            run.progress.say(
                f"Stopping: {passed.successes} successes in {passed.episodes} validation episodes show "
                f"that it has reached stop.success={self._config.stop.success}."
            )
        run.record("validation", step, metrics)
        if warning := disagreement(episodes):
            run.progress.warn(warning)
        if (problem := diagnose(run.log.rows, self._config.steps)) and problem[:25] not in self._warned:
            self._warned.add(problem[:25])  # its first words, which name its kind
            run.progress.warn(problem)
        run.notify("on_eval", step, metrics)

    def _candidate(self, actor: Actor, row: dict[str, Any]) -> tiebreak.Candidate:
        before = [each for each in self._rows("train") if each["step"] <= row["step"]]
        training = Tally()
        helped = self._config.teleop is not None
        if before and not helped and (rate := success_rate(before[-1])) is not None:
            count = TRAINING_WEIGHT * min(RECENT_EPISODES, before[-1]["step"] / before[-1]["mean_length"])
            training = Tally(rate * count, count)
        return tiebreak.Candidate(
            validation_tally(row), lambda first, count: _tally(self._play(actor, first, count)), training
        )

    def _play(self, actor: Actor, first: int, count: int) -> list[Episode]:
        seeds = Starts.VALIDATION.seeds(self._config.seed, count, first)
        return self._run.gather(self._backend.play(actor, seeds, test=False))

    def _confirmed(self) -> bool:
        return any("stop_test" in row for row in self._rows("validation"))

    def _rows(self, stage: str) -> list[dict[str, Any]]:
        return [row for row in self._run.log.rows if row["stage"] == stage]


def running_score(episodes: list[Episode]) -> str:
    """Return the score so far, for the progress bar."""
    return str(Scores.of(episodes[-1000:])).split(" (")[0]


def _tally(episodes: Iterable[Episode]) -> Tally:
    outcomes = [bool(episode.success) for episode in episodes]
    return Tally(sum(outcomes), len(outcomes))
