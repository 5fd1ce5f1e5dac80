"""The trainer: the one loop that finetunes with every method. It collects, updates, logs and validates."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import TypeAlias

from embodied.algorithms.base import Algorithm, Buffer, Clock
from embodied.algorithms.encoder_learning import EncoderLearning
from embodied.buffers.batch import Trajectory
from embodied.rewards.learned import with_true_outcome
from embodied.rewards.relabelling import Relabeller
from embodied.rollout.collector import Collector
from embodied.rollout.gentleness import is_gentle_success
from embodied.rollout.scores import episode_return
from embodied.training.descent_limit import adapt_descent_limit, descent_limit
from embodied.training.metrics import Averages
from embodied.training.offline import is_due, offline_updates
from embodied.training.run import ActiveRun
from embodied.utils.graphs import Update, graphed
from embodied.utils.state import Composite, State
from embodied_core.episode import Episode
from embodied_policies.actor import Actor
from embodied_policies.precision import computing_in

RECENT_EPISODES = 50
GENTLE = "gentle_success_rate"  # of episodes that succeeded within the real arm's force or load limit
SHOWN = {  # a collector's metrics, as the progress bar shows them
    "intervention_rate": "helped {:.0%}",
    "slowest_step_ms": "slowest step {:.0f} ms",
    "safety_stops": "stops {}",
    "resets": "resets {}",
    "collectors": "collectors {}",
    "policy_lag": "lag {:.0f}",
}

Validate: TypeAlias = Callable[[int, Actor], None]
"""Validates the policy of a step."""


@dataclass(frozen=True)
class Schedule:
    """When the trainer does what, in env steps.

    Attributes:
        steps: When it ends.
        log_every: Between rows of the log.
        validate_every: Between validations.
        checkpoint_every: Between checkpoints.
        offline_updates: How many updates come before the first env step.
        validate_offline: Whether to validate the policy after those, and after `log_updates`.
        log_updates: How many batches are then learned from old logs.
    """

    steps: int
    log_every: int
    validate_every: int
    checkpoint_every: int
    offline_updates: int = 0
    validate_offline: bool = False
    log_updates: int = 0


class Trainer(Composite):
    """Drives an algorithm. Each duty is due by the counters alone, so it can stop and resume at any poll."""

    parts: tuple[str, ...] = ("algorithm", "buffer", "reward", "collector", "averages")
    values = ("offline_updates", "log_updates", "has_logs", "recent", "logged_at", "validated_at")

    def __init__(
        self,
        algorithm: Algorithm,
        buffer: Buffer,
        collector: Collector,
        schedule: Schedule,
        encoder: EncoderLearning | None = None,
        relabeller: Relabeller | None = None,
        logs: Callable[[], Iterable[Episode]] | None = None,
    ) -> None:
        self.encoder, self.relabeller, self._logs = encoder, relabeller, logs
        self.parts += tuple(name for name in ("encoder", "relabeller") if getattr(self, name) is not None)
        self.log_updates, self.has_logs = 0, False
        self.algorithm, self.buffer, self.collector = algorithm, buffer, collector
        self.reward = algorithm.context.reward
        self.schedule = schedule
        self.averages = Averages()
        self.recent: dict[str, list[float]] = {}  # metrics of the latest episodes
        self.offline_updates = self.logged_at = 0
        self.validated_at = -1 if schedule.validate_offline else 0

    def load_state_dict(self, state: State, /) -> None:
        newer = {"reward": self.reward.state_dict(), "log_updates": 0, "has_logs": False}
        super().load_state_dict(newer | state)  # which an older checkpoint may lack

    def run(self, run: ActiveRun, validate: Validate) -> None:
        """Train until the schedule ends, or a callback asks to stop."""
        schedule = self.schedule
        update: Update = self.algorithm.update
        if self.algorithm.graphable:
            update = graphed(update, self.algorithm.random.device, run.progress.warn)
        self._learn_offline(run, update)
        saved_at = self.collector.steps
        run.progress.begin("Finetuning", schedule.steps, saved_at)
        while True:
            step = self.collector.steps
            clock = Clock(step, schedule.steps)
            while schedule.steps and not run.stop_requested and self.algorithm.is_due(self.buffer, clock):
                self._update(run, update, clock)
                run.poll()
            while self.encoder is not None and not run.stop_requested and self.encoder.is_due(clock):
                for metrics in self.encoder.learn(clock):
                    self.averages.add(metrics)
                run.poll()
            if self.relabeller is not None and not run.stop_requested and self.relabeller.is_due(step):
                run.record("reward", step, self.relabeller.learn(step))
            self.averages.read()
            end = step if run.stop_requested else schedule.steps
            if is_due(step, self.logged_at, schedule.log_every, end):
                self._log(run, step)
            if is_due(step, self.validated_at, schedule.validate_every, end):
                validate(step, self.algorithm.policy())
                self.validated_at = step
            if step >= end or is_due(step, saved_at, schedule.checkpoint_every, end):
                run.save()
                saved_at = step
            if step >= end:
                return
            run.poll()
            if not run.stop_requested:
                self._collect(run, end - step)

    def _learn_offline(self, run: ActiveRun, update: Update) -> None:
        """Store any logs, and take the updates that come before the first env step."""
        if self._logs is not None and not self.has_logs:
            for episode in self._logs():
                self._store(Trajectory(episode), from_log=True)
            self.has_logs = True
        total = self.schedule.offline_updates
        for done in offline_updates(run, "offline", "Offline", self.averages, self.offline_updates, total):
            self._update(run, update, Clock(done, total, offline=True))
            self.offline_updates += 1
        total = self.schedule.log_updates
        for done in offline_updates(run, "logs", "From logs", self.averages, self.log_updates, total):
            self._update(run, update, Clock(done, total, from_logs=True))
            self.log_updates += 1

    def _store(self, trajectory: Trajectory, from_log: bool = False) -> None:
        episode = self.reward.label(trajectory.episode)
        if self.encoder is not None:
            episode = self.encoder.remember(episode)
        self.buffer.add(trajectory._replace(episode=episode))
        if self.relabeller is not None:
            self.relabeller.remember(episode, from_log, self.reward.cost_at_limit)

    def _update(self, run: ActiveRun, update: Update, clock: Clock) -> None:
        batch = self.algorithm.sample(self.buffer, clock)
        with computing_in(run.precision):
            metrics = update(batch)
        self.averages.add(metrics)
        if run.callbacks:  # reading the metrics waits for a GPU
            run.notify(
                "on_update", self.collector.steps, {name: float(value) for name, value in metrics.items()}
            )

    def _collect(self, run: ActiveRun, at_most: int) -> None:
        for trajectory in self.algorithm.collect(self.collector, at_most):
            self._store(trajectory)
            if not trajectory.from_demo:
                self._remember(trajectory.episode)
                if self.algorithm.limits_descent:
                    adapt_descent_limit(self.algorithm.normalizer, trajectory.episode)
            run.notify("on_episode", self.collector.steps, trajectory.episode)
        run.progress.update(self.collector.steps, self._note())

    def _log(self, run: ActiveRun, step: int) -> None:
        recent = {name: fmean(values) for name, values in self.recent.items()}
        metrics = (
            {"updates": self.algorithm.updates} | recent | self.collector.metrics() | self.averages.take()
        )
        if (limit := descent_limit(self.algorithm.normalizer)) is not None:
            metrics["descent_limit"] = limit
        run.record("train", step, metrics)
        self.logged_at = step

    def _remember(self, episode: Episode) -> None:
        true = with_true_outcome(episode)
        metrics = {
            "success_rate": true.success,
            "judged_success_rate": None if true is episode else episode.success,
            GENTLE: None if episode.loads is None else is_gentle_success(episode),
            "peak_load": episode.peak_load,
            "mean_return": episode_return(true),
            "mean_length": len(episode),
        }
        for name, value in metrics.items():
            if value is not None:
                self.recent[name] = [*self.recent.get(name, []), float(value)][-RECENT_EPISODES:]

    def _note(self) -> str:
        """Return the text beside the progress bar."""
        notes = []
        if "success_rate" in self.recent:
            notes.append(f"success {fmean(self.recent['success_rate']):.0%}")
        elif "judged_success_rate" in self.recent:
            notes.append(f"judged success {fmean(self.recent['judged_success_rate']):.0%}")
        elif self.recent:
            notes.append(f"return {fmean(self.recent['mean_return']):.4g}")
        metrics = self.collector.metrics()
        notes += [text.format(metrics[name]) for name, text in SHOWN.items() if name in metrics]
        return ", ".join(notes)
