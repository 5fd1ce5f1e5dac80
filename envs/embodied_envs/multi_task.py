"""Several tasks as one env, which is one of them in each episode."""

import gc
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from embodied_core.errors import UserError, unknown_name
from embodied_core.spec import Array, Camera, Observation
from embodied_envs.members import member_for
from embodied_envs.task import Step, Task

SPARE = 16  # idle envs that are kept, besides one for each task
COLLECT_EVERY = 8  # closed envs. They hold cycles, and Python does not know how large their models are


class TaskPool:
    """Envs of several tasks, lent for an episode at a time, so that not every env needs every task.

    Args:
        makers: For each task's name, a function that opens an env of it.

    Attributes:
        wordings: Each task's, by its name.
        time_limits: Each task's.
        has_experts: Whether every task has a scripted expert.

    Raises:
        UserError: If the tasks' Specs differ. The message names the field.
    """

    def __init__(self, makers: Mapping[str, Callable[[], Task]]) -> None:
        self._makers, self._lent, self._dropped = makers, 0, 0
        self._idle: dict[str, list[Task]] = {}
        with ExitStack() as on_error:
            on_error.callback(self._close)
            for name, make in makers.items():
                self._idle[name] = [make()]
                self._require_alike(next(iter(makers)), name)
            on_error.pop_all()
        tasks = {name: task for name, (task,) in self._idle.items()}
        self.wordings = {name: task.wordings[task.short_name] for name, task in tasks.items()}
        self.time_limits = tuple(task.time_limit for task in tasks.values())
        self.has_experts = all(task.make_expert is not None for task in tasks.values())

    def borrow(self, name: str) -> Task:
        """Return an env of a task, for the caller alone until it is given back."""
        task = self._idle[name].pop() if self._idle[name] else self._makers[name]()
        self._lent += 1
        return task

    def give_back(self, name: str, task: Task) -> None:
        """Take an env back. All are closed when the last comes back."""
        self._idle[name].append(task)
        self._lent -= 1
        if not self._lent:
            self._close()
        elif sum(map(len, self._idle.values())) > len(self._idle) + SPARE:
            max(self._idle.values(), key=len).pop().close()
            self._dropped += 1
            if self._dropped % COLLECT_EVERY == 0:
                gc.collect()

    def _require_alike(self, first: str, name: str) -> None:
        (ours,), (theirs,) = self._idle[first], self._idle[name]
        ours.task_spec.require(theirs.task_spec, f"the task {first}", f"the task {name}")
        theirs.task_spec.require(ours.task_spec, f"the task {name}", f"the task {first}")
        if ours.has_success != theirs.has_success:
            raise UserError(f"Of the tasks {first} and {name}, only one has a success test.")

    def _close(self) -> None:
        for tasks in self._idle.values():
            while tasks:
                tasks.pop().close()


class MultiTask(Task):
    """Several tasks with one Spec. Each `reset` chooses one, and sets `member` and `instruction` to its own.

    Evenly spaced seeds take the tasks in turn. `reset(options={"task": NAME})` chooses one outright.
    `time_limit` is the longest of theirs, and each episode ends at its own task's.

    Args:
        name: `suite/name`.
        pool: Where its envs come from. Copies of one `MultiTask` share it.
    """

    def __init__(self, name: str, pool: TaskPool) -> None:
        self.pool, self.members = pool, tuple(pool.wordings)
        self._name = self.member = self.members[0]
        self._current = first = pool.borrow(self._name)
        self._closed = False
        super().__init__(name, first.parts, first.cameras, first.task_spec.cameras)
        self.time_limit = max(pool.time_limits)
        self._become(self._name)

    @property
    def wordings(self) -> dict[str, tuple[str, ...]]:
        return dict(self.pool.wordings)

    @property
    def time_limits(self) -> tuple[int, ...]:
        return self.pool.time_limits

    def begin(
        self, seed: int | None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        others = dict(options or {})
        turn = int(np.random.default_rng().integers(2**32)) if seed is None else seed
        name = others.pop("task", member_for(self.members, turn))
        if name not in self.members:
            raise unknown_name("task", name, self.members)
        self._become(name)
        self.steps = 0
        observation, info = self._current.begin(seed, others or None)
        return observation, info | {"task": name, "instruction": self.instruction}

    def picture(self, camera: str, size: Camera | None = None) -> Array:
        return self._current.picture(camera, size)

    def sight(self) -> Observation:
        return self._current.sight()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.pool.give_back(self._name, self._current)

    def _judge(self, step: Step, finite: bool = False) -> Step:
        self.steps += 1
        return self._current._judge(step, finite)

    def _become(self, name: str) -> None:
        if name != self._name:
            earlier, self._current = self._current, self.pool.borrow(name)
            self.pool.give_back(self._name, earlier)
        task = self._current
        self._name = self.member = name
        self.env, self.parts, self.cameras = task.env, task.parts, task.cameras
        self.instruction, self.progress = task.instruction, task.progress
        self.make_expert = task.make_expert if self.pool.has_experts else None
