"""The tasks that one task's settings stand for: a list of names, a set such as MT10, or a scene's goals."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from embodied_core.errors import UserError, unknown_name
from embodied_core.task_config import SCENE_SUITE, TaskConfig

MOST_MEMBERS = 256
OWN_KEYS = ("instruction", "success", "expert", "reward")  # which a goal may give outright
BLANK = re.compile(r"\{(\w+)\}")


def members_of(config: TaskConfig) -> dict[str, TaskConfig]:
    """Return the settings of each task that `config` stands for, by its name. One task gives itself."""
    names = _names(config)
    if config.goals and len(names) > 1:
        raise UserError("task.goals are for one scene or env, so task.name cannot also be a list.")
    if len(listed := list(config.goals) or names) > MOST_MEMBERS:
        raise UserError(f"There are {len(listed):,} tasks, and a run takes at most {MOST_MEMBERS}.")
    for key, given in (("only", config.only), ("wordings", config.wordings)):
        for name in given if key == "only" or isinstance(given, dict) else ():
            if name not in listed:
                raise unknown_name(f"task in task.{key}:", name, listed)
    members = {}
    for name in sorted(listed) if config.goals else listed:  # a tool may reorder the keys of a stored file
        wordings = config.wordings.get(name, ()) if isinstance(config.wordings, dict) else config.wordings
        member = replace(
            config, name=names[0] if config.goals else name, wordings=wordings, goals={}, only=()
        )
        members[name] = _for_goal(member, name, config.goals[name]) if config.goals else member
    return {name: member for name, member in members.items() if name in (config.only or members)}


def _names(config: TaskConfig) -> list[str]:
    if config.suite in (SCENE_SUITE, "none"):  # whose names are only labels
        return [config.name]
    names = [name.strip() for name in config.name.split(",")]
    if config.suite == "metaworld" and any(name.upper().startswith("MT") for name in names):
        from embodied_envs.suites.meta_world import SETS  # here, since it needs Meta-World

        names = [each for name in names for each in SETS.get(name.upper(), [name])]
    return list(dict.fromkeys(names))


def _for_goal(config: TaskConfig, name: str, goal: Mapping[str, str]) -> TaskConfig:
    """Return the task with a goal's own keys, and its other values in the blanks of the task's texts."""
    used = set(OWN_KEYS)

    def value(blank: re.Match[str]) -> str:
        if blank[1] not in goal:
            raise UserError(f"task.goals.{name} has no '{blank[1]}' for the blank in \"{blank.string}\".")
        used.add(blank[1])
        return goal[blank[1]]

    def filled(text: Any) -> Any:
        if isinstance(text, dict):
            return {key: filled(each) for key, each in text.items()}
        return tuple(map(filled, text)) if isinstance(text, tuple) else text and BLANK.sub(value, text)

    texts = {key: filled(goal.get(key, getattr(config, key))) for key in OWN_KEYS}
    texts |= {key: filled(getattr(config, key)) for key in ("wordings", "stages")}
    if unused := sorted(goal.keys() - used):
        raise UserError(
            f"task.goals.{name}.{unused[0]} is not one of {', '.join(OWN_KEYS)}, and no text of the task has "
            f"the blank {{{unused[0]}}}."
        )
    texts["instruction"] = texts["instruction"] or name.replace("_", " ")
    return replace(config, **texts)


def member_for(names: Sequence[str], seed: int) -> str:
    """Return which of several tasks a seed plays. Evenly spaced seeds take them in turn."""
    return names[sum(divmod(seed, 4)) % len(names)]


def only_member(config: TaskConfig) -> TaskConfig:
    """Return the settings of the one task that `config` stands for, as an arm needs."""
    (name, member), *others = members_of(config).items()
    if others:
        raise UserError(f"An arm does one task at a time. Choose it, as in task.only={name}.")
    return member
