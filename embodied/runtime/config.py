"""The settings of `runtime=`, and of practice on an arm. docs/configuration.md describes each."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from embodied_envs.schema import Count, Positive, Range

Actors = Annotated[int, Range(1, 1024)]


@dataclass(frozen=True)
class RuntimeConfig:
    name: str = "local"

    @staticmethod
    def variants() -> dict[str, Any]:
        return {kind.name: kind for kind in (RuntimeConfig, RayConfig)}


@dataclass(frozen=True)
class RayConfig(RuntimeConfig):
    name: Literal["ray"] = "ray"
    address: str | None = None  # HOST:PORT of a cluster's head; None: start one here, on loopback
    collectors: Actors = 2
    evaluators: Actors = 1
    slice: Count = 200  # env steps that a collector is asked for at a time
    queue: Annotated[int, Range(1, 64)] = 2  # slices that each may have under way
    patience: Positive = 120.0  # seconds without any answer, after which the run stops


@dataclass(frozen=True)
class PracticeConfig:
    reset: str = "prompt"  # or "script", or a run or bundle that puts the scene back
    success: Literal["task", "operator"] = "task"  # where no learned reward gives it
    lead: Count = 1000  # env steps by which the arm may get ahead of the updates before it waits
