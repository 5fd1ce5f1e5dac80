"""Practice with nobody there: no resets, no validation, and pauses that lose nothing."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from cells import QUICK, Scripted
from embodied.algorithms.ogpo import OGPOConfig
from embodied.backends.config import BackendConfig, PracticeConfig
from embodied.backends.robot_session import RobotSession
from embodied.rewards.config import ClassifierConfig, RewardConfig
from embodied.rewards.model import RewardModel
from embodied.runs.journal import Journal
from embodied.utils.task_file import read_task
from embodied_core.errors import Fault, UserError
from embodied_core.policy import BasePolicy, PolicyInfo
from embodied_core.settings import parse
from embodied_envs.members import members_of
from embodied_envs.registry import make_task
from embodied_robot import RobotConfig
from embodied_robot.control import OVERLOADED
from models import need_model, need_opengl

pytestmark = pytest.mark.slow

SHUTTLE = Path(__file__).with_name("shuttle.yaml")
ARM = ("robot=sim", "robot.realtime=false", "robot.deadline=20", "robot.start_speed=1", "confirm=false")
SMALL = ("policy.width=16", "bc.steps=5", "demos.episodes=1", "algo.warmup_updates=8", "eval.episodes=1")


class Obedient(BasePolicy):
    """The shuttle's expert for whichever goal it is told, or else a policy that holds still."""

    def __init__(self, task):
        self._tasks = {own.instruction: make_task(own) for own in members_of(task).values()}
        spec, self.idle, self.each_step = next(iter(self._tasks.values())).task_spec, False, lambda: None
        super().__init__(
            PolicyInfo(spec, 1, 1, False, (-1.0,) * 4, (1.0,) * 4, task, instructions=tuple(self._tasks))
        )

    def instruct(self, instruction, warn=True):
        self._expert = self._tasks[instruction].make_expert()

    def _plan(self, state):
        self.each_step()
        sizes = np.cumsum([signal.size for signal in self.spec.observations.values()])
        signals = dict(zip(self.spec.observations, np.split(state, sizes), strict=False))
        return np.array([[0, 0, 0, -1] if self.idle else self._expert(signals)], np.float32)


@pytest.fixture
def shuttle():
    """Opens a session on the shuttle, and returns it with its policy and its operator."""
    with ExitStack() as stack:

        def open_session(*answers, models=None, **practice):
            task, operator = read_task(SHUTTLE, {}), Scripted(*answers)
            settings = task, OGPOConfig(), RewardConfig(), 0, 1, None, parse(RobotConfig, QUICK), None
            config, policy = (
                BackendConfig(*settings, PracticeConfig("undo", **practice), False),
                Obedient(task),
            )
            return RobotSession(config, policy.info, models or {}, operator, stack), policy, operator

        yield open_session


def test_a_task_and_its_undoing_take_turns_and_the_cube_is_never_put_back(shuttle):
    session, policy, _ = shuttle()
    episodes = [session.episode(policy, seed, assisted=True, test=False) for seed in range(4)]
    assert [episode.task for episode in episodes] == ["to_blue", "to_green"] * 2
    assert all(episode.success for episode in episodes)
    cube = [episode.observations["cube_pose"][:, :2] for episode in episodes]
    np.testing.assert_allclose([own[-1] for own in cube[:-1]], [own[0] for own in cube[1:]], atol=0.01)
    assert session.turns.resets == 0


def test_the_return_to_the_start_does_not_sweep_away_a_cube_that_lies_between_the_jaws(shuttle):
    session, policy, _ = shuttle()
    session.env.time_limit = 18  # it is about to close. A straight move from there drags the cube 6 cm
    left = session.episode(policy, 0, assisted=True, test=False).observations
    assert np.linalg.norm(left["tool_to_cube"][-1]) < 0.035
    found = session.episode(policy, 1, assisted=True, test=False).observations
    np.testing.assert_allclose(found["cube_pose"][0, :2], left["cube_pose"][-1, :2], atol=0.003)


def test_a_goal_that_already_holds_is_passed_over_and_a_person_is_called_when_it_is_stuck(shuttle):
    session, policy, operator = shuttle(patience=2)
    session.episode(policy, 0, assisted=True, test=False)
    policy.idle, session.env.time_limit = True, 3
    assert [session.episode(policy, seed, True, False).task for seed in (1, 2)] == ["to_green"] * 2
    assert session.turns.resets == 0
    session.episode(policy, 3, assisted=True, test=False)
    assert session.turns.resets == 1
    assert any("stuck: 2 episodes in a row" in line for line in operator.heard)


def test_a_person_is_called_for_an_object_out_of_reach(shuttle):
    session, policy, operator = shuttle()
    policy.idle, session.env.time_limit = True, 2
    session.episode(policy, 0, assisted=True, test=False)
    session.env.robot.link.ask(
        "arrange", poses={"cube": [0.9, 0, 0.0125, 1, 0, 0, 0]}, positions={}, hold=False
    )
    for seed in (1, 2):
        last = session.episode(policy, seed, assisted=True, test=False)
    assert any("The cube is lost" in line for line in operator.heard)
    assert (session.turns.resets, last.observations["cube_pose"][0, 0] < 0.3) == (1, True)


@pytest.mark.parametrize(
    ("reason", "resumed"), [(f"{OVERLOADED} 120% of its limit.", 1), ("A motor is too hot.", 0)]
)
def test_only_so_many_stops_for_force_are_resumed_without_a_person(shuttle, reason, resumed):
    session, policy, _ = shuttle(retries=1)
    policy.idle, robot = True, session.env.robot

    def stop_soon():
        if len(session.intervals) > 1:
            raise Fault(reason)

    policy.each_step = stop_soon
    for seed in range(1 + resumed):
        assert session.episode(policy, seed, assisted=True, test=False).terminated
    with pytest.raises(Fault, match=reason):
        session.episode(policy, 9, assisted=True, test=False)
    assert [event["kind"] for event in robot.events].count("resume") == resumed
    assert robot.stopped == reason


def test_a_lost_reward_model_holds_the_arm_and_only_truncates_the_episode(shuttle):
    class Flaky(RewardModel):
        answers = 1

        def score(self, clip):
            if not self.answers:
                raise Fault("The endpoint has failed 5 questions in a row.")
            self.answers -= 1
            return 0.0

    need_opengl()
    model = Flaky(ClassifierConfig(camera="scene", image_size=16, checks=40))
    session, policy, operator = shuttle("y", "y", models={"to_blue": model, "to_green": model})
    session.env.time_limit = 80
    episode = session.episode(policy, 0, assisted=True, test=False)
    assert (episode.rewards.tolist(), episode.terminated, episode.success) == ([-1] * 4, False, False)
    assert "reward model is lost" in session.env.robot.stopped
    model.answers, session.env.time_limit = 99, 4
    assert len(session.episode(policy, 1, assisted=True, test=False)) == 4
    assert any("Resume?" in line for line in operator.heard)


class Hasty(RewardModel):
    """Passes once the gripper has closed. With the gripper open at the start, it gives its next verdict."""

    def __init__(self, *verdicts):
        super().__init__(ClassifierConfig(camera="scene", image_size=16, checks=60, hold=0))
        self.verdicts, self.env = list(verdicts), None

    def score(self, clip):
        if len(clip.frames) == 1:  # whether the goal is done already
            return 0.0
        if self.env._steps is not None:
            return float(self.env.releasing_action() is not None)
        if isinstance(verdict := self.verdicts.pop(0), Exception):
            raise verdict
        return verdict


def judged_by(model, shuttle, *answers):
    need_opengl()
    session, policy, _ = shuttle(*answers, models={"to_blue": model, "to_green": model})
    model.env = session.env
    return session, policy


def test_an_episode_ends_with_letting_go_and_is_judged_from_the_start(shuttle):
    session, policy = judged_by(Hasty(0.0, 0.0, 1.0, 1.0), shuttle)
    episodes = [session.episode(policy, seed, assisted=True, test=False) for seed in range(4)]
    assert [episode.success for episode in episodes] == [False, False, True, True]
    assert [episode.task for episode in episodes] == ["to_blue", "to_blue", "to_green", "to_blue"]
    assert [episode.rewards[-1] for episode in episodes] == pytest.approx([-100, -100, 0, 0])
    assert all(episode.terminated and len(episode) < 60 for episode in episodes)
    assert (episodes[0].actions[-5:, -1] > 0).tolist() == [True, False, False, False, False]
    assert episodes[0].true_success is False  # the cube was never carried


def test_a_reward_that_is_lost_at_the_second_look_holds_the_arm_and_the_episode_is_kept(shuttle):
    session, policy = judged_by(Hasty(UserError("The budget is spent.")), shuttle, "y")
    assert session.episode(policy, 0, assisted=True, test=False).success
    assert session.env.robot.stopped == "The reward model is lost. The budget is spent."


def test_a_run_practises_both_goals_by_camera_asks_at_the_arm_and_plays_no_validation(cli):
    need_opengl()
    need_model("sentence-transformers/all-MiniLM-L6-v2")
    reader, writer = os.pipe()
    os.write(writer, b"n\ny\n")
    before = os.dup(0)
    os.dup2(reader, 0)
    reward = "reward=classifier", "reward.model=pixels", "reward.image_size=16", "reward.labels=0"
    try:
        settings = *ARM, *SMALL, *reward, "reward.questions=2", "practice.reset=undo", "practice.lead=100"
        settings += ("practice.patience=50",)
        said = cli("train", "--config", SHUTTLE, *settings, "steps=500", "eval.every=250", "out=run")
    finally:
        os.dup2(before, 0)
        for descriptor in (before, reader, writer):
            os.close(descriptor)
    summary, journal = json.loads(Path("run/summary.json").read_text()), Journal(Path("run/episodes"))
    assert {journal.read(index)[0].task for index in range(len(journal))} == {"to_blue", "to_green"}
    assert said.err.count("Is this done: Put the cube on the") == summary["reward"]["answers"] == 2
    assert sorted(path.name for path in Path("run/reward").iterdir()) == ["0", "1"]
    rows = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert [row.get("from_practice") for row in rows if row["stage"] == "validation"] == [None, True, True]
    spent = {row["validation_seconds"] for row in rows if row["stage"] == "train"}
    assert spent == {summary["arm"]["validation_seconds"]}
    assert summary["arm"]["resets"] == 0


def test_undo_needs_two_goals(cli):
    assert "two task.goals" in cli("train", *ARM, "practice.reset=undo", "out=run", status=2).err
