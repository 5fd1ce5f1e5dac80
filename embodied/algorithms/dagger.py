"""DAgger (Ross et al. 2011), which distils a teacher into a student, as in ResiP. It is `algo=distill`.

The student acts, the teacher says what it would have done wherever the student planned, and the student
clones that.
"""

from dataclasses import dataclass, replace
from typing import Annotated, cast

import torch

from embodied.algorithms.base import (
    AlgoConfig,
    Algorithm,
    BufferInputs,
    Clock,
    Context,
    Metrics,
    Requirements,
)
from embodied.algorithms.cloning import Cloning, CloningBatch
from embodied.buffers.batch import Trajectory, normalized_states
from embodied.buffers.cloning import LabelBuffer
from embodied.buffers.frame_store import FrameStore
from embodied.buffers.hindsight import to_go
from embodied.buffers.replay import Layout
from embodied.rollout.collector import ActionOutput, Collector
from embodied.utils.optim import frozen_copy
from embodied_core.episode import Episode
from embodied_core.registry import register
from embodied_core.settings import CountOrZero, Fraction, Positive, Range
from embodied_core.spec import Array
from embodied_policies.actor import Actor
from embodied_policies.observations import Observations, batch_size
from embodied_policies.teachers import Teachers

LEAST_LABELS = 64  # before the first update, unless the run is very short


@register("algo", "distill")
@dataclass(frozen=True)
class DAggerConfig(AlgoConfig):
    """DAgger: a student, usually with cameras, clones a teacher. Its other settings are those of `bc.`."""

    name: str = "distill"
    teacher: str | tuple[str, ...] | None = None
    """A run or bundle that reads the task's state, or a list for several tasks. Else the run trains one."""
    teacher_steps: CountOrZero | None = None
    """Env steps for that training. By default it is a default run, which stops once it is good enough."""
    steps_per_update: Annotated[float, Range(0.01, 10**6)] = 4.0
    """Env steps for each update."""
    learning_rate: Positive = 1e-3
    """The student's learning rate."""
    teacher_share: Fraction = 0.5
    """The share of chunks that the teacher plays at first. It falls to none by half of the run."""

    @property
    def requirements(self) -> Requirements:
        return Requirements(teacher=self.teacher or "", teacher_steps=self.teacher_steps)

    def build(self, context: Context) -> "DAgger":
        return DAgger(self, context)


class DAgger(Algorithm):
    """The extras of each decision are the teacher's chunk, flat."""

    parts = ("cloning",)
    graphable = True

    def __init__(self, config: DAggerConfig, context: Context) -> None:
        student = context.copy_of_base()
        super().__init__(context, student)
        self.config = config
        self.teacher = cast(Actor, context.teacher).to(self.random.device)
        self.cloning = Cloning(
            replace(context.cloning, learning_rate=config.learning_rate), student, self.random
        )
        self._teacher_share = config.teacher_share
        self._teacher_inputs = frozen_copy(self.teacher.normalizer).cpu()
        signals = student.told_spec.observations | self.teacher.spec.observations
        self.observer = replace(
            self.observer,
            spec=replace(student.spec, observations=signals),
            history=max(student.config.history, self.teacher.config.history),
            sees_end=False,
        )

    def collect(self, collector: Collector, at_most: int) -> list[Trajectory]:
        self._teacher_share = self.config.teacher_share * (1 - 2 * collector.steps / self.context.steps)
        return super().collect(collector, at_most)

    def act(self, obs: Observations) -> ActionOutput:
        student, teacher = self.cloning.ema, self.teacher
        seen, known = _latest(obs, student), _latest(obs, teacher)
        count = batch_size(obs)
        label = teacher.plan(known, self.random.normal(*teacher.noise_shape(count)))
        label = label[:, : student.config.predicted]
        if teacher.corrects:
            label = teacher.correct(known, label[:, 0])[:, None]
        own = student.plan(seen, self.random.normal(*student.noise_shape(count)))
        teacher_plays = self.random.uniform(count, 1, 1) < self._teacher_share
        return ActionOutput(torch.where(teacher_plays, label[:, : student.chunk], own), label.flatten(1))

    def make_buffer(self, inputs: BufferInputs) -> LabelBuffer:
        student = self.cloning.actor
        encoder, path = student.image_encoder, inputs.folder / "student-frames.bin"
        frames = None if encoder is None else FrameStore(path, encoder, inputs.frame_memory, self.side_labels)
        layout = Layout(
            student.told_spec, student.config.history, stride=student.chunk, device=self.random.device
        )
        return LabelBuffer(layout, student.config.predicted, frames)

    def side_labels(self, episode: Episode) -> Array:
        """Return the encoder's side labels: hindsight or, with no tool pose, the teacher's inputs."""
        if (labels := to_go(episode)).size or isinstance(self.teacher, Teachers):
            return labels
        return normalized_states(self._teacher_inputs, episode)[:, -self._teacher_inputs.spec.state_size :]

    def is_due(self, buffer: LabelBuffer, clock: Clock) -> bool:
        enough = len(buffer) >= min(LEAST_LABELS, clock.total / 8)
        return enough and self.updates < clock.step / self.config.steps_per_update

    def sample(self, buffer: LabelBuffer, clock: Clock) -> CloningBatch:
        self.updates += 1
        return self.cloning.sample(buffer, clock.progress)

    def update(self, batch: CloningBatch) -> Metrics:
        return {"bc_loss": self.cloning.update(batch)["loss"]}

    def policy(self) -> Actor:
        return self.cloning.policy()


def _latest(obs: Observations, actor: Actor) -> Observations:
    """Return as much history as `actor` sees."""
    return {name: values[:, -actor.config.history :] for name, values in obs.items()}
