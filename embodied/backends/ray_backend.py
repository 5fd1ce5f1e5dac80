"""Collectors and evaluators as Ray actors. One that is lost is replaced, and its work is requested again."""

import dataclasses
import functools
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from torch import Tensor

from embodied.backends.base import RolloutBackend
from embodied.backends.config import BackendConfig, RayConfig
from embodied.backends.ray_workers import RemoteReward, RewardWorker, RolloutWorker
from embodied.backends.replica import pack_folder, pack_weights
from embodied.buffers.batch import Trajectory
from embodied.rewards.config import LearnedConfig
from embodied.rewards.model import Check, RewardModel
from embodied.rollout.collector import Collector, Explorer
from embodied.rollout.curriculum import ReverseCurriculum
from embodied.rollout.observer import Observer
from embodied.runs.checkpoint import from_bytes
from embodied.runs.folder import BASE, REWARD
from embodied.training.run import ActiveRun
from embodied.utils.state import Composite
from embodied_core.episode import Episode
from embodied_core.errors import DivergenceError, Fault, UserError
from embodied_envs.task import Task
from embodied_policies.actor import Actor
from embodied_policies.bundle import Bundle

POLL_SECONDS = 0.2  # s between looks at the stop signal
MAX_RESTARTS = 10  # deaths of one worker in a row, with no work done between them


class Job(NamedTuple):
    """A call to a Ray actor. `done` gets its answer, and `lost` is called if the actor dies first."""

    answer: Any  # Ray's reference to it
    done: Callable[[bytes], None]
    lost: Callable[[], None]


class Worker:
    """A Ray actor, which is replaced if it dies, and the jobs that it has been given, in order.

    Args:
        backend: The backend that owns it.
        role: "collector" or "evaluator".
    """

    def __init__(self, backend: "RayBackend", role: str) -> None:
        self._backend, self.role = backend, role
        self.losses = 0
        self._start()

    def _start(self) -> None:
        backend = self._backend
        self.actor = (
            backend.ray.remote(RolloutWorker).options(num_cpus=1, scheduling_strategy="SPREAD").remote()
        )
        self.identity: int | None = None  # of a collector, given with its first job
        self.ready = False  # until a node has room for it, nothing waits on it
        self.jobs = deque([Job(self.actor.ready.remote(*backend.setup), self._become_ready, lambda: None)])

    def _become_ready(self, answer: bytes) -> None:
        self.ready = True

    def receive(self) -> None:
        """Handle the answer to the oldest job, which has finished. Replace the actor if it has died."""
        ray, job = self._backend.ray, self.jobs[0]
        try:
            answer = ray.get(job.answer)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, UserError | DivergenceError | Fault):
                raise error.cause from None
            raise
        except ray.exceptions.RayError as error:
            self.losses += 1
            if self.losses >= MAX_RESTARTS:
                raise Fault(f"A {self.role} keeps dying: {' '.join(str(error).split())[:300]}") from error
            self._backend.run.progress.warn(f"A {self.role} was lost. Another is being started.")
            ray.kill(self.actor)
            unfinished = self.jobs
            self._start()
            for each in unfinished:
                each.lost()
        else:
            if self.ready:
                self.losses = 0
            self.jobs.popleft().done(answer)


class RayBackend(RolloutBackend):
    """A backend on Ray. The learner goes on while a policy is validated. The test is played locally.

    Args:
        run: The run.
        config: The task, the algorithm and the reward.
        tasks: Local copies of the task.
        ray: Ray's module, already connected.
        runtime: How many actors there are, and how they are given work.
    """

    def __init__(
        self, run: ActiveRun, config: BackendConfig, tasks: Sequence[Task], ray: Any, runtime: RayConfig
    ) -> None:
        super().__init__(run, config, tasks)
        self.ray, self.runtime = ray, runtime
        self.workers: list[Worker] = []
        self._waiting: deque[tuple[dict[str, bytes], list[int], Callable[[list[Episode]], None]]] = deque()
        self._pending = 0
        self._model: Any = None

    def begin(self, reward_model: RewardModel[LearnedConfig] | None) -> None:
        """Start the collectors, the evaluators, and an actor for any learned reward."""
        super().begin(reward_model)
        ray, run, remote = self.ray, self.run, None
        if reward_model is not None:
            settings = dataclasses.asdict(reward_model.config)
            kind = ray.remote(RewardWorker).options(num_cpus=1, max_restarts=-1, max_task_retries=-1)
            self._model = model = kind.remote(settings, pack_folder(run.folder / REWARD))
            remote = RemoteReward(
                settings, reward_model.threshold, reward_model.guides, functools.partial(_check, model)
            )
        self.setup = dataclasses.asdict(self.config), ray.put(pack_folder(run.folder / BASE)), remote
        self.workers = [Worker(self, "collector") for _ in range(self.runtime.collectors)]
        self.workers += [Worker(self, "evaluator") for _ in range(self.runtime.evaluators)]

    def collector(self, observer: Observer, curriculum: ReverseCurriculum | None) -> Collector:
        return RayCollector(self)

    def validate(self, actor: Actor, seeds: Sequence[int], then: Callable[[list[Episode]], None]) -> None:
        self.wait(lambda: self._pending < self.runtime.evaluators)
        with tempfile.TemporaryDirectory() as folder:
            Bundle(actor, None, 0).save(Path(folder, "policy"))
            self._waiting.append((pack_folder(Path(folder, "policy")), list(seeds), then))
        self._pending += 1
        self._dispatch()

    def correct_rewards(self, corrections: Mapping[str, Tensor]) -> None:
        self._model.correct.remote(corrections[""])

    def settle(self) -> None:
        """Wait for any validation that is under way, and end the collectors and the evaluators."""
        for worker in [
            worker for worker in self.workers if worker.role == "collector"
        ]:  # which frees their cores
            self.ray.kill(worker.actor)
            self.workers.remove(worker)
        self.wait(lambda: not self._pending)
        if self._model is not None:
            with suppress(self.ray.exceptions.RayError):  # lost, with no node free for it
                self.reward_cost = self.ray.get(self._model.cost.remote(), timeout=self.runtime.patience)
        for worker in self.workers:
            self.ray.kill(worker.actor)

    def wait(self, until: Callable[[], bool], meanwhile: Callable[[], None] = lambda: None) -> None:
        """Handle answers as they come, until a condition holds.

        Args:
            until: The condition.
            meanwhile: Gives out more jobs. It is called first, and then after each answer.
        """
        heard_at = time.monotonic()
        meanwhile()
        while not until():
            self._dispatch()
            oldest = {worker.jobs[0].answer: worker for worker in self.workers if worker.jobs}
            finished, _ = self.ray.wait(list(oldest), timeout=POLL_SECONDS)
            for answer in finished:
                oldest[answer].receive()
                heard_at = time.monotonic()
            meanwhile()
            working = any(
                worker.ready and worker.jobs for worker in self.workers if worker.role == "evaluator"
            )
            if time.monotonic() - heard_at > self.runtime.patience and not working:
                raise Fault(
                    f"No actor has answered for {self.runtime.patience:g} s. Has the cluster a free CPU for "
                    "each? If they are only slow, raise runtime.patience."
                )
            if not finished:
                self.run.poll()

    def _dispatch(self) -> None:
        """Give the validations that are waiting to idle evaluators."""
        for worker in self.workers:
            if self._waiting and worker.role == "evaluator" and worker.ready and not worker.jobs:
                bundle, seeds, then = request = self._waiting.popleft()

                def done(answer: bytes, then: Callable[[list[Episode]], None] = then) -> None:
                    self._pending -= 1
                    then(_episodes(answer))

                lost = functools.partial(self._waiting.appendleft, request)
                worker.jobs.append(Job(worker.actor.play.remote(bundle, seeds), done, lost))


class RayCollector(Composite):
    """The source of training episodes from Ray's collectors.

    Steps count when they arrive, so the update-to-data ratio holds, and collectors wait if the learner lags.
    """

    values = ("steps", "identities")

    def __init__(self, backend: RayBackend) -> None:
        self._backend = backend
        self.steps = self.identities = self._asked = 0
        self._arrived: deque[tuple[int, int, bytes]] = deque()  # steps, the weights' version, and episodes
        self._weights: tuple[int, Any] = -1, None
        self._metrics: dict[str, deque[float]] = {
            name: deque(maxlen=20) for name in ("policy_lag", "episode_bytes")
        }
        self._weight_bytes = 0

    def collect(self, explorer: Explorer, at_most: int) -> list[Trajectory]:
        """Send out the latest weights, and return the episodes of the next slice of steps to arrive."""
        version = explorer.updates
        if version != self._weights[0]:
            weights = pack_weights(explorer)
            self._weights, self._weight_bytes = (version, self._backend.ray.put(weights)), len(weights)
        self._backend.wait(lambda: bool(self._arrived), meanwhile=lambda: self._request(at_most))
        steps, used, answer = self._arrived.popleft()
        self.steps, self._asked = self.steps + steps, self._asked - steps
        self._metrics["policy_lag"].append(version - used)
        self._metrics["episode_bytes"].append(len(answer) / steps)
        return [Trajectory(episode) for episode in _episodes(answer)]

    def metrics(self) -> dict[str, float]:
        """Return the number of live collectors, the recent policy lag, and the sizes of what is sent."""
        ready = sum(worker.ready for worker in self._backend.workers if worker.role == "collector")
        recent = {name: fmean(values) for name, values in self._metrics.items() if values}
        return recent | {"collectors": ready, "weight_bytes": self._weight_bytes}

    def _request(self, at_most: int) -> None:
        """Fill the collectors' queues, with no more than `at_most` steps requested in all."""
        config, (version, weights) = self._backend.runtime, self._weights
        for worker in sorted(self._backend.workers, key=lambda worker: len(worker.jobs)):
            while worker.role == "collector" and worker.ready and len(worker.jobs) < config.queue:
                if (steps := min(config.slice, at_most - self._asked)) <= 0:
                    return
                if worker.identity is None:
                    worker.identity = self.identities = self.identities + 1
                self._asked += steps

                def done(answer: bytes, steps: int = steps) -> None:
                    self._arrived.append((steps, version, answer))

                def lost(steps: int = steps) -> None:
                    self._asked -= steps

                worker.jobs.append(
                    Job(worker.actor.collect.remote(worker.identity, weights, steps), done, lost)
                )


def _check(model: Any, frames: Any) -> Check | None:
    import ray

    try:
        check: Check | None = ray.get(model.check.remote(frames))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    return check


def _episodes(answer: bytes) -> list[Episode]:
    return [Episode(**state) for state in from_bytes(answer, "An actor's episodes")["episodes"]]
