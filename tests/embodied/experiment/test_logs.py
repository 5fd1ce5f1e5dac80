"""Learning from old logs: with no simulator, and before practice."""

import dataclasses
import json
import signal
from pathlib import Path

import pytest
import torch

import embodied
import toy
import toy_methods
from embodied.algorithms.objectives import calibrated_gap
from embodied.cli.main import main
from embodied.datasets.dataset import Dataset
from embodied.runs.checkpoint import load_checkpoint
from embodied.runs.folder import CHECKPOINT
from embodied_policies.bundle import Bundle
from embodied_policies.policy import play
from runs import outcome

LEARNER = f"algo.gamma=0.9 {toy_methods.CRITIC} algo.critic_batch=64 algo.bc_batch=64 algo.return_chunks=1"
LEARNER = (*LEARNER.split(), "algo.actor_learning_rate=2e-3", "logs.updates=400")
BRIEF = ("eval.episodes=4", "eval.validation_episodes=4", "report.video=false", "num_envs=4")


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """A folder with a poor clone, and 150 of its episodes with and without their outcomes."""
    folder = tmp_path_factory.mktemp("played")
    settings = *toy.POINT, *toy.SMALL, "demos.noise=0.5", "bc.steps=300", "steps=0", "eval.episodes=1"
    assert main(["train", *settings, f"out={folder / 'clone'}"]) == 0
    task = embodied.make_env("gym/toy:Point-v0")
    episodes = list(play([task], Bundle.load(folder / "clone").actor, range(150)))
    embodied.save_dataset(Dataset(task.task_spec, episodes), folder / "logs")
    unlabelled = [
        dataclasses.replace(e, success=None, terminated=False, rewards=0 * e.rewards) for e in episodes
    ]
    embodied.save_dataset(Dataset(task.task_spec, unlabelled), folder / "unlabelled")
    return folder


def success(run):
    return embodied.evaluate(embodied.load_policy(run), episodes=100, seed=1).success_rate


def test_cal_ql_lowers_no_value_below_the_return_that_was_seen():
    proposed = torch.tensor([[[-1.0, -9.0]]], requires_grad=True)
    gap = calibrated_gap(proposed, torch.tensor([[-4.0]]), torch.tensor([-5.0]))
    gap.backward()
    assert (gap.item(), proposed.grad.flatten().tolist()) == (1, [0.5, 0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["algo=ogpo", "algo=calql", "algo=iql algo.offline_updates=200 algo.famo2o=true"]
)
def test_a_policy_improves_from_its_logs_with_no_simulator(cli, played, method):
    toy.Point.steps_taken = 0
    settings = "task=none", f"init={played / 'clone'}", f"demos.path={played / 'logs'}", *LEARNER
    said = cli("train", *settings, *method.split(), "out=run")
    assert toy.Point.steps_taken == 0
    assert "nothing here says" in said.out
    assert success("run") > success(played / "clone") + 0.15


@pytest.mark.slow
def test_learning_from_logs_resumes_exactly(played, tmp_path):
    class Interrupt(embodied.Callback):
        left = 60

        def on_update(self, step, metrics):
            self.left -= 1
            if not self.left:
                signal.raise_signal(signal.SIGINT)

    overrides = {"init": str(played / "clone"), "logs": {"path": str(played / "logs"), "updates": 400}}
    embodied.train("none", out=tmp_path / "unbroken", overrides=overrides)
    with pytest.raises(KeyboardInterrupt):
        embodied.train("none", out=tmp_path / "run", overrides=overrides, callbacks=[Interrupt()])
    embodied.resume(tmp_path / "run")
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")


@pytest.mark.slow
def test_practice_labels_logs_that_have_no_outcomes(cli, played):
    settings = f"init={played / 'clone'}", f"logs.path={played / 'unlabelled'}", "steps=800"
    cli("train", *toy.POINT, *LEARNER, *BRIEF, *settings, "out=run")
    labelled = load_checkpoint(Path("run", CHECKPOINT))["finetuning"]["relabeller"]["episodes"]
    truths = [episode.success for episode in embodied.load_dataset(played / "logs").episodes]
    agreed = sum(episode["success"] == truth for episode, truth in zip(labelled, truths, strict=True))
    assert agreed > max(sum(truths), 150 - sum(truths)) + 15


@pytest.mark.slow
def test_a_deployment_s_folder_is_logs(cli):
    brief = "task.name=reach", "bc.steps=300", "steps=0", "eval.episodes=1", "report.video=false"
    cli("train", *brief, "out=clone")
    arm = "robot=sim", "robot.realtime=false", "robot.deadline=20", "robot.start_speed=1", "confirm=false"
    cli("deploy", "checkpoint=clone", *arm, "episodes=3", "out=deployed")
    cli("train", "task=none", "init=clone", "logs.path=deployed", "logs.updates=20", "out=run")
    steps = sum(map(len, embodied.load_dataset("deployed/dataset").episodes))
    assert load_checkpoint(Path("run", CHECKPOINT))["finetuning"]["buffer"]["replay"]["written"] == steps + 3
    cli("eval", "checkpoint=run", "episodes=1", "out=scored")
    assert json.loads(Path("scored/eval.json").read_text())["task"] == "franka/reach"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("init={}/clone", "logs.path=PATH"),
        ("logs.path={}/logs", "init="),
        ("init={0}/clone logs.path={0}/unlabelled", "does not say which episodes succeeded"),
        ("init={0}/clone logs.path={0}/logs algo=dppo", "off-policy"),
        ("init={0}/clone logs.path={0}/logs steps=100", "no simulator"),
    ],
)
def test_what_cannot_be_learned_from_is_refused_before_anything_is_written(cli, played, settings, message):
    assert message in cli("train", "task=none", *settings.format(played).split(), "out=run", status=2).err
    assert not Path("run").exists()
