import copy
import dataclasses
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hydra
import numpy as np
import pytest
import yaml
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from embodied.cli.command import Command
from embodied.deployment.deploy import DeployConfig
from embodied.experiment.compose import compose
from embodied.experiment.config import TrainConfig
from embodied.rewards.config import LearnedConfig
from embodied.utils.settings_file import read_settings, to_yaml
from embodied_core import registry
from embodied_core.errors import UserError
from embodied_core.task_config import TaskConfig
from embodied_envs.registry import open_tasks


def jobs(*arguments, verb="train", kind=TrainConfig):
    found = []
    Command(verb, kind, "").run([str(argument) for argument in arguments], found.append)
    return found


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
        return f"--config={tmp_path / 'mine.yaml'}"

    return write


CHOICES = {
    "task": ["franka", "metaworld", "pusht", "adroit"],
    "algo": ["ogpo", "ogpo_paper", "dsrl", "sac", "iql"],
    "policy": ["flow", "diffusion"],
    "robot": ["sim"],
    "runtime": ["local", "ray"],
}
# For each key, pairs of a value as it is typed and as it is meant.
VALUES = {
    "steps": [("1e5", 100_000), ("010", 10), ("2_000", 2000)],
    "algo.gamma": [("0.9", 0.9), ("5e-1", 0.5), (".5", 0.5)],
    "policy.resolution": [("1e-3", 0.001)],
    "eval.every": [("7", 7)],
    "report.video": [("no", False), ("True", True), ("false", False)],
    "task.name": [("push", "push"), ("2024_01_05", "2024_01_05"), ("no", "no")],
    "task.cameras": [("front", ("front",)), ("[front, 010]", ("front", "010"))],
    "task.time_limit": [("null", None), ("50", 50)],
    "task.kwargs.a": [("1e-3", 0.001), ("2024-01-05", "2024-01-05"), ("'1e5'", "1e5"), ("off", False)],
    "task.kwargs.b.c": [("[1e-3, 2, x, '3']", [0.001, 2, "x", "3"]), ("010", "010"), ("1:30", "1:30")],
    "demos.keys.pixels.top": [("observation.images.a", "observation.images.a"), ("1", "1")],
    "robot.force_limit": [("20", 20.0)],
    "robot.workspace": [("[0.3, -2e-1, 0, 1, 0.2, 0.4]", (0.3, -0.2, 0.0, 1.0, 0.2, 0.4))],
    "robot.cameras.pixels.top.source": [("0", "0"), ("/dev/video2", "/dev/video2")],
}


def as_yaml(tree, indent=""):
    return "".join(
        f"{indent}{key}:"
        + (f"\n{as_yaml(value, indent + '  ')}" if isinstance(value, dict) else f" {value}\n")
        for key, value in tree.items()
    )


def value_at(tree, parts):
    if not parts:
        return tree
    end = next(end for end in range(1, len(parts) + 1) if ".".join(parts[:end]) in tree)
    return value_at(tree[".".join(parts[:end])], parts[end:])


@settings(max_examples=30, phases=[Phase.generate])  # shrinking so many draws takes minutes
@given(st.data())
def test_every_way_of_writing_settings_gives_the_same_config(tmp_path_factory, data):
    optional = {key: st.sampled_from(values) for key, values in VALUES.items()}
    values = data.draw(st.fixed_dictionaries({}, optional=optional))
    chosen = data.draw(
        st.fixed_dictionaries({}, optional={g: st.sampled_from(o) for g, o in CHOICES.items()})
    )
    if any(key.startswith("robot.") for key in values):
        chosen["robot"] = "sim"
    typed = {key: text for key, (text, _) in values.items()}
    for group, option in chosen.items():
        typed[data.draw(st.sampled_from([group, f"{group}.{'suite' if group == 'task' else 'name'}"]))] = (
            option
        )

    arguments, tree = [], {}
    for key, text in data.draw(st.permutations(list(typed.items()))):
        if data.draw(st.booleans()):
            arguments.append(f"{key}={text}")
            continue
        section, (name, *parts) = tree, key.split(".")
        for part in parts:
            untyped = (
                key.startswith("task.kwargs") and section is not tree and section is not tree.get("task")
            )
            if untyped or (name not in typed and data.draw(st.booleans())):
                section, name = section.setdefault(name, {}), part
            else:
                name += f".{part}"
        section[name] = text
    path = tmp_path_factory.mktemp("settings") / "mine.yaml"
    path.write_text(as_yaml(tree))

    (config,) = jobs("--config", path, *arguments)
    assert config == compose("train", TrainConfig, chosen, {key: meant for key, (_, meant) in values.items()})
    for key, (_, meant) in values.items():
        assert value_at(dataclasses.asdict(config), key.split(".")) == meant
    path.write_text(to_yaml(config))
    assert jobs("--config", path) == [config]


@pytest.mark.parametrize("choice", ["robot=sim", "robot.name=sim"])
def test_choosing_a_robot_keeps_the_limits_in_a_cell_s_file(file, choice):
    cell = file("robot: {name: sim, force_limit: 20}")
    (job,) = jobs("checkpoint=x", cell, choice, verb="deploy", kind=DeployConfig)
    assert job.robot.force_limit == 20


def test_a_setting_that_the_chosen_option_cannot_use_is_refused(file):
    with pytest.raises(UserError, match=r"robot=sim cannot use .* 'robot\.host'"):
        jobs(file("robot: {name: franka, host: arm}"), "robot=sim")


def test_a_suite_named_in_a_file_gets_its_tuning_and_the_file_still_wins(file):
    (job,) = jobs(file("task: {suite: pusht}\nalgo: {sigma: 0.3}"))
    assert (job.policy.width, job.algo.best_of, job.algo.critic.width, job.algo.sigma) == (256, 8, 192, 0.3)


def test_later_files_and_arguments_win(file, tmp_path):
    (tmp_path / "second.yaml").write_text("seed: 2\nsteps: 2")
    first = file("seed: 1\nsteps: 1\nthreads: 3\ntask: pusht\nrobot: {name: sim, latency: 1}")
    (job,) = jobs("steps=3", first, "--config", tmp_path / "second.yaml", "task.suite=franka", "robot=null")
    assert job == compose("train", TrainConfig, {"seed": 2, "steps": 3, "threads": 3})


def test_the_name_that_a_preset_gives_keeps_that_preset():
    assert jobs("algo=sac", "algo.name=rlpd") == jobs("algo=sac") != jobs("algo=rlpd")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bc.steps: 1\nbc: {steps: 2}", "bc.steps is given twice"),
        ("algo: dsrl\nalgo.name: ogpo", "disagree"),
        ("robot: null\nrobot.latency: 1", "cannot be given beside"),
        ("robot.force_limit: 20", "robot.name is required"),
        ("algo: null", "Unknown algo 'null'"),
        ("steps: 100.000", "whole number"),
        ("algo.sigma: 0,1", "must be a number"),
        ("robot: {name: sim, goal: {pose: [0,4, -0,1, 0,02]}}", r"with points: \[0.4,-0.1,0.02\]"),
        ("task.kwargs.x: !!binary aGk=", "must be a number, text"),
        ("task: &a {kwargs: *a}", "more than"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)),
            "more than",
        ),
    ],
)
def test_an_unclear_file_is_refused(file, text, message):
    with pytest.raises(UserError, match=message):
        jobs(file(text))


def test_a_pose_with_decimal_commas_is_refused_and_one_of_six_numbers_is_not():
    with pytest.raises(UserError, match="decimal commas"):
        jobs("robot=sim", "robot.object.pose=[0,5,0,1,0,2]")
    assert jobs("robot=sim", "robot.object.pose=[0.5,0,0,0,0,1]")[0].robot.object.pose == (0.5, 0, 0, 0, 0, 1)


def test_yaml_s_merge_keys_share_settings(file):
    text = "robot:\n  name: sim\n  cameras:\n    a: &a {source: 0, width: 64}\n    b: {<<: *a, source: 1}"
    camera = jobs(file(text))[0].robot.cameras["b"]
    assert (camera.source, camera.width) == ("1", 64)


@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("demos.units.action=m,m,m,rad", ["m,m,m,rad"]),
        ("demos.units.action='m,m','rad,rad'", ["m,m", "rad,rad"]),
        ("task.instruction=put it down, upright", ["put it down, upright"]),
        ("task.instruction='up, then down',down", ["up, then down", "down"]),
        ("task.kwargs.goal=up, then down", ["up, then down"]),
        ("task.kwargs.g=1e-3, 2", [0.001, 2]),
        ("task.name=push,reach", ["push", "reach"]),
        ("demos.path=a(1,2),b", ["a(1,2)", "b"]),
        ("policy.backbone=mlp, unet", ["mlp", "unet"]),
    ],
)
def test_a_sweep_splits_alternatives_but_not_text(argument, values):
    parts = argument.partition("=")[0].split(".")
    assert [value_at(dataclasses.asdict(job), parts) for job in jobs("--multirun", argument)] == values


def test_python_values_are_taken_and_left_unchanged():
    layer = {
        "out": Path("runs/x"),
        "seed": np.int64(3),
        "task": {"suite": "so101", "kwargs": {"g": np.ones(2)}},
    }
    before = copy.deepcopy(layer)
    assert [compose("train", TrainConfig, layer)] == jobs(
        "out=runs/x", "seed=3", "task=so101", "task.kwargs.g=[1.0,1.0]"
    )
    assert repr(layer) == repr(before)


def test_composing_works_inside_a_hydra_application_and_in_threads():
    suites = ["pusht", "franka"] * 4
    with hydra.initialize(version_base="1.3"), ThreadPoolExecutor(4) as pool:
        configs = list(pool.map(lambda suite: compose("train", TrainConfig, {"task": suite}), suites))
        assert hydra.compose(overrides=["+mine=1"]).mine == 1
    assert [config.steps for config in configs] == [200_000, 100_000] * 4


def test_a_variant_without_a_file_is_an_option(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Mine(LearnedConfig):
        name: str = "mine"
        scale: float = 1.0

    monkeypatch.setitem(registry._entries["reward"], "mine", Mine)
    assert jobs("reward=mine", "reward.scale=2")[0].reward == Mine(scale=2.0)


@given(st.text("0123456789_.eE+-:xnaifoy~ ", max_size=6))
def test_any_text_in_kwargs_survives_a_config_file(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("settings") / "config.yaml"
    path.write_text(to_yaml(TaskConfig("gym", "any", kwargs={"a.b": text})))
    assert (
        read_settings(path, TaskConfig)["kwargs"]
        == {"a.b": text}
        == yaml.safe_load(path.read_text())["kwargs"]
    )


@pytest.mark.parametrize(
    ("settings", "dynamics", "cloning_steps"),
    [
        ({}, True, 1000),
        ({"task": "metaworld/push", "demos.episodes": 3}, True, 1000),
        ({"demos.episodes": 100}, True, 4000),
        ({"demos.path": "mine"}, True, 4000),
        ({"algo.dynamics": False, "bc.steps": 7}, False, 7),
        ({"task.cameras": ["wrist"]}, True, 2000),
        ({"task": "metaworld", "task.cameras": ["wrist"]}, False, 4000),
        ({"task": "aloha"}, True, 3000),
        ({"task": "adroit"}, False, 4000),
        ({"robot": "sim"}, True, 1000),
    ],
)
def test_ogpos_recipe_applies_only_where_it_was_tuned(settings, dynamics, cloning_steps):
    config = compose("train", TrainConfig, settings)
    assert (config.algo.dynamics, config.bc.steps) == (dynamics, cloning_steps)


@pytest.mark.parametrize(
    ("settings", "gamma"),
    [
        ({}, 0.99),
        ({"task.time_limit": 600}, 0.9975),
        ({"task.time_limit": 600, "algo.gamma": 0.98}, 0.98),
        ({"task.time_limit": 600, "algo.adapt_gamma": False}, 0.99),
        ({"task.time_limit": 600, "algo": "residual", "algo.gamma": 0.9, "algo.adapt_gamma": True}, 0.9975),
    ],
)
def test_a_long_task_raises_the_discount_unless_it_is_given(settings, gamma):
    config = compose("train", TrainConfig, settings)
    with open_tasks(config.task, 1) as (task,):
        assert config.algo_for(task).gamma == gamma
