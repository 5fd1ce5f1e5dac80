"""Learned rewards, on raw pixels so that no model hub is needed."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import embodied
import toy
from embodied.cli.main import main
from embodied.datasets.read import read_dataset
from embodied.rewards import audit
from embodied.rewards.config import ClassifierConfig, ProgressConfig
from embodied.rewards.labelling import order_correlation
from embodied.rewards.learned import EpisodeRewards, LearnedRewardTask
from embodied.rewards.model import Clip, RewardModel
from embodied.rewards.progress import clips
from embodied.rewards.similarity import vlm_rm
from embodied.rewards.stored import load_reward
from embodied.runs.checkpoint import load_checkpoint
from embodied.runs.folder import CHECKPOINT
from embodied.utils.seeding import Random
from embodied_envs.rollout import run_episodes
from runs import leaves, outcome

TASK = ("task=gym", "task.name=toy:Glow-v0", "task.expert=toy:slow_expert")
PIXELS = ("reward.model=pixels", "reward.image_size=32", "reward.checks=8", "reward.hold=0")
CLASSIFIER = ("reward=classifier", *PIXELS)
PROGRESS = ("reward=progress", *PIXELS, "reward.text_model=null", "reward.updates=300")
BRIEF = (*toy.SMALL, *toy.BRIEF, "logger.every=100")


def read(path):
    return json.loads(Path(path).read_text())


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rewards") / "classifier"
    assert main(["reward", "fit", *TASK, *CLASSIFIER, f"out={folder}"]) == 0
    return "reward=classifier", f"reward.path={folder}", *PIXELS[2:]


class Scripted(RewardModel):
    """A picture is its step, which indexes the scores."""

    def __init__(self, config, scores, guides="not"):
        super().__init__(config)
        self.scores, self.guides, self.asked = scores, guides, []

    def score(self, clip):
        self.asked.append(int(clip.frames[-1][0, 0, 0]))
        return self.scores[self.asked[-1]]


def play(reward_model, limit, gamma=0.9):
    judge, rewards = (
        EpisodeRewards(reward_model, limit, gamma, lambda step: np.full((16, 16, 3), step, np.uint8)),
        [],
    )
    for step in range(1, limit + 1):
        reward, success = judge.step(step, step == limit)
        rewards.append(reward)
        if success:
            break
    return rewards, success


def test_a_success_must_be_confirmed_and_few_pictures_are_scored():
    reward_model = Scripted(ClassifierConfig(image_size=16, checks=3, hold=2), {4: 1, 6: 0, 8: 1, 10: 1})
    assert play(reward_model, 12) == ([-1] * 9 + [0], True)
    assert reward_model.asked == [4, 6, 8, 10]


def test_shaping_pays_the_same_however_often_progress_is_lost_and_regained():
    def discounted(scores):
        rewards, _ = play(Scripted(ProgressConfig(image_size=16, checks=6, hold=0), scores, "potential"), 6)
        return np.array(rewards) @ 0.9 ** np.arange(6)

    steady, farmed = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 1], [0, 0.8, 0, 0.8, 0, 0.8, 1]
    assert (
        discounted(steady)
        == pytest.approx(discounted(farmed))
        == pytest.approx(20 - sum(0.9**n for n in range(5)))
    )


def test_an_abstention_is_not_a_score_of_zero():
    reward_model = Scripted(ProgressConfig(image_size=16, checks=3), [0, 0.5, None, 0.5], "potential")
    assert play(reward_model, 3, gamma=1) == ([9, -1, -1], False)
    assert reward_model.cost.abstentions == 1


def test_vlm_rm_sees_only_what_lies_between_the_baseline_and_the_goal():
    goal, baseline, unrelated = torch.eye(3)
    assert float(vlm_rm(unrelated, goal, None, 1)) == 0  # the cosine
    assert [float(vlm_rm(s, goal, baseline, 1)) for s in (goal, unrelated, baseline)] == pytest.approx(
        [1, 0.75, 0], abs=1e-6
    )
    assert float(vlm_rm(unrelated, goal, baseline, 0)) == 0


def test_most_training_clips_are_rewound():
    looks = clips(Random(0, "test"), 500)
    assert (looks[:, 0] == 0).all()
    assert 0.4 < (looks.diff() < 0).any(1).float().mean() < 0.8


def test_a_true_success_does_not_end_a_judged_episode():
    task = embodied.make_env("franka/reach", time_limit=60)
    task.cameras.picture = lambda *_: np.zeros((16, 16, 3), np.uint8)
    judged = LearnedRewardTask(task, Scripted(ClassifierConfig(image_size=16), [0]), 0.9)
    (plain,), (episode,) = (run_episodes([env], lambda _: task.make_expert(), [0]) for env in (task, judged))
    assert (plain.success, len(plain) < 60) == (True, True)
    assert (episode.success, episode.terminated, len(episode), episode.true_success) == (
        False,
        False,
        60,
        True,
    )
    assert (episode.rewards == -1).all()


@pytest.mark.parametrize("algo", ["ogpo", "resip", "sb3_sac"])
@pytest.mark.slow
def test_the_simulator_s_reward_and_success_reach_nothing_but_the_log(cli, finished_run, fitted, algo):
    """Turn both upside down, and nothing that was learned or chosen differs by a bit."""
    settings = (*toy.SMALL[4:10], "algo.warmup_updates=400") if algo == "ogpo" else (f"algo={algo}",)
    if algo == "sb3_sac":
        settings += ("algo.widths=[16]", "algo.batch_size=16", "algo.steps_per_update=4")
    settings += (
        "steps=200",
        "eval.every=100",
        "eval.episodes=2",
        "eval.validation_episodes=6",
        "report.video=false",
    )
    states = []
    for name, lie in {"honest": (), "lying": ("task.kwargs.reward_scale=-5", "task.success=toy:far")}.items():
        said = cli(
            "train",
            f"init={finished_run}",
            *TASK,
            "demos.episodes=0",
            *fitted,
            *settings,
            *lie,
            f"out={name}",
        ).err
        state = load_checkpoint(Path(name, CHECKPOINT))
        del state["finetuning"]["recent"]  # for the log
        states.append(dict(leaves([state["finetuning"], state["selection"]])))
    assert states[0] == states[1]
    assert (
        Path("honest/policy/weights.safetensors").read_bytes()
        == Path("lying/policy/weights.safetensors").read_bytes()
    )
    assert "disagree" in said
    rows = [json.loads(line) for line in Path("lying/metrics.jsonl").read_text().splitlines()]
    assert rows[0]["success_rate"] == 1 > rows[0]["judged_success_rate"]


@pytest.mark.parametrize("reward", [CLASSIFIER, PROGRESS], ids=["classifier", "progress"])
@pytest.mark.slow
def test_ogpo_learns_the_true_task_from_a_reward_that_the_run_fits(cli, reward):
    cloning = "bc.steps=60", "bc.learning_rate=5e-3", "eval.episodes=40", "eval.validation_episodes=20"
    tuning = "steps=2000", "algo.steps_per_update=4", "algo.warmup_steps=400", "algo.warmup_updates=200"
    rates = "algo.actor_learning_rate=2e-3", "algo.critic_learning_rate=3e-3"
    cli("train", *TASK, *toy.SMALL, *reward, "reward.checks=16", *cloning, *tuning, *rates, "out=run")
    summary = read("run/summary.json")
    assert summary["final"]["success_rate"] > max(summary["base"]["success_rate"] + 0.25, 0.75)
    assert summary["reward"]["labelled_episodes"] == 20


@pytest.mark.slow
def test_a_run_resumes_bit_for_bit_without_the_reward_s_first_folder(cli, monkeypatch, fitted, tmp_path):
    shutil.copytree(fitted[1].partition("=")[2], "reward")
    arguments = "train", *TASK, *BRIEF, *fitted, "reward.path=reward", "algo.demo_share=0.2"
    cli(*arguments, "out=unbroken")
    monkeypatch.setenv("TOY_SIGNAL", f"SIGINT@{toy.Point.steps_taken - 350}")
    cli(*arguments, "out=run", status=130)
    monkeypatch.delenv("TOY_SIGNAL")
    shutil.rmtree("reward")
    cli("train", "resume=run")
    assert outcome("run") == outcome("unbroken")


def test_a_run_that_only_clones_says_that_its_reward_is_unused(cli):
    said = cli("train", *TASK, *BRIEF, *CLASSIFIER, "bc.steps=1", "steps=0", "out=run")
    assert "the reward judges nothing" in " ".join(said.err.split())


def test_the_audit_trusts_a_good_reward_and_rejects_one_that_passes_everything(cli, fitted):
    cli("reward", "audit", *TASK, *fitted, "reward.goal=<script>", "out=good")
    good = read("good/audit.json")
    assert (good["trusted"], good["auroc"] > 0.95, good["near_miss_false_positive_rate"] <= 0.1) == (
        True,
    ) * 3
    assert "&lt;script&gt;" in Path("good/audit.html").read_text()
    assert Path("good/highest-failure-1.png").exists()
    assert "Do not train" in cli("reward", "audit", *TASK, *fitted, "reward.threshold=0", "out=bad").out
    bad = read("bad/audit.json")
    assert (bad["trusted"], bad["near_miss_false_positive_rate"]) == (False, 1)
    assert bad["suggested_threshold"] > 0
    assert 0 <= bad["pixel_baseline"]["auroc"] <= 1


def test_the_audit_s_figures_by_hand():
    scores = {"success": [0.9, 0.8, 0.4, None], "failure": [0.1], "near miss": [0.4, 0.6]}
    cases = [audit.Case(kind, score, None) for kind, values in scores.items() for score in values]
    found = audit.metrics(cases, 0.5)
    assert found["auroc"] == pytest.approx(7.5 / 9)
    assert (found["near_miss_false_positive_rate"], found["true_positive_rate"]) == (0.5, 2 / 3)
    assert audit.suggested_threshold(cases) == pytest.approx(0.7)
    assert [order_correlation(s) for s in ([1, 5, 6], [3, 2, 1], [1, 1, 1])] == [
        pytest.approx(1),
        pytest.approx(-1),
        None,
    ]


def test_a_badly_placed_threshold_is_forgiven_only_if_the_reward_will_be_refitted():
    def reasons(success, near_miss, limits):
        scores = {"success": success, "near miss": near_miss, "failure": 0.1}
        return audit.objections([audit.Case(*each, None) for each in scores.items()] * 5, 0.5, limits)

    assert reasons(0.9, 0.6, audit.FIXED) == ["it passes 100% of near misses"]
    assert reasons(0.4, 0.3, audit.FIXED) == ["it sees only 0% of successes"]
    assert reasons(0.9, 0.6, audit.REFITTED) == reasons(0.4, 0.3, audit.REFITTED) == []
    assert reasons(0.6, 0.9, audit.REFITTED) == ["it ranks a success above a failure only 50% of the time"]


def test_a_refit_keeps_its_examples_and_adds_the_policy_s_own_episodes(cli, fitted, finished_run):
    said = cli(
        "reward", "fit", *TASK, *fitted, f"checkpoint={finished_run}", "episodes=6", "seed=1", "out=again"
    ).out
    before = read(Path(fitted[1].partition("=")[2], "reward.json"))["labelled_episodes"]
    assert f"from {before + 6} labelled episodes" in said


def test_a_labelled_dataset_has_the_reward_s_outcomes_and_feeds_iql(cli, fitted):
    cli("reward", "label", *TASK, *fitted, "episodes=8", "out=data")
    episodes, notes = read_dataset("data").episodes, read("data/labels.json")["episodes"]
    assert [episode.success for episode in episodes] == [note["success"] for note in notes]
    assert {episode.success for episode in episodes} == {True, False}
    assert all(episode.rewards[-1] == episode.success for episode in episodes)
    cli("reward", "label", *TASK, *fitted, "path=data", "min_score=0.8", "out=best")
    assert len(read_dataset("best").episodes) == sum(episode.success for episode in episodes)
    brief = (
        "bc.steps=5",
        "algo.offline_updates=5",
        "eval.episodes=1",
        "eval.validation_episodes=1",
        "report.video=false",
    )
    cli("train", *TASK, "algo=iql", "algo.dense_reward=true", "demos.path=data", *brief)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("fti",), "fit"),
        (("fit", *TASK, "reward=task"), "learned reward"),
        (("fit", "task=none", *CLASSIFIER), "path="),
        (("fit", *TASK, *CLASSIFIER, "reward.camera=wrist"), "scene"),
        (("audit", *TASK, "reward.model=./absent"), "cannot be loaded"),
        (("audit", *TASK, "reward=classifier", "reward.path=absent"), "embodied reward fit"),
        (("audit", *TASK, "reward.goal=a", "reward.goal_image=b"), "one goal"),
        (("audit", *TASK, *CLASSIFIER, "task.kwargs.signal_name=null"), "no success test"),
        (("label", *TASK, "reward=gvl"), "reward.url"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(cli, monkeypatch, tmp_path, arguments, message):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert message in cli("reward", *arguments, "out=out", status=2).err
    assert not list(tmp_path.iterdir())


def test_a_stored_reward_is_refused_as_another_kind_at_another_size_or_damaged(cli, fitted):
    assert "holds reward=classifier" in cli("train", *TASK, "reward=progress", fitted[1], status=2).err
    assert "cannot become 64" in cli("train", *TASK, *fitted, "reward.image_size=64", status=2).err
    weights = Path(shutil.copytree(fitted[1].partition("=")[2], "reward"), "weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:-9])
    assert "damaged" in cli("train", *TASK, "reward=classifier", "reward.path=reward", status=2).err


def test_progress_falls_when_an_episode_is_played_backwards(cli):
    cli("reward", "fit", *TASK, *PROGRESS, "reward.updates=100", "episodes=8", "out=reward")
    reward_model = load_reward(dataclasses.replace(ProgressConfig(), path="reward"))
    env, frames = toy.Glow(), []
    for distance in (0.8, 0.5, 0.1, 0.5, 0.8):
        env.position = np.array([distance, 0])
        frames.append(env.render())
    curve = reward_model.curve(Clip.of(frames, range(5), 32))
    assert curve[2] > max(curve[0], curve[4]) + 0.5
