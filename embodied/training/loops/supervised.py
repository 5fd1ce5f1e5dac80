"""Updates from demonstrations alone."""

import math
from collections.abc import Iterator, Sequence

import torch

from embodied.algorithms.cloning import Cloning
from embodied.data.replay import Replay
from embodied.seeding import Random, seeded_weights
from embodied.state import Composite
from embodied.training.config import TrainConfig
from embodied.training.loops.online import Validate, due
from embodied.training.metrics import Averages
from embodied.training.run import Run
from embodied_envs.episode import Episode
from embodied_envs.spec import Spec
from embodied_policies.actor import Denoiser

LOG_EVERY = 100
SAVE_EVERY = 2000
VALIDATIONS = 20
NORMALIZER_STEPS = 100_000


class SupervisedLoop(Composite):
    parts = ("algorithm", "averages")

    def __init__(self, algorithm: Cloning, demos: Replay) -> None:
        self.algorithm = algorithm
        self.averages = Averages()
        self._demos = demos

    @staticmethod
    def begin(
        config: TrainConfig, spec: Spec, demos: Sequence[Episode], device: torch.device
    ) -> "SupervisedLoop":
        """Ready to clone `demos` into a new policy."""
        with seeded_weights(config.seed, "actor"):
            actor = Denoiser(spec, config.policy)
        replay = Replay.of(spec, demos, config.policy.history)
        sample = replay.chunks(replay.steps(NORMALIZER_STEPS), config.policy.predicted, torch.device("cpu"))
        actor.normalizer.fit(sample.state, sample.actions)
        return SupervisedLoop(
            Cloning(config.bc, actor.to(device), Random(config.seed, "cloning", device)), replay
        )

    def run(self, run: Run, validate: Validate | None = None) -> None:
        total = self.algorithm.config.steps
        for done in update_offline(run, "clone", "Cloning", self.averages, self.algorithm.updates, total):
            self.averages.add(self.algorithm.update(self._demos, done / total))
            if validate is not None and due(done + 1, done, math.ceil(total / VALIDATIONS), total):
                validate(done + 1, self.algorithm.policy())


def update_offline(
    run: Run, stage: str, title: str, averages: Averages, first: int, total: int
) -> Iterator[int]:
    """Yield the count of updates done, for the caller to make the next. Then log, save and poll."""
    note = ""
    run.progress.begin(title, total, first)
    for done in range(first + 1, total + 1):
        yield done - 1
        if done % LOG_EVERY == 0 or done == total:
            figures = averages.take()
            run.record(stage, done, figures)
            name, value = next(iter(figures.items()))
            note = f"{name.replace('_', ' ')} {value:.3f}"
        if done % SAVE_EVERY == 0:
            run.save()
        run.progress.update(done, note)
        run.poll()
