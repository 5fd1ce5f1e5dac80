"""A run's learned reward: fitting it at first, and watching how it compares with the task's own."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from embodied.backends.config import UNDO
from embodied.experiment.config import TrainConfig
from embodied.experiment.demonstrations import Demonstrations
from embodied.rewards import filming
from embodied.rewards.config import LabelledConfig, LearnedConfig
from embodied.rewards.fitting import fit, needs_fitting
from embodied.rewards.model import RewardModel, RewardModels
from embodied.rewards.refitting import Examples, balanced, correct, first_examples, with_undoing
from embodied.rewards.stored import load_reward, of_each_task, save_rewards, stored_settings
from embodied.runs.folder import REWARD
from embodied.training.run import ActiveRun
from embodied.utils.seeding import Random
from embodied.utils.starts import Starts
from embodied_core.episode import Episode, Frames
from embodied_core.errors import UserError
from embodied_core.spec import Array
from embodied_envs.members import members_of
from embodied_envs.task import Task
from embodied_policies.actor import Actor
from embodied_policies.policy import play

FIRST_LABELLED_START = 10**7  # beyond any that demonstrations use
MOST_DISAGREEMENT = 0.2  # the share of episodes on which the two may disagree without a warning


def reward_settings(folder: Path, config: TrainConfig) -> dict[str, LearnedConfig]:
    """Return the settings of each task's reward model, if there are any. A resumed run has its own."""
    if not isinstance(reward := config.reward, LearnedConfig) or not config.finetunes:
        return {}
    names, kept = list(members_of(config.task)), folder / REWARD
    if len(names) > 1 and reward.goal is not None:
        raise UserError("With several tasks, each is judged by its own instruction. Leave reward.goal out.")
    each = of_each_task(dataclasses.replace(reward, path=str(kept)) if kept.exists() else reward, names)
    return {name: stored_settings(own) for name, own in each.items()}


def fitted(
    run: ActiveRun, config: TrainConfig, models: RewardModels, task: Task, demos: Demonstrations, base: Actor
) -> RewardModels:
    """Fit the reward models if need be, and return them as read back from the run, as a resumed run will."""
    folder = run.folder / REWARD
    if not folder.exists():
        for name, model in models.items():
            if needs_fitting(model.config):
                _fit(run, config.seed, model, name or None, task, demos, base)
        if config.practice.reset == UNDO:
            for name, examples in (_examples(config, models, demos) or {}).items():
                correct(models[name], balanced([examples]), examples)
        save_rewards(models, folder)
    stored = {}
    for name, model in models.items():
        own = of_each_task(dataclasses.replace(model.config, path=str(folder)), list(models))[name]
        stored[name] = load_reward(own)
        stored[name].device = model.device
    return stored


def _fit(
    run: ActiveRun,
    seed: int,
    model: RewardModel[LearnedConfig],
    member: str | None,
    task: Task,
    demos: Demonstrations,
    base: Actor,
) -> None:
    config = model.config
    count = config.labels if isinstance(config, LabelledConfig) and task.has_success else 0
    tries = list(play([task], base, Starts.DEMOS.seeds(seed, count, FIRST_LABELLED_START), member))
    episodes = itertools.chain(demos.seen_by(config, member), filming.filmed(task, tries, config))
    fit(model, episodes, sum(demo.task == member for demo in demos.episodes) + count, seed, run.progress)
    told = f" and {count} of the clone's episodes, labelled by the task's success test" if count else ""
    run.progress.say(
        f"Fitted the reward{f' of {member}' if member else ''} on the demonstrations{told}. "
        f"Its threshold is {model.threshold:.6g}."
    )


def _examples(config: TrainConfig, models: RewardModels, demos: Demonstrations) -> dict[str, Examples] | None:
    """Return each model's labelled frames, or None unless they all have some."""
    found, random = {}, Random(config.seed, "refit")
    reward = next(iter(models.values())).config

    def shown(name: str) -> Iterator[tuple[Frames, bool]]:
        for each in demos.seen_by(reward, name or None) if demos.can_be_seen_by(reward) else ():
            yield each.images[reward.camera or ""], each.success is not False

    for name, model in models.items():
        if (examples := first_examples(model, shown(name), random)) is None:
            return None
        if config.practice.reset == UNDO:
            starts = (frames[0] for other in models if other != name for frames, _ in shown(other))
            examples = with_undoing(model, examples, starts)
        found[name] = examples
    return found


def examples_to_refit(
    run: ActiveRun, config: TrainConfig, models: RewardModels, demos: Demonstrations
) -> dict[str, Examples] | None:
    """Return the labelled frames that refitting starts from, or None if the models stay as they are."""
    reward = next(iter(models.values())).config

    def compute() -> dict[str, list[Array]] | None:
        found = _examples(config, models, demos)
        return None if found is None else {name: list(examples) for name, examples in found.items()}

    stored = run.once("refit_examples", compute) if reward.refit else None
    if stored is None and reward.questions:
        raise UserError(
            f"reward.questions are for refitting, which reward={reward.name} cannot do here. That needs "
            "a model with image features, and demonstrations that its camera can see."
        )
    return None if stored is None else {name: Examples(*arrays) for name, arrays in stored.items()}


def disagreement(episodes: Sequence[Episode]) -> str | None:
    """Return a warning if the learned reward and the task often disagree on these episodes' success."""
    if episodes[0].true_success is None:
        return None
    fooled = fmean(bool(e.success and not e.true_success) for e in episodes)
    missed = fmean(bool(e.true_success and not e.success) for e in episodes)
    if fooled + missed <= MOST_DISAGREEMENT:
        return None
    return (
        f"The learned reward and the task disagree: of the validation episodes, it passed {fooled:.0%} that "
        f"failed, and missed {missed:.0%} that succeeded. See `embodied reward audit`."
    )
