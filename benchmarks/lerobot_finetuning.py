"""Train small policies with `lerobot-train`, finetune them here, and score the exports with `lerobot-eval`.

    make lerobot
    .lerobot/bin/python benchmarks/lerobot_finetuning.py lerobot-act lerobot-diffusion-camera

Each policy is trained once, on a dataset that we write, and every seed finetunes that checkpoint by one
`embodied train init=...` with the default method. A record's CPU time is of that command alone.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
import records

import embodied

STATE, ENV_STATE = "observation.state", "observation.environment_state"
SIGNALS = (
    "joint_positions+tool_pose+tool_velocity+target_lead+gripper+object_pose+goal+tool_to_object"
    "+object_to_goal+goal_held"
)
PROPRIOCEPTION = ("tool_velocity", "target_lead", "gripper")  # all that the policy with a camera is told
CAMERA = "task.cameras=[wrist]"
TASK, SEED = "task=franka task.name=peg_insert", 100  # the seed is of the demonstrations and of lerobot-train


class Recipe(NamedTuple):
    """The settings of `embodied demos`, of LeRobot's policy, and of the rest of `lerobot-train`."""

    demos: str
    policy: str
    training: str


POLICIES = {
    "lerobot-act": Recipe(
        "episodes=20 noise=0.15",
        "type=act chunk_size=8 n_action_steps=4 dim_model=64 n_heads=4 dim_feedforward=128 "
        "n_encoder_layers=1 use_vae=false dropout=0 optimizer_lr=2e-3",
        "steps=1500 batch_size=64",
    ),
    "lerobot-diffusion-camera": Recipe(
        f"episodes=30 noise=0.3 {CAMERA}",
        "type=diffusion n_obs_steps=1 horizon=8 n_action_steps=4 down_dims=[32,64] kernel_size=3 "
        "diffusion_step_embed_dim=32 noise_scheduler_type=DDIM num_inference_steps=2 prediction_type=sample "
        "optimizer_lr=1e-3 scheduler_warmup_steps=50 drop_n_last_frames=0",
        "steps=800 batch_size=32",
    ),
}
EXPERIMENTS = {
    name: f"init={{out}}/{name}/policy steps=100_000 "
    + (CAMERA if CAMERA in recipe.demos else f"adapter.keys.environment_state={SIGNALS}")
    for name, recipe in POLICIES.items()
}


def run(module: str, *arguments: str) -> None:
    """Run a command of ours or LeRobot's, on one thread."""
    command = [sys.executable, "-m", module, *arguments]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=sys.stderr, check=True)


def copy_state(dataset: Path) -> None:
    """Repeat the state as `environment_state`, since LeRobot's policies need that or a camera."""
    for path in dataset.glob("data/*/*.parquet"):
        table = pq.read_table(path)
        pq.write_table(table.append_column(ENV_STATE, table[STATE]), path)
    for name in ("info.json", "stats.json"):
        fields = json.loads((dataset / "meta" / name).read_text())
        features = fields.get("features", fields)
        features[ENV_STATE] = features[STATE]
        (dataset / "meta" / name).write_text(json.dumps(fields))


def drop_poses(source: Path, destination: Path) -> None:
    """Copy a dataset, with only `PROPRIOCEPTION` in its state."""
    dataset = embodied.load_dataset(source)
    spec = replace(dataset.spec, observations={key: dataset.spec.observations[key] for key in PROPRIOCEPTION})
    embodied.save_dataset(replace(dataset, spec=spec), destination)


def prepare(name: str, seed: int, out: Path) -> None:
    """Record the demonstrations and train LeRobot's policy on them, unless another seed has."""
    recipe, dataset, policy = POLICIES[name], out / name / "demos", out / name / "policy"
    if not dataset.exists():
        record = ("embodied", "demos", *TASK.split(), *recipe.demos.split(), f"seed={SEED}")
        if CAMERA in recipe.demos:
            with tempfile.TemporaryDirectory() as scratch:
                run(*record, f"out={scratch}/whole")
                drop_poses(Path(scratch, "whole"), dataset)
        else:
            run(*record, f"out={dataset}")
            copy_state(dataset)
    if not policy.exists():
        settings = f"{recipe.policy} device=cpu push_to_hub=false pretrained_backbone_weights=null"
        run(
            "lerobot.scripts.lerobot_train",
            *(f"--policy.{each}" for each in settings.split()),
            *(f"--{each}" for each in recipe.training.split()),
            *("--dataset.repo_id=benchmarks/peg", f"--dataset.root={dataset}"),
            *("--dataset.video_backend=pyav", "--num_workers=0", "--trackio.enable=false"),
            *(f"--seed={SEED}", f"--output_dir={policy}"),
        )


def examine(name: str, seed: int, folder: Path) -> records.Record:
    """Export the shipped policy, and let LeRobot score it on the starts of our test, with its own noise."""
    export, scored = folder.with_name(f"export-{seed}"), folder.with_name(f"lerobot-eval-{seed}")
    if not export.exists():
        run("embodied", "export", f"checkpoint={folder}", "format=lerobot", f"out={export}")
    run(
        "lerobot.scripts.lerobot_eval",
        *(f"--policy.path={export}", "--env.type=embodied", f"--env.path={export}", "--seed=0"),
        *("--eval.n_episodes=200", "--eval.batch_size=2", "--eval.use_async_envs=false"),
        f"--output_dir={scored}",
    )
    overall = json.loads((scored / "eval_info.json").read_text())["overall"]
    return {"lerobot_train": POLICIES[name]._asdict(), "lerobot_eval_success": overall["pc_success"] / 100}


if __name__ == "__main__":
    measured = records.measure(
        EXPERIMENTS, records.parser(__doc__, EXPERIMENTS).parse_args(), prepare, examine
    )
    print(records.table(measured))
    for name, record in measured:
        print(
            f"{name}, seed {record['summary']['seed']}: {record['lerobot_eval_success']:.1%} in lerobot-eval"
        )
