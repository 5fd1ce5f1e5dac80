"""An actor as ONNX graphs, at batch 1, with its denoising loop unrolled and its noise an input."""

import logging
import warnings
from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import torch
from torch import Tensor, nn

from embodied_policies.actor import Actor
from embodied_policies.policy import describe


class _Method(nn.Module):
    def __init__(self, actor: Actor, name: str) -> None:
        super().__init__()
        self.actor, self.name = actor, name
        self.tower = (
            actor.eyes and actor.eyes.trunk and actor.eyes.trunk.tower
        )  # so that its weights are ours

    def forward(self, state: Tensor, *others: Tensor) -> Tensor:
        if self.actor.eyes is not None:
            state, others = self.actor.state(state, others[0]), others[1:]
        result: Tensor = getattr(self.actor, self.name)(state, others[0] if others else None)
        return result


def plan_graph(actor: Actor) -> bytes:
    """`state`, any `images` and, if the actor draws any, `noise`, to `actions`."""
    noise = torch.zeros(actor.plan_noise(1))
    return _graph(_Method(actor, "plan"), {"noise": noise} if noise.numel() else {})


def correction_graph(actor: Actor) -> bytes:
    """`state` and one `planned` action, to `actions`."""
    return _graph(_Method(actor, "correct"), {"planned": torch.zeros(1, len(actor.spec.actions))})


def _graph(method: _Method, others: dict[str, Tensor]) -> bytes:
    info = describe(method.actor)
    signals, images = (
        torch.from_numpy(a)[None]
        for a in info.split(np.zeros(info.history * info.observation_size, np.float32))
    )
    inputs = {"state": signals} | ({"images": images} if info.image_size else {}) | others
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
        program = torch.onnx.export(
            method.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["actions"],
            dynamo=True,
        )
    assert program is not None
    model = program.model_proto
    for part in (
        model.graph,
        *model.graph.node,
        *model.graph.value_info,
        *model.graph.input,
        *model.graph.output,
    ):
        del part.metadata_props[:]  # stack traces, with local paths
    return bytes(model.SerializeToString())
