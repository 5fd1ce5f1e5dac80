"""An arm set up for practice: resetting its scene, playing an episode, and finding out how that ended."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import NamedTuple

from embodied.backends.async_reward import AsyncReward, reward_frame
from embodied.backends.attendance import require_attendance
from embodied.backends.config import UNDO, BackendConfig
from embodied.backends.turns import Turns
from embodied.rewards.config import LearnedConfig
from embodied.rewards.model import Clip, RewardModels
from embodied.rollout.policies import open_policy
from embodied_core.episode import Episode
from embodied_core.errors import Fault, SensorLost, UserError
from embodied_core.policy import BasePolicy, PolicyInfo
from embodied_core.urls import redact
from embodied_envs.members import members_of, only_member
from embodied_robot.action_queue import ActionQueue
from embodied_robot.config import CameraConfig, RobotConfig
from embodied_robot.drivers.sim import SimConfig
from embodied_robot.env import RobotEnv
from embodied_robot.episode_recorder import EpisodeRecorder, assign_keys
from embodied_robot.operator import Operator
from embodied_robot.teleop.base import Teleop
from embodied_robot.views import TaskView


class _Played(NamedTuple):
    """An episode that may not have begun, what judged it, and whether the loss of a sensor stopped it."""

    recorder: EpisodeRecorder | None
    reward: AsyncReward | None
    sensor_lost: bool


class RobotSession:
    """An arm that is connected and checked for practice. Nothing moves until `episode`.

    Args:
        config: The run's settings.
        info: What the policy observes and does.
        reward_models: Any learned reward.
        operator: The person at the arm.
        stack: Closes the arm, the input device and the reward's thread.

    Attributes:
        intervals: The seconds between the steps of the latest episode.
        turns: What chooses each episode's goal, if a task and its undoing take turns.
    """

    def __init__(
        self,
        config: BackendConfig,
        info: PolicyInfo,
        reward_models: RewardModels,
        operator: Operator,
        stack: ExitStack,
    ) -> None:
        robot, practice = config.robot, config.practice
        if robot is None:
            raise UserError("Practice needs an arm. Give one as robot=.")
        require_attendance(practice, config.teleop, operator)
        if reward_models:
            robot, info = _with_reward_camera(robot, info, next(iter(reward_models.values())).config)
        task = config.task
        if practice.reset == UNDO and info.task is not None:
            first = (next(iter(members_of(task))),)
            task = dataclasses.replace(task, only=first)
            info = dataclasses.replace(info, task=dataclasses.replace(info.task, only=first))
        self.env = env = stack.enter_context(closing(RobotEnv(robot, info, operator)))
        env.time_limit = config.task.time_limit or env.time_limit
        env.prompts_for_reset = practice.reset == "prompt"
        measurable = isinstance(env.view, TaskView) and not env.view.vision_only
        self._has_task_success = practice.success == "task" and measurable
        if not (self._has_task_success or reward_models or practice.success == "operator"):
            raise UserError(
                "Nothing tells this arm of success. Add practice.success=operator, or a learned reward=."
            )
        self._teleop = self._reset_policy = self.turns = None
        if config.teleop is not None:
            self._teleop = stack.enter_context(closing(config.teleop.open(env)))
        if practice.reset == UNDO and isinstance(env.view, TaskView):
            self.turns = Turns(practice, config.task, env, env.view)
        elif practice.reset not in ("prompt", "script"):
            self._reset_policy = open_policy(practice.reset, robot.deadline)
            self._reset_policy.spec.require(env.task_spec, f"the policy {redact(practice.reset)}", "the arm")
        assign_keys(operator, self._teleop)
        self._gamma, self._reward_models = config.algo.gamma, reward_models
        self._instruction = only_member(task).instruction
        self._thread = stack.enter_context(ThreadPoolExecutor(1))
        self.intervals: list[float] = []
        self._has_played = False

    def episode(self, policy: BasePolicy, seed: int, assisted: bool, test: bool) -> Episode | None:
        """Reset the scene, and play one episode.

        Args:
            policy: What drives the arm.
            seed: Chooses the start state.
            assisted: Whether the operator may intervene through the input device.
            test: Whether the task's own success, if it has one, counts in place of a learned reward.

        Returns:
            The episode. One that a fault stops is a failure, or None if it had not begun. The next call
            then asks the operator whether to resume. The loss of a camera or a reward model only truncates
            an episode of practice, and makes any other None.
        """
        env, robot = self.env, self.env.robot
        if self._reset_policy is not None and self._has_played and robot.stopped is None:
            self._record(self._reset_policy, seed, None, judged=False)
        if self.turns is not None:
            self.turns.prepare(seed, test)
        self._has_played, self.intervals = True, []
        env.ends_on_outcome = self._has_task_success and (not self._reward_models or test)
        judged = bool(self._reward_models) and not env.ends_on_outcome
        recorder, reward, sensor_lost = self._record(policy, seed, self._teleop if assisted else None, judged)
        if recorder is None or not recorder.actions or (sensor_lost and not assisted):
            return None
        if stopped := robot.stopped is not None:
            recorder.success, recorder.terminated = False, not sensor_lost
        goal = None if self.turns is None else self.turns.goal
        episode = dataclasses.replace(recorder.episode(), instruction=policy.instruction, task=goal)
        if reward is not None:
            whole, episode = episode, reward.label(episode, recorder.terminated, stopped)
            if self.turns is not None and episode.judged is not None:
                episode = self._judged_from_the_start(whole, reward, seed) or episode
        if self.turns is not None:
            self.turns.record(episode)
        return dataclasses.replace(episode, success=bool(episode.success))

    def _record(self, policy: BasePolicy, seed: int, teleop: Teleop | None, judged: bool) -> _Played:
        env, robot, recorder, reward = self.env, self.env.robot, None, None
        self._instruct(policy)
        action_queue = ActionQueue(policy, env)
        action_queue.warm_up()
        try:
            recorder = EpisodeRecorder(env, seed, env.reset(seed=seed)[0], self.intervals)
            with robot.guarded():
                if self.turns is not None:
                    self.turns.begin(self._is_done)
                    self._instruct(policy)
                if judged:
                    model = self._reward_models["" if self.turns is None else self.turns.goal]
                    reward = AsyncReward(env, model, self._gamma, self._thread, self.turns is not None)
                    reward.begin()
                recorder.play(action_queue, teleop, None if reward is None else reward.after_step)
        except Fault as fault:
            if recorder is None and (robot.declined or not robot.operator.confirm):
                raise
            return _Played(recorder, reward, isinstance(fault, SensorLost))
        return _Played(recorder, reward, False)

    def _judged_from_the_start(self, episode: Episode, reward: AsyncReward, seed: int) -> Episode | None:
        """Let go, return to the start, and judge an episode by the scene that it has left.

        At its end, the gripper hides the object, and looks much the same whether or not it has brought it.
        """
        env = self.env
        env.keeps_scene, env.prompts_for_reset = True, False
        try:
            env.reset(seed=seed)
            env.hold()
            with env.robot.guarded():
                return reward.by_one_look(episode)
        except Fault:  # the arm is held, and the next episode calls a person
            return None

    def _instruct(self, policy: BasePolicy) -> None:
        if policy.info.instructions and policy is not self._reset_policy:
            own = self._instruction if self.turns is None else self.turns.instruction
            policy.instruct(own or self.env.view.instruction, warn=False)

    def _is_done(self, goal: str) -> bool:
        """Say whether the scene meets the goal in hand, by whatever judges practice."""
        if not self._reward_models:
            return self._has_task_success and bool(self.env.outcome[0])
        model = self._reward_models[goal]
        check = model.check(Clip([reward_frame(self.env, model.config)]))
        return check is not None and check.rating >= model.threshold


def _with_reward_camera(
    robot: RobotConfig, info: PolicyInfo, reward: LearnedConfig
) -> tuple[RobotConfig, PolicyInfo]:
    """Check that the arm has the reward's camera. A simulated arm that lacks it is given one."""
    camera, side = reward.camera or "", reward.image_size
    if camera in robot.cameras or camera in info.spec.cameras:
        return robot, info
    if not isinstance(robot, SimConfig):
        raise UserError(
            f"The reward looks through camera '{camera}'. Give it as robot.cameras.{camera}.source=0."
        )
    cameras = robot.cameras | {camera: CameraConfig("sim", side, side)}
    task = info.task and dataclasses.replace(info.task, cameras=(*info.task.cameras, camera))
    return dataclasses.replace(robot, cameras=cameras), dataclasses.replace(info, task=task)
