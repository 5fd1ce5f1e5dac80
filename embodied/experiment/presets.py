"""The files in configs/: a preset for each option of a group (task, algo, robot, ...), and its tuning.

They are laid out as Hydra's config groups, but read directly, because Hydra composes through a singleton.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from embodied.utils.settings_file import read_yaml
from embodied.utils.settings_keys import FlatSettings, flatten
from embodied_core import registry
from embodied_core.errors import UserError, unknown_name
from embodied_core.files import read_text
from embodied_envs.cameras import WRIST
from embodied_envs.members import members_of
from embodied_envs.registry import registered_tasks, suite_names

if TYPE_CHECKING:
    from embodied_policies.adapters.checkpoint import Checkpoint

TOP_LEVEL = "# @package _global_"  # heads a preset that also sets keys outside its group


def config_folder() -> Path:
    """Return configs/, which is inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def groups_of(verb: str) -> dict[str, str | None]:
    """Return the groups of a verb, each with its default option, or None if it has none."""
    path = config_folder() / f"{verb}.yaml"
    entries = [entry for entry in _read(path)["defaults"] if isinstance(entry, dict)] if path.exists() else []
    return {str(group): option and str(option) for entry in entries for group, option in entry.items()}


def options(group: str) -> dict[str, str]:
    """Return each option of a group, with the comment that heads its file or else its docstring."""
    found = {}
    for option, path in _files(group).items():
        lines = read_text(path).splitlines()
        found[option] = next(line for line in lines if line != TOP_LEVEL).removeprefix("# ")
    for option in _registered_options(group):
        if option not in found:
            found[option] = registry.summary_of(
                group, _default_task(option)[1] if group == "task" else option
            )
    return found


def name_key(group: str) -> str:
    """Return the key within a group that names its option: `task.suite`, and `name` elsewhere."""
    return "suite" if group == "task" else "name"


def name_of(group: str, option: str) -> str:
    """Return the value that an option gives to its group's `name_key`. For `algo=sac` it is "rlpd"."""
    return str(_preset(group, option)[group][name_key(group)])


def preset_layers(verb: str, kind: type, chosen: Mapping[str, str]) -> list[FlatSettings]:
    """Return the settings that some options bring, lowest precedence first.

    Args:
        verb: The command. Only `train` takes the tuning, and keys outside the groups.
        kind: The verb's config class.
        chosen: The option of each group that has one.
    """
    presets = [_preset(group, chosen[group]) for group in groups_of(verb) if group in chosen]
    if verb != "train":
        return [flatten(kind, {key: preset[key] for key in preset if key in chosen}) for preset in presets]
    if "robot" in chosen:
        presets.append(_read(config_folder() / "on_an_arm.yaml"))
    # Under `tuned`, a file gives settings for each method that was tuned on its task.
    method = name_of("algo", chosen["algo"])
    tuning = [{"algo": preset.get("tuned", {}).get(method, {})} for preset in presets]
    general = [{key: value for key, value in preset.items() if key != "tuned"} for preset in presets]
    return [flatten(kind, layer) for layer in (*tuning, *general)]


def ogpo_recipe(kind: type, config: Any, method: str) -> FlatSettings:
    """Return the settings of ogpo_recipe.yaml that suit a `TrainConfig` whose `algo=` is `method`."""
    recipe, task = _read(config_folder() / "ogpo_recipe.yaml"), config.task
    usual = method == "ogpo" and config.policy.name == "flow"
    from_logs = task.suite == "none" and config.init and not task.cameras
    if not usual or not (from_logs or task.suite in recipe["camera_suites" if task.cameras else "suites"]):
        return {}
    few = config.demos.path is None and (config.demos.episodes or 0) <= 20
    offsets = (task.offsets or task.suite == "aloha") and not task.cameras
    ours = task.suite in ("franka", "so101") and not task.cameras and config.policy.observations is None
    deltas = task.kwargs.get("control") != "joints" and config.policy.relative_to is None
    long = (task.time_limit or 0) > 250
    applies = {
        "always": True,
        "with up to 20 scripted demonstrations and no cameras": few and not task.cameras,
        "on a built-in task with its usual observations, and delta actions": ours and deltas,
        "with offsets and no cameras": offsets,
        "with offsets, delta actions and no cameras": offsets and deltas,
        "with a time limit above 250": long,
        "with a time limit above 250, offsets, delta actions and no cameras": long and offsets and deltas,
        "with cameras": task.cameras,
        "with cameras, on an arm": task.cameras and config.robot,
        "with a person who takes over": config.teleop is not None,
        "with a wrist camera and delta actions": any(WRIST in name for name in task.cameras) and deltas,
        "with a learned reward": config.reward.name != "task",
        "with a learned reward that can end an episode early": config.reward.learned
        and config.reward.checks > 1,
    }
    chosen = [flatten(kind, part) for name, part in recipe["parts"].items() if applies[name]]
    return {path: value for part in chosen for path, value in part.items()}


def for_several_tasks(kind: type, config: Any, method: str) -> FlatSettings:
    """Return the settings of several_tasks.yaml that suit a `TrainConfig`, or none if it has one task."""
    if (count := len(members_of(config.task))) == 1:
        return {}
    recipe = _read(config_folder() / "several_tasks.yaml")
    each = recipe["for_each_task"] | (recipe["for_each_task_with_cameras"] if config.task.cameras else {})
    scaled = {key: count * int(value) for key, value in each.items()}
    settings = {**flatten(kind, recipe["settings"]), **flatten(kind, scaled)}
    settings |= flatten(kind, recipe["with_init"]) if config.init else {}
    return {path: value for path, value in settings.items() if path[0] != "algo" or method == "ogpo"}


def for_outside_policy(checkpoint: "Checkpoint | None") -> dict[str, Any]:
    """Return the default `algo` for a LeRobot checkpoint or else a server, and methods' `tuned` settings."""
    kinds = _read(config_folder() / "adapters.yaml")
    usual = kinds[checkpoint.kind if checkpoint and checkpoint.kind in kinds else "frozen"]
    tuned = dict(usual.get("tuned", {}))
    if checkpoint and "share_of_own_rate" in usual:
        rate = float(usual["share_of_own_rate"]) * checkpoint.learning_rate
        tuned["ogpo"] = tuned["ogpo"] | {"actor_learning_rate": rate}
    return {"algo": usual["algo"], "tuned": tuned}


def _preset(group: str, option: str) -> dict[str, Any]:
    """Return an option's settings from the top level. One with no file, a plugin's, only has its name."""
    if path := _files(group).get(option):
        return _read(path) if read_text(path).startswith(TOP_LEVEL) else {group: _read(path)}
    if option not in (known := _registered_options(group)):
        hint = f" {registry.PLUGIN_HINT}" if known else ""
        raise UserError(f"{unknown_name(group, option, {*_files(group), *known})}{hint}")
    if group == "task" and registered_tasks(option):
        return {group: {"suite": option, "name": _default_task(option)[0]}}
    return {group: {name_key(group): option}}


def _registered_options(group: str) -> list[str]:
    if group == "task":
        return suite_names()
    if group == "robot":
        from embodied_robot.config import RobotConfig  # here, so that other verbs need not wait for it

        RobotConfig.variants()  # registers the drivers that packages list as `embodied.robots`
    return registry.names(group) if group in registry.KINDS else []


def _default_task(suite: str) -> tuple[str, str]:
    """Return the name of a suite's first registered task, and its name in the registry."""
    return next(iter(registered_tasks(suite).items()), ("", suite))


@cache
def _files(group: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((config_folder() / group).glob("[!.]*.yaml"))}


_read = cache(read_yaml)
