"""Networks from (noisy chunk, denoising time, observation features) to a chunk-shaped prediction.

Each takes chunk (B, H, A), time (B,) in [0, 1] and features (B, F), and returns (B, H, A).
"""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, linear, silu

from embodied_policies.config import PolicyConfig
from embodied_policies.precision import converted, dtype_for


class Backbone(nn.Module):
    def along(self, times: Tensor, features: Tensor) -> Callable[[Tensor, int], Tensor]:
        """The prediction for a chunk at the kth of `times`, (K,). What those share is computed once."""
        return lambda chunk, k: self(chunk, times[k].expand(len(chunk)), features)


class Condition(nn.Module):
    """The features, after a few sines and cosines of the time."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", math.pi * torch.tensor([0.5, 1.0, 2.0, 4.0]).repeat(2))
        self.register_buffer("phases", torch.tensor([0.0] * 4 + [math.pi / 2] * 4))
        self.size = len(self.phases) + features

    def forward(self, time: Tensor, features: Tensor) -> Tensor:
        return torch.cat([self.waves(time), features], dim=1)

    def waves(self, time: Tensor) -> Tensor:
        return torch.addcmul(self.phases, time[:, None], self.frequencies).sin()


class MLP(Backbone):
    """Gives an offset and a gain for each value of the chunk.

    Most of denoising is removing noise that is there in the input. Without the gain, all of that noise has
    to pass through the hidden layers, and a large chunk comes out jittery.
    """

    def __init__(self, features: int, horizon: int, actions: int, width: int, depth: int) -> None:
        super().__init__()
        self.condition = Condition(features)
        sizes = [horizon * actions + self.condition.size, *[width] * depth]
        self.hidden = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes))
        self.output = nn.Linear(width, 2 * horizon * actions)
        for weight in self.hidden.parameters():
            if weight.ndim == 2:  # torch's own start is so small that SiLU is linear, and modes are blurred
                nn.init.kaiming_uniform_(weight)

    def forward(self, chunk: Tensor, time: Tensor, features: Tensor) -> Tensor:
        layers = self._layers(len(chunk))
        inputs = torch.cat([chunk.flatten(1), self.condition.waves(time), features], dim=1)
        return self._predict(layers, inputs.to(layers[0][0].dtype), chunk)

    def along(self, times: Tensor, features: Tensor) -> Callable[[Tensor, int], Tensor]:
        layers = self._layers(len(features))
        dtype = layers[0][0].dtype
        waves = self.condition.waves(times).to(dtype)[:, None].expand(-1, len(features), -1).unbind()
        features = features.to(dtype)
        return lambda chunk, k: self._predict(
            layers, torch.cat([chunk.flatten(1).to(dtype), waves[k], features], dim=1), chunk
        )

    def _layers(self, rows: int) -> list[tuple[Tensor, Tensor]]:
        dtype = dtype_for(rows, self.output.in_features)
        return [converted(layer, dtype) for layer in (*self.hidden, self.output)]

    @staticmethod
    def _predict(layers: list[tuple[Tensor, Tensor]], hidden: Tensor, chunk: Tensor) -> Tensor:
        for layer in layers[:-1]:
            hidden = silu(linear(hidden, *layer))
        offset, gain = linear(hidden, *layers[-1]).float().view(-1, 2, *chunk.shape[1:]).unbind(1)
        return torch.addcmul(offset, gain, chunk)


class UNet(Backbone):
    """Convolutions along the chunk at `depth` resolutions, conditioned by FiLM, as in Diffusion Policy."""

    def __init__(self, features: int, horizon: int, actions: int, width: int, depth: int) -> None:
        super().__init__()
        self.condition = Condition(features)
        self.embed = _two_layers(self.condition.size, width)
        self.input = nn.Conv1d(actions, width, 1)
        self.down = nn.ModuleList(_FiLMBlock(width, width) for _ in range(depth))
        self.shrink = nn.ModuleList(nn.Conv1d(width, width, 3, stride=2, padding=1) for _ in range(depth - 1))
        self.up = nn.ModuleList(_FiLMBlock(2 * width, width) for _ in range(depth - 1))
        self.output = nn.Conv1d(width, actions, 1)

    def forward(self, chunk: Tensor, time: Tensor, features: Tensor) -> Tensor:
        context = self.embed(self.condition(time, features))
        hidden, skips = self.input(chunk.transpose(1, 2)), []
        for block, shrink in zip(self.down, self.shrink, strict=False):
            skips.append(block(hidden, context))
            hidden = shrink(skips[-1])
        hidden = self.down[-1](hidden, context)
        for block, skip in zip(self.up, reversed(skips), strict=True):
            hidden = block(torch.cat([interpolate(hidden, skip.shape[-1]), skip], dim=1), context)
        prediction: Tensor = self.output(hidden)
        return prediction.transpose(1, 2)


class _FiLMBlock(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.Conv1d(size, width, 3, padding=1), nn.GroupNorm(1, width), nn.SiLU())
            for size in (inputs, width)
        )
        self.film = nn.Linear(width, 2 * width)
        self.skip = nn.Identity() if inputs == width else nn.Conv1d(inputs, width, 1)

    def forward(self, hidden: Tensor, context: Tensor) -> Tensor:
        scale, shift = self.film(context)[:, :, None].chunk(2, dim=1)
        result: Tensor = self.skip(hidden) + self.second(self.first(hidden) * (1 + scale) + shift)
        return result


class Transformer(Backbone):
    """One token for each action, with the condition added to all. Dropout would blur likelihoods."""

    def __init__(self, features: int, horizon: int, actions: int, width: int, depth: int) -> None:
        super().__init__()
        self.condition = Condition(features)
        self.embed = _two_layers(self.condition.size, width)
        self.input = nn.Linear(actions, width)
        self.positions = nn.Parameter(0.1 * torch.randn(horizon, width))
        heads = math.gcd(width, 4)
        layers = [
            nn.TransformerEncoderLayer(
                width, heads, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(depth)
        ]
        self.layers = nn.Sequential(*layers, nn.LayerNorm(width), nn.Linear(width, actions))

    def forward(self, chunk: Tensor, time: Tensor, features: Tensor) -> Tensor:
        context = self.embed(self.condition(time, features))
        prediction: Tensor = self.layers(self.input(chunk) + self.positions + context[:, None])
        return prediction


def _two_layers(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())


def make_backbone(config: PolicyConfig, features: int, actions: int) -> Backbone:
    kind = {"mlp": MLP, "unet": UNet, "transformer": Transformer}[config.backbone]
    network: Backbone = kind(features, config.predicted, actions, config.width, config.depth)
    return network
