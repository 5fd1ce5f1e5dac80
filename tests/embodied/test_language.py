"""One policy for several tasks, told in words."""

import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import compass
import embodied
import toy
from embodied.buffers.batch import Trajectory
from embodied.buffers.replay import Layout, ReplayBuffer
from embodied.buffers.task_mixer import TaskMixer
from embodied.datasets.read import read_dataset
from embodied.experiment.compose import compose
from embodied.experiment.config import TrainConfig
from embodied.rollout.task_curriculum import TaskCurriculum
from embodied.utils.seeding import Random
from embodied_core.errors import UserError
from embodied_core.language import Language
from embodied_core.task_config import TaskConfig
from embodied_envs.members import members_of
from embodied_policies.encoders.sentences import sentence_encoder
from embodied_robot import ExportedPolicy
from embodied_robot.serving.client import RemotePolicy
from embodied_robot.serving.server import open_server, reply
from models import need_model, tiny_bert
from runs import outcome

WAYS = {"east": [1.5, 0], "west": [-1.5, 0], "north": [0, 1.5]}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny_bert(tmp_path_factory.mktemp("bert"), compass.WORDS)


@pytest.fixture(scope="module")
def train(encoder):
    def run(out, *layers, callbacks=()):
        settings = compass.TASK | compass.SMALL | {"policy.language": str(encoder), "steps": 0}
        for layer in layers:
            settings |= layer
        return embodied.train(settings.pop("task"), out=out, overrides=settings, callbacks=callbacks)

    return run


@pytest.fixture(scope="module")
def told(train, tmp_path_factory):
    """A run on all three goals. Tests must not change it."""
    return train(tmp_path_factory.mktemp("told") / "run", compass.FINETUNE).path


def heading(policy, instruction=None):
    policy.reset(seed=0, instruction=instruction)
    action = policy(np.zeros(2))
    return min(WAYS, key=lambda way: np.linalg.norm(action - WAYS[way]))


def test_a_policy_does_what_it_is_told_even_in_words_that_it_has_not_seen(told):
    policy = embodied.load_policy(told)
    for way in WAYS:
        assert heading(policy, f"Go {way}") == heading(policy, f"now walk {way}") == way


def test_a_new_instruction_takes_effect_in_the_middle_of_a_chunk(told):
    policy = embodied.load_policy(told)
    assert heading(policy, "go east") == "east"
    policy.instruct("go west")
    assert policy(np.zeros(2))[0] < -0.5


def test_it_needs_an_instruction_and_doubts_a_strange_one(told):
    policy = embodied.load_policy(told)
    with pytest.raises(UserError, match="knows 3 tasks, and was told none"):
        policy(np.zeros(2))
    with pytest.warns(UserWarning, match="far from all that the policy was trained on"):
        policy.reset(instruction="make me a sandwich")
    with pytest.raises(UserError, match="may have 64 tokens"):
        policy.reset(instruction="go " * 65)


def test_a_policy_with_no_language_says_that_it_ignores_words(cli, finished_run):
    with pytest.warns(UserWarning, match="not trained on instructions"):
        embodied.load_policy(finished_run).reset(instruction="Do not move.")
    said = cli("eval", f"checkpoint={finished_run}", "episodes=1", "task.instruction=Do not move.").err
    assert "not trained on instructions" in said


def test_every_task_is_scored_and_the_worst_comes_first(cli, told):
    summary = embodied.load_run(told).summary
    assert {name: own["episodes"] for name, own in summary["per_task"].items()} == dict.fromkeys(WAYS, 4)
    assert summary["final"]["success_rate"] >= 0.9
    assert "the worst first" in (told / "report.html").read_text()
    trusted = [f"{key}={compass.TASK[key]}" for key in ("task.name", "task.success", "task.expert")]
    printed = cli(
        "eval", f"checkpoint={told}", *trusted, "episodes=2", "task.instruction=go north", "out=e"
    ).out
    scores = json.loads(Path("e/eval.json").read_text())["per_task"]
    assert [(name, own["success_rate"]) for name, own in scores.items()] == [
        ("east", 0),
        ("west", 0),
        ("north", 1),
    ]
    assert printed.index("east") < printed.index("north")


def test_a_run_of_several_tasks_resumes_bit_for_bit(train, told, tmp_path):
    class Interrupt(embodied.Callback):
        def on_episode(self, step, episode):
            if step > 130:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "run", compass.FINETUNE, callbacks=[Interrupt()])
    embodied.resume(tmp_path / "run")
    assert outcome(tmp_path / "run") == outcome(told)


@pytest.mark.slow
def test_a_bundle_and_its_export_read_a_new_sentence_with_their_own_files(train, encoder, tmp_path):
    own = shutil.copytree(encoder, tmp_path / "encoder")
    train(tmp_path / "run", {"policy.language": str(own)})
    shutil.rmtree(own)
    exported = ExportedPolicy(embodied.export(tmp_path / "run", tmp_path / "onnx"))
    for policy in (embodied.load_policy(tmp_path / "run"), exported):
        assert [heading(policy, f"now walk {way}") for way in WAYS] == list(WAYS)


def test_a_server_follows_the_prompt(told):
    policy = embodied.load_policy(told)
    assert reply(policy, {"state": np.zeros(2), "prompt": b"go west"})["actions"][0, 0] < -0.5
    assert reply(policy, {"state": np.zeros(2)})["actions"][0, 0] < -0.5
    assert "far from all" in reply(policy, {"state": np.zeros(2), "prompt": "sing"})["warning"]
    with open_server(policy, "127.0.0.1", 0, None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        remote = RemotePolicy(f"ws://127.0.0.1:{server.socket.getsockname()[1]}", timeout=20)
        assert [heading(remote, f"now walk {way}") for way in WAYS] == list(WAYS)
        remote.close()


def test_a_task_is_added_and_the_others_are_kept(train, tmp_path):
    train(tmp_path / "two", {"task.only": ["east", "west"]})
    added = train(tmp_path / "three", {"init": str(tmp_path / "two"), "task.only": []})
    assert [heading(added.policy, f"go {way}") for way in WAYS] == list(WAYS)


def test_leaving_out_a_task_that_a_policy_knows_is_warned_of(train, told, tmp_path, capsys):
    train(tmp_path / "run", compass.FINETUNE, {"init": str(told), "task.only": ["east"], "steps": 9})
    assert "also knows north, west" in capsys.readouterr().err


def test_policies_of_one_task_each_are_distilled_into_one(train, tmp_path):
    for way in WAYS:
        train(tmp_path / way, {"task.only": [way], "task.wordings": [], "policy.language": "auto"})
    teachers = [str(tmp_path / way) for way in WAYS]
    distil = {"algo": "distill", "algo.teacher": teachers, "steps": 240, "algo.teacher_share": 0.0}
    student = train(tmp_path / "student", distil)
    assert student.summary["last"]["success_rate"] >= 0.9
    with pytest.raises(UserError, match=r"No policy in algo.teacher was trained on north"):
        train(tmp_path / "lacking", distil, {"algo.teacher": teachers[:2]})
    with pytest.raises(UserError, match=r"not trained on instructions.*algo=distill"):
        train(tmp_path / "deaf", {"init": teachers[0], "task.only": [], "policy.language": "auto"})


def mixed_npz(path, texts):
    actions = np.repeat([WAYS[way] for way in WAYS for _ in range(3)], 6, axis=0)
    states = (0.05 * actions.reshape(9, 6, 2).cumsum(1) - 0.05 * actions[::6, None]).reshape(-1, 2)
    np.savez(path, state=states, action=actions, episode_ends=np.arange(6, 55, 6), instruction=texts)
    return path


SENTENCES = np.repeat([f"Walk {way}." for way in WAYS], 3)


@pytest.mark.parametrize("texts", [SENTENCES, SENTENCES.repeat(6), SENTENCES.astype("S")])
def test_instructions_survive_reading_and_converting(cli, texts):
    cli("convert", f"path={mixed_npz('mixed.npz', texts)}", "control_hz=10", "out=converted")
    assert [each.instruction for each in read_dataset("converted").episodes] == SENTENCES.tolist()
    assert "Walk east. (3)" in cli("inspect", "path=converted").out


def test_a_dataset_of_several_instructions_teaches_them_with_no_simulator(encoder, tmp_path):
    settings = {key: compass.SMALL[key] for key in ("policy", "bc")} | {"policy.language": str(encoder)}
    demos = mixed_npz(tmp_path / "mixed.npz", SENTENCES)
    policy = embodied.train("none", demos=demos, out=tmp_path / "run", overrides=settings).policy
    assert np.isfinite(policy(np.zeros(2))).all()  # as a program that gives no instruction expects
    assert [heading(policy, f"walk {way}") for way in WAYS] == list(WAYS)


def test_a_dataset_s_episodes_are_matched_to_tasks_by_their_words(train, tmp_path):
    def read(name, texts):
        return {"demos.path": str(mixed_npz(tmp_path / name, texts)), "demos.episodes": None}

    assert heading(train(tmp_path / "run", read("a.npz", SENTENCES)).policy, "go north") == "north"
    with pytest.raises(UserError, match=r'Episode 0 .* "Fly.", so its task is not known'):
        train(tmp_path / "unknown", read("b.npz", ["Fly.", *SENTENCES[1:]]))
    with pytest.raises(UserError, match="has no episode of north, west"):
        train(tmp_path / "lacking", read("c.npz", ["east"]))


def test_a_task_that_rarely_succeeds_keeps_its_share_of_what_is_cloned():
    layout = Layout(toy.spec())
    demos = [toy.episode(4, first, task=task) for first, task in ((0, "easy"), (10, "hard"))]
    mixer = TaskMixer(ReplayBuffer(layout, 2000), ReplayBuffer.of(layout, demos), 0.9, 20, demos)
    mixer.add(Trajectory(toy.episode(4, 200, task="hard", success=True)))
    for _ in range(99):
        mixer.add(Trajectory(toy.episode(4, 100, task="easy", success=True)))
    states = mixer.sample_successes(4000, Random(0, "test"), 1).obs["state"].ravel()
    shares = torch.bincount(torch.bucketize(states, torch.tensor([9, 99, 199]))) / 4000
    np.testing.assert_allclose(shares, [0.005, 0.25, 0.495, 0.25], atol=0.025)


def test_a_dataset_s_weight_holds_within_each_task():
    layout, parts = Layout(toy.spec()), ((0, "a", 3), (10, "a", 1), (20, "b", 1))
    demos = [toy.episode(4, first, task=task, weight=weight) for first, task, weight in parts]
    mixer = TaskMixer(ReplayBuffer(layout, 10), ReplayBuffer.of(layout, demos), 0.9, 20, demos)
    states = mixer.sample_successes(4000, Random(0, "test"), 1).obs["state"].ravel()
    shares = torch.bincount(torch.bucketize(states, torch.tensor([9, 19]))) / 4000
    np.testing.assert_allclose(shares, [0.375, 0.125, 0.5], atol=0.025)


def test_practice_goes_to_the_tasks_that_are_not_yet_learned():
    curriculum = TaskCurriculum([], 0.0, {"done": 1.0, "half": 0.5, "never": 0.0}, 0, 1, print)
    drawn = [curriculum.task(index) for index in range(600)]
    shares = [drawn.count(task) / 600 for task in ("done", "half", "never")]
    np.testing.assert_allclose(shares, [0.08, 0.43, 0.49], atol=0.05)


def test_a_policy_that_knows_its_tasks_is_pushed_only_as_hard_as_it_fails(told):
    assert compose("train", TrainConfig, {"init": str(told)}).algo.pg_by_failure
    assert not compose("train", TrainConfig, compass.TASK).algo.pg_by_failure


def test_a_list_or_a_set_of_tasks_gets_a_longer_run():
    listed = compose("train", TrainConfig, {"task": "metaworld", "task.name": ["push", "reach"]})
    assert (list(members_of(listed.task)), listed.steps) == (["push", "reach"], 50_000)
    ten = compose("train", TrainConfig, {"task": "metaworld", "task.name": "MT10", "steps": 7})
    assert (len(members_of(ten.task)), ten.steps, ten.eval.episodes) == (10, 7, 50)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"goals": {"a": {"x": "1"}}, "instruction": "go {y}"}, "goals.a has no 'y'"),
        ({"goals": {"a": {"x": "1"}}}, "no text of the task has the blank {x}"),
        ({"goals": {"east": {}}, "only": ("eats",)}, "eats.*east"),
    ],
)
def test_mistakes_in_goals_are_named(settings, reason):
    with pytest.raises(UserError, match=reason):
        members_of(TaskConfig("gym", "Any-v0", **settings))


def test_tasks_whose_specs_differ_are_refused_with_the_field(cli):
    assert "goal" in cli("train", "task=franka", "task.name=[lift,pick_place]", status=2).err


def test_two_tasks_may_not_share_a_sentence(encoder):
    with pytest.raises(UserError, match=r'a and b are both told as "GO  east."'):
        Language.fit({"a": ["go east"], "b": ["GO  east."]}, sentence_encoder(str(encoder)), 4)


@pytest.mark.slow
def test_minilm_tells_red_on_blue_from_blue_on_red():
    need_model("sentence-transformers/all-MiniLM-L6-v2")
    cubes = embodied.make_env(Path(__file__).parents[2] / "examples/scenes/cubes.yaml")
    language = Language.fit(cubes.wordings, sentence_encoder("minilm"), 16)
    for goal in cubes.members:
        top, base = goal.split("_on_")
        assert language.reading(f"Put the {top} block on the {base} block.") == (goal, None)
        for words in ("Can you stack {} onto {}?", "The {} box should end up on the {} box."):
            assert language.reading(words.format(top, base)).task == goal
    assert "far from all" in language.reading("Do not move.").doubt


@pytest.mark.slow
def test_tinyvla_clones_from_siglip_s_features_of_pictures_and_words(tmp_path):
    need_model("google/siglip-base-patch16-224")
    settings = {"policy": "tinyvla", "task.cameras": ["scene"], "policy.image_size": 32, "demos.episodes": 2}
    settings |= compass.TASK | {"task.wordings": [], "steps": 0, "report.video": False, "bc.steps": 150}
    settings |= {"eval.episodes": 3, "eval.validation_episodes": 1, "bc.tau": 0.1, "bc.batch_size": 32}
    run = embodied.train(settings.pop("task"), out=tmp_path / "run", overrides=settings)
    assert run.summary["final"]["success_rate"] > 0.8
    assert run.policy.understand("Now go west, please.").task == "west"
