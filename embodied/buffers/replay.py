"""The replay buffer: episodes stored step by step in a ring, and sampled as action chunks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from embodied.buffers.batch import Batch
from embodied.utils.devices import CPU, upload
from embodied.utils.seeding import Random
from embodied.utils.state import State
from embodied_core.episode import Episode
from embodied_core.history import every_state
from embodied_core.spec import Array, Spec
from embodied_policies.observations import Observations, unflatten


class Annotation(NamedTuple):
    """One more observation, (B, 1, size), that replay computes once for each episode as it is added."""

    name: str
    size: int
    compute: Callable[[Episode], Array]  # gives (T + 1, size)


class Steps(NamedTuple):
    """A `Batch` whose observations are still flat, in which form several are cheap to join."""

    state: Tensor
    action: Tensor
    mask: Tensor
    reward: Tensor
    discount: Tensor
    next_state: Tensor


@dataclass(frozen=True)
class Layout:
    """What each row of a replay buffer holds.

    Attributes:
        spec: Its observations and actions.
        history: How many observations a policy sees at a time.
        annotation: Any more values to keep with each observation.
        stride: Only every `stride`th step of an episode is drawn. A policy with cameras looked at no other.
        device: Where observations and actions are kept.
    """

    spec: Spec
    history: int = 1
    annotation: Annotation | None = None
    stride: int = 1
    device: torch.device = CPU

    @property
    def width(self) -> int:
        """The size of a flat observation, with its history and annotation."""
        return self.history * self.spec.state_size + (self.annotation.size if self.annotation else 0)

    @property
    def row_bytes(self) -> int:
        """The memory that one step takes."""
        return 4 * (self.width + len(self.spec.actions) + 2) + 1

    def batch(self, parts: Sequence[Steps]) -> Batch:
        """Join steps, which may come from several buffers, and name their observations."""
        steps = parts[0] if len(parts) == 1 else Steps(*map(torch.cat, zip(*parts, strict=True)))
        obs = self.named(steps.state)
        looks_ahead = parts[0].next_state is not parts[0].state
        next_obs = self.named(steps.next_state) if looks_ahead else obs
        return Batch(obs, steps.action, steps.mask, steps.reward, steps.discount, next_obs)

    def named(self, flat: Tensor) -> Observations:
        """Split flat observations, (B, width), into views by name."""
        if self.annotation is None:
            return unflatten(flat, self.spec.observations, self.history)
        signals, annotation = flat.tensor_split([-self.annotation.size], dim=1)
        obs = unflatten(signals, self.spec.observations, self.history)
        return obs | {self.annotation.name: annotation[:, None]}


class ReplayBuffer:
    """Holds the latest `capacity` rows. An episode of T steps takes T + 1, with its final observation.

    Rows are numbered from the first ever written, and stored modulo the capacity. Sampling looks only
    forward, and the oldest rows are overwritten first, so what is left of an old episode stays usable.
    Which rows to draw, and their returns, are worked out on the host.

    Attributes:
        first_episodes: The rows that can be drawn of each episode that was given to `of`.
    """

    def __init__(self, layout: Layout, capacity: int) -> None:
        self.layout = layout
        self.capacity = capacity
        self.written = 0
        self.first_episodes: list[range] = []
        self._tables = {  # numpy's zeros take no memory until they are written
            name: upload(np.zeros((capacity, size), np.float32), layout.device)
            for name, size in (("state", layout.width), ("action", len(layout.spec.actions)))
        }
        self._columns: dict[str, Array] = {
            "reward": np.zeros(capacity, np.float32),
            "steps_left": np.zeros(capacity, np.int32),
            "terminated": np.zeros(capacity, np.bool_),
        }
        self._weights: Array | None = None  # each row's, cumulative, where they differ
        if layout.stride > 1:
            self._columns["looked"] = np.zeros(capacity, np.bool_)

    @classmethod
    def of(cls, layout: Layout, episodes: Sequence[Episode], room: int = 0) -> "ReplayBuffer":
        """Make a buffer that holds these episodes, with `room` for that many more rows."""
        replay = cls(layout, room + sum(len(episode) + 1 for episode in episodes))
        replay.first_episodes = [replay.add(episode) for episode in episodes]
        if any(episode.weight != 1 for episode in episodes):
            weights = [np.full(len(episode) + 1, episode.weight) for episode in episodes]
            replay._weights = np.concatenate([*weights, np.ones(room)]).cumsum()
        return replay

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    def add(self, episode: Episode) -> range:
        """Store an episode, and return the rows that can be drawn."""
        layout, steps = self.layout, len(episode)
        states = every_state(layout.spec.flatten(episode.observations, steps + 1), layout.history)
        if layout.annotation is not None:
            states = np.concatenate([states, layout.annotation.compute(episode)], axis=1)
        tables = {"state": states, "action": np.pad(episode.actions, ((0, 1), (0, 0)))}
        columns = {
            "reward": np.pad(episode.rewards, (0, 1)),
            "steps_left": np.arange(steps, -1, -1),
            "terminated": np.full(steps + 1, episode.terminated),
        }
        if layout.stride > 1:
            columns["looked"] = np.arange(steps + 1) % layout.stride == 0
        rows = np.arange(self.written, self.written + steps + 1)[-self.capacity :] % self.capacity
        for name, values in tables.items():
            kept = values[-self.capacity :].astype(np.float32)
            self._tables[name][upload(rows, layout.device)] = upload(kept, layout.device)
        for name, values in columns.items():
            self._columns[name][rows] = values[-self.capacity :]
        self.written += steps + 1
        return range(self.written - steps - 1, self.written - 1, layout.stride)

    def relabel(self, first: int, length: int, rewards: Array, terminated: bool) -> range:
        """Rewrite a stored episode's rewards and ending, and return the rows that can now be drawn.

        Args:
            first: Its first row.
            length: How many steps of it were stored.
            rewards: Its new rewards. With fewer than `length` it ends sooner, and the rest is not drawn.
            terminated: Whether it then ends in a terminal state.
        """
        rows, steps = np.arange(first, first + length + 1) % self.capacity, len(rewards)
        self._columns["reward"][rows] = np.pad(rewards, (0, length + 1 - steps))
        self._columns["steps_left"][rows] = (steps - np.arange(length + 1)).clip(min=0)
        self._columns["terminated"][rows] = terminated
        return range(first, first + steps, self.layout.stride)

    def sample(self, count: int, random: Random, chunk: int) -> Batch:
        """Draw `count` steps uniformly, each with the next `chunk` actions."""
        return self.batch(self.draw(count, random), chunk)

    def draw(self, count: int, random: Random) -> Array:
        """Draw the rows of `count` steps: uniformly, or by the `weight` of the episodes given to `of`."""
        rows = self._any_rows(count, random)
        while (redrawn := ~self._drawable(rows)).any():
            rows[redrawn] = self._any_rows(int(redrawn.sum()), random)
        return rows

    def draw_among(self, rows: Array, count: int, random: Random) -> Array:
        """Draw `count` of these rows, weighted as in `draw`."""
        if not count:
            return rows[:0]
        if self._weights is None:
            return rows.take(random.integers(len(rows), count))
        own = self._weights[rows] - np.where(rows, self._weights[rows - 1], 0)
        return rows.take(_by_weight(own.cumsum(), count, random))

    def observations(self) -> Observations:
        """Return the observations of all the stored rows, as views through which they can be changed."""
        return self.layout.named(self._tables["state"][: len(self)])

    def spaced_rows(self, at_most: int) -> Array:
        """Return the rows of all stored steps or, if there are too many, of evenly spaced ones."""
        rows = np.flatnonzero(self._columns["steps_left"][: len(self)])
        return rows[:: math.ceil(len(rows) / at_most)]

    def batch(self, rows: Array, chunk: int, n_steps: int = 0, gamma: float = 1.0) -> Batch:
        """Return these rows, each with its next `chunk` actions and its return over `n_steps` steps."""
        return self.layout.batch([self.steps(rows, chunk, n_steps, gamma)])

    def steps(self, rows: Array, chunk: int, n_steps: int = 0, gamma: float = 1.0) -> Steps:
        """Return what `batch` does, with flat observations."""
        device, left = self.layout.device, self._read("steps_left", rows)
        state = self._gather("state", rows)
        offsets = np.arange(chunk)
        action_rows = rows[:, None] + np.minimum(offsets, left[:, None] - 1)
        action = self._gather("action", action_rows.ravel()).view(
            len(rows), chunk, len(self.layout.spec.actions)
        )
        mask = upload((offsets < left[:, None]).astype(np.float32), device)
        if not n_steps:
            return Steps(state, action, mask, state.new_zeros(len(rows)), state.new_ones(len(rows)), state)
        taken, offsets = np.minimum(n_steps, left), np.arange(n_steps)
        rewards = np.where(offsets < taken[:, None], self._read("reward", rows[:, None] + offsets), 0)
        ends = self._read("terminated", rows) & (taken == left)
        powers = gamma ** np.arange(n_steps + 1)
        sums = np.array([rewards @ powers[:-1], powers[taken] * ~ends], np.float32)
        reward, discount = upload(sums, device).unbind()
        return Steps(state, action, mask, reward, discount, self._gather("state", rows + taken))

    def _any_rows(self, count: int, random: Random) -> Array:
        if self._weights is None:
            return random.integers(len(self), count)
        return _by_weight(self._weights[: len(self)], count, random)

    def _drawable(self, rows: Array) -> Array:
        has_action: Array = self._columns["steps_left"][rows] > 0
        return has_action & self._columns["looked"][rows] if self.layout.stride > 1 else has_action

    def _gather(self, table: str, rows: Array) -> Tensor:
        return self._tables[table].index_select(0, upload(rows % self.capacity, self.layout.device))

    def _read(self, column: str, rows: Array) -> Array:
        values: Array = self._columns[column].take(rows % self.capacity)
        return values

    def state_dict(self) -> State:
        tables = {name: rows[: len(self)].cpu().numpy() for name, rows in self._tables.items()}
        columns = {name: rows[: len(self)] for name, rows in self._columns.items()}
        return {"written": self.written} | tables | columns

    def load_state_dict(self, state: State, /) -> None:
        self.written = state["written"]
        for name, table in self._tables.items():
            table[: len(self)] = torch.from_numpy(state[name])
        for name, rows in self._columns.items():
            rows[: len(self)] = state[name]


def _by_weight(cumulative: Array, count: int, random: Random) -> Array:
    """Draw `count` indices, each as often as its share of the weights whose running sum is given."""
    return np.asarray(np.searchsorted(cumulative, random.integers(2**52, count) / 2**52 * cumulative[-1]))
