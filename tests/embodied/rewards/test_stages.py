"""DrS: a dense reward over stages that are given or found."""

import json
from pathlib import Path

import numpy as np
import pytest

import embodied
import toy
import toy_methods
from embodied.buffers.batch import Trajectory
from embodied.buffers.mixer import DataMixer
from embodied.buffers.replay import Layout, ReplayBuffer
from embodied.rewards.stages import StageReward, segmented
from embodied.utils.seeding import Random, seeded_weights
from embodied_core.episode import Episode
from embodied_envs.rollout import run_episodes
from runs import outcome

STACK = Path(__file__).parents[3] / "examples/scenes/stack.yaml"


def walk(length, side=0.0, given=False):
    """Along a line on which a stage begins at every 10, and success is at 30."""
    along = np.arange(length + 1, dtype=np.float32)
    states = np.stack([along / 10, np.full_like(along, side)], 1)
    stages = np.minimum(along[1:] // 10, 2).astype(int) if given else None
    done = length == 30
    zeros = np.zeros((length, 1), np.float32)
    return Episode({"state": states}, zeros, -np.ones(length), done, done, stages_reached=stages)


def test_stages_are_found_where_the_state_changes():
    states = np.repeat([[0.0, 0], [3, 0], [3, 2]], [5, 12, 7], axis=0)
    assert segmented(states, 3).tolist() == [0] * 5 + [1] * 12 + [2] * 7
    assert segmented(states[:2], 3).tolist() == [0, 1]


@pytest.mark.parametrize("given", [True, False])
def test_a_later_stage_pays_more_and_within_one_so_does_what_led_on(given):
    layout, demos = Layout(toy.spec(2)), [walk(30, given=given)]
    buffer = DataMixer(ReplayBuffer(layout, 1000), ReplayBuffer.of(layout, demos), 0.9, 100)

    def states(replay, rows):
        return replay.batch(rows, 0).obs["state"][:, 0]

    with seeded_weights(0, "test"):
        reward = StageReward(buffer, 100, demos, 3, states, 0.9, Random(0, "test"))
    for episode in (walk(30, given=given), walk(18, side=1, given=given)):
        buffer.add(Trajectory(episode))
        reward.remember(episode)
    reward.learn(10)
    good, stuck = (buffer.replay.batch(np.arange(*rows), 1, 1).reward for rows in ((0, 30), (31, 49)))
    assert -1 < good[:7].max() < good[12:17].min() <= good[12:17].max() < good[22:].min()
    assert good[-1] == 0
    assert stuck[:7].max() < stuck[12:17].min()
    assert (stuck[12:17] < good[12:17] - 0.1).all()


def test_a_task_file_s_episodes_say_which_stages_they_reached():
    task = embodied.make_env(STACK)
    (episode,) = run_episodes([task], lambda _: task.make_expert(), [0])
    assert (episode.stages_reached[0], episode.stages_reached[-1]) == (0, 3)
    assert (np.diff(episode.stages_reached) >= 0).all()


@pytest.mark.slow
def test_ogpo_learns_with_it_and_resumes_exactly(cli, monkeypatch):
    settings = (
        f"{toy_methods.COMMON} {toy_methods.OFF} algo.states=32 algo.actor_tau=0.2 bc.steps=60 reward=drs"
    )
    arguments = "train", *toy.POINT, *toy.SMALL[:4], *settings.split()
    cli(*arguments, "out=unbroken")
    summary = json.loads(Path("unbroken/summary.json").read_text())
    assert summary["base"]["success_rate"] < 0.5 < 0.85 < summary["last"]["success_rate"]
    monkeypatch.setenv("TOY_SIGNAL", "SIGINT@2000")
    cli(*arguments, "out=run", status=130)
    monkeypatch.delenv("TOY_SIGNAL")
    cli("train", "resume=run")
    assert outcome("run") == outcome("unbroken")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("algo=dppo", "off-policy"),
        ("algo.demo_share=0.2", "demo_share"),
        ("task.kwargs.signal_name=null", "success"),
    ],
)
def test_what_it_cannot_serve_is_refused(cli, setting, message):
    assert message in cli("train", *toy.POINT, "reward=drs", setting, "out=run", status=2).err
    assert not Path("run").exists()
