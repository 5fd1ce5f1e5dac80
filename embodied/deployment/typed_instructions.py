"""Changing a policy's instruction in the middle of an episode on an arm."""

from embodied.deployment.recording import Recording
from embodied.utils.text import printable
from embodied_core.policy import BasePolicy
from embodied_envs.members import members_of
from embodied_robot.action_queue import ActionQueue
from embodied_robot.env import RobotEnv
from embodied_robot.episode_recorder import EpisodeRecorder
from embodied_robot.instructions import INSTRUCT, ask_for_instruction
from embodied_robot.views import TaskView


class TypedInstructions:
    """Lets the operator press Tab and type an instruction, which lasts for the rest of the episode.

    With a policy that has been told nothing and knows no instructions, Tab stops the arm as any key does.
    """

    def __init__(
        self, policy: BasePolicy, env: RobotEnv, action_queue: ActionQueue, recording: Recording
    ) -> None:
        self._policy, self._env, self._action_queue, self._recording = policy, env, action_queue, recording
        self._first, self._operator = policy.instruction, env.robot.operator
        task = policy.info.task
        self._goals = members_of(task) if task is not None and task.goals else {}
        if self._first is not None:
            recording.instruction = self._first
            self._operator.say(printable(f"{'Instruction':<12}{self._first}"))
        if (self._first or policy.info.instructions) and self._operator.at_terminal:
            self._operator.keys += INSTRUCT
            self._operator.say(f"{'Tab':<12}holds the arm, while you type another instruction")

    def begin(self) -> None:
        """Go back to the first instruction, before an episode."""
        self._instruct(self._first)

    def listen(self, recorder: EpisodeRecorder) -> None:
        """If Tab has been pressed, hold the arm and ask."""
        over = recorder.terminated or len(recorder.actions) >= self._env.time_limit
        if not self._operator.pressed(INSTRUCT) or over:
            return
        with self._env.paused():
            self._action_queue.clear()
            if (typed := ask_for_instruction(self._policy, self._operator, self._first)) is not None:
                self._instruct(typed)
                when = {"episode": len(self._recording.episodes), "step": len(recorder.actions)}
                self._recording.typed.append(when | {"instruction": typed})

    def _instruct(self, instruction: str | None) -> None:
        if instruction == self._policy.instruction:
            return
        self._policy.instruct(instruction, warn=False)
        goal = self._goals.get(self._policy.understand(instruction).task or "")
        if goal is not None and isinstance(view := self._env.view, TaskView):
            view.aim_at(goal)
