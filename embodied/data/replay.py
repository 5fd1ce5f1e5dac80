"""Episodes stored step by step in a ring, and sampled as action chunks that start at any step."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from embodied.seeding import Random
from embodied.state import State
from embodied_envs.episode import Episode
from embodied_envs.history import every_state
from embodied_envs.spec import Array, Spec


class Chunks(NamedTuple):
    """In the task's units. Past an episode's end its last action is repeated, and `executed` is false."""

    state: Tensor  # (B, S), with any history
    actions: Tensor  # (B, H, A)
    executed: Tensor  # (B, H)


class Transitions(NamedTuple):
    """The TD target is reward + discount * Q(next_state, next chunk)."""

    state: Tensor  # (B, S)
    actions: Tensor  # (B, H, A)
    reward: Tensor  # (B,), discounted and summed over the steps up to next_state
    discount: Tensor  # (B,), zero where the episode terminated
    next_state: Tensor  # (B, S)


class Annotation(NamedTuple):
    """Values to store after each state, computed once from its episode and all the states of that."""

    size: int
    compute: Callable[[Episode, Array], Array]


class Replay:
    """An episode of T steps takes T + 1 rows; the last holds only its final observation.

    Rows are numbered from the first ever written, and stored modulo the capacity. Sampling looks only
    forward, and the oldest rows are overwritten first, so what is left of an old episode stays usable.
    Only every `stride`th step of an episode is drawn: a policy with cameras looked at no other.
    """

    def __init__(
        self,
        spec: Spec,
        capacity: int,
        history: int = 1,
        annotation: Annotation | None = None,
        stride: int = 1,
    ) -> None:
        self.spec = spec
        self.history = history
        self.capacity = capacity
        self.stride = stride
        self.written = 0
        self._annotation = annotation
        width = history * spec.state_size + (annotation.size if annotation else 0)
        self._columns: dict[str, Array] = {
            "state": np.zeros((capacity, width), np.float32),
            "action": np.zeros((capacity, len(spec.actions)), np.float32),
            "reward": np.zeros(capacity, np.float32),
            "steps_left": np.zeros(capacity, np.int32),
            "terminated": np.zeros(capacity, np.bool_),
        }
        if stride > 1:
            self._columns["looked"] = np.zeros(capacity, np.bool_)

    @staticmethod
    def row_bytes(spec: Spec, history: int) -> int:
        return 4 * (history * spec.state_size + len(spec.actions) + 2) + 1

    @classmethod
    def of(
        cls,
        spec: Spec,
        episodes: Sequence[Episode],
        history: int = 1,
        annotation: Annotation | None = None,
        stride: int = 1,
        room: int = 0,
    ) -> "Replay":
        """With `room` for that many more rows."""
        replay = cls(spec, room + sum(len(episode) + 1 for episode in episodes), history, annotation, stride)
        for episode in episodes:
            replay.add(episode)
        return replay

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    def add(self, episode: Episode) -> range:
        """Store an episode, and return the rows that can be drawn."""
        steps = len(episode)
        states = every_state(self.spec.flatten(episode.observations, steps + 1), self.history)
        if self._annotation is not None:
            states = np.concatenate([states, self._annotation.compute(episode, states)], axis=1)
        columns = {
            "state": states,
            "action": np.pad(episode.actions, ((0, 1), (0, 0))),
            "reward": np.pad(episode.rewards, (0, 1)),
            "steps_left": np.arange(steps, -1, -1),
            "terminated": np.full(steps + 1, episode.terminated),
        }
        if self.stride > 1:
            columns["looked"] = np.arange(steps + 1) % self.stride == 0
        rows = np.arange(self.written, self.written + steps + 1)[-self.capacity :] % self.capacity
        for name, values in columns.items():
            self._columns[name][rows] = values[-self.capacity :]
        self.written += steps + 1
        return range(self.written - steps - 1, self.written - 1, self.stride)

    def draw(self, count: int, random: Random) -> Array:
        """The rows of `count` stored steps, uniformly."""
        rows = random.integers(len(self), count)
        while (redrawn := ~self._drawable(rows)).any():
            rows[redrawn] = random.integers(len(self), int(redrawn.sum()))
        return rows

    def _drawable(self, rows: Array) -> Array:
        has_action: Array = self._columns["steps_left"][rows] > 0
        return has_action & self._columns["looked"][rows] if self.stride > 1 else has_action

    def steps(self, at_most: int) -> Array:
        """The rows of all stored steps, or of evenly spaced ones."""
        rows = np.flatnonzero(self._columns["steps_left"][: len(self)])
        return rows[:: math.ceil(len(rows) / at_most)]

    def chunks(self, rows: Array, chunk: int, device: torch.device) -> Chunks:
        left = self._read("steps_left", rows)[:, None]
        offsets = np.arange(chunk)
        actions = self._read("action", rows[:, None] + np.minimum(offsets, left - 1))
        arrays = self._read("state", rows), actions, offsets < left
        return Chunks(*(torch.from_numpy(array).to(device) for array in arrays))

    def transitions(
        self, rows: Array, chunk: int, horizon: int, gamma: float, device: torch.device
    ) -> Transitions:
        """Rewards are summed over `horizon` steps, or to the episode's end if that comes first."""
        state, actions, _ = self.chunks(rows, chunk, device)
        left = self._read("steps_left", rows)
        steps, offsets = np.minimum(horizon, left), np.arange(horizon)
        rewards = np.where(offsets < steps[:, None], self._read("reward", rows[:, None] + offsets), 0)
        ends = self._read("terminated", rows) & (steps == left)
        arrays = (rewards * gamma**offsets).sum(1), gamma**steps * ~ends, self._read("state", rows + steps)
        return Transitions(state, actions, *(torch.from_numpy(a).float().to(device) for a in arrays))

    def _read(self, column: str, rows: Array) -> Array:
        values: Array = self._columns[column][rows % self.capacity]
        return values

    def state_dict(self) -> State:
        return {"written": self.written} | {name: rows[: len(self)] for name, rows in self._columns.items()}

    def load_state_dict(self, state: State, /) -> None:
        self.written = state["written"]
        for name, rows in self._columns.items():
            rows[: len(self)] = state[name]
