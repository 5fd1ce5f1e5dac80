"""A high level picks the phrases of a long task, and typed overrides retrain it."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import compass
import embodied
from embodied.algorithms.high_level import Narrated, phrase_labels
from embodied.datasets.dataset import Dataset
from embodied_core.episode import Episode
from embodied_policies.bundle import Bundle
from embodied_robot import ExportedPolicy
from models import tiny_bert

LONG = "now put red on blue"
CORNER = "task=gym", "task.name=compass:Compass-v0", "task.success=compass:at_corner", f"instruction={LONG}"
CORNER += ("task.time_limit=30",)


@pytest.fixture(scope="module")
def low_level(tmp_path_factory):
    folder = tmp_path_factory.mktemp("low")
    (folder / "bert").mkdir()
    language = {"policy.language": str(tiny_bert(folder / "bert", compass.WORDS)), "steps": 0}
    settings = compass.TASK | compass.SMALL | language
    return embodied.train(settings.pop("task"), out=folder / "run", overrides=settings).path


def walk(start, end, instruction=None, steps=8):
    states = np.linspace(start, end, steps + 1, dtype=np.float32)
    actions = np.zeros((steps, 2), np.float32)
    return Episode({"state": states}, actions, np.zeros(steps, np.float32), instruction=instruction)


def save(low_level, path, *episodes):
    embodied.save_dataset(Dataset(embodied.load_policy(low_level).spec, list(episodes)), path)


def heading(policy, position, instruction=LONG):
    policy.reset(seed=0, instruction=instruction)
    x, y = policy(np.array(position))
    return "north" if y > abs(x) else "east" if x > 0 else "west"


def test_an_override_mends_a_high_level_that_never_turned(cli, low_level):
    save(low_level, "demos", walk([0, 0], [0.5, 0], "go east"))
    said = cli("highlevel", f"checkpoint={low_level}", *CORNER, "path=demos", "out=first").out
    assert [line.split()[-1] for line in said.splitlines() if line.startswith("Go")] == ["8", "0", "0"]
    assert embodied.evaluate(embodied.load_policy("first"), episodes=4).success_rate == 0

    save(low_level, "corrected/dataset", walk([0.6, 0], [0.9, 0.6], LONG))
    typed = [{"episode": 0, "step": 0, "instruction": "walk north"}]
    Path("corrected/deployment.json").write_text(json.dumps({"format": 1, "typed_instructions": typed}))
    cli("highlevel", "checkpoint=first", "path=[demos,corrected]", "out=second")
    assert embodied.evaluate(embodied.load_policy("second"), episodes=4).success_rate == 1


@pytest.mark.slow
def test_the_bundle_and_its_export_pick_phrases_and_still_obey_one(cli, low_level):
    save(low_level, "demos", walk([0, 0], [0.5, 0], "go east"), walk([0.6, 0], [0.6, 0.6], "go north"))
    cli("highlevel", f"checkpoint={low_level}", *CORNER, "path=demos", "out=both")
    cli("export", "checkpoint=both", "out=onnx")
    for policy in (embodied.load_policy("both"), ExportedPolicy(Path("onnx"))):
        assert (heading(policy, [0.1, 0]), heading(policy, [0.6, 0.2])) == ("east", "north")
        assert heading(policy, [0.1, 0], "go west") == "west"


def test_an_override_labels_the_moments_before_it_and_a_change_of_phrase_does_not(low_level):
    language = Bundle.load(low_level).actor.language.extended({LONG: [LONG]})
    told = {0: LONG, 4: "go west", 6: "go north", 8: LONG, 9: "go east"}
    labels = phrase_labels(Narrated(walk([0, 0], [1, 1], steps=10), told), language, reaction=2)
    names = [list(language.wordings)[label][0] if label >= 0 else "-" for label in labels]
    assert "".join(names) == "--wwwwnnee"
    failed = dataclasses.replace(walk([0, 0], [1, 1], steps=10), success=False)
    assert phrase_labels(Narrated(failed, told), language, reaction=2).tolist() == [*labels[:8], -1, -1]


def test_mistakes_are_named(cli, low_level):
    save(low_level, "demos", dataclasses.replace(walk([0, 0], [1, 0]), instruction=LONG))
    command = "highlevel", f"checkpoint={low_level}", "path=demos", "out=made"
    assert "Give the long task" in cli(*command, status=2).err
    assert "already one of the phrases" in cli(*command, *CORNER, "instruction=Walk east.", status=2).err
    assert "No step of these episodes" in cli(*command, *CORNER, status=2).err
    assert "the policy" in cli(*command, "task=franka/lift", status=2).err
    assert not Path("made").exists()
