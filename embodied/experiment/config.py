"""The settings of `embodied train`."""

from dataclasses import dataclass, field, replace
from statistics import median
from typing import Annotated, Literal

from embodied.algorithms.base import AlgoConfig
from embodied.algorithms.cloning import CloningConfig
from embodied.algorithms.encoder_learning import EncoderConfig
from embodied.algorithms.ogpo import OGPOConfig
from embodied.backends.config import PracticeConfig, RuntimeConfig
from embodied.datasets.demos import DemosConfig, EpisodeCount
from embodied.rewards.config import RewardConfig
from embodied.training.loggers import LoggerConfig
from embodied_core.adapter_config import AdapterConfig
from embodied_core.errors import UserError
from embodied_core.settings import Count, CountOrZero, Range, Seed
from embodied_core.task_config import EnvCount, TaskConfig
from embodied_envs.task import Task
from embodied_policies.config import PolicyConfig
from embodied_robot.config import RobotConfig
from embodied_robot.teleop.base import TeleopConfig

GOOD_ENOUGH = 0.97
FEWEST_ENVS, MOST_ENVS, EPISODES_EACH = 8, 32, 30
HORIZON = 2 / 3  # of the time limit, for `algo.adapt_gamma`


@dataclass(frozen=True)
class EvalConfig:
    """How the policy is validated during training, and tested after it."""

    episodes: EpisodeCount = 200
    """Test episodes. With several tasks, these counts are for each."""
    validation_episodes: EpisodeCount = 50
    """Episodes on which the shipped policy is chosen."""
    every: Count = 20_000
    """Env steps between validations."""
    tiebreak_episodes: CountOrZero = 150
    """The most further validation episodes that a policy is given at the end, where the choice is close."""
    from_practice: bool = False
    """On an arm, judge progress by the latest episodes of practice, and play none for validation."""


@dataclass(frozen=True)
class LogsConfig:
    """Episodes that were played before this run, which an off-policy method learns from first."""

    path: str | tuple[str, ...] | None = None
    """A dataset or a list of them, such as a folder that `deploy` wrote. It is read as `demos.` says."""
    updates: CountOrZero = 3000
    """Updates on the logs, before any env step."""

    def __post_init__(self) -> None:
        if self.path == ():
            raise UserError("logs.path is an empty list.")


@dataclass(frozen=True)
class StopConfig:
    """When finetuning may end before its `steps`."""

    success: Annotated[float, Range(0, 0.99, "(]")] | Literal["auto"] | None = None
    """Stop once a sequential test on validation starts shows a higher success rate than this.

    Where `steps` is not given it is `auto`: 0.97 in simulation, if the task's own test tells of success.
    """


@dataclass(frozen=True)
class CheckpointConfig:
    """How often the run's whole state is saved."""

    every: Count = 10_000
    """Env steps between checkpoints."""


@dataclass(frozen=True)
class ReportConfig:
    """What goes into report.html."""

    video: bool = True
    """Whether to film the clone beside the shipped policy. It is skipped where OpenGL is missing."""


@dataclass(frozen=True)
class TrainConfig:
    """Every setting of a run. `embodied.experiment.compose` builds one with its task's tuning."""

    task: TaskConfig
    """The task to learn."""
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    """The policy's architecture."""
    algo: AlgoConfig = field(default_factory=OGPOConfig)
    """The finetuning method."""
    reward: RewardConfig = field(default_factory=RewardConfig)
    """The task's own reward, or a learned one."""
    demos: DemosConfig = field(default_factory=DemosConfig)
    """The demonstrations: a dataset, or episodes of the task's scripted expert."""
    logs: LogsConfig = field(default_factory=LogsConfig)
    """Old episodes, failures included, to learn from before any new ones."""
    bc: CloningConfig = field(default_factory=CloningConfig)
    """Behaviour cloning."""
    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    """How an image encoder goes on learning."""
    eval: EvalConfig = field(default_factory=EvalConfig)
    """Validation and the test."""
    stop: StopConfig = field(default_factory=StopConfig)
    """Stopping early."""
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    """Checkpoints."""
    logger: LoggerConfig = field(default_factory=LoggerConfig)
    """Logging of metrics."""
    report: ReportConfig = field(default_factory=ReportConfig)
    """The report."""
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    """Where episodes are collected: in this process, or on Ray."""
    robot: RobotConfig | None = None
    """The arm on which finetuning, validation and the test run. None means the task's simulator."""
    teleop: TeleopConfig | None = None
    """The device with which a person can take over the arm."""
    practice: PracticeConfig = field(default_factory=PracticeConfig)
    """How episodes on an arm are reset and judged."""
    confirm: bool = True
    """Whether to ask before an arm moves."""
    steps: CountOrZero = 100_000
    """Env steps of finetuning; 0 only clones. Demonstrations, validation and the test are not counted."""
    init: str | None = None
    """A policy to finetune instead of cloning: a run or bundle, LeRobot's folder or hub id, or a server."""
    adapter: AdapterConfig = field(default_factory=AdapterConfig)
    """How a LeRobot policy or an openpi server in `init` is matched to the task."""
    seed: Seed = 0
    """Fixes the result, on one machine with one set of packages and settings."""
    num_envs: EnvCount | None = None
    """Envs stepped together. By default 8, and up to 32 in a long off-policy run on our arm tasks."""
    device: str = "cpu"
    """Where to learn: `cpu`, `auto`, `cuda`, `cuda:N` or `mps`."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Precision of matrix products in updates. `auto` is `bf16` on a CPU with instructions for it."""
    threads: Annotated[int, Range(1, 256)] = 1
    """torch threads for each operation."""
    second_core: bool = True
    """Whether an off-policy method on one CPU thread updates its critic and its actor in parallel."""
    out: str | None = None
    """A new or empty folder for the run. By default it is `runs/NAME-DATE`."""

    @property
    def finetunes(self) -> bool:
        """Return whether anything is learned after cloning."""
        return self.steps > 0 or self.algo.requirements.learns_offline or self.logs.path is not None

    def stop_for(self, task: Task) -> StopConfig:
        """Return `stop`, with `auto` decided for this task."""
        if self.stop.success == "auto":
            trusted = task.has_success and not self.reward.learned and self.robot is None
            return StopConfig(GOOD_ENOUGH if trusted and self.steps else None)
        if self.stop.success is not None and not (task.has_success or self.reward.learned):
            raise UserError(f"stop.success needs a success test, which {task.name} lacks. See task.success.")
        return self.stop

    def algo_for(self, task: Task) -> AlgoConfig:
        """Return `algo`, with its discount adapted to this task if it asks for that."""
        if not self.algo.adapt_gamma:
            return self.algo
        gamma = round(1 - 1 / (HORIZON * median(task.time_limits)), 6)
        return replace(self.algo, gamma=max(self.algo.gamma, gamma))

    def env_count(self, task: Task) -> int:
        """Return `num_envs`, or choose it for this task.

        Envs that step as a batch share most of a step's cost. But the more there are, the later their
        episodes reach the learner, so only a long run has many, and none that learns from scratch.
        """
        if self.num_envs is not None:
            return self.num_envs
        here = self.robot is None and self.runtime.name == "local"
        blind = not (self.task.cameras or self.reward.learned)
        needs = self.algo.requirements
        patient = needs.off_policy and needs.start != "none"
        if here and blind and patient and task.parts.step_batch:
            return min(max(self.steps // (EPISODES_EACH * task.time_limit), FEWEST_ENVS), MOST_ENVS)
        return FEWEST_ENVS
