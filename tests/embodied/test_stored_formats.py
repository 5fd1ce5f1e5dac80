"""What a release has stored must open in every later one. These fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import embodied
from embodied.rewards.config import PreferenceConfig
from embodied.rewards.model import Clip
from embodied.rewards.stored import load_reward
from embodied.runs.checkpoint import load_checkpoint
from embodied.runs.folder import CHECKPOINT
from embodied.runs.journal import Journal
from embodied.training.trainer import Trainer
from embodied_robot import ExportedPolicy
from embodied_robot.drivers.so101_calibration import read_calibration
from embodied_robot.vision.lens import read_lens
from runs import leaves

FIXTURES = Path(__file__).parents[1] / "fixtures"
PICTURE = (np.arange(16 * 16 * 3) % 251).astype(np.uint8).reshape(16, 16, 3)


@pytest.mark.parametrize(
    "name", ["flow-mlp", "ddpm-unet", "ddim-transformer", "residual", "steer", "edit", "direct"]
)
def test_a_format_1_bundle_acts_as_it_did(name):
    assert_acts_as(embodied.load_policy(FIXTURES / "bundles-v1" / name), name)


RUN_ACTIONS = {
    "run-v1/base": [[1.16659, -2.0], [-2.0, -0.47359], [-0.22382, -2.0], [-1.27947, 1.76414]],
    "run-v1/policy": [[1.16659, -2.0], [-2.0, -0.47359], [-0.22382, -2.0], [-1.27947, 1.76414]],
    "stopped-run-v1/base": [[1.16659, -2.0], [-2.0, -0.47359], [-0.22382, -2.0], [-1.27947, 1.76414]],
}  # as the first release computed them


@pytest.mark.parametrize("name", RUN_ACTIONS)
def test_the_policies_of_a_format_1_run_act_as_they_did(name):
    policy = embodied.load_policy(FIXTURES / name)
    policy.reset(seed=0)
    actions = [policy(np.array([0.1 * step, -0.2])) for step in range(4)]
    np.testing.assert_allclose(actions, RUN_ACTIONS[name], atol=1e-4)


def test_a_format_1_export_acts_as_it_did():
    assert_acts_as(ExportedPolicy(FIXTURES / "export-v1"), "residual")


@pytest.mark.parametrize(
    ("name", "load"), [("bundle-v2", embodied.load_policy), ("export-v2", ExportedPolicy)]
)
def test_a_format_2_policy_with_sorted_keys_acts_as_it_did(name, load):
    policy = load(FIXTURES / name)
    policy.reset(seed=0)
    np.testing.assert_allclose(policy({"tip": [0.1, -0.2], "grip": [0.7], "load": [-0.9]}), 5.2975, atol=1e-3)


def test_format_1_calibrations_mean_what_they_did():
    lens = read_lens(FIXTURES / "calibrations-v1/camera.json")
    np.testing.assert_allclose(lens.project(np.array([0.6, 0.2, 0.0])), [319.5 + 39.8, 239.5 - 79.6])
    arm = read_calibration(FIXTURES / "calibrations-v1/so101.json")
    np.testing.assert_allclose(
        np.degrees(arm.joints(np.full(6, 2500))), [39.8, 39.8, 39.8, 39.8, 39.8, 84.8], atol=0.1
    )


def test_a_format_1_bundle_with_a_camera_acts_as_it_did():
    policy = embodied.load_policy(FIXTURES / "bundles-v1/cnn")
    policy.reset(seed=0)
    expected = json.loads((FIXTURES / "bundles-v1/actions.json").read_text())["cnn"]
    np.testing.assert_allclose(policy({"state": np.zeros(2), "scene": PICTURE}), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "load"), [("bundle-v3", embodied.load_policy), ("export-v3", ExportedPolicy)]
)
def test_a_format_3_policy_with_a_crop_acts_as_it_did(name, load):
    policy = load(FIXTURES / name)
    policy.reset(seed=0)
    np.testing.assert_allclose(policy({"scene": PICTURE}), 2.7207, atol=1e-3)


@pytest.mark.parametrize(("name", "load"), [("bundle", embodied.load_policy), ("export", ExportedPolicy)])
def test_a_format_1_language_reads_old_and_new_sentences_as_it_did(name, load):
    policy = load(FIXTURES / "language-v1" / name)
    for sentence, expected in {"go east": [0.9058, -0.1668], "now walk west": [-0.7682, -0.5758]}.items():
        policy.reset(seed=0, instruction=sentence)
        np.testing.assert_allclose(policy(np.zeros(2)), expected, atol=1e-3)


def test_a_policy_from_before_padding_still_stretches_its_images():
    assert embodied.load_policy(FIXTURES / "bundles-v1/cnn").info.resize == "stretch"
    assert ExportedPolicy(FIXTURES / "export-v2").info.resize == "stretch"


def test_a_format_1_reward_scores_as_it_did():
    reward_model = load_reward(PreferenceConfig(path=str(FIXTURES / "reward-v1")))
    assert (reward_model.threshold, reward_model.config.goal) == (0.7, "Glow.")
    assert reward_model.score(Clip([PICTURE])) == pytest.approx(0.1 + PICTURE.mean() / 255, abs=1e-4)


def test_a_format_2_reward_keeps_its_correction():
    reward_model = load_reward(PreferenceConfig(path=str(FIXTURES / "reward-v2")))
    check = reward_model.check(Clip([PICTURE]))
    assert check.score == pytest.approx(0.1 + PICTURE.mean() / 255, abs=1e-4)
    assert check.rating == pytest.approx(check.score - PICTURE.mean() / 510 + 0.05, abs=1e-3)


def test_a_format_1_episode_from_an_arm_is_whole():
    episode, notes = Journal(FIXTURES / "journal-v1").read(0)
    assert episode.observations["state"].tolist() == [[0], [1], [2]]
    assert (episode.actions.tolist(), episode.rewards.tolist()) == ([[0.5], [-0.5]], [0, 1])
    assert (episode.success, episode.seed, episode.interventions.tolist()) == (True, 7, [False, True])
    assert notes == {"version": 3, "slowest_step_ms": 51.0, "stops": 0, "seconds": 2.5}


def assert_acts_as(policy, name):
    policy.reset(seed=0)
    actions = [policy(np.array([0.1 * step, -0.2])) for step in range(4)]
    expected = json.loads((FIXTURES / "bundles-v1/actions.json").read_text())[name]
    np.testing.assert_allclose(actions, expected, atol=1e-4)


def test_a_format_1_checkpoint_resumes_where_it_stopped(cli, tmp_path):
    run = shutil.copytree(FIXTURES / "stopped-run-v1", tmp_path / "run")
    before = (run / "metrics.jsonl").read_text()
    assert '"stage": "train"' in before
    cli("train", "resume=run")
    after = (run / "metrics.jsonl").read_text()
    assert after.startswith(before)
    rows = [json.loads(line) for line in after.splitlines()]
    assert [row["step"] for row in rows if row["stage"] == "train"] == [40, 80, 120]


@pytest.mark.parametrize(
    "method", sorted(run.parent.name for run in FIXTURES.glob("stopped-runs-v1/*/*.yaml"))
)
def test_each_method_s_format_1_checkpoint_is_restored_whole_and_finishes(cli, tmp_path, monkeypatch, method):
    shutil.copytree(FIXTURES / "stopped-runs-v1", tmp_path, dirs_exist_ok=True)
    stopped, restored, run = load_checkpoint(Path(method, CHECKPOINT))["finetuning"], [], Trainer.run

    def spy(trainer, *arguments):
        restored.append((trainer.algorithm.updates, {value for _, value in leaves(trainer.state_dict())}))
        run(trainer, *arguments)

    monkeypatch.setattr(Trainer, "run", spy)
    before = Path(method, "metrics.jsonl").read_text()
    assert "start afresh" not in cli("train", f"resume={method}").err
    ((updates, values),) = restored
    assert updates == stopped["updates"] > 0
    unused = (
        "/experience/random",
        "/planned",
        "/recent_images",
        *["/collector/envs"] * (method == "distill"),
    )
    assert [
        path for path, value in leaves(stopped) if value not in values and not path.startswith(unused)
    ] == []
    assert Path(method, "metrics.jsonl").read_text().startswith(before)
    assert embodied.load_run(method).summary["env_steps"] == 120


def test_a_format_1_run_is_scored_as_it_was_and_can_be_compared(cli, tmp_path):
    run = FIXTURES / "run-v1"
    cli("eval", f"checkpoint={run}", "episodes=3", "out=scored")
    stored, scored = (json.loads((folder / "eval.json").read_text()) for folder in (run, tmp_path / "scored"))
    assert scored["mean_return"] == pytest.approx(stored["mean_return"], rel=1e-3)
    assert "gym/toy:Point-v0" in cli("report", f"runs={run}", "out=report").out
