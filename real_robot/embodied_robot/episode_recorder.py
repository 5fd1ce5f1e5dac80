"""Playing and recording one episode on an arm, driven by a policy, by a person, or by each in turn."""

import time
from collections.abc import Callable

import numpy as np

from embodied_core.episode import Episode
from embodied_core.errors import Fault
from embodied_core.spec import Array
from embodied_envs.tasks.base import Signals
from embodied_robot.action_queue import ActionQueue
from embodied_robot.env import RobotEnv
from embodied_robot.operator import Operator
from embodied_robot.teleop.base import Teleop

SUCCEEDED, FAILED = "y", "n"  # keys that end an episode, where the operator has been given them


def assign_keys(operator: Operator, teleop: Teleop | None) -> None:
    """Reserve the keys that end an episode and those of `teleop`, and tell the operator what they do."""
    operator.keys = SUCCEEDED + FAILED + (teleop.keys if teleop else "")
    ending = f"{SUCCEEDED} ends an episode as a success, and {FAILED} as a failure."
    operator.say(f"{'Keys':<12}{ending} {teleop.help if teleop else ''}")


class EpisodeRecorder:
    """One episode on an arm. It keeps each step as it is executed, so an interruption loses nothing.

    Args:
        env: The arm, just reset.
        seed: The seed of that reset.
        observation: What that reset returned.
        intervals: A list to which the seconds between steps are appended.

    Attributes:
        interventions: Whether a person acted at each step. None unless a policy and a person share the arm.
        success: None while nothing has said whether the episode succeeded.
        override: An action that is taken in place of the policy's.
    """

    def __init__(self, env: RobotEnv, seed: int, observation: Signals, intervals: list[float]) -> None:
        self._env, self._seed, self._intervals = env, seed, intervals
        self.observations, self.terminated = [observation], False
        self.actions: list[Array] = []
        self._loads: list[float] = []
        self.interventions: list[bool] | None = None
        self.success: bool | None = None
        self.override: Array | None = None

    def play(
        self,
        action_queue: ActionQueue | None,
        teleop: Teleop | None = None,
        after: Callable[["EpisodeRecorder"], None] | None = None,
    ) -> None:
        """Step the arm until the episode ends.

        Args:
            action_queue: The policy's actions. With none, the person drives alone.
            teleop: A person's input device, which overrides the policy while it is in use.
            after: Called after each step. It may set `terminated`, `success` and `override`.
        """
        env, truncated, stepped_at = self._env, False, None
        env.robot.link.take_load()  # what came before the episode
        if action_queue is not None:
            action_queue.begin(self._seed)
        if teleop is not None:
            teleop.begin()
            self.interventions = None if action_queue is None else []
        while not (self.terminated or truncated):
            action, intervened = self._choose(action_queue, teleop)
            if stepped_at is not None:
                self._intervals.append(time.monotonic() - stepped_at)
            stepped_at = time.monotonic()
            observation, _, self.terminated, truncated, info = env.step(action)
            self._loads.append(env.robot.link.take_load())
            self.observations.append(observation)
            self.actions.append(np.clip(action, env.action_space.low, env.action_space.high))
            if self.interventions is not None:
                self.interventions.append(intervened)
            self.success = info["success"]
            if after is not None:
                after(self)
            for key in (SUCCEEDED, FAILED):
                if env.robot.operator.pressed(key):
                    self.success, self.terminated = key == SUCCEEDED, True
        env.hold()

    def _choose(self, action_queue: ActionQueue | None, teleop: Teleop | None) -> tuple[Array, bool]:
        """Return the next action, and whether a person chose it."""
        observation = self.observations[-1]
        action = None if teleop is None else teleop.action(observation, alone=action_queue is None)
        if action is not None:
            if action_queue is not None:
                action_queue.discard(observation)
            return action, True
        if self.override is not None:
            return self.override, False
        if action_queue is None:
            raise Fault("The input device gave no action, and there is no policy to give one.")
        planned = action_queue.action(observation)
        if teleop is not None:
            teleop.saw(planned)
        return planned, False

    def episode(self) -> Episode:
        """Return the steps executed so far, of which there must be one. Images are shared, not copied."""
        steps = len(self.actions)
        rewards = np.zeros(steps, np.float32)
        rewards[-1] = bool(self.success)
        rows = self.observations[: steps + 1]
        cameras = self._env.task_spec.cameras
        signals = {key: np.stack([row[key] for row in rows]) for key in rows[0] if key not in cameras}
        images = {key: [row[key] for row in rows] for key in cameras}
        marks = None if self.interventions is None else np.array([*self.interventions, False][:steps])
        actions = np.array(self.actions, np.float32)
        self._loads[steps - 1] = max(self._loads[steps - 1], self._env.robot.link.take_load())  # of a stop
        loads = np.array(self._loads[:steps], np.float32)
        return Episode(
            signals, actions, rewards, self.terminated, self.success, self._seed, marks, images, loads=loads
        )
