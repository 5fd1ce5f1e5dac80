"""The learner's side of practice on an arm. Episodes reach it through a journal on disk, each just once."""

import dataclasses
import json
import os
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

from torch import Tensor

from embodied.backends.base import POLL_SECONDS, RolloutBackend
from embodied.backends.config import UNDO, BackendConfig
from embodied.backends.replica import pack_weights
from embodied.buffers.batch import Trajectory
from embodied.rewards.config import LearnedConfig
from embodied.rewards.model import Cost, RewardModel
from embodied.rollout.collector import Collector, Explorer
from embodied.rollout.curriculum import ReverseCurriculum
from embodied.rollout.observer import Observer
from embodied.runs.checkpoint import load_checkpoint
from embodied.runs.folder import BASE, SUMMARY
from embodied.runs.journal import Journal
from embodied.training.run import ActiveRun
from embodied.utils.state import Composite, State
from embodied_core.episode import Episode
from embodied_core.errors import Fault, UserError
from embodied_core.files import staged_file
from embodied_envs.task import Task
from embodied_policies.actor import Actor
from embodied_policies.bundle import Bundle

EPISODES = "episodes"  # the journal
WEIGHTS = "checkpoints/acting.safetensors"  # the latest, which the arm explores with
CANDIDATE = "checkpoints/candidate"  # the bundle that is being validated or tested
PLAYED = "checkpoints/played.safetensors"  # its latest episode
ENDING_SECONDS = 15.0
RECENT_EPISODES = 20


class ArmTime(Composite):
    """The seconds that an arm has spent on validation."""

    values = ("seconds",)
    seconds = 0.0


class ArmBackend(RolloutBackend):
    """A backend that plays every episode on an arm, which another process drives.

    Validation and the test are on the arm too, with no exploration and no interventions. With
    `from_practice`, the latest episodes of practice stand in for validation.
    """

    cannot_film = "The test was on an arm, so there is no video."

    def __init__(self, run: ActiveRun, config: BackendConfig, tasks: Sequence[Task]) -> None:
        super().__init__(run, config, tasks)
        self._replies: queue.Queue[dict[str, Any]] = queue.Queue()
        self._process: subprocess.Popen[bytes] | None = None
        self._collector = ArmCollector(self)
        self.validation = run.attach("arm_validation", ArmTime())

    def begin(self, reward_model: RewardModel[LearnedConfig] | None) -> None:
        """Start the arm's process, and wait until it has connected to the arm. Nothing moves yet."""
        their_commands, commands = os.pipe()
        self._commands = os.fdopen(commands, "w")
        replies, their_replies = os.pipe()
        settings = json.dumps(dataclasses.asdict(self.config))
        arguments = [str(self.run.folder), settings, str(their_commands), str(their_replies)]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.arm_process", *arguments],
            pass_fds=(their_commands, their_replies),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
        )
        os.close(their_commands)
        os.close(their_replies)
        threading.Thread(target=self._listen, args=(replies,), daemon=True).start()
        self.wait_for("ready")

    def close(self) -> None:
        """End the arm's process. If the run is unfinished it gets SIGTERM, on which it holds the arm."""
        if self._process is not None:
            with suppress(OSError):  # it has ended, with a command unread
                self._commands.close()
            if not (self.run.folder / SUMMARY).exists():
                self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(ENDING_SECONDS)

    def collector(self, observer: Observer, curriculum: ReverseCurriculum | None) -> Collector:
        return self._collector

    def validate(self, actor: Actor, seeds: Sequence[int], then: Callable[[list[Episode]], None]) -> None:
        if not self.config.from_practice:
            super().validate(actor, seeds, then)
        elif recent := self._collector.latest(len(seeds)):
            then(recent)

    def correct_rewards(self, corrections: Mapping[str, Tensor]) -> None:
        self.send(correct={name: correction.tolist() for name, correction in corrections.items()})

    def hold(self) -> None:
        self.send(allow=0)
        self.send(hold=True)
        self.wait_for("held")

    def ask(self, question: str) -> str:
        self.send(ask=question)  # the arm's process has the keyboard
        return str(self.wait_for("answer")["answer"])

    def summary(self) -> dict[str, Any]:
        totals = ("arm_seconds", "validation_seconds", "episodes_practised", "safety_stops", "resets")
        return {"arm": {key: value for key, value in self._collector.metrics().items() if key in totals}}

    def play(self, actor: Actor, seeds: Sequence[int], test: bool) -> Iterator[Episode]:
        folder = self.run.folder
        dataclasses.replace(Bundle.load(folder / BASE), actor=actor).save(folder / CANDIDATE)
        self.send(allow=0)
        for seed in seeds:
            self.send(play=str(folder / CANDIDATE), seed=seed, test=test)
            seconds = self.wait_for("played")["seconds"]
            self.validation.seconds += 0.0 if test else seconds
            yield Episode(**load_checkpoint(folder / PLAYED))

    def send(self, **command: object) -> None:
        """Send a command to the arm's process. `arm_process` lists them."""
        with suppress(OSError):  # it has ended, which `wait_for` reports
            print(json.dumps(command), file=self._commands, flush=True)

    def wait_for(self, wanted: str) -> dict[str, Any]:
        """Return the next reply with the key `wanted`. If the arm's process fails, save the run and raise."""
        while True:
            with suppress(queue.Empty):
                reply = self._replies.get(timeout=POLL_SECONDS)
                self.reward_cost = Cost(*reply.get("reward_cost", self.reward_cost))
                if wanted in reply:
                    return reply
                if "error" in reply:
                    self.run.poll()  # if both were interrupted, that is the cause
                    self.run.save()
                    raise (UserError if reply.get("mistake") else Fault)(reply["error"])
            self.run.poll()

    def _listen(self, pipe: int) -> None:
        with os.fdopen(pipe) as lines, suppress(ValueError):
            for reply in map(json.loads, lines):
                if "say" in reply:
                    self.run.progress.say(reply["say"])
                else:
                    self._replies.put(reply)
        self._replies.put({"error": "The arm's process has ended. The arm is held."})


class ArmCollector(Composite):
    """The source of training episodes from an arm. None is cut short, so a run may pass its `steps`.

    Attributes:
        taken: How many of the journal's episodes have gone to the learner.
        stops: How many safety stops there have been.
        resets: How often a person has been called, where practice needs no resets.
    """

    values = ("steps", "taken", "stops", "seconds", "resets")

    def __init__(self, backend: ArmBackend) -> None:
        self._backend, self._journal = backend, Journal(backend.run.folder / EPISODES)
        self.steps = self.taken = self.stops = self.resets = 0
        self.seconds = 0.0  # that the arm has spent on practice and its resets
        self._recent: deque[dict[str, float]] = deque(maxlen=RECENT_EPISODES)

    def collect(self, explorer: Explorer, at_most: int) -> list[Trajectory]:
        """Send the arm the latest weights, and return the journal's next episode once there is one."""
        backend, version = self._backend, explorer.updates
        with staged_file(backend.run.folder / WEIGHTS) as staging:
            staging.write_bytes(pack_weights(explorer))
        backend.send(allow=self.steps + min(at_most, backend.config.practice.lead))
        while len(self._journal) <= self.taken:
            backend.wait_for("practised")
        episode, notes = self._journal.read(self.taken)
        self.steps += len(episode)
        self.taken += 1
        self.stops += notes["stops"]
        self.seconds += notes["seconds"]
        self.resets += notes.get("resets", 0)
        intervened = 0.0 if episode.interventions is None else float(episode.interventions.mean())
        lag = max(version - notes["version"], 0)
        self._recent.append(
            {"intervention_rate": intervened, "policy_lag": lag, "slowest_step_ms": notes["slowest_step_ms"]}
        )
        images = episode.images if backend.config.keeps_frames else {}
        return [Trajectory(dataclasses.replace(episode, images=images))]

    def latest(self, count: int) -> list[Episode]:
        """Return the last episodes that the learner took. One in which a person took over is a failure."""
        episodes = []
        for index in range(self.taken)[-count:]:
            episode = dataclasses.replace(self._journal.read(index)[0], images={})
            if episode.interventions is not None and episode.interventions.any():
                episode = dataclasses.replace(
                    episode, success=False, true_success=episode.true_success and False
                )
            episodes.append(episode)
        return episodes

    def load_state_dict(self, state: State, /) -> None:
        super().load_state_dict({"resets": 0} | state)  # which an older checkpoint lacks

    def metrics(self) -> dict[str, float]:
        """Return the totals of practice so far, and means over the last few episodes."""
        keys = self._recent[0] if self._recent else ()
        recent = {key: fmean(row[key] for row in self._recent) for key in keys}
        if self._backend.config.practice.reset == UNDO:
            recent["resets"] = self.resets
        return recent | {
            "validation_seconds": self._backend.validation.seconds,
            "episodes_practised": self.taken,
            "safety_stops": self.stops,
            "arm_seconds": self.seconds,
        }
