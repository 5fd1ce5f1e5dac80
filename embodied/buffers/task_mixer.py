"""A `DataMixer` for several tasks, in which the tasks that succeed often cannot crowd out the others."""

from collections.abc import Sequence

import numpy as np

from embodied.buffers.batch import Batch
from embodied.buffers.mixer import DataMixer, Stored, latest_rows, pick, without
from embodied.buffers.replay import ReplayBuffer
from embodied.utils.seeding import Random
from embodied_core.episode import Episode
from embodied_core.spec import Array

NO_ROWS: Array = np.zeros(0, np.int64)


class TaskMixer(DataMixer):
    """Keeps recent successes and evidence for each task, and clones all tasks equally.

    Args:
        replay: As for `DataMixer`.
        demos: Likewise.
        gamma: Likewise.
        success_window: How many of each task's latest successful steps count as recent.
        shown: The episodes that `demos` holds, in order.
    """

    values = (*DataMixer.values, "task_successes", "task_good_steps")

    def __init__(
        self,
        replay: ReplayBuffer,
        demos: ReplayBuffer,
        gamma: float,
        success_window: int,
        shown: Sequence[Episode],
    ) -> None:
        super().__init__(replay, demos, gamma, success_window)
        self.task_successes: dict[str, Array] = {}
        self.task_good_steps: dict[str, int] = {}
        rows: dict[str, list[int]] = {}
        for episode, own in zip(shown, demos.first_episodes, strict=True):
            rows.setdefault(episode.task or "", []).extend(own)
        self._demo_rows = {task: np.array(own) for task, own in rows.items()}

    def _remember_success(self, stored: Stored, rows: range) -> None:
        task = stored.task
        self.task_good_steps[task] = self.task_good_steps.get(task, 0) + stored.good_steps
        self.task_successes[task] = latest_rows(
            self.task_successes.get(task, NO_ROWS), rows, self._success_window
        )
        self.successes = np.concatenate([self.task_successes[name] for name in sorted(self.task_successes)])

    def _forget(self, stored: Stored) -> None:
        super()._forget(stored)
        if stored.good_steps:
            self.task_good_steps[stored.task] -= stored.good_steps
        self.task_successes = {task: without(rows, stored) for task, rows in self.task_successes.items()}

    def sample_successes(self, count: int, random: Random, chunk: int) -> Batch | None:
        """Draw steps worth cloning. A task's successes take the place of its demonstrations as they grow."""
        succeeded = {task for task, rows in self.task_successes.items() if len(rows)}
        if not (tasks := sorted(succeeded | self._demo_rows.keys())):
            return None
        counts = np.bincount(random.integers(len(tasks), count), minlength=len(tasks))
        own, shown = [], []
        for task, wanted in zip(tasks, counts.tolist(), strict=True):
            demo_rows, from_successes = self._demo_rows.get(task, NO_ROWS), 0
            if task in succeeded:
                good = self.task_good_steps[task]
                from_successes = round(wanted * good / (good + len(demo_rows) * self.demos.layout.stride))
            own.append(pick(self.task_successes.get(task, NO_ROWS), from_successes, random))
            shown.append(self.demos.draw_among(demo_rows, wanted - from_successes, random))
        drawn = (self.replay, np.concatenate(own)), (self.demos, np.concatenate(shown))
        return self.batch([(buffer, rows) for buffer, rows in drawn if len(rows)], chunk, 0)
