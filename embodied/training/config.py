"""The settings of `embodied train`. docs/configuration.md describes each."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from embodied.algorithms.base import AlgoConfig
from embodied.algorithms.cloning import CloningConfig
from embodied.algorithms.iql import IQLConfig
from embodied.algorithms.off_policy import OffPolicyConfig
from embodied.algorithms.ogpo import OGPOConfig
from embodied.data.demos import DemosConfig, EpisodeCount
from embodied.rewards.config import RewardConfig
from embodied.runtime.config import PracticeConfig, RuntimeConfig
from embodied_envs.registry import EnvCount, TaskConfig
from embodied_envs.schema import Count, CountOrZero, Range, Seed
from embodied_envs.task import Task
from embodied_policies.config import PolicyConfig
from embodied_robot.config import RobotConfig
from embodied_robot.teleop.base import TeleopConfig

FEWEST_ENVS, MOST_ENVS, EPISODES_EACH = 8, 32, 30


@dataclass(frozen=True)
class EvalConfig:
    episodes: EpisodeCount = 200
    validation_episodes: EpisodeCount = 50
    every: Count = 20_000


@dataclass(frozen=True)
class CheckpointConfig:
    every: Count = 10_000


@dataclass(frozen=True)
class LoggerConfig:
    name: Literal["jsonl", "wandb"] = "jsonl"
    every: Count = 1000
    project: str = "embodied"
    entity: str | None = None
    mode: Literal["online", "offline"] | None = None


@dataclass(frozen=True)
class ReportConfig:
    video: bool = True


@dataclass(frozen=True)
class TrainConfig:
    task: TaskConfig
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    algo: AlgoConfig = field(default_factory=OGPOConfig)
    reward: RewardConfig = field(default_factory=RewardConfig)
    demos: DemosConfig = field(default_factory=DemosConfig)
    bc: CloningConfig = field(default_factory=CloningConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    logger: LoggerConfig = field(default_factory=LoggerConfig)
    report: ReportConfig = field(default_factory=ReportConfig)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    robot: RobotConfig | None = None  # if so, finetuning, validation and the test are on this arm
    teleop: TeleopConfig | None = None
    practice: PracticeConfig = field(default_factory=PracticeConfig)
    confirm: bool = True
    steps: CountOrZero = 100_000
    init: str | None = None
    seed: Seed = 0
    num_envs: EnvCount | None = None  # None: `env_count` chooses, and the run records it
    device: str = "cpu"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    threads: Annotated[int, Range(1, 256)] = 1
    second_core: bool = True
    out: str | None = None

    @property
    def finetunes(self) -> bool:
        return self.steps > 0 or isinstance(self.algo, IQLConfig)

    def env_count(self, task: Task) -> int:
        """Envs that step as a batch share most of a step's cost. But the more there are, the later their
        episodes reach the learner, so only a long run has many, and none that learns from scratch."""
        if self.num_envs is not None:
            return self.num_envs
        here = self.robot is None and self.runtime.name == "local"
        blind = not (self.task.cameras or self.reward.learned)
        patient = isinstance(self.algo, OffPolicyConfig) and not self.algo.from_scratch
        if here and blind and patient and task.parts.step_batch:
            return min(max(self.steps // (EPISODES_EACH * task.time_limit), FEWEST_ENVS), MOST_ENVS)
        return FEWEST_ENVS
