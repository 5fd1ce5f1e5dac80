"""What every outside policy shares as an actor: its frozen networks' outputs, cached as observations."""

import dataclasses
from abc import abstractmethod
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from embodied_core.files import write_json
from embodied_core.spec import Signal, Spec
from embodied_policies.actor import Actor
from embodied_policies.adapters.binding import BINDING, Binding
from embodied_policies.config import PolicyConfig
from embodied_policies.normalizer import Normalizer
from embodied_policies.observations import VISION, Observations, flatten, unflatten

CACHE = "$cache"
"""What the policy needs of its cameras in order to plan, so that replay need not keep their images."""

THUMBNAIL = 8  # pixels a side


class AdaptedNormalizer(Normalizer):
    """Normalises actions as the outside policy does, and like it does not clip them.

    `action_low` and `action_high` are still the bounds, which a residual and an arm keep to.
    """

    action_center: Tensor
    action_scale: Tensor

    def __init__(self, spec: Spec, config: PolicyConfig) -> None:
        super().__init__(spec, config)
        self.register_buffer("action_center", torch.zeros(len(spec.actions)))
        self.register_buffer("action_scale", torch.ones(len(spec.actions)))

    def normalize_actions(self, actions: Tensor, obs: Observations) -> Tensor:
        return (actions - self.action_center) / self.action_scale

    def unnormalize_actions(self, chunk: Tensor, obs: Observations) -> Tensor:
        return torch.addcmul(self.action_center, chunk, self.action_scale).maximum(self.action_floor)

    def span(self, low: Tensor, high: Tensor) -> None:
        """Make -1 and 1 stand for these actions, each (A,)."""
        self.action_center.copy_((low + high) / 2)
        self.action_scale.copy_(((high - low) / 2).clamp(min=1e-8))


class Adapted(Actor):
    """An actor around a policy that was trained elsewhere. Its frozen networks are shared by all its copies.

    Critics and heads see our usual condition. `encode_for_planning` adds what the policy itself needs.

    Args:
        spec: What it observes, under our names, and its actions.
        config: Its chunk, history and denoising steps.
        binding: How our observations become its inputs.
        features: The size of `VISION`, if it has cameras.
        cached: The size of `CACHE`, if it has cameras and `VISION` is not enough to plan from.

    Attributes:
        replayed: Its Spec with `VISION` and `CACHE` in place of the cameras: what replay keeps.
    """

    normalizer: AdaptedNormalizer

    def __init__(
        self, spec: Spec, config: PolicyConfig, binding: Binding, features: int, cached: int = 0
    ) -> None:
        Actor.__init__(self, spec, config)
        self.binding = binding
        seen = _with_signal(spec, VISION, features if spec.cameras else 0)
        self.replayed = _with_signal(seen, CACHE, cached if spec.cameras else 0)
        self.normalizer = AdaptedNormalizer(seen, config)
        self.condition_size = self.normalizer.size

    @abstractmethod
    def perceive(self, obs: Observations, plans: bool) -> Observations:
        """Run the frozen networks on the images, and return `VISION` and, if `plans`, any `CACHE`."""

    @abstractmethod
    def own_input(self, obs: Observations) -> Tensor:
        """Return what the policy plans from, (B, N), given the signals and all that `perceive` gives."""

    def encode(self, obs: Observations) -> Tensor:
        return self.normalizer.normalize(self._perceived(obs, plans=False))

    def encode_for_planning(self, obs: Observations) -> Tensor:
        obs = self._perceived(obs, plans=True)
        return torch.cat([self.normalizer.normalize(obs), self.own_input(obs)], 1)

    def columns(self) -> dict[str, tuple[str, ...]]:
        """Return, for each column of a LeRobot dataset that it reads, our names for what that holds."""
        return {}

    def save(self, folder: Path) -> None:
        """Write into a bundle's folder what is needed besides its manifest and our weights."""
        write_json(folder / BINDING, dataclasses.asdict(self.binding))

    def _perceived(self, obs: Observations, plans: bool) -> Observations:
        return obs if VISION in obs or not self.spec.cameras else obs | self.perceive(obs, plans)


class Opaque(Adapted):
    """An outside policy of which we use only the actions. It takes no noise of ours, and cannot be changed.

    With cameras, its `CACHE` is the chunk itself, and critics and heads see thumbnails of the images.
    """

    def __init__(self, spec: Spec, config: PolicyConfig, binding: Binding, features: int = 0) -> None:
        features = features or len(spec.cameras) * THUMBNAIL**2 * 3
        super().__init__(spec, config, binding, features, config.chunk * len(spec.actions))

    @abstractmethod
    def infer(self, obs: Observations) -> Tensor:
        """Return the policy's next actions, (B, chunk, A) in the task's units, from signals and images."""

    def perceive(self, obs: Observations, plans: bool) -> Observations:
        images = [obs[name][:, -1].permute(0, 3, 1, 2).float() for name in self.spec.cameras]
        thumbnails = torch.cat([adaptive_avg_pool2d(each, THUMBNAIL).flatten(1) for each in images], 1)
        seen = {VISION: thumbnails[:, None] / 127.5 - 1}
        return seen | {CACHE: self.infer(obs).flatten(1)[:, None]} if plans else seen

    def own_input(self, obs: Observations) -> Tensor:
        return obs[CACHE][:, -1] if self.spec.cameras else flatten(obs, self.spec.observations)

    def predict_chunk(self, condition: Tensor, noise: Tensor) -> Tensor:
        own = condition[:, self.condition_size :]
        if self.spec.cameras:
            actions = own.unflatten(1, (self.chunk, -1))
        else:
            actions = self.infer(unflatten(own, self.spec.observations, self.config.history))
        return self.normalizer.normalize_actions(actions, {})


def _with_signal(spec: Spec, name: str, size: int) -> Spec:
    added = {name: Signal((size,))} if size else {}
    return dataclasses.replace(spec, observations=spec.observations | added, cameras={})
