"""An actor as ONNX graphs, at batch 1, with its denoising loop unrolled and its noise an input."""

import logging
import warnings
from contextlib import redirect_stdout
from io import StringIO

import torch
from torch import Tensor, nn

from embodied_policies.actor import Actor


class _Method(nn.Module):
    def __init__(self, actor: Actor, name: str) -> None:
        super().__init__()
        self.actor, self.name = actor, name

    def forward(self, state: Tensor, second: Tensor | None = None) -> Tensor:
        result: Tensor = getattr(self.actor, self.name)(state, second)
        return result


def plan_graph(actor: Actor) -> bytes:
    """`state` and, if the actor draws any, `noise`, to `actions`."""
    noise = torch.zeros(actor.plan_noise(1))
    return _graph(_Method(actor, "plan"), {"noise": noise} if noise.numel() else {})


def correction_graph(actor: Actor) -> bytes:
    """`state` and one `planned` action, to `actions`."""
    return _graph(_Method(actor, "correct"), {"planned": torch.zeros(1, len(actor.spec.actions))})


def _graph(method: _Method, others: dict[str, Tensor]) -> bytes:
    inputs = {"state": torch.zeros(1, method.actor.normalizer.size), **others}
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
        del part.metadata_props[:]  # stack traces, with this machine's paths
    return bytes(model.SerializeToString())
