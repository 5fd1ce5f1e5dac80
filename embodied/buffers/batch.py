"""What an update learns from, and what it is drawn from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from embodied.utils.seeding import Random
from embodied_core.episode import Episode
from embodied_core.history import every_state
from embodied_core.spec import Array, Spec
from embodied_policies.normalizer import Normalizer
from embodied_policies.observations import Observations, unflatten


def failure_value(gamma: float) -> float:
    """Return the value of never finishing, at -1 a step. A failure is worth the same, so it cannot pay."""
    return -1 / (1 - gamma)


class Batch(NamedTuple):
    """B steps, each with the action chunk that began there. The TD target is reward + discount·V(next_obs).

    Attributes:
        obs: The observations at those steps.
        action: (B, chunk, A), in the task's units. Past an episode's end, its last action is repeated.
        mask: (B, chunk): 1 where an action was executed, and 0 past the end.
        reward: (B,): the n-step return, which is discounted and summed up to `next_obs`.
        discount: (B,): gamma to the power of those steps, or 0 where the episode terminated.
        next_obs: The observations n steps later, or at the episode's end.
        extras: Anything else that the update needs, such as its noise.
    """

    obs: Observations
    action: Tensor
    mask: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Observations
    extras: Mapping[str, Tensor] = {}

    @staticmethod
    def of_actions(obs: Observations, action: Tensor, mask: Tensor) -> "Batch":
        """Make a batch that looks no steps ahead, as cloning needs."""
        reward = action.new_zeros(len(action))
        return Batch(obs, action, mask, reward, reward + 1, obs)

    @property
    def size(self) -> int:
        """B."""
        return len(self.action)

    def with_extras(self, **extras: Tensor) -> "Batch":
        """Return a copy with more extras."""
        return self._replace(extras={**self.extras, **extras})


class DataSource(Protocol):
    """Anything that batches can be drawn from."""

    def sample(self, count: int, random: Random, chunk: int) -> Batch:
        """Draw `count` steps, each with the next `chunk` actions."""


class Trajectory(NamedTuple):
    """A training episode, with what the algorithm recorded while it acted.

    Attributes:
        episode: What happened.
        extras: (decisions, N): the `extras` of each of its `ActionOutput`s that had any.
        from_demo: Whether it began in a demonstration, and so says little of how good the policy is.
    """

    episode: Episode
    extras: Array | None = None
    from_demo: bool = False


def normalized_states(normalizer: Normalizer, episode: Episode) -> Array:
    """Return an episode's observations as a normaliser on the CPU gives them, (T + 1, size)."""
    obs = episode_observations(normalizer.spec, [episode], normalizer.config.history)
    return normalizer.normalize(obs).numpy()


def episode_observations(spec: Spec, episodes: Sequence[Episode], history: int) -> Observations:
    """Return all T + 1 observations of each episode, as one batch on the CPU."""
    states = [
        every_state(spec.flatten(episode.observations, len(episode) + 1), history) for episode in episodes
    ]
    return unflatten(torch.cat([torch.from_numpy(each) for each in states]), spec.observations, history)
