"""A run's whole state as one safetensors file, replaced in one step.

Tensors and arrays are the file's tensors. The tree around them is JSON in the file's metadata, with
{"$tensor": name} or {"$array": name} where each belongs.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save, save_file

from embodied.state import State
from embodied_envs.episode import Episode
from embodied_envs.errors import UserError
from embodied_envs.files import require_format, staged_file

FORMAT = 1


def save_checkpoint(path: Path, state: State) -> None:
    tensors, metadata = _taken_apart(state)
    path.parent.mkdir(exist_ok=True)
    with staged_file(path) as staging:
        try:
            save_file(tensors, staging, metadata)
        except SafetensorError as error:  # how it reports a full disk
            raise OSError(f"{path} could not be written: {error}") from error


def load_checkpoint(path: Path) -> State:
    try:
        with safe_open(path, "pt") as file:
            return _put_together(path, file.metadata() or {}, file.get_tensor)
    except (OSError, SafetensorError, json.JSONDecodeError, KeyError) as error:
        raise UserError(f"The checkpoint {path} is damaged: {error}") from error


def to_bytes(state: State) -> bytes:
    """What the file would hold, for another process."""
    return save(*_taken_apart(state))


def from_bytes(content: bytes, what: str) -> State:
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return _put_together(Path(what), header["__metadata__"], load(content).__getitem__)


def episode_state(episode: Episode, with_images: bool = True) -> State:
    """`Episode(**state)` undoes it."""
    filmed = episode.images if with_images else {}
    images = {
        name: np.array([frames[step] for step in range(len(frames))]) for name, frames in filmed.items()
    }
    return vars(episode) | {"observations": dict(episode.observations), "images": images}


def _taken_apart(state: State) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    tensors: dict[str, torch.Tensor] = {}
    return tensors, {"embodied": json.dumps({"format": FORMAT, "state": _extracted(state, tensors)})}


def _extracted(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """Not a closure: one that calls itself is a cycle, and would keep these copies until a collection."""
    if isinstance(value, np.ndarray):
        tensors[name := str(len(tensors))] = torch.from_numpy(value.copy())
        return {"$array": name}
    if isinstance(value, torch.Tensor):
        tensors[name := str(len(tensors))] = value.detach().to("cpu", copy=True).contiguous()
        return {"$tensor": name}
    if isinstance(value, dict):
        return {key: _extracted(item, tensors) for key, item in value.items()}
    return [_extracted(item, tensors) for item in value] if isinstance(value, list | tuple) else value


def _put_together(path: Path, metadata: dict[str, str], tensor: Callable[[str], torch.Tensor]) -> State:
    def restore(node: dict[str, Any]) -> Any:
        if "$array" in node:
            return tensor(node["$array"]).numpy().copy()
        return tensor(node["$tensor"]).clone() if "$tensor" in node else node

    text = metadata.get("embodied", "null")
    require_format(path, json.loads(text), FORMAT)
    state: State = json.loads(text, object_hook=restore)["state"]
    return state
