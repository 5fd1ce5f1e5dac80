"""The stages of a run: demonstrations, cloning, finetuning, the test and the report."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import torch

from embodied.backends.base import RolloutBackend
from embodied.experiment.building import TrainerBuilder
from embodied.experiment.cloning import cloning_loop, run_trunk_on
from embodied.experiment.config import TrainConfig
from embodied.experiment.demonstrations import Demonstrations
from embodied.experiment.learned_reward import fitted
from embodied.experiment.origin import fit_to_demos
from embodied.experiment.summary import finish
from embodied.experiment.validator import Validator, running_score
from embodied.reporting.failures import Failures
from embodied.reporting.report import policy_labels
from embodied.reporting.saliency import write_saliency
from embodied.reporting.video import Video, act_alike, film
from embodied.rewards.model import Cost, RewardModels
from embodied.rewards.refitting import Refitter
from embodied.rewards.stored import save_rewards
from embodied.rollout.eval_file import write_eval
from embodied.rollout.gentleness import gentleness
from embodied.rollout.scores import Scores, as_stored
from embodied.rollout.selection import verdict
from embodied.runs.folder import BASE, POLICY, REWARD
from embodied.training.diagnosis import diagnose
from embodied.training.run import ActiveRun
from embodied.training.trainer import Trainer, Validate
from embodied.utils.parallel import second_core
from embodied.utils.seeding import seeded_weights
from embodied.utils.starts import Starts
from embodied_core.episode import Episode
from embodied_core.errors import UserError
from embodied_envs import rollout
from embodied_policies.actor import Actor
from embodied_policies.adapters.loading import is_outside
from embodied_policies.bundle import Bundle
from embodied_policies.factory import make_actor
from embodied_policies.policy import play


class Outcome(NamedTuple):
    """What finetuning ends with."""

    last: Actor  # the last iterate
    final: Actor  # the policy to ship
    shipped_step: int  # the env step that it comes from
    env_steps: int


@dataclasses.dataclass
class Pipeline:
    """Runs the stages of a run that has a task.

    Attributes:
        run: The run.
        config: Its settings.
        backend: Where its episodes are played.
        device: Where it learns.
        start: The policy that it starts from: `init=`, the clone of a resumed run, or an untrained one.
        teacher: The policy to distil, if any.
        reward_models: Any learned reward. With one, only the final test sees the task's own outcomes.
        added: The tasks that the policy in `init=` does not know yet.
        logs: Reads any old logs.
    """

    run: ActiveRun
    config: TrainConfig
    backend: RolloutBackend
    device: torch.device
    start: Actor
    teacher: Actor | None = None
    reward_models: RewardModels = dataclasses.field(default_factory=dict)
    added: Sequence[str] = ()
    logs: Callable[[], Sequence[Episode]] = list
    _refits: dict[str, int] = dataclasses.field(default_factory=dict, init=False)

    def complete(self, given_demos: Sequence[Episode] | None, init: Bundle | None) -> dict[str, Any]:
        """Run every stage that is not yet done, and return the summary."""
        run, config = self.run, self.config
        tasks = self.backend.tasks
        known = [member for member in tasks[0].members if self.added and member not in self.added]
        demos = Demonstrations(run, config, tasks, self.start, given_demos, self.teacher, known)
        if init is not None and self.added:
            self._save(self._clone(demos, trained=True), BASE, init.start)
        elif init is not None:
            if demos.episodes and is_outside(config.init or ""):
                fit_to_demos(init.actor, demos.episodes)
            self._save(init.actor, BASE, init.start)
        if not (run.folder / BASE).exists():
            self._save(self._clone(demos) if demos.episodes else self._untrained(), BASE)
        run.forget("cloning")
        begun = Bundle.load(run.folder / BASE)
        base = begun.actor
        run_trunk_on(base, self.device)
        outcome = self._finetune(base, demos) if config.finetunes else Outcome(base, base, 0, 0)
        self._save(outcome.final, POLICY, begun.start)
        write_saliency(run.folder, outcome.final, lambda: self._filmed(outcome.final, demos))
        return self._test(base, outcome, "clone" if demos.episodes or config.init else "untrained policy")

    def _clone(self, demos: Demonstrations, trained: bool = False) -> Actor:
        episodes, images = demos.episodes, demos.with_images
        loop = cloning_loop(self.run, self.config, self.start, episodes, images, self.device, trained)
        self.run.attach("cloning", loop).run(self.run)
        return loop.algorithm.policy().cpu()

    def _untrained(self) -> Actor:
        """Make what a method that learns from scratch has to beat, when there is nothing to clone."""
        with seeded_weights(self.config.seed, "actor"):
            actor = make_actor(self.start.spec, self.config.policy, self.config.algo.requirements.head)
        actor.language = self.start.language
        return actor

    def _finetune(self, base: Actor, demos: Demonstrations) -> Outcome:
        run, config, backend = self.run, self.config, self.backend
        self._begin(base, demos)
        validator = Validator(run, config, backend, base, self.reward_models)
        trainer = self._train(base, demos, validator.base_episodes, validator)
        backend.settle()
        if config.steps and not trainer.algorithm.updates and not run.stop_requested:
            run.progress.warn("The run ended before its first update. Raise steps or lower num_envs.")
        last, steps = trainer.algorithm.policy().cpu(), min(trainer.collector.steps, config.steps)
        return Outcome(last, *validator.choose(last, steps), steps)

    def _begin(self, base: Actor, demos: Demonstrations) -> None:
        """Fit any reward models, and get the backend ready."""
        for model in self.reward_models.values():
            model.device = self.device
        if self.reward_models:
            task = self.backend.tasks[0]
            self.reward_models = fitted(self.run, self.config, self.reward_models, task, demos, base)
        self.backend.begin(next(iter(self.reward_models.values()), None))

    def _train(
        self, base: Actor, demos: Demonstrations, base_episodes: Sequence[Episode], validate: Validate
    ) -> Trainer:
        run, config = self.run, self.config
        with second_core(config.second_core, self.device) as parallel:
            trainer = TrainerBuilder(
                run,
                config,
                self.backend,
                base,
                base_episodes,
                demos,
                self.logs,
                self.teacher,
                self.reward_models,
                self.device,
                parallel,
            ).build()
            run.attach("finetuning", trainer).run(run, validate)
        if isinstance(refitter := trainer.relabeller, Refitter):
            save_rewards(self.reward_models, run.folder / REWARD)
            self._refits = {"answers": len(refitter.answers), "exploited": refitter.exploited}
        return trainer

    def _test(self, base: Actor, outcome: Outcome, start: str) -> dict[str, Any]:
        """Test the base, the last and the shipped policy, write the report, and return the summary."""
        run, config, final = self.run, self.config, outcome.final
        seeds = Starts.TEST.seeds(config.seed, config.eval.episodes * len(self.backend.tasks[0].wordings))
        policies = {"base": base, "last": outcome.last, "final": final}
        episodes: dict[Actor, list[Episode]] = {}
        for name, actor in policies.items():
            if actor not in episodes:
                run.progress.begin(f"Test {name}", len(seeds))
                episodes[actor] = run.gather(self.backend.play(actor, seeds, test=True), running_score)
        scores = {name: as_stored(Scores.of(episodes[actor])) for name, actor in policies.items()}
        shown = {policy_labels({"start": start})["base"]: episodes[base], "Shipped": episodes[final]}
        if act_alike(episodes[base], episodes[final]):
            shown = {"Shipped": episodes[final]}
        failures = Failures(self.backend.tasks[0].name, shown)
        video = self._video(episodes[base], episodes[final], start, failures)
        run.record("test", outcome.env_steps, scores["final"])
        write_eval(run.folder, failures.task, str(run.folder), episodes[final], failures.causes["Shipped"])
        said = f"No finetuning was asked for, so the {start} is shipped."
        if config.finetunes:
            said = verdict(episodes[base], None if final is base else episodes[final], start)
        results = scores | {"start": start, "shipped_step": outcome.shipped_step, "verdict": said}
        if per_task := scores["final"].get("per_task"):
            results["per_task"] = per_task
        limit = self.backend.tasks[0].parts.load_limit if config.robot is None else None
        results["gentleness"] = {"limit": limit and limit._asdict()} | {
            name: gentleness(episodes[actor], base.spec, limit) for name, actor in policies.items()
        }
        if problem := diagnose(run.log.rows, config.steps):
            results["diagnosis"] = problem
        if models := list(self.reward_models.values()):
            seconds, abstentions = reduce(Cost.plus, (each.cost for each in models), self.backend.reward_cost)
            results["reward"] = self._refits | {
                "name": config.reward.name,
                "labelled_episodes": sum(each.labelled for each in models),
                "inference_seconds": round(seconds, 6),
                "abstentions": abstentions,
            }
        return finish(run, config, outcome.env_steps, results | self.backend.summary(), video, failures)

    def _filmed(self, actor: Actor, demos: Demonstrations) -> Episode | None:
        """Return the first test episode with images or, where that is not simulated, a demonstration."""
        if self.backend.cannot_film:
            with suppress(UserError):  # a resumed run's dataset may have moved
                return next(demos.with_images(), None)
            return None
        task = self.backend.tasks[0]
        (episode,) = play([task], actor, Starts.TEST.seeds(self.config.seed, 1))
        return rollout.film(task, episode, actor.spec.cameras)

    def _video(self, before: list[Episode], after: list[Episode], start: str, failures: Failures) -> Video:
        if self.backend.cannot_film or not self.config.report.video:
            return Video(None, self.backend.cannot_film or "No video was asked for.")
        self.run.progress.begin("Filming", 1)
        video = film(self.config.task, before, after, start, failures.clips(), self.run.poll)
        if video.webp is None:
            self.run.progress.warn(video.caption)
        return video

    def _save(self, actor: Actor, name: str, start: tuple[float, ...] | None = None) -> None:
        """Write one of the run's bundles. On an arm with no task, `start` is that of `init=`."""
        task, seed = self.config.task, self.config.seed
        bundle = Bundle(actor, None, seed, start) if task.suite == "none" else Bundle(actor, task, seed)
        bundle.save(self.run.folder / name)
