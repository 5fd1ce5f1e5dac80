"""A network's weights under the names that bundles and checkpoints store.

Stored names never change, so attributes can be renamed and actors wrapped without a new file format.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

NO_FLOOR = torch.finfo(torch.float32).min  # the `action_floor` of weights that were stored without one


def stored_weights(network: nn.Module) -> dict[str, Tensor]:
    """Return the network's parameters and buffers, by their stored names."""
    return {_stored_name(name): value for name, value in network.state_dict().items()}


def load_weights(network: nn.Module, stored: Mapping[str, Tensor], assign: bool = False) -> None:
    """Undo `stored_weights`. With `assign`, the network takes the tensors themselves and not their values.

    Raises:
        RuntimeError: If the names or shapes are not exactly the network's.
    """
    names = {name: _stored_name(name) for name in network.state_dict()}
    stored = dict(stored)
    for key in names.values():
        if key.endswith("action_floor") and (low := key.removesuffix("floor") + "low") in stored:
            stored.setdefault(key, torch.full_like(stored[low], NO_FLOOR))
    if odd := stored.keys() ^ set(names.values()):
        raise RuntimeError(f"these weights are missing or unexpected: {', '.join(sorted(odd))}")
    network.load_state_dict({name: stored[key] for name, key in names.items()}, assign=assign)


def _stored_name(name: str) -> str:
    while name.startswith("base."):  # a head's weights are stored beside those of the actor that it wraps
        name = name.removeprefix("base.")
    return f"eyes.{name.partition('.')[2]}" if name.startswith("image_encoder.") else name
