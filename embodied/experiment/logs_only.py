"""A run with no task or arm that improves `init=` from old logs. It has no way to test the result."""

import dataclasses
from typing import Any

from embodied.experiment.demonstrations import Demonstrations
from embodied.experiment.pipeline import Outcome, Pipeline
from embodied.experiment.summary import UNSCORED, finish
from embodied_core.task_config import TaskConfig
from embodied_policies.actor import Actor
from embodied_policies.bundle import Bundle

VERDICT = (
    "The last weights are shipped. With no simulator, nothing here says that they are better than the policy "
    "in base/: compare the two with `embodied deploy`, or with `embodied eval` if they have a task."
)


@dataclasses.dataclass
class LogsPipeline(Pipeline):
    """Runs the stages of such a run.

    Attributes:
        task: The task that the policy in `init=` was trained on, which its bundles keep.
    """

    task: TaskConfig | None = None

    def _finetune(self, base: Actor, demos: Demonstrations) -> Outcome:
        self._begin(base, demos)
        last = self._train(base, demos, (), lambda step, actor: None).algorithm.policy().cpu()
        return Outcome(last, last, 0, 0)

    def _test(self, base: Actor, outcome: Outcome, start: str) -> dict[str, Any]:
        return finish(self.run, self.config, 0, UNSCORED | {"verdict": VERDICT}, None)

    def _filmed(self, actor: Actor, demos: Demonstrations) -> None:
        return None

    def _save(self, actor: Actor, name: str, start: tuple[float, ...] | None = None) -> None:
        Bundle(actor, self.task, self.config.seed, start).save(self.run.folder / name)
