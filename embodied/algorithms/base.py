"""What every finetuning method is: a config that `algo=` chooses, and an algorithm for the trainer."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Protocol, TypeAlias, cast

from torch import Tensor

from embodied.algorithms.cloning import CloningConfig
from embodied.buffers.batch import Trajectory
from embodied.rewards.task import TaskReward
from embodied.rollout.collector import ActionOutput, Collector
from embodied.rollout.observer import Observer
from embodied.utils.optim import frozen_copy
from embodied.utils.parallel import Parallel
from embodied.utils.seeding import Random
from embodied.utils.state import Composite, State, Stateful
from embodied_core.episode import Episode
from embodied_core.registry import registered
from embodied_core.settings import Range
from embodied_policies.actor import Actor
from embodied_policies.adapters.base import Adapted
from embodied_policies.config import HeadConfig
from embodied_policies.denoiser import Denoiser
from embodied_policies.heads import unwrapped
from embodied_policies.normalizer import Normalizer
from embodied_policies.observations import Observations

Metrics: TypeAlias = dict[str, Tensor]
"""What an update reports: scalar tensors by name, which are averaged into the log."""

METHODS = ("calql", "dagger", "dppo", "dsrl", "expo", "iql", "ogpo", "residual", "resip", "rlpd", "sb3")
"""Our own modules, each of which registers its config."""


@dataclass(frozen=True)
class Requirements:
    """What a method needs of a run. The run checks these before it starts, and never asks the method's class.

    Attributes:
        start: What the policy that it starts from must be: a flow or diffusion `denoiser`, one that takes
            `noise`, or `any`. With `none` it learns from scratch, and the clone is only the policy to beat.
        head: The head that it adds to the policy, if any.
        off_policy: Whether it can learn from episodes that older weights played, as on Ray or an arm.
        replay_capacity: The most steps that it keeps in memory.
        offline_updates: How many updates it takes from the demonstrations before any env step.
        learns_offline: Whether those change the policy, so that it needs no env steps.
        demo_outcomes: The names of any of its settings that make it learn from the demonstrations' rewards.
        demo_starts: The largest share of its episodes that may begin part-way through a demonstration.
        privileged_critic: Whether its critic would like the task's state, where the policy has only cameras.
        ships_critic: Whether its critic is part of the policy.
        outside_policies: Whether it can finetune a LeRobot policy or a server's. It must then give the
            actor's sampler and `predict_chunk` what `encode_for_planning` returns.
        teacher: The run or bundle of a policy that it imitates, or several for several tasks. Empty text
            means that the run trains one.
        teacher_steps: The env steps of that teacher's training, if not those of a default run.
        learns_encoder: Whether an image encoder may learn beside it. Its `policy` must then have the weights
            of its observer's encoder.
    """

    start: Literal["denoiser", "noise", "any", "none"] = "any"
    head: HeadConfig | None = None
    off_policy: bool = False
    replay_capacity: int = 0
    offline_updates: int = 0
    learns_offline: bool = False
    demo_outcomes: tuple[str, ...] = ()
    privileged_critic: bool = False
    ships_critic: bool = False
    teacher: str | tuple[str, ...] | None = None
    demo_starts: float = 0.0
    outside_policies: bool = False
    teacher_steps: int | None = None
    learns_encoder: bool = False


@dataclass(frozen=True)
class Context:
    """What an algorithm is built from.

    Attributes:
        base: The policy to start from: the clone, or `init=`. Copy it before you change it.
        random: The only stream to draw from, if the run is to resume bit for bit. It knows the device.
        reward: Turns the task's rewards into the learner's.
        steps: The run's env steps.
        num_envs: How many envs are stepped together.
        cloning: The run's `bc.` settings.
        privileged: Normalises the task's state, if a privileged critic was asked for and has a use.
        teacher: The policy that `Requirements.teacher` names.
        parallel: Runs two halves of an update at once.
    """

    base: Actor
    random: Random
    reward: TaskReward
    steps: int = 0
    num_envs: int = 1
    cloning: CloningConfig = field(default_factory=CloningConfig)
    privileged: Normalizer | None = None
    teacher: Actor | None = None
    parallel: Parallel = field(default_factory=Parallel)

    def copy_of_base(self) -> Actor:
        """Return a frozen copy of `base` on the device, without an earlier run's head or critic."""
        return frozen_copy(unwrapped(self.base)).to(self.random.device)

    def copy_of_denoiser(self) -> Denoiser:
        """Return `copy_of_base`, for a method whose `Requirements.start` is `denoiser`."""
        return cast(Denoiser, self.copy_of_base())


@dataclass(frozen=True)
class BufferInputs:
    """What an algorithm's buffer is built from.

    Attributes:
        demos: Returns the demonstrations as the algorithm's observer sees them. It may take a while.
        folder: Where a buffer may keep files, beside the checkpoint.
        overrun: The most env steps by which the run may pass its budget. An arm finishes its last episode.
        interventions: Whether a person may take over during episodes.
        frame_memory: The GiB of camera frames that it may keep in memory.
        several_tasks: Whether episodes are of several tasks, which `Episode.task` names.
        logged: The steps of old logs that it will be given before the run's own.
    """

    demos: Callable[[], Sequence[Episode]]
    folder: Path
    overrun: int = 0
    interventions: bool = False
    frame_memory: float = 1.0
    several_tasks: bool = False
    logged: int = 0


class Buffer(Stateful, Protocol):
    """Where an algorithm's training episodes go."""

    def add(self, trajectory: Trajectory) -> None:
        """Store an episode, whose rewards are already the learner's."""


class Clock(NamedTuple):
    """How far a run is: `step` env steps of `total`, or updates if it is `offline` or `from_logs`."""

    step: int
    total: int
    offline: bool = False
    from_logs: bool = False

    @property
    def progress(self) -> float:
        """From 0 at the start to 1 at the end."""
        return min(self.step / self.total, 1.0)


@dataclass(frozen=True)
class AlgoConfig:
    """The settings of a finetuning method. Register a subclass with `@embodied.register("algo", NAME)`."""

    name: str = ""
    """The method."""
    gamma: Annotated[float, Range(0, 1, "[)")] = 0.99
    """The discount for each env step."""
    adapt_gamma: bool = False
    """Raise `gamma` for a long task, until its horizon, 1/(1 - gamma), is two thirds of the time limit."""
    dense_reward: bool = False
    """Learn from the task's own reward although it has a success signal."""

    def __post_init__(self) -> None:
        _ = self.requirements  # a head checks its own settings

    @property
    def requirements(self) -> Requirements:
        """What the method needs of a run, given these settings."""
        return Requirements()

    @abstractmethod
    def build(self, context: Context) -> "Algorithm":
        """Make the algorithm."""

    @staticmethod
    def variants() -> dict[str, Any]:
        """Return the config class of every method, by its name."""
        for module in METHODS:
            importlib.import_module(f"embodied.algorithms.{module}")
        return registered("algo")


class Algorithm(Composite, ABC):
    """A way to act, to learn, and the policy to ship. It owns no env, loop or file.

    The trainer collects episodes with `act` and adds them to the buffer. Then, for as long as `is_due`, it
    calls `update(sample(buffer, clock))`. List all that must be saved in `parts` and `values`.

    Args:
        context: What it is built from.
        actor: The networks that act while it trains.

    Attributes:
        observer: What `act` sees of an episode.
        updates: How many updates `sample` has drawn, not counting offline ones.
        round: How many updates one batch holds.
        graphable: Whether `update` may run as a CUDA graph. It must then change its state only in place,
            read no value back to the host, and accept a scalar tensor for each float in its batch.
        limits_descent: Whether the trainer may set a descent limit in `normalizer`, which is the actor's.
            `policy` must then return an actor with a copy of that normaliser.
    """

    parts: tuple[str, ...] = ("random",)
    values: tuple[str, ...] = ("updates",)
    round = 1
    graphable = False
    limits_descent = True

    def __init__(self, context: Context, actor: Actor) -> None:
        self.context = context
        self.random = context.random
        self.normalizer = actor.normalizer
        self.observer = Observer.of(actor)
        self.corrects = actor.corrects
        if isinstance(unwrapped(actor), Adapted):  # its processors and servers run on the host
            self.graphable = False
        self.updates = 0

    def keep_frames(self) -> None:
        """Get ready for an image encoder that learns: episodes keep their frames, and it is saved."""
        self.observer = self.observer.keeping_frames()
        self.image_encoder = self.observer.encoder
        self.parts += ("image_encoder",)

    def state_dict(self) -> State:
        return super().state_dict() | {"action_floor": self.normalizer.action_floor}

    def load_state_dict(self, state: State, /) -> None:
        super().load_state_dict(state)
        if "action_floor" in state:  # which format 1 lacks
            self.normalizer.action_floor.copy_(state["action_floor"])

    @abstractmethod
    def act(self, obs: Observations) -> ActionOutput:
        """Return the next actions to try, (B, chunk, A), with exploration. Gradients are off."""

    def correct(self, obs: Observations, action: Tensor) -> ActionOutput:
        """Return what to execute when a planned `action`, (B, A), is due. Called if the actor `corrects`."""
        return ActionOutput(action)

    def collect(self, collector: Collector, at_most: int) -> list[Trajectory]:
        """Take up to `at_most` env steps, and return the episodes that end."""
        return collector.collect(self, at_most)

    @abstractmethod
    def make_buffer(self, inputs: BufferInputs) -> Buffer:
        """Make the buffer that `is_due` and `sample` will be given."""

    @abstractmethod
    def is_due(self, buffer: Any, clock: Clock) -> bool:
        """Say whether to update before taking more env steps."""

    @abstractmethod
    def sample(self, buffer: Any, clock: Clock) -> Any:
        """Draw all that the next update needs, its noise included, and count it in `updates`."""

    @abstractmethod
    def update(self, batch: Any) -> Metrics:
        """Change the networks, given what `sample` drew. It draws nothing, and reads no buffer or clock."""

    @abstractmethod
    def policy(self) -> Actor:
        """Return a copy of the policy to evaluate and ship."""
