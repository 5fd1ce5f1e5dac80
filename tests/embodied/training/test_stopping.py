"""Stopping when the policy is good enough, and saying so when it is not learning."""

import json
import re
from pathlib import Path

import pytest
import yaml

import embodied
import toy
from embodied.training.diagnosis import diagnose
from embodied_core.episode import Episode
from runs import outcome

EASY = (*toy.POINT, *toy.SMALL, "bc.steps=5", "eval.episodes=2", "eval.validation_episodes=10")
ALWAYS = "task.success=toy:far"  # true after any first step


@pytest.mark.parametrize(
    ("settings", "stop"),
    [
        ((), "auto"),
        (("steps=5",), None),
        (("steps=5", "stop.success=0.8"), 0.8),
        (("stop.success=null",), None),
    ],
)
def test_stopping_is_on_unless_steps_are_given(cli, settings, stop):
    assert yaml.safe_load(cli("train", *settings, "--cfg", "job").out)["stop"]["success"] == stop


def test_a_clone_that_is_already_good_enough_is_shipped_with_no_env_step(cli):
    assert "150 successes in 150 validation episodes" in cli("train", *EASY, ALWAYS, "out=run").err
    summary = embodied.load_run("run").summary
    assert (summary["env_steps"], summary["shipped_step"], summary["stopped_early"]) == (0, 0, True)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["stop"]["success"] == 0.97


def test_a_policy_that_the_real_arm_would_stop_is_not_good_enough(cli, monkeypatch):
    monkeypatch.setattr(Episode, "overloaded", property(lambda episode: episode.seed % 40 < 8))
    cli("train", *EASY, ALWAYS, "stop.success=0.97", "steps=40", "out=run")
    summary = embodied.load_run("run").summary
    assert (summary["final"]["success_rate"], summary["env_steps"]) == (1, 40)


def test_the_policy_that_passed_is_shipped_and_an_interruption_during_the_test_changes_nothing(
    cli, monkeypatch
):
    monkeypatch.setattr(toy, "late", lambda *_: toy.Point.steps_taken > 350, raising=False)
    settings = (
        *EASY,
        "task.success=toy:late",
        "demos.episodes=0",
        "algo=rlpd",
        "algo.widths=[4]",
        "stop.success=0.8",
    )
    settings = [word for word in settings if not word.startswith(("algo.states", "algo.bc_batch"))]
    cli("train", *settings, "steps=2000", "eval.every=200", "out=run")
    run = embodied.load_run("run")
    assert run.summary["env_steps"] == run.summary["shipped_step"] == 201
    assert [row.get("stop_test") for row in run.metrics if row["stage"] == "validation"] == [
        None,
        {"successes": 20, "episodes": 20},
    ]
    monkeypatch.setenv("TOY_SIGNAL", f"SIGINT@{160 + 201 + 15}")
    cli("train", *settings, "steps=2000", "eval.every=200", "out=stopped", status=130)
    monkeypatch.setattr(toy, "late", lambda *_: True)
    monkeypatch.delenv("TOY_SIGNAL")
    assert embodied.resume("stopped").summary["shipped_step"] == 201
    assert outcome("stopped")["/policy"] == outcome("run")["/policy"]


def test_a_task_with_no_success_test_refuses_a_target_and_ignores_the_default(cli):
    settings = *EASY, "task.kwargs.signal_name=null", "steps=0"
    assert "needs a success test" in cli("train", *settings, "stop.success=0.9", status=2).err
    cli("train", *settings, "stop.success=auto", "out=run")
    assert yaml.safe_load(Path("run/config.yaml").read_text())["stop"]["success"] is None


def log(validations, training, **metrics):
    """Rows at even steps up to 10,000, with episodes of 20 steps."""

    def rows(stage, rates, first):
        steps = [10_000 * (index + first) // (len(rates) - 1 + first or 1) for index in range(len(rates))]
        common = {"stage": stage, "episodes": 50, "mean_length": 20} | metrics
        return [
            common | {"step": step, "success_rate": rate} for step, rate in zip(steps, rates, strict=True)
        ]

    return rows("validation", validations, 0) + rows("train", training, 1)


@pytest.mark.parametrize(
    ("rows", "total", "words"),
    [
        (log([0, 0], [0, 0, 0]), 10**6, "Add demonstrations"),
        (log([0.4, 0.4], [0, 0, 0]), 10**6, "Exploration is probably too rough"),
        (log([0.3, 0.34], [0.2, 0.2, 0.2], clipped_fraction=0.7), 10_000, "no better.*clips 70%"),
        (log([0.3, 0.34], [0.2, 0.2, 0.2], used_fraction=0.06), 10_000, "no better.*only 6%"),
        (log([0.3, 0.34], [0.2, 0.2, 0.2], bc_loss=0.1), 10_000, "no better.*The student may not see"),
        (log([0.3, 0.9, 0.4], [0.2, 0.8, 0.3]), 10**6, "getting worse.*90% to 40%"),
    ],
)
def test_a_run_that_is_not_learning_is_told_why(rows, total, words):
    assert re.search(words, diagnose(rows, total))


@pytest.mark.parametrize(
    ("rows", "total"),
    [
        (log([0.3, 0.7], [0.2, 0.3, 0.5]), 10_000),
        (log([0.3, 0.34], [0.1, 0.2, 0.4]), 10_000),  # training shows a gain that validation cannot yet
        (log([0.3, 0.34], [0.2, 0.2, 0.2]), 100_000),  # it is too early to say
        (log([0.3, 0.34], [0.2, 0.2, 0.2]), 20_000),
        (log([0.96, 0.96], [0.9, 0.9, 0.9]), 10_000),
        (log([None, None], [None, None]), 10_000),
    ],
)
def test_a_healthy_run_is_left_alone(rows, total):
    assert diagnose(rows, total) is None


def test_the_terminal_and_the_report_both_say_it(cli):
    hopeless = "task.time_limit=2", "demos.episodes=0", "algo=sac", "algo.widths=[4]", "algo.warmup_steps=900"
    quick = (
        "eval.episodes=2",
        "eval.validation_episodes=2",
        "eval.every=70",
        "logger.every=70",
        "report.video=false",
    )
    said = cli("train", *toy.POINT, *hopeless, *quick, "algo.steps_per_update=99", "steps=210", "out=run").err
    diagnosis = json.loads(Path("run/summary.json").read_text())["diagnosis"]
    assert said.count(diagnosis) == 1
    assert said.index(diagnosis) < said.index("Validation at step 144")
    assert "No training episode has succeeded" in Path("run/report.html").read_text()
