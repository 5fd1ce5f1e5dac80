"""Practice with no resets, after RoboFuME (Yang et al. 2024): a task and its undoing take turns."""

from collections.abc import Callable

import numpy as np

from embodied.backends.config import PracticeConfig
from embodied_core.episode import Episode
from embodied_core.errors import Fault
from embodied_core.task_config import TaskConfig
from embodied_envs.members import member_for, members_of
from embodied_robot.control import OVERLOADED
from embodied_robot.drivers.sim import SimConfig
from embodied_robot.env import RobotEnv
from embodied_robot.views import TaskView


class Turns:
    """Chooses each episode's goal, and decides when a person has to set the scene.

    Args:
        config: The run's settings for practice.
        task: A task with two goals.
        env: The arm.
        view: The arm's view of that task.

    Attributes:
        goal: The name of the goal in hand.
        resets: How often a person has been called, after setting the scene at first.
    """

    def __init__(self, config: PracticeConfig, task: TaskConfig, env: RobotEnv, view: TaskView) -> None:
        self._config, self._goals, self._env, self._view = config, members_of(task), env, view
        self.goal, self.resets = next(iter(self._goals)), 0
        self._failures = self._stops = 0
        self._is_set = False

    @property
    def instruction(self) -> str | None:
        """That of the goal in hand."""
        return self._goals[self.goal].instruction

    def prepare(self, seed: int, test: bool) -> None:
        """Choose the next goal, and say whether the arm's reset leaves the scene alone. A test never does."""
        env, robot = self._env, self._env.robot
        if robot.stopped is not None:
            self._stops += 1
            if robot.stopped.startswith(OVERLOADED) and self._stops <= self._config.retries:
                robot.resume("It resumed by itself, as practice.retries allows.")
        if self._is_set and not test and (problem := self._problem()):
            if not robot.operator.confirm and not isinstance(robot.config, SimConfig):
                raise Fault(f"{problem} With confirm=false, nobody can be called. The arm is held.")
            robot.operator.say(f"{problem} The arm is held until the scene is set again.")
            self.resets, self._failures, self._stops, self._is_set = self.resets + 1, 0, 0, False
        env.keeps_scene = self._is_set and not test
        env.prompts_for_reset = not env.keeps_scene
        if not env.keeps_scene:
            self._aim_at(member_for(list(self._goals), seed))
        elif self._failures % 2 == 0:  # a failure is tried again, but only once, as the judge may be wrong
            self._aim_at(self._other)

    def begin(self, is_done: Callable[[str], bool]) -> None:
        """Once the arm is at its start, turn to the other goal if this one `is_done` already."""
        self._is_set = True
        if self._env.keeps_scene and is_done(self.goal):
            self._aim_at(self._other)

    def record(self, episode: Episode) -> None:
        """Take note of how an episode ended."""
        self._failures = 0 if episode.success else self._failures + 1
        self._stops *= self._env.robot.stopped is not None

    @property
    def _other(self) -> str:
        return next(name for name in self._goals if name != self.goal)

    def _aim_at(self, goal: str) -> None:
        if goal != self.goal:
            self._view.aim_at(self._goals[goal])
        self.goal = goal

    def _problem(self) -> str | None:
        """Return why the arm cannot go on alone, if it cannot."""
        env, robot = self._env, self._env.robot
        if robot.stopped is not None:
            return (
                "The arm was stopped."
                if self._stops < 2
                else f"The arm was stopped {self._stops} times in a row."
            )
        if self._failures >= self._config.patience:
            return f"It is stuck: {self._failures} episodes in a row have failed."
        if not env.task_spec.cameras or robot.config.sources:  # or nothing would know where things are
            low, high = self._view.workspace.reshape(-1, 3).min(0), self._view.workspace.reshape(-1, 3).max(0)
            for name in self._view.env.world.layout.free_bodies:
                place = env.scene.frames[name][:2, 3]
                if np.any((place < low[:2]) | (place > high[:2])):
                    return f"The {name} is lost: it lies outside the arm's workspace."
        return None
