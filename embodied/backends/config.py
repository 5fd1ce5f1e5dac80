"""The settings of `runtime=`, and of practice on an arm."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from embodied.algorithms.base import AlgoConfig
from embodied.rewards.config import RewardConfig
from embodied_core.settings import Count, Positive, Range
from embodied_core.spec import Spec
from embodied_core.task_config import TaskConfig
from embodied_robot.config import RobotConfig
from embodied_robot.teleop.base import TeleopConfig

Actors = Annotated[int, Range(1, 1024)]
UNDO = "undo"  # the `practice.reset` at which a task and its undoing take turns


@dataclass(frozen=True)
class RuntimeConfig:
    """The settings of `runtime=local`, which collects and learns in one process."""

    name: str = "local"
    """Where episodes are collected."""

    @staticmethod
    def variants() -> dict[str, Any]:
        """Return each runtime's settings class by name."""
        return {kind.name: kind for kind in (RuntimeConfig, RayConfig)}


@dataclass(frozen=True)
class RayConfig(RuntimeConfig):
    """The settings of `runtime=ray`."""

    name: Literal["ray"] = "ray"
    address: str | None = None
    """HOST:PORT of a cluster's head. By default one is started here, on loopback."""
    collectors: Actors = 2
    """How many Ray actors collect training episodes. Each has one CPU and `num_envs` envs."""
    evaluators: Actors = 1
    """How many Ray actors play validation episodes."""
    slice: Count = 200
    """Env steps that a collector is asked for at a time."""
    queue: Annotated[int, Range(1, 64)] = 2
    """Slices that each collector may have under way."""
    patience: Positive = 120.0
    """Seconds without any answer, after which the run stops."""


@dataclass(frozen=True)
class PracticeConfig:
    """The settings of training on an arm."""

    reset: str = "prompt"
    """How the scene is put back: `prompt` asks the operator, `script` does not, and a run or bundle plays.

    With `undo`, the policy takes turns at a task's two goals, each of which sets the scene for the other.
    """
    patience: Count = 10
    """With `undo`, how many failures in a row mean that it is stuck, and a person is called."""
    retries: Annotated[int, Range(0, 10)] = 0
    """With `undo`, how many stops for force or load in a row the arm resumes from without asking."""
    success: Literal["task", "operator"] = "task"
    """What tells of success where no learned reward does. `operator` is the y key, and needs a terminal."""
    lead: Count = 1000
    """Env steps by which the arm may get ahead of the updates before it waits."""


@dataclass(frozen=True)
class BackendConfig:
    """The part of a run's settings that playing its episodes needs. It is sent to other processes as JSON."""

    task: TaskConfig
    algo: AlgoConfig
    reward: RewardConfig
    seed: int
    num_envs: int
    privileged: Spec | None  # what the critic sees, if not what the policy does
    robot: RobotConfig | None
    teleop: TeleopConfig | None
    practice: PracticeConfig
    confirm: bool
    keeps_frames: bool = False  # whether the image encoder learns from them
    from_practice: bool = False  # whether an arm's practice stands in for validation
