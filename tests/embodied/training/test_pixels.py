"""Policies that see: cloning, finetuning, distilling, resuming and shipping them."""

import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import embodied
import toy
from embodied.cli.main import main
from embodied.runs.checkpoint import load_checkpoint
from embodied.runs.folder import CHECKPOINT
from embodied_core.spec import Camera, Spec
from embodied_envs import UserError
from embodied_envs.registry import make_task
from embodied_policies.bundle import Bundle
from embodied_policies.config import PolicyConfig
from embodied_policies.encoders.images import ImageEncoder
from embodied_policies.encoders.pretrained import ALIASES, image_model
from embodied_robot import ExportedPolicy, RemotePolicy
from embodied_robot.serving.server import open_server
from models import need_model, need_opengl, tiny_dinov2, tiny_resnet
from runs import outcome

pytestmark = pytest.mark.slow

SEEING = (*toy.POINT, "task.cameras=[scene]", "task.image_size=20", "policy.observations=[]", "bc.shift=0")
NETWORKS = (*toy.SMALL[:4], "policy.features=8", "bc.image_batch=32", "num_envs=3", "report.video=false")
BRIEF = (
    *SEEING,
    *NETWORKS,
    "bc.steps=10",
    "steps=200",
    "eval.episodes=2",
    "eval.validation_episodes=2",
    "demos.episodes=3",
)
OGPO = (*toy.SMALL[4:10], "algo.warmup_updates=400", "encoder.steps_per_update=5")


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pixels") / "clone"
    settings = "bc.steps=250", "bc.learning_rate=5e-3", "steps=0", "eval.episodes=1", "demos.episodes=20"
    assert main(["train", *SEEING, *NETWORKS, *settings, f"out={folder}"]) == 0
    return folder


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pixels") / "teacher"
    settings = (
        "task.expert=toy:quick_expert",
        "bc.steps=200",
        "bc.learning_rate=5e-3",
        "steps=0",
        "eval.episodes=1",
    )
    assert main(["train", *toy.POINT, *toy.SMALL, *settings, f"out={folder}"]) == 0
    return folder


@pytest.mark.parametrize("privileged", [True, False])
def test_ogpo_improves_a_policy_that_sees_only_pixels(cli, clone, privileged):
    tuning = (
        "algo.steps_per_update=4",
        "algo.warmup_steps=400",
        "algo.actor_learning_rate=2e-3",
        "algo.critic_learning_rate=3e-3",
    )
    scoring = "steps=2000", "eval.episodes=30", "eval.validation_episodes=15", "report.video=false"
    cli("train", f"init={clone}", *OGPO, *tuning, *scoring, f"algo.privileged={privileged}", "out=run")
    found = summary("run")
    assert found["final"]["success_rate"] >= max(found["base"]["success_rate"], 0.9)
    assert found["final"]["mean_length"] < 0.8 * found["base"]["mean_length"]
    critic = load_checkpoint(Path("run", CHECKPOINT))["finetuning"]["algorithm"]["critic_learner"]["network"]
    assert critic["weights.0"].shape[1] == (2 if privileged else 8) + 4
    assert embodied.load_policy("run").spec.observations == {}
    cli("eval", "checkpoint=run", "episodes=30", "out=scored")
    assert json.loads(Path("scored/eval.json").read_text())["mean_return"] == found["final"]["mean_return"]


def test_a_student_learns_from_its_teacher_what_its_demonstrations_did_not_show(cli, teacher):
    settings = (
        "bc.steps=1",
        "steps=1200",
        "algo.steps_per_update=4",
        "algo.learning_rate=5e-3",
        "eval.episodes=20",
    )
    cli("train", *BRIEF, "algo=distill", f"algo.teacher={teacher}", *settings, "out=run")
    found = summary("run")
    assert found["base"]["success_rate"] < 0.3
    assert found["last"]["success_rate"] > 0.8
    student, state = (Bundle.load(each).actor for each in ("run", teacher))
    env, seen, known = make_task(Bundle.load("run").task), [], []
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        obs = {name: torch.tensor(value)[None, None] for name, value in observation.items()}
        seen.append(student.image_encoder(obs)[0, 0, :2].tolist())
        known.append(state.encode(obs)[0].tolist())
    assert np.corrcoef(np.ravel(seen), np.ravel(known))[0, 1] > 0.9  # its side loss is the teacher's inputs
    assert not list(Path("run").rglob("*.bin"))


@pytest.mark.parametrize("method", ["ogpo", "distill", "cloning"])
def test_a_run_with_cameras_resumes_bit_for_bit(cli, monkeypatch, teacher, method):
    chosen = ("algo=distill", f"algo.teacher={teacher}", "policy.history=2") if method == "distill" else OGPO
    cli("train", *BRIEF, *chosen, "out=unbroken")
    steps = toy.Point.steps_taken - 150
    monkeypatch.setenv("TOY_SIGNAL", "SIGINT@frame 55" if method == "cloning" else f"SIGINT@{steps}")
    cli("train", *BRIEF, *chosen, "out=run", status=130)
    monkeypatch.delenv("TOY_SIGNAL")
    assert ("finetuning" in load_checkpoint(Path("run", CHECKPOINT))) == (method != "cloning")
    cli("train", "resume=run")
    assert outcome("run") == outcome("unbroken")


def test_one_command_trains_a_teacher_and_its_student_and_resumes_within_the_teacher(cli, monkeypatch):
    settings = *BRIEF, "algo=distill", "algo.teacher_steps=0", "steps=60"
    monkeypatch.setenv("TOY_SIGNAL", "SIGINT@40")
    assert "resume=run\n" in cli("train", *settings, "out=run", status=130).err
    monkeypatch.delenv("TOY_SIGNAL")
    assert not Path("run/teacher/summary.json").exists()
    cli("train", "resume=run")
    teacher, student = (embodied.load_policy(each).spec for each in ("run/teacher", "run"))
    assert (list(teacher.observations), teacher.cameras, student.observations) == (["state"], {}, {})
    assert "What the policy sees" in Path("run/report.html").read_text()


@pytest.mark.parametrize("method", ["residual", "dppo", "dsrl", "sb3_sac"])
def test_other_methods_finetune_on_features(cli, clone, method):
    cli(
        "train",
        f"init={clone}",
        f"algo={method}",
        "steps=60",
        "num_envs=2",
        "demos.episodes=2",
        "eval.episodes=1",
        "eval.validation_episodes=1",
        "report.video=false",
        "out=run",
        *(["algo.warmup_updates=100"] if method in ("residual", "dsrl") else []),
    )
    assert embodied.load_policy("run").spec.cameras == {"scene": Camera(20, 20)}


def test_a_camera_is_drawn_only_when_the_policy_plans(cli, clone):
    cli("eval", f"checkpoint={clone}", "episodes=4", "num_envs=1", "out=scored")
    lengths = [
        episode["length"] for episode in json.loads(Path("scored/eval.json").read_text())["per_episode"]
    ]
    assert toy.Point.frames_drawn == sum(-(-length // 2) for length in lengths)


def assert_acts_alike(ours, theirs):
    env = embodied.make_env("gym/toy:Point-v0", cameras=["scene"], image_size=20)
    observation, _ = env.reset(seed=0)
    ours.reset(0), theirs.reset(0)
    for _ in range(5):
        action = ours(observation)
        np.testing.assert_allclose(theirs(observation), action, atol=1e-3)
        observation = env.step(action).observation


def test_a_pixel_policy_is_served_and_says_what_is_wrong_with_an_image(clone):
    policy = embodied.load_policy(clone)
    with open_server(embodied.load_policy(clone), "127.0.0.1", 0, None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        remote = RemotePolicy(f"ws://127.0.0.1:{server.socket.getsockname()[1]}", timeout=20)
        assert_acts_alike(policy, remote)
        remote.close()
    for image in (np.zeros((20, 20, 3)), np.zeros((30, 20, 3), np.uint8), None):
        policy.reset()
        with pytest.raises(UserError, match=r"uint8 RGB of shape \(20, 20, 3\)"):
            policy({} if image is None else {"scene": image})


def test_a_bundle_holds_its_pretrained_encoder_whose_features_are_computed_once(cli, tmp_path, monkeypatch):
    encoder, seen = str(tiny_dinov2(tmp_path / "encoder")), []
    patches = image_model(encoder).patches
    monkeypatch.setattr(
        image_model(encoder), "patches", lambda images: seen.append(len(images)) or patches(images)
    )
    cli("train", *BRIEF, "steps=0", "bc.steps=30", "policy.history=2", f"policy.encoder={encoder}", "out=run")
    assert sum(seen) == sum(
        len(demo["actions"]) + 1 for demo in load_checkpoint(Path("run", CHECKPOINT))["demos"]
    )
    shutil.rmtree(encoder)
    cli("export", "checkpoint=run", "out=exported")
    assert_acts_alike(embodied.load_policy("run"), ExportedPolicy("exported"))
    shutil.rmtree("run/policy/encoder")
    assert "pretrained encoder" in cli("eval", "checkpoint=run", status=2).err


@pytest.mark.parametrize(
    ("name", "repository"),
    [("dinov2", "facebook/dinov2-small"), ("siglip", "google/siglip-base-patch16-224")],
)
def test_the_real_encoders_keep_where_a_thing_is(name, repository):
    need_model(repository)
    encoder = ImageEncoder(Spec({}, (), cameras={"a": Camera(96, 96)}), PolicyConfig(encoder=name))
    images = torch.full((2, encoder.side, encoder.side, 3), 255, dtype=torch.uint8)
    images[1, 4:24, -24:-4, 1:] = 0
    blank, marked = encoder.frozen_part(images[:, None]).view(2, -1, 16)
    assert (marked - blank).norm(dim=0).argmax() == 3  # the top right of the grid


@pytest.mark.parametrize(("name", "width"), [("resnet18", 128), ("resnet50", 512)])
def test_the_real_resnets_keep_where_a_thing_is(name, width):
    need_model(ALIASES[name])
    encoder = ImageEncoder(Spec({}, (), cameras={"a": Camera(64, 64)}), PolicyConfig(encoder=name))
    images = torch.full((2, 64, 64, 3), 255, dtype=torch.uint8)
    images[1, 13:21, 45:53, 1:] = 0
    blank, marked = encoder.frozen_part(images[:, None]).view(2, 8, 8, width)
    row, column = divmod(int((marked - blank).norm(dim=2).argmax()), 8)
    assert abs(row - 2) <= 1 >= abs(column - 6)


def test_a_resnet_is_kept_in_its_bundle_and_exported(cli, tmp_path):
    encoder = str(tiny_resnet(tmp_path / "encoder"))
    cli(
        "train",
        *BRIEF,
        "steps=0",
        "bc.batch_size=8",
        "policy.image_size=16",
        f"policy.encoder={encoder}",
        "out=run",
    )
    shutil.rmtree(encoder)
    cli("export", "checkpoint=run", "out=exported")
    assert_acts_alike(embodied.load_policy("run"), ExportedPolicy("exported"))


def test_a_dataset_s_cameras_are_cloned_with_no_task(cli):
    cli(
        "demos",
        *toy.POINT,
        "task.cameras=[scene]",
        "task.image_size=32",
        "episodes=3",
        "num_envs=2",
        "out=data",
    )
    arguments = "train", "task=none", "demos.path=data", *NETWORKS, "bc.steps=5"
    assert "task.cameras=[scene]" in cli(*arguments, "out=blind").err
    cli(*arguments, "task.cameras=[scene]", "policy.image_size=16", "out=run")
    assert summary("run")["held_out"]["action_error"] > 0
    assert embodied.load_policy("run")(
        {"state": np.zeros(2), "scene": np.zeros((32, 32, 3), np.uint8)}
    ).shape == (2,)
    assert "scene" in cli(*arguments, "task.cameras=[sceen]", status=2).err


def test_a_franka_policy_with_no_object_state_exports_and_deploys(cli):
    need_opengl()
    task = "task.name=lift", "task.cameras=[scene,wrist]", "task.image_size=16", "task.appearance=0.3"
    cli("train", *task, *NETWORKS, "demos.episodes=1", "bc.steps=2", "steps=0", "eval.episodes=1", "out=run")
    assert not any("object" in key or "goal" in key for key in embodied.load_policy("run").spec.observations)
    cli("export", "checkpoint=run", "out=exported")
    deploy = "deploy", "checkpoint=exported", "episodes=1", "time_limit=4", "confirm=false"
    cli(*deploy, "robot.realtime=false", "robot.deadline=20", "out=deployed")
    assert "wrist" in cli("inspect", "path=deployed/dataset").out
    assert "resize=true" in cli(*deploy, "robot.cameras.wrist.source=sim", status=2).err
    assert (
        "robot.cameras.scene.source"
        in cli(*deploy, "robot=franka", "robot.host=127.0.0.1", "robot.table_height=0", status=2).err
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ((*toy.POINT, "policy.encoder=dinov2"), "need a camera"),
        ((*toy.POINT, "policy.observations=[]"), "would see nothing"),
        ((*SEEING, "policy.observations=[stat]"), "state"),
        ((*SEEING, "policy.encoder=./absent"), "cannot be loaded"),
        ((*toy.POINT, "bc.pose_noise=1", "policy.relative_to=state"), "needs the exact pose"),
        ((*SEEING, "algo.best_of=2"), "algo.privileged=false"),
        ((*SEEING, "algo=sac", "demos.episodes=0"), "need demonstrations"),
        ((*toy.POINT, "algo=distill"), "algo.teacher"),
        ((*SEEING, "policy.crops.scene=[0,0,20,20]"), "from 0 to 1"),
        ((*SEEING, "steps=1e9", "policy.image_size=1024"), "GiB"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(cli, settings, message):
    assert message in cli("train", *settings, "out=run", status=2).err
    assert not Path("run").exists()


def test_without_opengl_cameras_are_refused_with_the_fix(python):
    result = python("-m", "embodied", "train", "task.cameras=[scene]", MUJOCO_GL="disable")
    assert (result.status, "libosmesa6" in result.err) == (2, True)
