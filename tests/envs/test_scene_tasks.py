"""Task files: what they observe, how they start, and what their conditions and scripts do."""

import sys

import mujoco
import numpy as np
import pytest

import embodied
from embodied_envs import Camera, Task
from embodied_envs.arms.rotations import as_any_pose, from_pose
from models import need_opengl
from scenes import CUBE, CUBES, EXAMPLES, play, write_task

ROBOT = ["joint_positions", "tool_pose", "tool_velocity", "target_lead", "gripper"]
LID = (
    '<body name="lid" pos="0.3 0.15 0.05"><joint name="{}" axis="0 1 0" range="-90 0" frictionloss="1"/>'
    '<geom type="box" size="0.01 0.01 0.002"/></body>'
)
TRAY = '<site name="tray" type="box" pos="0.2 0.06 0.02" size="0.03 0.03 0.02"/>'


def test_the_observations_are_the_robot_s_and_each_body_s_and_joint_s(tmp_path):
    starts = {"red": {"x": 0.22}, "lid": [-0.5, -0.4]}
    env = embodied.make_env(write_task(tmp_path, LID.format("hinge") + CUBES, starts=starts))
    observation, _ = env.reset(seed=0)
    assert list(observation) == [*ROBOT, "red_pose", "blue_pose", "hinge_position"]
    assert env.task_spec.observations["hinge_position"].units == "rad"
    assert env.proprioception == tuple(ROBOT)
    assert observation["red_pose"] == pytest.approx([0.22, -0.05, 0.0125, 0, 0, 0], abs=5e-4)
    assert -0.5 <= observation["hinge_position"][0] <= -0.4
    assert observation["joint_positions"] == pytest.approx(env.unwrapped.world.robot.home)


@pytest.mark.parametrize("name", ["stack", "drawer", pytest.param("handover", marks=pytest.mark.slow)])
def test_an_example_s_script_succeeds_and_passes_its_stages_in_order(name):
    env = embodied.make_env(EXAMPLES / f"{name}.yaml")
    observation, infos = play(env)
    assert infos[-1] == {"success": True, "stages_reached": len(env.unwrapped.stages)}
    assert list(dict.fromkeys(info["stage"] for info in infos[:-1])) == list(env.unwrapped.stages)
    if name == "stack":
        assert observation["red_pose"][2] == pytest.approx(0.03 + 0.0125, abs=0.002)
        assert observation["red_to_blue"] == pytest.approx(
            (observation["blue_pose"] - observation["red_pose"])[:3], abs=1e-6
        )
    if name == "drawer":
        assert observation["drawer_position"][0] < 0.008 and observation["nut_pose"][0] > 0.64


def test_starts_never_overlap_and_have_settled(tmp_path):
    crowded = {"x": [0.18, 0.23], "y": [-0.025, 0.025], "z": 0.02, "yaw": [-3, 3]}
    env = embodied.make_env(write_task(tmp_path, starts={"red": crowded, "blue": crowded}))
    for seed in range(8):
        first, _ = env.reset(seed=seed)
        later = env.step(np.array([0, 0, 1, -1]))[0]
        assert np.linalg.norm((first["red_pose"] - first["blue_pose"])[:2]) > 0.024
        assert first["red_pose"][2] == pytest.approx(0.0125, abs=6e-4)
        assert later["red_pose"] == pytest.approx(first["red_pose"], abs=1e-3)


def test_a_mesh_lies_still_on_the_table():
    env = embodied.make_env(EXAMPLES / "drawer.yaml")
    env.reset(seed=0)
    for _ in range(5):
        env.step(np.zeros(7))
    data = env.unwrapped.data
    assert np.abs(data.qvel[env.unwrapped.model.body("nut").dofadr[0] :][:6]).max() < 0.02


def test_a_seed_fixes_an_episode_whatever_the_batch_the_history_or_the_order_of_keys(tmp_path):
    starts = {"red": {"x": [0.17, 0.2]}, "blue": {"x": [0.17, 0.2]}}
    one = embodied.make_env(write_task(tmp_path / "a", starts=starts))
    reordered = write_task(tmp_path / "b", starts=dict(reversed(starts.items())))
    batch = [embodied.make_env(reordered) for _ in range(2)]
    batch[0].reset(seed=5)
    for env, seed in zip([one, *batch], (1, 1, 2), strict=True):
        env.reset(seed=seed)
    for action in np.random.default_rng(0).uniform(-1, 1, (5, 4)):
        alone, together = one.step(action)[0], Task.step_all(batch, [action, -action])[0][0]
    assert all(np.array_equal(alone[key], together[key]) for key in alone)


def test_a_fixed_body_in_starts_is_placed_and_observed_and_a_sunken_one_is_lifted(tmp_path):
    world = CUBE.format("red", "0 0 0") + '<body name="blue"><geom type="box" size=".02 .02 .005"/></body>'
    starts = {"red": {"x": 0.2, "y": -0.05}, "blue": {"x": [0.18, 0.2], "y": 0.06, "z": 0.005}}
    env = embodied.make_env(write_task(tmp_path, world, starts=starts))
    observation, infos = play(env)
    assert infos[-1]["success"]
    assert observation["red_pose"][:3] == pytest.approx([*observation["blue_pose"][:2], 0.0225], abs=0.01)


def test_the_whole_arm_collides(tmp_path):
    post = '<geom name="post" type="box" pos="0.11 0.07 0.1" size="0.015 0.015 0.1"/>'
    env = embodied.make_env(write_task(tmp_path, CUBES + post))
    env.reset(seed=0)
    model, data, touched = env.unwrapped.model, env.unwrapped.data, set()
    for _ in range(30):
        observation = env.step(np.array([0, 1, 0, -1]))[0]
        pairs = [pair for pair in data.contact.geom if model.geom("post").id in pair]
        touched |= {model.body(model.geom_bodyid[geom]).name for pair in pairs for geom in pair}
    assert touched & {"robot/lower_arm", "robot/upper_arm"}
    assert observation["tool_pose"][1] < 0.145  # short of the workspace's wall


def test_includes_meshes_folders_degrees_and_a_scene_s_own_actuators_and_names(tmp_path):
    files = {
        "parts/cubes.xml": f"<mujocoinclude>{CUBES}<include file='nut.xml'/></mujocoinclude>",
        "parts/nut.xml": '<mujoco><body name="base" pos=".25 .12 0"><freejoint/>'
        '<geom class="visual"/></body></mujoco>',
        "cad/nut.obj": (EXAMPLES / "nut.obj").read_text(),
    }
    head = (
        '<compiler meshdir="cad"/><asset><mesh file="nut.obj" scale=".001 .001 .001"/></asset>'
        '<default><default class="visual"><geom type="mesh" mesh="nut"/></default></default>'
        '<option timestep="0.003"/><actuator><motor joint="gripper"/></actuator>'
        '<keyframe><key name="old" time="1"/></keyframe>'
    )
    env = embodied.make_env(
        write_task(tmp_path, '<include file="parts/cubes.xml"/>' + LID.format("gripper"), head, files)
    )
    observation, infos = play(env)
    model = env.unwrapped.model
    assert infos[-1]["success"] and observation["base_pose"][:2] == pytest.approx([0.25, 0.12], abs=1e-3)
    assert model.joint("gripper").range == pytest.approx([-np.pi / 2, 0])
    assert model.opt.timestep == pytest.approx(0.05 / 17)


@pytest.mark.parametrize(
    ("text", "red", "lid", "expected"),
    [
        ("on(red, blue)", (0.2, 0.065, 0.0375), 0, True),
        ("on(red, blue)", (0.2, 0.06, 0.042), 0, False),  # still falling
        ("on(red, blue)", (0.2, 0.075, 0.0375), 0, False),  # about to topple
        ("on(red, blue)", (0.2, 0.085, 0.0125), 0, False),  # beside it
        ("on(blue, red)", (0.2, 0.06, 0.0375), 0, False),
        ("on(blue, table) and not on(red, table)", (0.2, 0.06, 0.0375), 0, True),
        ("touching(red, blue)", (0.2, 0.086, 0.0125), 0, True),
        ("touching(red, blue)", (0.2, 0.09, 0.0125), 0, False),
        ("near(red, blue, within=0.031)", (0.2, 0.09, 0.0125), 0, True),
        ("near(red, blue)", (0.2, 0.09, 0.0125), 0, False),
        ("inside(red, tray)", (0.2, 0.085, 0.0125), 0, True),
        ("inside(red, tray)", (0.2, 0.06, 0.05), 0, False),
        ("above(red, 0.04) or grasped(red)", (0.2, 0.06, 0.05), 0, True),
        ("above(red, 0.06) or grasped(red)", (0.2, 0.06, 0.05), 0, False),
        ("open(hinge)", (0.2, 0, 0.0125), -1.2, True),
        ("open(lid) or closed(lid)", (0.2, 0, 0.0125), -1.1, False),
        ("closed('hinge')", (0.2, 0, 0.0125), -0.05, True),
    ],
)
def test_a_condition_is_judged_from_the_observation_alone(tmp_path, text, red, lid, expected):
    user = "def done(observation, info):\n"
    user += f"    return observation['red_pose'][1] >= 0 and info['holds']({text!r})\n"
    task = write_task(
        tmp_path, CUBES + TRAY + LID.format("hinge"), files={"my_task.py": user}, success="my_task:done"
    )
    env = embodied.make_env(task)
    observation = env.reset(seed=0)[0] | {
        "red_pose": np.append(red, np.zeros(3)),
        "hinge_position": np.array([lid]),
    }
    assert env.unwrapped.outcome(observation, 0)[0] is expected


def test_a_cube_that_is_still_held_is_not_on_another(tmp_path):
    task = write_task(
        tmp_path, expert="grasp(red); place(blue)", time_limit=70, stages={"down": "touching(red, blue)"}
    )
    _, infos = play(embodied.make_env(task))
    assert infos[-1] == {"success": False, "stages_reached": 1}  # it has no stage left: the cubes did touch


def test_a_script_fetches_what_it_drops():
    env = embodied.make_env(EXAMPLES / "stack.yaml", time_limit=200)
    expert, dropped = env.make_expert(), []

    def clumsy(observation):
        if observation["red_pose"][2] > 0.03 and not dropped:
            dropped.append(True)
            env.unwrapped.data.joint(0).qpos[:3] = 0.2, -0.08, 0.0125
        return expert(observation)

    assert play(env, agent=clumsy)[1][-1]["success"] and dropped


def test_success_is_judged_on_the_true_state_under_randomisation(tmp_path):
    user = "seen = []\ndef done(observation, info):\n    seen.append(observation['blue_pose'][0])\n"
    kwargs = {"pose_noise": 0.01, "joint_noise": 0.01, "dynamics": 0.3, "latency": 0.05}
    env = embodied.make_env(
        write_task(tmp_path, files={"judge.py": user}, success="judge:done", kwargs=kwargs)
    )
    env.reset(seed=0)
    noisy = env.step(np.zeros(4))[0]["blue_pose"][0]
    (seen,) = (module.seen for name, module in sys.modules.items() if name.endswith("_judge"))
    assert seen[-1] == pytest.approx(0.2, abs=1e-4) and abs(noisy - 0.2) > 1e-3


def test_two_tasks_may_each_have_a_module_of_one_name(tmp_path):
    rewards = []
    for value in (0.25, 0.5):
        code = {
            "my_task.py": f"from helper{int(value * 100)} import V\nprogress = lambda observation, info: V"
        }
        code[f"helper{int(value * 100)}.py"] = f"V = {value}"
        env = embodied.make_env(write_task(tmp_path / str(value), files=code, reward="my_task:progress"))
        env.reset(seed=0)
        rewards.append(env.step(np.zeros(4))[1])
    assert rewards == [0.25, 0.5]


def test_an_edit_to_an_included_file_is_seen_by_the_next_env(tmp_path):
    envs = []
    for cubes in (CUBES, CUBES + CUBE.format("green", "0.25 0.1 0.0125")):
        task = write_task(tmp_path, '<include file="cubes.xml"/>') if not envs else tmp_path / "task.yaml"
        (tmp_path / "cubes.xml").write_text(f"<mujoco>{cubes}</mujoco>")
        envs.append(embodied.make_env(task))
    assert ["green_pose" in env.task_spec.observations for env in envs] == [False, True]


def test_stages_can_be_the_reward():
    env = embodied.make_env(EXAMPLES / "stack.yaml", reward="stages")
    expert, (observation, _), rewards, over = env.make_expert(), env.reset(seed=0), [], False
    while not over:
        observation, reward, over, _, _ = env.step(expert(observation))
        rewards.append(reward)
    assert sorted(set(rewards)) == pytest.approx([0, 1 / 3, 2 / 3, 1]) and rewards == sorted(rewards)
    assert env.progress(np.array(rewards)).tolist() == rewards


def test_a_pose_at_half_a_turn_keeps_its_axis():
    frames = np.tile(np.eye(4), (3, 1, 1))
    frames[:2, :3, :3] = np.diag([1, -1, -1]), [[0, 1, 0], [1, 0, 0], [0, 0, -1]]
    np.testing.assert_allclose(from_pose(as_any_pose(frames)), frames, atol=1e-12)


def test_randomised_masses_leave_a_free_body_falling_at_g():
    env = embodied.make_env("franka/lift", kwargs={"dynamics": 0.5}).unwrapped
    for seed in range(3):
        env.reset(seed=seed)
        env.data.qpos[-5] = 1.0
        mujoco.mj_forward(env.model, env.data)
        assert env.data.qacc[-4] == pytest.approx(-9.81)


@pytest.mark.slow
def test_a_scene_s_own_camera_and_ours_see_its_mesh():
    need_opengl()
    with embodied.make_env(EXAMPLES / "drawer.yaml", cameras=["front", "wrist"], image_size=96) as env:
        observation, _ = env.reset(seed=0)
        for image in (observation["front"], env.picture("scene", Camera(96, 96))):
            red, green, blue = image.astype(int).transpose(2, 0, 1)
            assert ((green > blue + 70) & (red > green)).any()  # the brass nut
        assert observation["wrist"].std() > 5
