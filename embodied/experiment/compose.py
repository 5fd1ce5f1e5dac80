"""From layers of settings to a typed config. docs/configuration.md states the rule of precedence."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from embodied.experiment import presets
from embodied.experiment.plugins import require_installed
from embodied.utils.settings_keys import FlatSettings, flatten, merge
from embodied_core.errors import UserError, unknown_name
from embodied_core.settings import parse
from embodied_envs.trust import require_trusted

C = TypeVar("C")

BUNDLE_KEYS = {"train": "init", "eval": "checkpoint"}
"""For each verb, the key of a stored policy whose task is the default task."""
TOLD = ("task", "instruction")  # alone among the task's keys, `deploy` takes it for its own `instruction`


def compose(verb: str, kind: type[C], *layers: Mapping[str, Any]) -> C:
    """Build a verb's config from its defaults, the presets of the chosen options, and `layers`.

    The command line calls this with one layer for each file and each `key=value`. It changes no
    process-wide state, and none of its arguments.

    Args:
        verb: The command, such as "train". It decides the groups, and their default options.
        kind: The verb's config class.
        layers: Settings, of which later ones win, key by key. Keys are nested, dotted or both.
            `{"algo": "dsrl"}` and `{"algo.name": "dsrl"}` each choose an option, with its preset.

    Raises:
        UserError: If a setting is unknown, is out of range, or cannot be used with the chosen options.

    Example:
        compose("train", TrainConfig, {"task": "metaworld", "task.name": "push"}, {"algo": {"sigma": 0.1}})
    """
    defaults = presets.groups_of(verb)
    given = [flatten(kind, layer) for layer in layers]
    if verb == "deploy" and {path for layer in given for path in layer if path[0] == "task"} == {TOLD}:
        for layer in given:  # it tells the policy, and leaves the task as the policy's own
            if TOLD in layer:
                layer[TOLD[1:]] = layer.pop(TOLD)
    chosen = {}
    for group, default in defaults.items():
        if option := _take_option(group, given, required=default is not None):
            chosen[group] = option
    bundle = merge(*given).get(BUNDLE_KEYS.get(verb, ""))
    stored = _stored_settings(bundle, verb, chosen) if isinstance(bundle, str) else {}
    if outside := stored.pop("outside", None):
        method = presets.name_of("algo", chosen.setdefault("algo", outside["algo"]))
        stored["algo"] = outside["tuned"].get(method, {})
    if "task" in stored:
        chosen["task"] = stored["task"]["suite"]
    elif stored and "robot" in chosen:
        chosen.setdefault("task", "none")  # the policy was cloned from the arm's joints
    options = {group: option for group, option in (defaults | chosen).items() if option}
    implied = [*presets.preset_layers(verb, kind, options), flatten(kind, stored)]
    if verb == "train" and "steps" not in merge(*given):  # a length that the user gives is run in full
        implied.insert(0, flatten(kind, {"stop.success": "auto"}))
    config = parse(kind, merge(*implied, *given))
    if verb == "train" and not outside:
        if recipe := presets.ogpo_recipe(kind, config, options["algo"]):
            recipe["algo", "adapt_gamma"] = not any(("algo", "gamma") in layer for layer in given)
        several = presets.for_several_tasks(kind, config, options["algo"])
        if recipe or several:
            config = parse(kind, merge(recipe, several, *implied, *given))
    if "task" in stored:
        require_trusted(vars(config)["task"], str(bundle), layers)
    if "policy" in stored:
        _require_same_architecture(str(bundle), stored["policy"], config, chosen.get("policy"))
    if (
        outside
        and vars(config)["policy"] != vars(parse(kind, merge(*implied, *_without("policy", given))))["policy"]
    ):
        raise UserError(
            f"init={bundle} brings its own architecture. See the keys under adapter., not policy."
        )
    if verb == "train":
        require_installed(config)
    return config


def _without(group: str, layers: Sequence[FlatSettings]) -> list[FlatSettings]:
    return [{path: value for path, value in layer.items() if path[0] != group} for layer in layers]


def _take_option(group: str, layers: Sequence[FlatSettings], required: bool) -> str | None:
    """Return the option of a group that the layers choose last, and remove their choices from them."""
    option, name_path = None, (group, presets.name_key(group))
    for index, layer in enumerate(layers):
        if (group,) in layer and layer[group,] is None:
            if required:
                raise unknown_name(group, "null", presets.options(group))
            merge(layer)  # refuses keys of the group beside its null
            option = None
            for earlier in layers[: index + 1]:
                for path in [path for path in earlier if path[0] == group]:
                    del earlier[path]
        if stated := isinstance(layer.get((group,)), str):
            option = layer.pop((group,))
            if group == "task" and "/" in option:
                option, task = option.split("/", 1)
                if layer.setdefault(("task", "name"), task) != task:
                    raise UserError(f"task={option}/{task} and task.name disagree. Keep one.")
        if isinstance(layer.get(name_path), str):
            name = layer.pop(name_path)
            if option is None or name not in (option, presets.name_of(group, option)):
                if stated:
                    raise UserError(f"{group}={option} and {'.'.join(name_path)}={name} disagree. Keep one.")
                option = name
    return option


def _stored_settings(path: str, verb: str, chosen: Mapping[str, str]) -> dict[str, Any]:
    """Return what a stored policy brings: its task, unless one is chosen, and for training its `policy`.

    For training, a LeRobot policy or a server brings its kind's defaults instead, as `outside`.
    """
    if verb != "train" and "task" in chosen:
        return {}
    # Here, so that `inspect` need not wait for torch.
    from embodied_core.connection import is_address
    from embodied_policies.adapters.base import Adapted
    from embodied_policies.adapters.lerobot_actors import FromLeRobot
    from embodied_policies.adapters.loading import outside_checkpoint
    from embodied_policies.bundle import Bundle
    from embodied_policies.heads import unwrapped

    if (checkpoint := outside_checkpoint(path)) is not None or is_address(path):
        return {"outside": presets.for_outside_policy(checkpoint)} if verb == "train" else {}
    bundle, stored = Bundle.load(path), dict[str, Any]()
    if verb == "train" and isinstance(inner := unwrapped(bundle.actor), Adapted):
        checkpoint = inner.model.checkpoint if isinstance(inner, FromLeRobot) else None
        stored["outside"] = presets.for_outside_policy(checkpoint)
    elif verb == "train":
        stored["policy"] = dataclasses.asdict(bundle.actor.config)
    if bundle.task is not None and "task" not in chosen:
        stored["task"] = dataclasses.asdict(bundle.task)
        if isinstance(bundle.task.wordings, dict):  # the policy knows them, and the tasks may now be others
            stored["task"]["wordings"] = ()
    return stored


def _require_same_architecture(path: str, stored: Mapping[str, Any], config: Any, option: str | None) -> None:
    asked = dataclasses.asdict(config.policy)
    if option is not None:
        asked["name"] = presets.name_of("policy", option)
    for key, fixed in stored.items():
        if asked[key] != fixed:
            raise UserError(f"init={path} has policy.{key}={fixed}, which cannot become {asked[key]}.")
