"""What an encoder learns from, stored once: uint8 frames, or a frozen trunk's features."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from embodied.buffers.hindsight import TO_GO, to_go
from embodied.utils.devices import upload
from embodied.utils.state import State
from embodied_core.episode import Episode
from embodied_core.errors import UserError
from embodied_core.spec import Array
from embodied_policies.encoders.images import ImageEncoder
from embodied_policies.encoders.pretrained import BATCH
from embodied_policies.observations import Observations

GIB = 2**30


class FrameStore:
    """Rows that are only ever appended, each with one frame from every camera and its hindsight label.

    Every row is written to the file once, so a checkpoint needs only their number.

    Args:
        path: The file.
        encoder: Says what a row holds.
        memory: The GiB of rows that are also kept in memory. Later ones are read from the file as needed.
        label: Gives the side loss's labels for an episode, (T + 1, N).
    """

    def __init__(
        self,
        path: Path,
        encoder: ImageEncoder,
        memory: float = 1.0,
        label: Callable[[Episode], Array] = to_go,
    ) -> None:
        self.path, self._encoder, self._label = path, encoder, label
        self._shape = len(encoder.cameras), *encoder.stored_shape
        self._type, self.row_bytes = _type(encoder), row_bytes(encoder)
        self._kept = np.empty((int(memory * GIB // self.row_bytes), *self._shape), self._type)  # untouched
        self._edges = np.zeros(1, np.int64)  # each episode's first row, and then the number of rows
        self._labels = np.zeros((0, 0), np.float32)

    def __len__(self) -> int:
        return int(self._edges[-1])

    @torch.no_grad()
    def add(self, episode: Episode, steps: Sequence[int] | None = None, cropped: bool = False) -> None:
        """Append an episode's frames at some `steps`, or all. It crops them, unless they are `cropped`."""
        encoder, images = self._encoder, episode.images
        steps = range(len(episode) + 1) if steps is None else steps
        count, device = len(steps), next(encoder.parameters()).device

        def frame(camera: str, step: int) -> Array:
            return images[camera][step] if cropped else encoder.framed(camera, images[camera][step])

        self.path.parent.mkdir(exist_ok=True)
        self.path.touch()
        with self.path.open("r+b") as file:
            file.seek(len(self) * self.row_bytes)  # over whatever was written after the last checkpoint
            for start in range(0, count, BATCH):
                some = steps[start : start + BATCH]
                block = np.array([[frame(camera, step) for camera in encoder.cameras] for step in some])
                stored = encoder.frozen_part(upload(block, device)).cpu().numpy().astype(self._type)
                file.write(stored.data)
                room = self._kept[len(self) + start :][: len(stored)]
                room[:] = stored[: len(room)]
        labels = self._label(episode)[steps]
        if labels.shape[1] > self._labels.shape[1]:  # the earlier episodes, if any, had no tool pose
            self._labels = np.full((len(self), labels.shape[1]), np.nan, np.float32)
        lacking = (0, 0), (0, self._labels.shape[1] - labels.shape[1])
        self._labels = np.concatenate([self._labels, np.pad(labels, lacking, constant_values=np.nan)])
        self._edges = np.append(self._edges, len(self) + count)

    def read(self, rows: Array, history: int, device: torch.device) -> Observations:
        """Return each camera's frames up to these rows, (len(rows), history, ...), oldest first, and `TO_GO`.

        A history never reaches back past its episode's first frame.
        """
        firsts = self._edges[np.searchsorted(self._edges, rows, side="right") - 1]
        wanted = np.maximum(rows[:, None] + np.arange(1 - history, 1), firsts[:, None]).ravel()
        block, spilled = np.empty((len(wanted), *self._shape), self._type), wanted >= len(self._kept)
        block[~spilled] = self._kept[wanted[~spilled]]
        if spilled.any():
            with self.path.open("rb", buffering=0) as file:
                for index in np.flatnonzero(spilled):
                    file.seek(int(wanted[index]) * self.row_bytes)
                    file.readinto(block[index])
        frames = upload(block, device).view(len(rows), history, *self._shape)
        labels = upload(self._labels[rows, None], device)
        return dict(zip(self._encoder.cameras, frames.unbind(2), strict=True)) | {TO_GO: labels}

    def state_dict(self) -> State:
        if len(self):
            with self.path.open("r+b") as file:
                os.fsync(file.fileno())
        return {"lengths": np.diff(self._edges), "labels": self._labels}

    def load_state_dict(self, state: State, /) -> None:
        self._edges = np.append(0, state["lengths"].cumsum())
        self._labels = state.get("labels", np.zeros((len(self), 0), np.float32))  # version 0.1 had none
        if not len(self):
            return
        if not self.path.exists() or self.path.stat().st_size < len(self) * self.row_bytes:
            raise UserError(f"{self.path} is missing or cut short, and the checkpoint needs its frames.")
        with self.path.open("rb") as file:
            file.readinto(self._kept[: len(self)].data)


def row_bytes(encoder: ImageEncoder) -> int:
    """Return the size of one row of a store for this encoder."""
    return len(encoder.cameras) * int(np.prod(encoder.stored_shape)) * _type(encoder).itemsize


def require_disk(folder: Path, encoder: ImageEncoder, rows: int, what: str, fix: str) -> None:
    """Refuse to store `rows` more rows in `folder`, which need not exist yet, if its disk lacks the room."""
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    needed, free = rows * row_bytes(encoder), shutil.disk_usage(existing).free
    if needed > free:
        raise UserError(
            f"{what} need {needed / GIB:,.1f} GiB in {folder}, whose disk has {free / GIB:,.1f} GiB free. "
            f"{fix}"
        )


def _type(encoder: ImageEncoder) -> np.dtype[np.generic]:
    return np.dtype(np.uint8 if encoder.trunk is None else np.float16)
