"""Practice on an arm, rehearsed on the simulated one."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml

import toy
from cells import until
from embodied.cli.main import main
from embodied.runs.checkpoint import load_checkpoint
from embodied.runs.folder import CHECKPOINT
from embodied.runs.journal import Journal
from emulators import franka
from models import need, need_opengl

pytestmark = pytest.mark.slow

ARM = ("robot=sim", "robot.realtime=false", "robot.deadline=20", "robot.start_speed=1", "confirm=false")
BRIEF = (
    "eval.episodes=1",
    "eval.validation_episodes=1",
    "task.time_limit=15",
    "demos.episodes=0",
    "logger.every=30",
)
LEARNER = (*toy.SMALL[4:10], "algo.warmup_updates=40", "algo.warmup_steps=100")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm") / "clone"
    settings = (
        "task.name=reach",
        "bc.steps=2",
        "demos.episodes=1",
        "steps=0",
        "eval.episodes=1",
        "report.video=false",
    )
    assert main(["train", *toy.SMALL[:2], *settings, f"out={folder}"]) == 0
    return folder


@contextmanager
def terminal(monkeypatch):
    """Make a pty the standard input of this process, and of those that it starts."""
    (keyboard, screen), before = os.openpty(), os.dup(0)
    os.dup2(screen, 0)
    try:
        with monkeypatch.context() as patch, os.fdopen(screen) as stdin:
            patch.setattr(sys, "stdin", stdin)
            yield
    finally:
        os.dup2(before, 0)
        os.close(before)
        os.close(keyboard)


def practised(run):
    journal = Journal(Path(run, "episodes"))
    return [journal.read(index)[0] for index in range(len(journal))]


def test_what_an_operator_executed_is_stored_marked_and_cloned(cli, clone):
    said = cli(
        "train",
        f"init={clone}",
        *ARM,
        *BRIEF,
        *LEARNER,
        "teleop=scripted",
        "teleop.patience=1",
        "teleop.steps=4",
        "steps=70",
        "out=run",
    )
    episodes, state = practised("run"), load_checkpoint(Path("run", CHECKPOINT))["finetuning"]
    marks, actions = (
        np.concatenate([getattr(e, key) for e in episodes]) for key in ("interventions", "actions")
    )
    assert 0 < marks.mean() < 1
    demos, replay = state["buffer"]["demos"], state["buffer"]["replay"]
    np.testing.assert_array_equal(demos["action"][demos["steps_left"] > 0], actions[marks])
    np.testing.assert_array_equal(replay["action"][replay["steps_left"] > 0], actions)
    row = [
        row
        for row in map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
        if row["stage"] == "train"
    ][-1]
    assert row["intervention_rate"] > 0 == row["safety_stops"]
    assert (row["step"], row["updates"] > 0) == (75, True)
    assert 75 / 20 < row["arm_seconds"] < 75 / 20 + 5 * 4  # each of five resets takes a few seconds
    assert "test episodes" in said.out


def test_a_cell_s_file_brings_an_arm_s_defaults(cli):
    Path("cell.yaml").write_text("robot: {name: sim, dynamics: 0.2}")
    job = yaml.safe_load(cli("train", "--config", "cell.yaml", "--cfg", "job").out)
    assert (job["robot"]["dynamics"], job["eval"]["episodes"], job["algo"]["steps_per_update"]) == (
        0.2,
        20,
        2,
    )


def test_after_the_learner_is_killed_every_finished_episode_is_there_once(cli, clone, tmp_path):
    command = [
        sys.executable,
        "-m",
        "embodied",
        "train",
        f"init={clone}",
        *ARM,
        *BRIEF,
        *LEARNER,
        "steps=210",
    ]
    command += ["checkpoint.every=45", "practice.lead=45", "out=run"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=os.environ
    ) as learner:
        until(lambda: Path("run/episodes/000007.safetensors").exists() or learner.poll() is not None, 300)
        others = psutil.Process(learner.pid).children(recursive=True)
        learner.kill()
    until(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in others), 60)
    before = practised("run")
    assert load_checkpoint(Path("run", CHECKPOINT))["finetuning"]["collector"]["taken"] < len(before) < 14
    cli("train", "resume=run")
    after, replay = (
        practised("run"),
        load_checkpoint(Path("run", CHECKPOINT))["finetuning"]["buffer"]["replay"],
    )
    assert [e.seed for e in after[: len(before)]] == [e.seed for e in before]
    assert len({episode.seed for episode in after}) == len(after)
    np.testing.assert_array_equal(
        replay["action"][replay["steps_left"] > 0], np.concatenate([e.actions for e in after])
    )


def test_a_learned_reward_judges_the_arm_s_episodes_and_a_policy_resets_the_scene(cli, clone):
    need_opengl()
    cli(
        "reward",
        "fit",
        "task.name=reach",
        "reward=classifier",
        "reward.model=pixels",
        "reward.image_size=16",
        "episodes=2",
        "out=reward",
    )
    reward = (
        "reward=classifier",
        "reward.path=reward",
        "reward.threshold=0",
        "reward.checks=3",
        "reward.hold=2",
    )
    cli(
        "train",
        f"init={clone}",
        *ARM,
        *BRIEF,
        *LEARNER,
        *reward,
        f"practice.reset={clone}",
        "steps=10",
        "out=run",
    )
    assert [(len(e), e.success, e.true_success, e.rewards.tolist()) for e in practised("run")] == [
        (7, True, False, [-1] * 6 + [0])
    ] * 2
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["final"]["success_rate"] == 0  # the task's own
    assert summary["reward"]["inference_seconds"] > 0  # which were all spent in the arm's process


def test_demonstrations_from_joints_are_recorded_cloned_and_practised_with_no_task(cli, monkeypatch):
    from embodied_robot.teleop import keyboard

    class Pushing(keyboard.Stick):
        def read(self):
            return np.array([0.0, 1, 1, 0, 0, 0]), None

    monkeypatch.setattr(keyboard, "Keyboard", Pushing)
    arm = *ARM, "robot.model=so101", "task=none"
    cli("record", *arm, "episodes=2", "time_limit=10", "out=data")
    cli("train", "task=none", "demos.path=data", *toy.SMALL[:2], "bc.steps=2", "out=clone")
    practice = "train", "init=clone", *arm, *BRIEF, *LEARNER, "steps=15"
    assert "practice.success=operator" in cli(*practice, "out=untold", status=2).err
    assert "no terminal" in cli(*practice, "practice.success=operator", "out=unheard", status=2).err
    with terminal(monkeypatch):
        cli(*practice, "practice.success=operator", "out=run")
    assert [(len(episode), episode.success) for episode in practised("run")] == [(15, False)]
    cli("deploy", "checkpoint=run", *ARM, "episodes=1", "time_limit=2")


def test_a_short_run_works_through_the_real_franka_client(cli, clone):
    need(franka.installed(), "Run `make simulators` first.")
    robot = [f"robot.{key}={value}" for key, value in franka.SETTINGS.items()]
    with franka.simulator("franky-sim"):
        cli(
            "train",
            f"init={clone}",
            "robot=franka",
            *robot,
            "robot.start_speed=1",
            "confirm=false",
            *BRIEF,
            "task.time_limit=6",
            *LEARNER,
            "steps=12",
            "out=run",
        )
    assert [len(episode) for episode in practised("run")] == [6, 6]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ((*ARM, "algo=dppo"), "off-policy"),
        (("teleop=gamepad",), "robot=sim"),
        ((*ARM, "task=metaworld"), "no physical counterpart"),
        (("robot=franka", "robot.host=127.0.0.1"), "table_height"),
        ((*ARM, "task=none"), "init="),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(cli, settings, message):
    assert message in cli("train", *settings, "out=run", status=2).err
    assert not Path("run").exists()


def test_an_arm_s_frames_reach_the_encoder_cropped(cli):
    need_opengl()
    seeing = (
        "task.name=reach",
        "task.cameras=[wrist]",
        "task.image_size=32",
        "policy.crops.wrist=[0,0,0.5,0.5]",
    )
    cloning = "bc.steps=2", "bc.image_batch=4", "demos.episodes=1", "eval.episodes=1", "report.video=false"
    cli("train", *seeing, *toy.SMALL[:2], *cloning, "task.time_limit=60", "steps=0", "out=clone")
    # With no successes and no demonstrations, only a Q function's loss can teach the encoder.
    learning = "steps=30", "encoder.steps_per_update=1", "bc.image_batch=4", "algo.dynamics=false"
    cli("train", "init=clone", *ARM, *BRIEF, *LEARNER, *learning, "out=run")
    episodes, state = practised("run"), load_checkpoint(Path("run", CHECKPOINT))["finetuning"]["encoder"]
    assert episodes[0].images["wrist"].shape[1:] == (16, 16, 3)
    assert len(state["frames"]["store"]["lengths"]) == len(episodes)
    assert state["encoder_state"]["adam"]
