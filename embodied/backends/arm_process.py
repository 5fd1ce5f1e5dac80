"""The process that drives the arm during `train robot=`, so that nothing the learner does can hold it up.

It reads commands from one pipe and writes replies to another, as lines of JSON. `allow` lets it practise up
to a total of env steps, `play` asks for one episode of a bundle, `correct` gives the reward models'
corrections, `hold` is answered once the arm is between episodes, and `ask` puts a question to the operator.
When the learner has gone, it finishes its episode, writes that to the journal, and leaves the arm held.
"""

import dataclasses
import json
import os
import queue
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from functools import reduce
from pathlib import Path
from typing import Any, TypeAlias

import torch

from embodied.algorithms.base import Algorithm
from embodied.backends.arm import EPISODES, PLAYED, WEIGHTS
from embodied.backends.config import BackendConfig
from embodied.backends.replica import load_weights, make_replica
from embodied.backends.robot_session import RobotSession
from embodied.rewards.config import LearnedConfig
from embodied.rewards.model import Cost
from embodied.rewards.stored import load_reward, of_each_task
from embodied.runs.checkpoint import episode_state, save_checkpoint
from embodied.runs.folder import BASE, REWARD, exclusive
from embodied.runs.journal import Journal
from embodied.utils.signals import stopping_on_sigterm
from embodied.utils.starts import Starts
from embodied_core.episode import Episode
from embodied_core.errors import DivergenceError, Fault, Stopped, UserError
from embodied_core.policy import PolicyInfo
from embodied_core.settings import parse
from embodied_core.spec import Array
from embodied_envs.members import members_of
from embodied_policies.actor import Actor
from embodied_policies.bundle import Bundle, load_policy
from embodied_policies.policy import Policy, describe
from embodied_robot.operator import Operator

Commands: TypeAlias = "queue.Queue[dict[str, Any] | None]"


class ExploringPolicy(Policy):
    """An algorithm's exploration, behind the interface of a policy."""

    def __init__(self, algorithm: Algorithm, actor: Actor, info: PolicyInfo) -> None:
        super().__init__(actor, info=dataclasses.replace(describe(actor), task=info.task, start=info.start))
        self._algorithm = algorithm

    @torch.no_grad()
    def _plan(self, state: Array) -> Array:
        return self._algorithm.act(self.batch_of(state)).actions[0].numpy()

    @torch.no_grad()
    def _correct(self, state: Array, action: Array) -> Array:
        planned = torch.from_numpy(action)[None]
        return self._algorithm.correct(self.batch_of(state), planned).actions[0].numpy()


class RelayOperator(Operator):
    """An operator whose keys come from the terminal, but whose messages the learner prints.

    That keeps them clear of the learner's progress bar.
    """

    def __init__(self, confirm: bool, replies: int) -> None:
        super().__init__(confirm)
        self._replies, self.orphaned = replies, False

    def _read(self, seconds: float) -> None:
        if seconds and self.orphaned:  # nobody sees the question that it is waiting on
            raise Stopped(signal.SIGTERM)
        super()._read(seconds)

    def say(self, message: str) -> None:
        self.reply(say=message)

    def reply(self, **fields: object) -> None:
        """Send these fields to the learner."""
        with suppress(OSError):  # the learner has gone
            os.write(self._replies, json.dumps(fields).encode() + b"\n")


class Practice:
    """The arm's side of a run: it plays episodes at the learner's command, and saves them in the run.

    Args:
        folder: The run's folder.
        config: The run's settings.
        operator: The person at the arm, and the pipe to the learner.
        stack: Closes the arm and the input device.
    """

    def __init__(
        self, folder: Path, config: BackendConfig, operator: RelayOperator, stack: ExitStack
    ) -> None:
        self._folder, self._seed, self._operator = folder, config.seed, operator
        base, journal = Bundle.load(folder / BASE), Journal(folder / EPISODES)
        self._reward_models = {}
        if isinstance(config.reward, LearnedConfig):
            kept = dataclasses.replace(config.reward, path=str(folder / REWARD))
            each = of_each_task(kept, list(members_of(config.task)))
            self._reward_models = {name: load_reward(own) for name, own in each.items()}
        self._algorithm = make_replica(config, base.actor, f"arm from {len(journal)}")
        self._policy = ExploringPolicy(self._algorithm, self._algorithm.policy(), base.info)
        self._journal, self._stops, self._resets = journal, 0, 0
        self._steps = sum(len(journal.read(index)[0]) for index in range(len(journal)))
        self._session = RobotSession(config, base.info, self._reward_models, operator, stack)

    def serve(self, commands: Commands) -> None:
        """Carry out commands until None comes. Between them, practise for as many steps as are allowed."""
        allowed = 0
        self._operator.reply(ready=True)
        while True:
            try:
                command = commands.get(block=self._steps >= allowed)
            except queue.Empty:
                self._practise()
                continue
            if command is None:
                return
            if "allow" in command:
                allowed = command["allow"]
            elif "correct" in command:
                for name, correction in command["correct"].items():
                    self._reward_models[name].correction = torch.tensor(correction)
            elif "hold" in command:
                self._operator.reply(held=True)
            elif "ask" in command:
                self._operator.reply(answer=self._operator.wait(command["ask"]))
            else:
                self._evaluate(command["play"], command["seed"], command["test"])

    def _evaluate(self, bundle: str, seed: int, test: bool) -> None:
        policy, robot = load_policy(bundle), self._session.env.robot
        began = robot.seconds
        episode: Episode | None = None
        while episode is None:
            episode = self._session.episode(policy, seed, assisted=False, test=test)
        save_checkpoint(self._folder / PLAYED, episode_state(episode, with_images=False))
        cost = reduce(Cost.plus, (model.cost for model in self._reward_models.values()), Cost())
        self._operator.reply(played=seed, reward_cost=cost, seconds=robot.seconds - began)

    def _practise(self) -> None:
        robot, journal = self._session.env.robot, self._journal
        load_weights(self._algorithm, (self._folder / WEIGHTS).read_bytes())  # only between episodes
        (seed,) = Starts.TRAIN.seeds(self._seed, 1, len(journal))
        began = robot.seconds
        episode = self._session.episode(self._policy, seed, assisted=True, test=False)
        if episode is None:
            return
        stops = sum(event["kind"] == "stop" for event in robot.events)
        resets = 0 if self._session.turns is None else self._session.turns.resets
        notes = {
            "resets": resets - self._resets,
            "version": self._algorithm.updates,
            "slowest_step_ms": 1000 * max(self._session.intervals, default=0.0),
            "stops": stops - self._stops,
            "seconds": robot.seconds - began,
        }
        observer = dataclasses.replace(self._algorithm.observer, stride=1)  # a person may step in at any time
        journal.add(observer.encoded(episode), notes)
        self._steps, self._stops, self._resets = self._steps + len(episode), stops, resets
        self._operator.reply(practised=len(journal))


def main(folder: str, settings: str, commands_from: str, replies_to: str) -> None:
    """Run the arm's process, given the run's folder, a `BackendConfig` as JSON, and its two pipes."""

    def listen() -> None:
        with os.fdopen(int(commands_from)) as lines, suppress(ValueError):  # cut short by the learner's death
            for line in lines:
                commands.put(json.loads(line))
        operator.orphaned = True
        with commands.mutex:
            commands.queue.clear()
        commands.put(None)

    torch.set_num_threads(1)
    commands: Commands = queue.Queue()
    config = parse(BackendConfig, json.loads(settings))
    operator = RelayOperator(config.confirm, int(replies_to))
    threading.Thread(target=listen, daemon=True).start()
    try:
        lock = Path(folder, EPISODES, "lock")  # an earlier arm process may still be in its last episode
        lock.parent.mkdir(exist_ok=True)
        lock.touch()
        with stopping_on_sigterm(), exclusive(lock, wait=True), operator, ExitStack() as stack:
            Practice(Path(folder), config, operator, stack).serve(commands)
    except (KeyboardInterrupt, Stopped):
        operator.reply(error="The arm's process was interrupted.", mistake=False)
    except (UserError, Fault, DivergenceError, OSError) as error:
        operator.reply(error=str(error), mistake=isinstance(error, UserError))


if __name__ == "__main__":
    main(*sys.argv[1:])
