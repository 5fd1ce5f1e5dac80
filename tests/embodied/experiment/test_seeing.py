"""What a run with cameras decides before it starts: what its policy sees, its teacher, and older settings."""

import dataclasses

import pytest

from embodied.experiment.compose import compose
from embodied.experiment.config import TrainConfig
from embodied.experiment.observations import spec_for_task
from embodied.experiment.teacher import student_config, teacher_config
from embodied.runs.migrations import upgraded_settings
from embodied_core.settings import parse
from embodied_envs.registry import make_task

RELATIVE = {"tool_velocity", "target_lead", "gripper"}
ALL = RELATIVE | {"joint_positions", "tool_pose"}


def opened(settings):
    config = compose("train", TrainConfig, {"task.cameras": ["scene", "wrist"]}, settings)
    task = make_task(config.task)
    return config, task, spec_for_task(config, task)


@pytest.mark.parametrize(
    ("settings", "seen"),
    [
        ({}, RELATIVE | {"tool_pose"}),
        ({"algo": "rlpd"}, RELATIVE),
        ({"task.cameras": ["scene"]}, ALL),
        ({"task.kwargs.control": "joints"}, ALL | {"joint_lead"}),
        ({"policy.observations": ["tool_pose"]}, {"tool_pose"}),
    ],
)
def test_the_absolute_pose_is_hidden_only_where_a_policy_can_do_without(settings, seen):
    assert opened(settings)[2].observations.keys() == seen


@pytest.mark.parametrize(
    ("settings", "noise"),
    [
        ({"task.cameras": ["wrist"]}, 3),
        ({"task.cameras": ["scene"]}, 0),
        ({"task.cameras": ["wrist"], "task.kwargs.control": "joints"}, 0),
        ({}, 2),
        ({"policy.observations": ["tool_pose", "goal"]}, 0),
        ({"task.kwargs.control": "joints"}, 0),
        ({"task": "aloha"}, 2),
        ({"task": "aloha", "policy.relative_to": "left_tool_pose"}, 0),
    ],
)
def test_poses_get_noise_only_where_something_else_says_where_to_go(settings, noise):
    assert compose("train", TrainConfig, settings).bc.pose_noise == noise


@pytest.mark.parametrize(("control", "seen"), [(None, ALL), ("joints", ALL | {"joint_lead"})])
def test_a_run_of_the_first_release_goes_on_as_it_began(control, seen):
    config, task, _ = opened({"task.kwargs.control": control})
    fields = dataclasses.asdict(config)
    assert upgraded_settings(fields) == fields
    del fields["encoder"], fields["policy"]["resize"], fields["bc"]["jitter"], fields["bc"]["hindsight"]
    old = parse(TrainConfig, upgraded_settings(fields))
    assert (old.encoder.learns, old.policy.resize, old.bc.jitter, old.bc.hindsight) == (
        False,
        "stretch",
        0,
        0,
    )
    assert spec_for_task(old, task).observations.keys() == seen


def test_a_teacher_gets_the_demonstrations_and_the_state_and_labels_whole_predictions():
    settings = {"algo": "distill", "task.appearance": 1, "demos.path": "mine", "policy.horizon": 6, "seed": 3}
    config, task, seen = opened(settings)
    teacher = teacher_config(config, task, seen)
    assert (teacher.algo.name, teacher.task.cameras, teacher.task.appearance) == ("ogpo", (), 0)
    assert (teacher.demos.path, teacher.policy.chunk, teacher.seed, teacher.stop.success) == (
        "mine",
        6,
        3,
        "auto",
    )
    assert student_config(config).demos.path is None
