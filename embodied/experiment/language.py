"""Whether a run's policy is told its task in words, and which words belong to which task."""

import dataclasses
from collections.abc import Mapping, Sequence

from embodied.backends.config import UNDO
from embodied.experiment.config import TrainConfig
from embodied.utils.progress import Progress
from embodied_core.episode import Episode
from embodied_core.errors import UserError, unknown_name
from embodied_core.language import Language, canonical
from embodied_envs.task import Task
from embodied_policies.actor import Actor
from embodied_policies.encoders.sentences import sentence_encoder

SMALLEST_CODE, SPARE_TASKS, LARGEST_CODE = 16, 8, 64


def require_several_tasks_possible(config: TrainConfig, task: Task) -> None:
    """Refuse what cannot yet be done with several tasks."""
    if config.practice.reset == UNDO:
        if len(task.members) != 2 or not config.task.goals:
            raise UserError(
                f"practice.reset={UNDO} needs a task file with two task.goals, each of which undoes the "
                "other. See docs/practice.md."
            )
    elif task.members and config.reward.name != "task":
        raise UserError("A learned reward judges one task. Choose it with task.only=, or use the tasks' own.")
    elif task.members and config.robot is not None:
        raise UserError(
            f"An arm practises one task at a time. Choose it, as in task.only={task.members[0]}, or practise "
            f"a task and its undoing with practice.reset={UNDO}."
        )


def language_for_task(config: TrainConfig, task: Task) -> Language | None:
    """Return a new policy's language: for several tasks or wordings, or if `policy.language` names one."""
    policy = config.policy
    asked = policy.language != "auto" or policy.instruction_size or config.task.wordings
    return _fitted(config, task.wordings) if policy.language and (asked or task.members) else None


def language_for_dataset(
    config: TrainConfig, demos: Sequence[Episode], progress: Progress
) -> Language | None:
    """Return the language of a policy that is cloned from `demos` alone. Each instruction is a task.

    The policy also learns to act with no instruction, as one without a language does.
    """
    policy, others = config.policy, config.task.wordings
    found = {canonical(each.instruction): each.instruction for each in reversed(demos) if each.instruction}
    wordings = {found[key]: [found[key]] for key in sorted(found) if key}
    asked = policy.language != "auto" or policy.instruction_size or others
    if policy.language is None or not (asked or len(wordings) > 1):
        return None
    if not wordings:
        raise UserError(f"{config.demos.source} has no instructions for a policy to learn.")
    if not isinstance(others, dict) and others and len(wordings) > 1:
        raise UserError("With several instructions, task.wordings gives a list for each of them.")
    for name, more in others.items() if isinstance(others, dict) else [(next(iter(wordings)), others)]:
        if canonical(name) not in found:
            raise unknown_name("instruction in task.wordings:", name, wordings)
        wordings[found[canonical(name)]] += more
    try:
        return _fitted(config, wordings, optional=True)
    except UserError as error:
        if asked:
            raise
        progress.warn(f"The policy will ignore the dataset's {len(wordings):,} instructions. {error}")
        return None


def with_code_size(config: TrainConfig, language: Language | None) -> TrainConfig:
    """Return the settings with `policy.instruction_size` decided."""
    size = 0 if language is None else language.codes.shape[1]
    return dataclasses.replace(config, policy=dataclasses.replace(config.policy, instruction_size=size))


def new_tasks(config: TrainConfig, task: Task, actor: Actor, progress: Progress) -> tuple[str, ...]:
    """Return the tasks whose instructions the policy in `init=` does not know, and warn of any left out."""
    if (language := actor.language) is None:
        if task.members and actor.config.language is not None:
            raise UserError(
                f"{config.init} was not trained on instructions, so it cannot tell several tasks apart. "
                f"Distil it into a policy that can: algo=distill algo.teacher=[{config.init},...]."
            )
        return ()
    names = {name: language.name_of(name, own[0]) for name, own in task.wordings.items()}
    if config.finetunes and (left_out := sorted(language.wordings.keys() - names.values())):
        progress.warn(
            f"{config.init} also knows {', '.join(left_out[:5])}{', …' * (len(left_out) > 5)}, which this "
            "run does not practise, so it may forget them. To keep them, list them with the others."
        )
    return tuple(name for name, known in names.items() if known not in language.wordings)


def assigned_to_tasks(demos: Sequence[Episode], task: Task, source: str) -> list[Episode]:
    """Return a dataset's episodes, each with the task of which its instruction is a wording, or the name."""
    if not task.members:
        return list(demos)
    names = {canonical(name): name for name in task.members}
    names |= {canonical(sentence): name for name, own in task.wordings.items() for sentence in own}
    for number, episode in enumerate(demos):
        if canonical(episode.instruction or "") not in names:
            has = f'the instruction "{episode.instruction}"' if episode.instruction else "no instruction"
            raise UserError(
                f"Episode {number} of {source} has {has}, so its task is not known. The tasks are told as in "
                f'"{task.wordings[task.members[0]][0]}". Add other ways to say them with task.wordings.'
            )
    return [dataclasses.replace(each, task=names[canonical(each.instruction or "")]) for each in demos]


def _fitted(config: TrainConfig, wordings: Mapping[str, Sequence[str]], optional: bool = False) -> Language:
    size = config.policy.instruction_size or min(
        max(len(wordings) + SPARE_TASKS, SMALLEST_CODE), LARGEST_CODE
    )
    return Language.fit(wordings, sentence_encoder(config.policy.language or ""), size, optional)
