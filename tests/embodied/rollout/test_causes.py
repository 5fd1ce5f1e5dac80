from contextlib import closing
from dataclasses import replace

import causes as benchmark
import numpy as np
import pytest

import toy
from embodied.reporting.failures import failures_first
from embodied.reporting.start_map import StartMap
from embodied.rollout.causes import failure_causes
from embodied_core.episode import Episode
from embodied_core.task_config import TaskConfig
from embodied_envs.registry import make_task


@pytest.mark.parametrize("spoil", benchmark.SPOILS)
def test_a_spoiled_expert_is_found_out(spoil):
    with closing(make_task(TaskConfig("franka", "pick_place"))) as task:
        (episode,) = benchmark.spoiled_failures(task, spoil, [103])
    assert failure_causes(task.name, [episode]) == [benchmark.SPOILS[spoil]]


def scripted(*waypoints, success=False, **fields):
    """Ten steps between waypoints of (tool x, tool z, opening, mug x, mug z), for the left of two arms."""
    times = np.linspace(0, len(waypoints) - 1, 10 * len(waypoints) - 9)
    x, z, opening, mug_x, mug_z = (
        np.interp(times, range(len(waypoints)), row) for row in np.transpose(waypoints)
    )
    observations = {
        "left_tool_pose": np.stack([x, 0 * x, z], 1),
        "left_gripper": opening[:, None],
        "right_tool_pose": np.ones((len(x), 3)),
        "plate_pose": np.full((len(x), 3), -1.0),
        "mug_pose": np.stack([mug_x, 0 * x, mug_z], 1),
    }
    return Episode(observations, np.zeros((len(x) - 1, 1)), np.zeros(len(x) - 1), success=success, **fields)


START, AT, GRASPED, LIFTED = (0, 0.2, 1, 0, 0), (0, 0, 1, 0, 0), (0, 0, 0.5, 0, 0), (0, 0.1, 0.5, 0, 0.1)
DOWN, LET_GO, PUSHED = (0.2, 0, 0.5, 0.2, 0), (0.2, 0, 1, 0.2, 0), (0.1, 0, 1, 0.1, 0)


@pytest.mark.parametrize(
    ("waypoints", "cause", "with_stages"),
    [
        ((START, START), "stuck", None),
        ((START, (0.3, 0.1, 1, 0, 0), START), "never reached", None),
        ((START, (0, 0.1, 1, 0, 0)), "out of time", None),
        ((START, AT, (0, 0.1, 0, 0, 0)), "missed the grasp", "missed the grasp"),
        ((START, AT, GRASPED, LIFTED, (0, 0.1, 0.5, 0, 0)), "dropped", "dropped"),
        ((START, AT, GRASPED, LIFTED, DOWN, LET_GO, LET_GO), "misplaced", None),
        ((START, AT, GRASPED, LIFTED, LIFTED, LIFTED), "stuck", None),
    ],
)
def test_a_scene_is_read_by_its_observations_names_and_a_stage_says_more(waypoints, cause, with_stages):
    episode = scripted(*waypoints)
    found = failure_causes("scene/tidy", [episode, replace(episode, stage="on the plate")])
    assert found == [cause, with_stages or "stopped before on the plate"]


def test_a_force_that_would_stop_the_arm_comes_before_any_other_cause():
    dropped = scripted(START, AT, GRASPED, LIFTED, (0, 0.1, 0.5, 0, 0))
    episodes = [replace(dropped, loads=np.linspace(0, peak, len(dropped))) for peak in (0.99, 1.01)]
    assert failure_causes("scene/tidy", episodes) == ["dropped", "too much force"]


def test_where_successes_only_push_no_grasp_is_missed():
    touched = scripted(START, AT, AT)
    assert failure_causes("scene/push", [touched]) == ["missed the grasp"]
    assert failure_causes("scene/push", [touched, scripted(START, AT, PUSHED, success=True)]) == [
        "stuck",
        None,
    ]


def test_letting_go_at_the_height_where_successes_do_is_no_drop():
    over, opened = (0.2, 0.1, 0.5, 0.2, 0.1), (0.2, 0.1, 1, 0.2, 0.1)
    fell = scripted(START, AT, GRASPED, LIFTED, over, opened, (0.2, 0.1, 1, 0.2, 0), START)
    stacked = scripted(START, AT, GRASPED, LIFTED, over, opened, success=True)
    assert failure_causes("scene/stack", [fell]) == ["dropped"]
    assert failure_causes("scene/stack", [fell, stacked]) == ["misplaced", None]


def test_reaching_an_object_that_successes_leave_alone_is_no_missed_grasp():
    astray = scripted(START, (0.3, 0, 1, 0, 0), (0.3, 0, 0, 0, 0), (0.3, 0, 0, 0, 0))
    lifted = scripted(START, AT, GRASPED, LIFTED, success=True)
    for episode in (astray, lifted):
        episode.observations["plate_pose"][:] = 0.3, 0, 0
    assert failure_causes("scene/lift", [astray]) == ["missed the grasp"]
    assert failure_causes("scene/lift", [astray, lifted]) == ["never reached", None]


def test_an_object_that_is_still_being_taken_away_was_not_missed():
    slow = scripted(START, AT, GRASPED, (0.02, 0.004, 0.5, 0.02, 0.004), (0.04, 0.008, 0.5, 0.04, 0.008))
    assert failure_causes("scene/tidy", [slow]) == ["out of time"]


def test_an_env_that_shows_no_tool_gets_only_the_causes_that_need_none():
    moving = toy.episode(20, success=False)
    still = replace(moving, observations={"state": moving.observations["state"].clip(max=9)})
    episodes = [moving, still, replace(moving, terminated=True), toy.episode(20)]
    assert failure_causes("gym/any", episodes) == ["out of time", "stuck", "ended early", None]


def test_each_cause_is_shown_before_any_is_repeated():
    assert failures_first([None, "a", "b", "b", None, "b", "a"]) == [2, 1, 3, 6, 5, 0, 4]


def starts(rng, fails):
    def episode(place):
        poses = {"tool_pose": np.tile(rng.uniform(size=3), (2, 1)), "cup_pose": np.tile([*place, 0], (2, 1))}
        return Episode(poses, np.zeros((1, 1)), np.zeros(1), success=not fails(*place))

    return [episode((x, rng.uniform())) for x in np.linspace(0, 0.9, 91)]


def test_the_map_shows_each_start_and_says_where_failures_gather():
    found = StartMap.of("scene/a", starts(np.random.default_rng(0), lambda x, y: x > 0.705))
    assert found.advice.startswith(
        "Demonstrate next where cup x starts above 0.6 m: 20 of 30 starts there fail, and 0 of 61"
    )
    succeeded, failed = found.charts[0].series
    assert (found.charts[0].x_label, len(succeeded.points)) == ("cup x, m", 71)
    assert [x for x, _ in failed.points] == pytest.approx(np.arange(71, 91) / 100)


def test_failures_at_random_are_seldom_blamed_on_a_place():
    rng = np.random.default_rng(0)
    maps = [StartMap.of("scene/a", starts(rng, lambda x, y: rng.uniform() < 0.3)) for _ in range(20)]
    assert sum("Demonstrate" in found.advice for found in maps) <= 1
