"""A policy's image encoder: from its cameras' images to one more observation, `VISION`."""

import dataclasses
from typing import TypeAlias

import torch
from torch import Tensor, nn

from embodied_core.errors import UserError
from embodied_core.images import WHOLE, framed, require_crops
from embodied_core.registry import lookup, register, registered
from embodied_core.spec import Array, Signal, Spec
from embodied_policies.config import PolicyConfig
from embodied_policies.encoders.pretrained import GRID, ImageModel, image_model
from embodied_policies.encoders.resnet import ResNet, is_resnet
from embodied_policies.observations import VISION, Observations

OURS = ("patch_cnn", "edge_cnn", "cnn")
EDGE_GAIN = 4.0  # at which a step of a tenth in one colour's range is two thirds of a full edge
COLOUR_GAIN = 0.15  # beside edges: enough to tell things apart by, and too little to lean on
LARGEST_SIDE = 96  # pixels, for an encoder that learns from scratch, unless policy.image_size is given
PRETRAINED_PATCHES = 8  # along a side, likewise

Trunk: TypeAlias = ImageModel | ResNet


def with_features(spec: Spec, config: PolicyConfig) -> Spec:
    """Return `spec` with its cameras replaced by one last signal, which holds their features."""
    if not spec.cameras:
        return spec
    features = Signal((len(spec.cameras) * config.features,))
    return dataclasses.replace(spec, observations=spec.observations | {VISION: features}, cameras={})


def is_pretrained(encoder: str) -> bool:
    """Say whether `policy.encoder` names a pretrained model, and not a registered encoder."""
    return encoder not in OURS and encoder not in registered("encoder")


def load_trunk(name: str, shared: bool = True) -> Trunk:
    """Load a pretrained model. If `shared`, a transformer that is already loaded under that name will do."""
    if is_resnet(name):
        return ResNet(name)
    return image_model(name) if shared else ImageModel(name)


def keypoints(maps: Tensor) -> Tensor:
    """Apply a spatial softmax to square maps, (N, C, side, side): their x, then their y, (N, 2C)."""
    weights = maps.flatten(2).softmax(2).view_as(maps)
    places = torch.linspace(-1, 1, maps.shape[2], device=maps.device)
    return torch.cat([weights.sum(2) @ places, weights.sum(3) @ places], 1)


@register("encoder", "patch_cnn")
class PatchCNN(nn.Module):
    """A small CNN that begins with 4×4 patches, and ends with a dense layer over its last maps.

    Like every registered encoder, it is built from the images' `side` in pixels, and turns images
    (N, 3, side, side) in [-1, 1] into (N, size).
    """

    size = 128
    channels = 3

    def __init__(self, side: int) -> None:
        super().__init__()
        cells = (side // 8 + 1) // 2
        self.layers = nn.Sequential(
            # Each map is normalised alone, or a plain background would drown out a small object.
            *(nn.Conv2d(self.channels, 24, 4, stride=4), nn.GroupNorm(24, 24), nn.ReLU(inplace=True)),
            *(nn.Conv2d(24, 32, 4, stride=2, padding=1), nn.GroupNorm(4, 32), nn.ReLU(inplace=True)),
            *(nn.Conv2d(32, 32, 3, stride=2, padding=1), nn.ReLU(inplace=True)),
            *(nn.Flatten(), nn.Linear(32 * cells**2, self.size), nn.ReLU(inplace=True)),
        )

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.layers(images)
        return features


@register("encoder", "edge_cnn")
class EdgeCNN(PatchCNN):
    """`patch_cnn` on faint colours and on edges, across and down, which stay as the colours change."""

    channels = 5

    def forward(self, images: Tensor) -> Tensor:
        padded = nn.functional.pad(images, (0, 1, 0, 1), mode="replicate")
        steps = [(moved - images).abs().sum(1) for moved in (padded[..., :-1, 1:], padded[..., 1:, :-1])]
        edges = (EDGE_GAIN * torch.stack(steps, 3)).tanh().permute(0, 3, 1, 2)
        return super().forward(torch.cat([edges, COLOUR_GAIN * images], 1))


@register("encoder", "cnn")
class SpatialSoftmax(nn.Module):
    """A small CNN whose channels each give the place where they respond most (Levine et al. 2016)."""

    size = 64

    def __init__(self, side: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 16, 4, stride=2, padding=1), nn.GroupNorm(4, 16), nn.ReLU()),
            *(nn.Conv2d(16, 32, 4, stride=2, padding=1), nn.GroupNorm(4, 32), nn.ReLU()),
            nn.Conv2d(32, self.size // 2, 3),
        )

    def forward(self, images: Tensor) -> Tensor:
        return keypoints(self.layers(images))


class MapKeypoints(nn.Module):
    """Keypoints from a ResNet's flat maps, (N, cells² * width), by a 1×1 convolution and spatial softmax."""

    size = 64

    def __init__(self, cells: int, width: int) -> None:
        super().__init__()
        self._shape = cells, cells, width
        self.layers = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, self.size // 2))

    def forward(self, maps: Tensor) -> Tensor:
        return keypoints(self.layers(maps.unflatten(1, self._shape)).permute(0, 3, 1, 2))


class ImageEncoder(nn.Module):
    """One network for each camera, after a frozen `trunk` if `config.encoder` names a pretrained model.

    Attributes:
        cameras: Their names, in the order of their features.
        side: The size in pixels of the square images that it takes.
        size: How many features it gives, for all its cameras.
        stored_shape: The shape of what `frozen_part` gives for one image.
        trunk_device: Where the trunk runs, wherever the rest is. None means where the images are.
    """

    trunk_device: torch.device | None = None

    def __init__(self, spec: Spec, config: PolicyConfig, trunk: Trunk | None = None) -> None:
        super().__init__()
        require_crops(config.crops, spec.cameras)
        self.cameras, self._config = list(spec.cameras), config
        self.trunk = trunk or (load_trunk(config.encoder) if is_pretrained(config.encoder) else None)
        self.side = config.image_size or self._usual_side(spec)
        self.size = len(self.cameras) * config.features
        self.stored_shape: tuple[int, ...] = (self.side, self.side, 3)
        if self.trunk is not None:
            cells, left_over = divmod(self.side, self.trunk.patch)
            if left_over:
                raise UserError(
                    f"policy.image_size must be a multiple of {self.trunk.patch} for {config.encoder}."
                )
            is_map = isinstance(self.trunk, ResNet)
            self.stored_shape = ((cells if is_map else GRID) ** 2 * self.trunk.width,)
        self.networks = nn.ModuleList(self._network() for _ in self.cameras)

    def _usual_side(self, spec: Spec) -> int:
        if self.trunk is not None:
            return PRETRAINED_PATCHES * self.trunk.patch
        crops = self._config.crops
        sides = [
            (round((right - left) * camera.width), round((bottom - top) * camera.height))
            for name, camera in spec.cameras.items()
            for left, top, right, bottom in [crops.get(name, WHOLE)]
        ]
        pick = max if self._config.resize == "pad" else min
        return min(max(pick(map(pick, sides)), 16), LARGEST_SIDE)

    def _network(self) -> nn.Module:
        if self.trunk is None:
            first = lookup("encoder", self._config.encoder)(self.side)
            size = first.size
        elif isinstance(self.trunk, ResNet):
            first, size = MapKeypoints(self.side // self.trunk.patch, self.trunk.width), MapKeypoints.size
        else:
            first, size = nn.LayerNorm(self.trunk.size), self.trunk.size
        features = self._config.features
        return nn.Sequential(first, nn.Linear(size, features), nn.LayerNorm(features))

    def framed(self, camera: str, image: Array) -> Array:
        """Crop and resize one of a camera's images, (height, width, 3), into (side, side, 3)."""
        return framed(image, self.side, self._config.crops.get(camera, WHOLE), self._config.resize)

    def frozen_part(self, images: Tensor) -> Tensor:
        """Apply the part that never learns, whose output can be stored.

        Args:
            images: From 0 to 255, (..., side, side, 3).

        Returns:
            The trunk's features, or with no trunk the images themselves: (..., *stored_shape).
        """
        if self.trunk is None:
            return images
        features = self.trunk.patches(images.flatten(0, -4).to(self.trunk_device or images.device))
        return features.to(images.device).view(*images.shape[:-3], -1)

    def forward(self, obs: Observations) -> Tensor:
        """Return features, (B, history, cameras * features), from images or from their `frozen_part`."""
        features = []
        for camera, network in zip(self.cameras, self.networks, strict=True):
            inputs = obs[camera].flatten(0, 1)
            if self.trunk is None:
                inputs = (inputs.float() / 127.5).sub_(1).permute(0, 3, 1, 2)
            elif inputs.ndim == 4:
                inputs = self.frozen_part(inputs)
            features.append(network(inputs.float()).view(*obs[camera].shape[:2], -1))
        return torch.cat(features, 2)
