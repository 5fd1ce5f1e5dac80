"""A LeRobot checkpoint's files: finding and checking them. Nothing here imports LeRobot."""

import importlib.util
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from embodied_core.errors import UserError, how_to_install
from embodied_core.files import is_litter, read_json, user_path
from embodied_core.hub import hub_id

CONFIG, WEIGHTS, TRAINING = "config.json", "model.safetensors", "train_config.json"
PROCESSORS = ("policy_preprocessor.json", "policy_postprocessor.json")
INSIDE = (".", "pretrained_model", "checkpoints/last/pretrained_model")  # a policy, a checkpoint or a run
PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
KEPT = (".json", ".safetensors", ".txt", ".model", ".jinja")  # the last three are a tokenizer's
USUAL_LEARNING_RATE = 1e-4
HOW_TO_INSTALL = how_to_install("lerobot")


def has_lerobot() -> bool:
    """Say whether LeRobot is installed."""
    return importlib.util.find_spec("lerobot") is not None


def local_path(text: str) -> Path:
    """Return the path that `text` names. A hub id is downloaded into the usual cache, without any pickles."""
    found = None if user_path(text).exists() else hub_id(text)
    return user_path(text) if found is None else _download(text, *found)


def find_checkpoint(path: Path) -> Path | None:
    """Return the folder of the LeRobot policy at `path`, or None if there is none."""
    return next((path / inner for inner in INSIDE if (path / inner / CONFIG).is_file()), None)


@cache
def _download(text: str, name: str, revision: str | None) -> Path:
    if not has_lerobot():
        raise UserError(
            f"No policy at {text}: it does not exist. If it is on the hub, install LeRobot. {HOW_TO_INSTALL}"
        )
    from huggingface_hub import snapshot_download

    try:
        patterns = [f"*{suffix}" for suffix in KEPT]
        skipped = ["checkpoints/*"]  # lerobot-train can push every checkpoint beside the last
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns=skipped)
        )
    except Exception as error:  # the client's errors differ between its releases and their HTTP libraries
        raise UserError(
            f"No policy at {text}: it does not exist, and fetching it from the hub failed: {cause(error)}."
        ) from error


def cause(error: Exception) -> str:
    """Return a library's error as one short line."""
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__


@dataclass(frozen=True)
class Checkpoint:
    """A LeRobot policy's folder, which has all of its files, and names no code.

    Attributes:
        folder: Where it is.
        kind: Its type, such as "act".
        renamed: For any input that training renamed, the dataset's column.
        learning_rate: The one that it was trained with, or else LeRobot's usual one.
    """

    folder: Path
    kind: str
    renamed: dict[str, str]
    learning_rate: float

    @staticmethod
    def open(folder: Path) -> "Checkpoint":
        """Check a folder, or raise a `UserError` with what it lacks."""
        config = read_json(folder / CONFIG)
        if not isinstance(config, dict) or not isinstance(config.get("type"), str):
            raise UserError(f"{folder / CONFIG} is not a LeRobot policy's: it has no type.")
        _require_weights(folder)
        steps = [step for name in PROCESSORS for step in _steps(folder, name)]
        renaming = [step for step in steps if step["registry_name"] == "rename_observations_processor"]
        maps = [step.get("config", {}).get("rename_map") or {} for step in renaming]
        renamed = {new: old for each in maps for old, new in each.items()}
        rate = config.get("optimizer_lr")
        rate = rate if isinstance(rate, float) and rate > 0 else USUAL_LEARNING_RATE
        return Checkpoint(folder, config["type"], renamed, rate)

    def copy_to(self, folder: Path) -> None:
        """Copy what is needed to load it again."""
        for path in self.folder.rglob("*"):
            name = path.relative_to(self.folder)
            hidden = any(part.startswith(".") for part in name.parts) or is_litter(path)
            if path.suffix in KEPT and not hidden and name.parts[0] not in (TRAINING, "checkpoints"):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / name)


def _require_weights(folder: Path) -> None:
    if (folder / WEIGHTS).is_file() or (folder / f"{WEIGHTS}.index.json").is_file():  # whole, or in shards
        return
    if (folder / "adapter_model.safetensors").is_file():
        raise UserError(
            f"{folder} holds only a PEFT adapter. Merge it into its base policy with peft's "
            "merge_and_unload, and save that."
        )
    if pickles := sorted(path.name for path in folder.iterdir() if path.suffix in PICKLES):
        raise UserError(
            f"{folder} has its weights only as a pickle, {pickles[0]}, which could run code when it is read. "
            f"If you trust it, load it yourself and write {WEIGHTS} with save_pretrained."
        )
    raise UserError(f"{folder / WEIGHTS} is missing. Weights in a pickle are never downloaded or read.")


def _steps(folder: Path, name: str) -> list[dict[str, Any]]:
    """Return a processor's steps. LeRobot would import any class that a step names, so none may name one."""
    if not (folder / name).is_file():
        raise UserError(
            f"{folder / name} is missing. If the policy is from before LeRobot had processors, convert it "
            "with: python -m lerobot.processor.migrate_policy_normalization"
        )
    fields = read_json(folder / name)
    steps = fields.get("steps") if isinstance(fields, dict) else None
    if not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
        raise UserError(f"{folder / name} is damaged: it has no list of steps.")
    for step in steps:
        if "registry_name" not in step:
            raise UserError(
                f"{folder / name} names the class {step.get('class')}, and a checkpoint may not choose code "
                "to import. Register that step with LeRobot, and save the processor again."
            )
    return steps
