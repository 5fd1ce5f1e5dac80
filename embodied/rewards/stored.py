"""A reward on disk: `reward.json` and `weights.safetensors`. Its pretrained model is named, not held."""

import dataclasses
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError

from embodied.rewards.config import LearnedConfig, RewardConfig, Threshold
from embodied.rewards.model import RewardModel, RewardModels
from embodied_core.errors import UserError
from embodied_core.files import read_versioned_json, staged_folder, user_path, write_json
from embodied_core.registry import PLUGIN_HINT
from embodied_core.settings import CountOrZero, parse

FORMAT = 2
MANIFEST, WEIGHTS = "reward.json", "weights.safetensors"


@dataclass(frozen=True)
class Manifest:
    """The contents of reward.json."""

    format: int
    reward: RewardConfig
    threshold: Threshold
    labelled_episodes: CountOrZero


def save_reward(reward_model: RewardModel[LearnedConfig], folder: Path) -> None:
    """Write a fitted reward model to `folder`."""
    manifest = Manifest(
        FORMAT,
        dataclasses.replace(reward_model.config, path=None),
        reward_model.threshold,
        reward_model.labelled,
    )
    with staged_folder(folder) as staging:
        write_json(staging / MANIFEST, dataclasses.asdict(manifest))
        tensors = {name: value.clone().contiguous() for name, value in reward_model.state_dict().items()}
        (staging / WEIGHTS).write_bytes(safetensors.torch.save(tensors))


def save_rewards(models: RewardModels, folder: Path) -> None:
    """Write a run's reward models to `folder`. Those of several tasks go in numbered folders inside it."""
    with nullcontext(folder) if folder.exists() else staged_folder(folder) as staging:  # all appear at once
        for number, model in enumerate(models.values()):
            save_reward(model, staging / str(number) if len(models) > 1 else staging)


def of_each_task(config: LearnedConfig, names: Sequence[str]) -> dict[str, LearnedConfig]:
    """Return the settings of each task's model, with the keys and the folders of `save_rewards`."""
    if len(names) == 1:
        return {"": config}
    if config.path is None:
        return dict.fromkeys(names, config)
    root = user_path(config.path)
    root = root / "reward" if (root / "reward").is_dir() else root
    return {name: dataclasses.replace(config, path=str(root / str(at))) for at, name in enumerate(names)}


def stored_settings(config: LearnedConfig) -> LearnedConfig:
    """Return `config` with the settings that the reward at its `path` was fitted with."""
    if config.path is None:
        return config
    stored = _manifest(_find(config.path)).reward
    if not isinstance(stored, type(config)):
        raise UserError(f"{config.path} holds reward={stored.name}, not reward={config.name}.")
    kept: dict[str, Any] = {"goal": config.goal or stored.goal}
    for key in config.fixed:
        given, fitted, default = getattr(config, key), getattr(stored, key), getattr(type(config), key)
        if given not in (fitted, default):
            raise UserError(
                f"{config.path} was fitted with reward.{key}={fitted}, which cannot become {given}."
            )
        kept[key] = fitted
    return dataclasses.replace(config, **kept)


def load_reward(config: LearnedConfig) -> RewardModel[LearnedConfig]:
    """Load the reward model at `config.path`, which is its own folder or a run's."""
    folder = _find(config.path or "")
    manifest = _manifest(folder)
    reward_model = stored_settings(config).build()
    try:
        tensors = safetensors.torch.load((folder / WEIGHTS).read_bytes())
        reward_model.restored({name: value.clone() for name, value in tensors.items()})
        if not all(value.isfinite().all() for value in tensors.values()):
            raise RuntimeError("it holds NaN or infinity")
    except (OSError, SafetensorError, RuntimeError, KeyError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"{folder / WEIGHTS} is missing, damaged or another reward's: {cause}") from error
    reward_model.labelled = manifest.labelled_episodes
    reward_model.threshold = manifest.threshold if config.threshold is None else config.threshold
    return reward_model


def _find(path: str) -> Path:
    for folder in (root := user_path(path), root / "reward"):
        if (folder / MANIFEST).is_file():
            return folder
    raise UserError(
        f"No reward at {path}: it is not a folder with {MANIFEST}. `embodied reward fit` makes one."
    )


def _manifest(folder: Path) -> Manifest:
    fields = read_versioned_json(folder / MANIFEST, FORMAT)
    try:
        return parse(Manifest, fields)
    except UserError as error:
        problem = "cannot be used" if PLUGIN_HINT in str(error) else "is damaged"
        raise UserError(f"{folder / MANIFEST} {problem}: {error}") from error
