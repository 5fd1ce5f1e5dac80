import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

import desk
import embodied
import runs
from embodied.experiment.compose import compose
from embodied.experiment.config import TrainConfig
from embodied.rollout.observer import Observer
from embodied.runs.checkpoint import load_checkpoint
from embodied.runs.folder import CHECKPOINT
from embodied_core.adapter_config import AdapterConfig
from embodied_core.task_config import TaskConfig
from embodied_envs.registry import make_task
from embodied_envs.rollout import Rollout
from embodied_policies import Policy
from embodied_policies.adapters.loading import outside_checkpoint
from embodied_policies.bundle import Bundle
from lerobot_checkpoints import BLIND_KEYS

SEEING = TaskConfig("gym", "desk:Desk-v0", cameras=("front",))
SMALL_OGPO = ("algo.states=2", "algo.bc_batch=4", "algo.advantage=mean", "algo.pg_by_evidence=false")


def trained(saved, cli, kind, *settings, out="run"):
    return cli("train", f"init={saved(kind)}", *desk.SEEING, *desk.BRIEF, *settings, f"out={out}")


def moved(run, part, prefix):
    """The names of the weights that finetuning changed."""
    before = safetensors.torch.load_file(run / "base/weights.safetensors")
    state = load_checkpoint(run / CHECKPOINT)["finetuning"]["algorithm"][part]["network"]
    assert all(name.startswith((prefix, "normalizer.")) for name in state)
    return [name for name, value in state.items() if not torch.equal(value, before[name])]


@pytest.mark.parametrize("kind", ["act", "diffusion", "smolvla"])
def test_what_replay_caches_gives_the_plan_that_the_images_do(saved, kind):
    actor = Bundle.load(saved(kind), task=SEEING).actor
    observer, task, policy = Observer.of(actor), make_task(SEEING), Policy(actor)
    rollout, states = Rollout(task, 0, observer.look), [policy.flatten(task.sight())]
    for _ in range(actor.chunk):
        Rollout.advance([rollout], [np.array([1.0, -2.0])])
        states.append(policy.flatten(task.sight()))
    noise = torch.randn(actor.noise_shape(1), generator=torch.Generator().manual_seed(0))
    cached = observer.batch([rollout], torch.device("cpu"))
    assert "front" not in cached
    raw = policy.batch_of(np.concatenate(states[-actor.config.history :]))
    torch.testing.assert_close(actor.plan(cached, noise), actor.plan(raw, noise), atol=1e-4, rtol=0)


def test_act_is_a_frozen_base_for_a_residual_and_brings_its_demonstrations(saved, cli, dataset, tmp_path):
    said = trained(saved, cli, "act", *desk.FEW_UPDATES)
    assert f"Using the demonstrations that the policy came from: {dataset}" in said.out + said.err
    run = embodied.load_run(tmp_path / "run")
    assert run.summary["algo"] == "residual"
    assert any("actor_loss" in row for row in run.metrics)
    theirs = next(saved("act").glob("checkpoints/last/*/model.safetensors"))
    assert (tmp_path / "run/policy/lerobot/model.safetensors").read_bytes() == theirs.read_bytes()
    assert "Choose from: residual, resip" in cli("train", "init=run/base", "algo=dsrl", status=2).err
    assert "own architecture" in cli("train", "init=run/base", "policy.chunk=2", status=2).err


@pytest.mark.parametrize(("own", "ours"), [(1e-4, 1e-5), (2e-3, 2e-4)])
def test_a_diffusion_policy_is_finetuned_at_a_share_of_its_own_learning_rate(saved, tmp_path, own, ours):
    shutil.copytree(outside_checkpoint(str(saved("diffusion"))).folder, tmp_path / "copy")
    path = tmp_path / "copy/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"optimizer_lr": own}))
    config = compose("train", TrainConfig, {"init": str(path.parent)})
    assert config.algo.actor_learning_rate == pytest.approx(ours)


def test_resip_corrects_a_diffusion_policy_with_no_camera(saved, cli, tmp_path):
    keys = [f"adapter.keys.{key}={name}" for key, name in BLIND_KEYS.items()]
    settings = (
        "adapter.control_hz=10",
        "algo=resip",
        "algo.rollout_steps=6",
        "algo.warmup_steps=0",
        "logger.every=1",
        "out=run",
    )
    cli("train", f"init={saved('blind-ddpm')}", *desk.BLIND, *keys, *desk.BRIEF, *settings)
    assert any("pg_loss" in row for row in embodied.load_run(tmp_path / "run").metrics)


def test_ogpo_changes_the_u_net_alone(saved, cli, tmp_path):
    rounds = ("algo.warmup_steps=12", "algo.warmup_updates=1", "algo.steps_per_update=3")  # of four updates
    trained(saved, cli, "diffusion", *rounds, *SMALL_OGPO)
    assert json.loads((tmp_path / "run/summary.json").read_text())["algo"] == "ogpo"
    assert len(moved(tmp_path / "run", "actor_learner", "sampler.network.unet.")) > 50


def test_smolvla_is_steered_by_default(saved, cli, tmp_path):
    trained(saved, cli, "smolvla", *desk.FEW_UPDATES)
    run = embodied.load_run(tmp_path / "run")
    assert run.summary["algo"] == "dsrl"
    assert any(row.get("actor_gradient_norm", 0) > 0 and "distillation_loss" in row for row in run.metrics)


def test_ogpo_changes_smolvla_s_lora_weights_alone_and_resumes_bit_for_bit(saved, cli, tmp_path, monkeypatch):
    settings = (*desk.FEW_UPDATES, "algo=ogpo", *SMALL_OGPO)
    trained(saved, cli, "smolvla", *settings)
    assert moved(tmp_path / "run", "actor_learner", "sampler.velocity.lora.")

    monkeypatch.setenv("TOY_SIGNAL", "SIGINT@70")
    cli("train", f"init={saved('smolvla')}", *desk.SEEING, *desk.BRIEF, *settings, "out=stopped", status=130)
    monkeypatch.delenv("TOY_SIGNAL")
    assert load_checkpoint(tmp_path / "stopped" / CHECKPOINT)["finetuning"]["algorithm"]["updates"] > 1
    cli("train", "resume=stopped")
    assert runs.outcome(tmp_path / "stopped") == runs.outcome(tmp_path / "run")


@pytest.mark.parametrize("kind", ["blind-ddpm", "blind-ddim-sample"])
def test_a_chain_is_rescored_to_its_own_means_and_cloning_has_lerobot_s_loss(saved, kind, monkeypatch):
    task = TaskConfig("gym", "desk:Desk-v0", kwargs={"camera": False})
    actor = Bundle.load(saved(kind), AdapterConfig(BLIND_KEYS, control_hz=10), task).actor
    torch.manual_seed(0)
    obs = {name: torch.randn(3, 2, 2) for name in ("joints", "offset")}
    condition, noise = actor.encode_for_planning(obs), torch.randn(5, 3, 8, 2)
    chain = actor.sampler.sample(noise[0], noise[1:], condition, 0.2)
    torch.testing.assert_close(
        actor.sampler.rescore(chain, condition, 0.2).means, chain.means, atol=1e-4, rtol=0
    )

    actions, timesteps = torch.rand(3, 8, 2), torch.tensor([0, 7, 19])
    ours = actor.cloning_loss(condition, actions, torch.ones(3, 8), noise[0], (timesteps + 0.5) / 20)
    monkeypatch.setattr(torch, "randn", lambda *_, **__: noise[0])
    monkeypatch.setattr(torch, "randint", lambda *_, **__: timesteps)
    batch = {
        "action": torch.cat([actions[:, :1], actions[:, :-1]], 1),
        "action_is_pad": torch.zeros(3, 8).bool(),
    }
    theirs = actor.model.policy.diffusion.compute_loss(batch | actor._batch(obs))
    assert float(ours) == pytest.approx(float(theirs), rel=1e-5)
