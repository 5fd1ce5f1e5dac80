"""Episodes in progress, and running agents on a batch of tasks."""

import dataclasses
from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping, Sequence

import numpy as np

from embodied_core.episode import Episode
from embodied_core.errors import UserError
from embodied_core.policy import BasePolicy
from embodied_core.spec import Array, Camera
from embodied_envs.task import Agent, Step, Task


class Rollout:
    """One episode in progress. Its seed and its actions are enough to rebuild it.

    Args:
        task: The task, which is reset here.
        seed: The seed of that reset.
        on_observation: Called after the reset and each step, with this rollout and whether it has ended.
            It may add to the latest of `signals`.
        member: Which of several tasks to play. By default the seed chooses.

    Attributes:
        time_limit: The most steps. It may be set below the task's.
    """

    def __init__(
        self,
        task: Task,
        seed: int,
        on_observation: Callable[["Rollout", bool], None] | None = None,
        member: str | None = None,
    ) -> None:
        self.task = task
        self.seed = seed
        self.time_limit = task.time_limit
        first, _ = task.begin(seed, {"task": member}) if member and task.members else task.begin(seed)
        self.signals = [task.task_spec.select(first)]
        self.actions: list[Array] = []
        self.rewards: list[float] = []
        self.loads: list[float] = []
        self.stages_reached: list[int] = []
        self.episode: Episode | None = None  # set by the step that ends it
        self._on_observation = on_observation or (lambda *_: None)
        self._on_observation(self, False)

    @staticmethod
    def advance(rollouts: Sequence["Rollout"], actions: Sequence[Array], last: bool = False) -> None:
        """Take one step in each rollout. With `last`, end them all, whether or not the task would."""
        actions = [np.array(action, dtype=np.float32).ravel() for action in actions]
        steps = Task.step_all([rollout.task for rollout in rollouts], actions)
        for rollout, action, step in zip(rollouts, actions, steps, strict=True):
            rollout.signals.append(rollout.task.task_spec.select(step.observation))
            rollout.actions.append(action)
            rollout.rewards.append(float(step.reward))
            if (load := rollout.task.parts.load) is not None:
                rollout.loads.append(load())
            if "stages_reached" in step.info:
                rollout.stages_reached.append(int(step.info["stages_reached"]))
            ends = step.terminated or step.truncated or last or len(rollout.actions) >= rollout.time_limit
            rollout._on_observation(rollout, ends)
            if ends:
                rollout.episode = rollout._finish(step)

    def _finish(self, last: Step) -> Episode:
        rewards = np.array(self.rewards, dtype=np.float32)
        true_success, true_return = self.task.truth()
        return Episode(
            {key: np.stack([row[key] for row in self.signals]) for key in self.signals[0]},
            np.stack(self.actions),
            rewards,
            terminated=last.terminated,
            success=last.info["success"] if self.task.has_success else None,
            true_success=true_success,
            true_return=true_return,
            seed=self.seed,
            instruction=self.task.instruction,
            task=self.task.member,
            score=None if self.task.progress is None else float(self.task.progress(rewards).max()),
            loads=np.array(self.loads, np.float32) if self.loads else None,
            stage=stage if isinstance(stage := last.info.get("stage"), str) else None,
            stages_reached=np.array(self.stages_reached)
            if len(self.stages_reached) == len(rewards)
            else None,
            judged=self.task.judged(),
        )


def film(
    task: Task, episode: Episode, cameras: Mapping[str, Camera], steps: Container[int] | None = None
) -> Episode:
    """Replay an episode from its seed, and return it with images. A nondeterministic env gives another.

    Args:
        task: A task to replay it in.
        episode: Its seed and actions are used.
        cameras: The size of each camera to render.
        steps: The steps to render besides the first and last, or None for all. The others repeat the
            frame before.
    """
    if episode.seed is None:
        raise UserError("An episode with no seed cannot be played again.")
    rollout = Rollout(task, episode.seed, member=episode.task)
    rows = [{name: task.picture(name, size) for name, size in cameras.items()}]
    while rollout.episode is None:
        Rollout.advance([rollout], [episode.actions[len(rollout.actions)]], len(rows) == len(episode))
        due = steps is None or len(rows) in steps or rollout.episode is not None
        rows.append({name: task.picture(name, size) for name, size in cameras.items()} if due else rows[-1])
    return dataclasses.replace(
        rollout.episode, images={name: [row[name] for row in rows] for name in cameras}
    )


def run_episodes(
    tasks: Sequence[Task], make_agent: Callable[[int], Agent], seeds: Sequence[int], member: str | None = None
) -> Iterator[Episode]:
    """Yield one episode for each seed, in the seeds' order however many tasks share the work.

    A policy that was trained on instructions is told the task's. `member` is as for `Rollout`.
    """
    idle, waiting = list(tasks), deque(seeds)
    running: list[tuple[Rollout, Agent]] = []
    unreported: deque[Rollout] = deque()
    while waiting or running:
        while idle and waiting:
            rollout = Rollout(idle.pop(), waiting.popleft(), member=member)
            agent = make_agent(rollout.seed)
            if isinstance(agent, BasePolicy) and agent.info.instructions:
                agent.instruct(rollout.task.instruction)
            unreported.append(rollout)
            running.append((rollout, agent))
        actions = [agent(rollout.task.sight()) for rollout, agent in running]
        Rollout.advance([rollout for rollout, _ in running], actions)
        idle += [rollout.task for rollout, _ in running if rollout.episode is not None]
        running = [(rollout, agent) for rollout, agent in running if rollout.episode is None]
        while unreported and (episode := unreported[0].episode) is not None:
            unreported.popleft()
            yield episode
