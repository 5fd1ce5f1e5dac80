"""A reward that goes on learning during training, and relabels replay."""

import dataclasses
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import toy
from embodied.buffers.batch import Trajectory
from embodied.buffers.mixer import DataMixer, Stored
from embodied.buffers.replay import Layout, ReplayBuffer
from embodied.rewards.config import ClassifierConfig, ProgressConfig
from embodied.rewards.learned import EpisodeRewards, rejudged, relabelled
from embodied.rewards.model import Clip, RewardModel
from embodied.rewards.refitting import Refitter, balanced, correct, first_examples, with_undoing
from embodied.rewards.stored import load_reward
from embodied.rollout import tiebreak
from embodied.rollout.evidence import Tally
from embodied.utils.seeding import Random
from runs import outcome

GLOW = ("task=gym", "task.name=toy:Glow-v0", "task.expert=toy:slow_expert", *toy.SMALL, *toy.BRIEF)
CLASSIFIER = ("reward=classifier", "reward.model=pixels", "reward.image_size=32", "reward.checks=8")


class Red(RewardModel):
    """Scores a frame by its red, where the true success is yellow: red and green."""

    def __init__(self, config, guides="not"):
        super().__init__(config)
        self.guides, self.embed = guides, lambda images: images[:, 0, 0] / 255

    def score(self, clip):
        return float(clip.embedded(self.embed, -1)[0, 0])


def film(*ending, length=8):
    """Frames that fade from black to a colour."""
    return (np.linspace(0, 1, length + 1)[:, None, None, None] * np.ones((16, 16, 1)) * ending).astype(
        np.uint8
    )


def mixer():
    layout = Layout(toy.spec())
    return DataMixer(ReplayBuffer(layout, 1000), ReplayBuffer(layout, 0), 0.9, 100)


@given(
    st.lists(st.sampled_from([0, 100, 255]), min_size=13, max_size=13),
    st.integers(0, 3),
    st.sampled_from(["not", "potential", "cost"]),
)
def test_an_unchanged_model_judges_a_stored_episode_as_it_did_live(reds, hold, guides):
    model = Red(ProgressConfig(image_size=16, checks=4, hold=hold), guides)
    live = EpisodeRewards(model, 12, 0.9, lambda step: np.full((16, 16, 3), reds[step], np.uint8))
    rewards, success = [], False
    while not success and len(rewards) < 12:
        reward, success = live.step(len(rewards) + 1, len(rewards) == 11)
        rewards.append(reward)
    again, passed = rejudged(model, live.judged(), len(rewards), 0.9)
    assert (again.tolist(), passed) == (pytest.approx(rewards), success)


def test_a_relabelled_episode_is_cut_at_its_success_and_can_be_made_whole_again():
    buffer = mixer()
    for first in (0, 100):
        buffer.add(Trajectory(toy.episode(6, first, rewards=[-1] * 6, success=False)))
    stored = buffer.relabel(Stored(0, 6, 0, ""), np.array([-1, -1, 0.0]), success=True, terminated=True)
    assert (buffer.successes.tolist(), buffer.good_steps) == ([0, 1, 2], 3)
    assert buffer.failures.tolist() == [7, 8, 9, 10, 11, 12]
    assert set(buffer.replay.draw(500, Random(0, "test")).tolist()) == {0, 1, 2, 7, 8, 9, 10, 11, 12}
    steps = buffer.replay.batch(np.array([1]), 1, 5, 0.9)
    assert (steps.reward.item(), steps.discount.item()) == (-1, 0)
    buffer.relabel(stored, np.full(6, -1.0), success=False, terminated=False)
    assert (len(buffer.successes), buffer.good_steps, buffer.failures[:6].tolist()) == (0, 0, [*range(6)])
    assert buffer.replay.batch(np.array([1]), 1, 5, 0.9).discount.item() == pytest.approx(0.9**5)


@pytest.mark.parametrize("questions", [0, 40])
def test_an_exploit_is_found_reported_and_relabelled(questions):
    model = Red(
        ClassifierConfig(
            image_size=16, camera="scene", checks=4, hold=0, questions=questions, labeller="task"
        )
    )
    examples = first_examples(model, [(film(255, 255, 0), True)] * 3, Random(0, "test"))
    buffer, warnings, asked = mixer(), [], []

    def ask(question):
        asked.append(question.picture[0, 0].tolist())
        return question.true_success

    refitter = Refitter({"": model}, {"": examples}, buffer, 1000, 0.9, ask, lambda _: None, warnings.append)
    for green in (255, *[0] * 11, 250):
        episode = toy.episode(8, images={"scene": film(255, green, 0)}, true_success=green > 0)
        buffer.add(Trajectory(episode := relabelled(model, episode, 8, 0.9)))
        refitter.remember(episode)
    assert buffer.good_steps == 13 * 8
    refitter.learn(50)
    assert [each["success"] for each in refitter.episodes] == [True, *[False] * 11, True]
    assert buffer.good_steps == 2 * 8
    assert asked[:1] == [[255, 0, 0]] * bool(questions)  # the pass that is least like the demonstrations
    (warning,) = warnings
    assert "exploiting the reward: 11 of the 13" in warning


def test_a_final_verdict_that_is_overturned_still_ends_the_episode_and_costs_all_that_is_left():
    model = Red(ClassifierConfig(image_size=16, camera="scene", checks=1, questions=20, labeller="task"))
    examples, buffer = first_examples(model, [(film(255, 255, 0), True)] * 3, Random(0, "test")), mixer()
    refitter = Refitter({"": model}, {"": examples}, buffer, 1000, 0.9, lambda _: False, print, print)
    episode = relabelled(model, toy.episode(8, images={"scene": film(255, 0, 0)}), 8, 0.9)
    episode = dataclasses.replace(episode, judged=episode.judged | {"final": np.ones(1, bool)})
    buffer.add(Trajectory(episode))
    refitter.remember(episode)
    assert buffer.good_steps == 8
    refitter.learn(100)
    last = buffer.replay.batch(np.array([7]), 1, 5, 0.9)
    assert (buffer.good_steps, last.reward.item(), last.discount.item()) == (0, pytest.approx(-10), 0)


def test_the_scene_that_a_tasks_undoing_starts_from_is_a_success():
    model, left_alone = Red(ClassifierConfig(image_size=16)), film(0, 255, 0)[-1]
    examples = first_examples(model, [(film(255, 255, 0), True)] * 3, Random(0, "test"))

    def passes():
        frames = left_alone, film(255, 255, 0)[-1], film(0, 0, 0)[-1]
        return [model.check(Clip([frame])).rating >= model.threshold for frame in frames]

    assert passes() == [False, True, False]
    examples = with_undoing(model, examples, [left_alone] * 3)
    correct(model, balanced([examples]), examples)
    assert passes() == [True, True, False]


def test_with_a_judge_that_errs_the_last_iterate_ships_unless_it_is_far_behind():
    def shipped(clone, best, last):
        candidates = [tiebreak.Candidate(Tally(count, 30), None) for count in (clone, best, last)]
        return candidates.index(tiebreak.choose(*candidates, 30, 30, doubt=0.15))

    assert [shipped(12, 19, 16), shipped(19, 17, 16), shipped(12, 25, 16), shipped(25, 17, 16)] == [
        2,
        2,
        1,
        0,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("refit", "ships_clone"), [(True, False), (False, True)])
def test_a_reward_refitted_against_the_policy_is_not_asked_to_choose(cli, refit, ships_clone):
    never_passes = "reward.threshold=10", f"reward.refit={refit}"
    cli("train", *GLOW, *CLASSIFIER, *never_passes, "out=run")
    assert (json.loads(Path("run/summary.json").read_text())["shipped_step"] == 0) == ships_clone


@pytest.mark.slow
def test_answers_are_counted_the_refitted_reward_is_kept_and_the_run_resumes_exactly(cli, monkeypatch):
    arguments = "train", *GLOW, *CLASSIFIER, "reward.hold=1", "reward.questions=6", "reward.labeller=task"
    cli(*arguments, "out=unbroken")
    assert json.loads(Path("unbroken/summary.json").read_text())["reward"]["answers"] == 6
    assert load_reward(ClassifierConfig(path="unbroken")).correction.abs().sum() > 0
    monkeypatch.setenv("TOY_SIGNAL", f"SIGINT@{toy.Point.steps_taken - 560}")
    cli(*arguments, "out=run", status=130)
    monkeypatch.delenv("TOY_SIGNAL")
    assert '"stage": "reward"' in Path("run/metrics.jsonl").read_text()
    cli("train", "resume=run")
    assert outcome("run") == outcome("unbroken")
    corrections = (load_reward(ClassifierConfig(path=run)).correction for run in ("run", "unbroken"))
    assert torch.equal(*corrections)


@pytest.mark.slow
def test_a_labeller_who_leaves_pauses_the_run_and_no_answer_is_asked_for_twice(cli, monkeypatch):
    def typing(text):
        reader, writer = os.pipe()
        os.write(writer, text)
        os.close(writer)
        monkeypatch.setattr(sys, "stdin", os.fdopen(reader))

    typing(b"Y\nwhat?\n no \n")
    said = cli("train", *GLOW, *CLASSIFIER, "reward.questions=4", "out=run", status=1).err
    assert "labeller has gone" in said
    assert "embodied train resume=" in said
    assert Path("run/question.png").exists()
    typing(b"skip\nn\n")
    assert cli("train", "resume=run").err.count("[y/n/skip]") == 2
    assert json.loads(Path("run/summary.json").read_text())["reward"]["answers"] == 4
    assert not Path("run/question.png").exists()


def test_questions_are_refused_where_nothing_would_be_refitted(cli):
    said = cli("train", *GLOW, *CLASSIFIER, "reward.questions=4", "reward.refit=false", "out=run", status=2)
    assert "reward.refit" in said.err
    assert not Path("run").exists()
