"""An ensemble of value functions, of a state or of a state and a chunk, run as batched matrix products."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from embodied_policies.config import CriticConfig

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": nn.functional.silu,
    "relu": torch.relu,
    "tanh": torch.tanh,
}


class CriticEnsemble(nn.Module):
    """Independent MLPs. `scale` multiplies the output, so that the networks work near 1."""

    scale: Tensor

    def __init__(self, config: CriticConfig, inputs: int, scale: float = 1.0) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("scale", torch.tensor(scale))
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for fan_in, fan_out in pairwise([inputs, *[config.width] * config.depth, 1]):
            bound = fan_in**-0.5
            self.weights.append(torch.empty(config.members, fan_in, fan_out).uniform_(-bound, bound))
            self.biases.append(torch.empty(config.members, 1, fan_out).uniform_(-bound, bound))

    def forward(self, features: Tensor, chunk: Tensor | None = None, members: Tensor | None = None) -> Tensor:
        """features (B, F), chunk (B, H, A) -> (members, B). `members` indexes those to ask, if not all."""
        layers = list(zip(self.weights, self.biases, strict=True))
        if members is not None:
            layers = [(weight[members], bias[members]) for weight, bias in layers]
        weight, bias = layers.pop()
        inputs = features if chunk is None else torch.cat([features, chunk.flatten(1)], dim=1)
        hidden = inputs.expand(len(weight), -1, -1)
        for layer_weight, layer_bias in layers:
            hidden = torch.baddbmm(layer_bias, hidden, layer_weight)
            if self.config.layer_norm:
                hidden = nn.functional.layer_norm(hidden, hidden.shape[-1:])
            hidden = ACTIVATIONS[self.config.activation](hidden)
        return torch.baddbmm(bias, hidden, weight).squeeze(2) * self.scale

    def best(self, features: Tensor, candidates: Tensor, members: Tensor | None = None) -> Tensor:
        """Of N candidates for each state, (B, N, H, A), the one of highest mean value: (B, H, A)."""
        states, count = candidates.shape[:2]
        values = self(features.repeat_interleave(count, 0), candidates.flatten(0, 1), members).mean(0)
        return candidates[torch.arange(states), values.view(states, count).argmax(1)]
