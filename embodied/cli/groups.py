"""Hydra's config groups: task, policy, algo, reward, logger, runtime, robot and teleop."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from omegaconf import OmegaConf

from embodied_envs.errors import unknown_name


def config_folder() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def groups_of(verb: str) -> list[str]:
    path = config_folder() / f"{verb}.yaml"
    defaults = yaml.safe_load(path.read_text(encoding="utf-8"))["defaults"] if path.exists() else []
    return [group for entry in defaults if isinstance(entry, dict) for group in entry]


def options(group: str) -> dict[str, str]:
    """Each option of a group, with the comment that heads its file."""
    found = {}
    for path in sorted((config_folder() / group).glob("*.yaml")):
        lines = path.read_text(encoding="utf-8").splitlines()
        found[path.stem] = next(line for line in lines if "@package" not in line).removeprefix("# ")
    return found


def compose(verb: str, choices: Mapping[str, str]) -> dict[str, Any]:
    if not groups_of(verb):
        return {}
    if "robot" in choices and choices["robot"] not in options("robot"):
        # Another package's driver, which has no file here.
        return compose(verb, {**choices, "robot": "sim"}) | {"robot": {"name": choices["robot"]}}
    for group, choice in choices.items():
        if choice not in options(group):
            raise unknown_name(group, choice, options(group))
    with hydra.initialize_config_dir(str(config_folder()), version_base="1.3"):
        composed = hydra.compose(verb, [f"{group}={choice}" for group, choice in choices.items()])
    settings = cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))
    # A task's file may also say how to train on it, in general and with each method that was tuned on it.
    tuned = settings.pop("tuned", {})
    if verb == "train" and "robot" in settings:
        on_arm = yaml.safe_load((config_folder() / "on_an_arm.yaml").read_text(encoding="utf-8"))
        tuned |= {name: tuned.get(name, {}) | values for name, values in on_arm.pop("tuned").items()}
        settings |= on_arm
    if "algo" in settings:
        settings["algo"] = tuned.get(settings["algo"]["name"], {}) | settings["algo"]
    return {key: value for key, value in settings.items() if verb == "train" or key in groups_of(verb)}
