"""The small network that helpers of a method use, such as a dynamics model or a learned reward."""

from torch import nn


def small_network(inputs: int, outputs: int, width: int = 64) -> nn.Module:
    """Make an MLP with two hidden layers of `width` units."""
    hidden = nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))
