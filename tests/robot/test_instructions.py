"""Instructions on an arm: before it moves, and typed while it does."""

import json
from pathlib import Path

import numpy as np
import pytest

import embodied
from cells import QUICK, Scripted, as_arguments
from embodied.datasets.read import read_dataset
from embodied.deployment import deploy
from embodied_core.language import Language
from embodied_core.policy import BasePolicy, PolicyInfo
from embodied_core.task_config import Placement, TaskConfig
from embodied_envs.registry import make_task
from embodied_robot.instructions import ask_for_instruction

SCENE = Path(embodied.__file__).parents[1] / "examples/scenes"
HEIGHTS = {"up": {"goal": "above(tool, 0.19)"}, "down": {"goal": "not above(tool, 0.1)"}}


class Words:
    """Embeds a sentence by which of these words it has."""

    def __call__(self, sentences):
        rows = np.array([[word in each.lower() for word in ("up", "down")] for each in sentences], float)
        rows = np.column_stack([rows, ~rows.any(1)])
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)


class Lifter(BasePolicy):
    """Moves the tool up or down, as it is told."""

    def __init__(self):
        goals = {
            name: {"success": goal["goal"], "instruction": f"go {name}"} for name, goal in HEIGHTS.items()
        }
        where = {"scene": str(SCENE / "cubes.xml"), "starts": {"tool": Placement(x=0.4, z=0.15)}}
        task = TaskConfig("scene", "heights", 40, robot="franka", goals=goals, **where)
        env, ones = make_task(task), (1.0,) * 7
        self._language = Language.fit(env.wordings, Words(), 2)
        told = self._language.instructions
        super().__init__(PolicyInfo(env.task_spec, 1, 4, False, (-1.0,) * 7, ones, task, instructions=told))

    def _plan(self, state):
        rise = 0.3 if self.understand(self.instruction).task == "up" else -0.3
        return np.tile([0, 0, rise, 0, 0, 0, -1], (4, 1))


class Typist(Scripted):
    """Presses Tab after the third step."""

    def __init__(self, *answers):
        super().__init__(*answers)
        self.at_terminal, self.steps = True, 0

    def __enter__(self):
        return self

    def wants_stop(self):
        return False

    def pressed(self, key):
        self.steps += key == "\t"
        return key == "\t" and key in self.keys and self.steps == 3


@pytest.fixture
def run(cli, monkeypatch):
    monkeypatch.setattr(deploy, "open_policy", lambda *_: Lifter())

    def deployed(*settings, operator=None, status=0):
        if operator is not None:
            monkeypatch.setattr(deploy, "Operator", lambda confirm: operator)
        return cli(
            "deploy",
            "checkpoint=any",
            *as_arguments(QUICK),
            "episodes=1",
            "out=out",
            *settings,
            status=status,
        )

    return deployed


def heights():
    (episode,) = read_dataset("out/dataset").episodes
    return episode, episode.observations["tool_pose"][:, 2]


def test_the_instruction_chooses_the_goal_and_is_recorded(run):
    run("task.instruction=now go down", "confirm=false")
    episode, z = heights()
    assert (episode.success, episode.instruction) == (True, "now go down")
    assert z[-1] < 0.1


def test_a_typed_instruction_takes_over_and_one_in_doubt_needs_a_yes(run):
    operator = Typist("y", "sing", "n", "go down", "n")
    run("instruction=go up", operator=operator)
    episode, z = heights()
    assert z[3] > z[0] > 0.1 > z[-1]
    assert episode.success
    assert any("far from all" in line and "Use it?" in line for line in operator.heard)
    typed = json.loads(Path("out/deployment.json").read_text())["typed_instructions"]
    assert typed == [{"episode": 0, "step": 3, "instruction": "go down"}]


def test_a_dash_goes_back_to_the_first_instruction():
    assert ask_for_instruction(Lifter(), Typist("-"), "go up") == "go up"


@pytest.mark.parametrize(
    ("settings", "answers", "reason"),
    [
        (["confirm=false"], None, "was told none"),
        (["confirm=false", "instruction=sing"], None, "far from all"),
        (["instruction=sing"], ["n"], "not confirmed"),
    ],
)
def test_with_no_instruction_or_a_doubtful_one_nothing_moves(run, settings, answers, reason):
    assert reason in run(*settings, operator=answers and Typist(*answers), status=2).err
    assert not Path("out").exists()
