"""Run whatever of the finetuning family's benchmarks has no record yet, and compare the methods.

    python benchmarks/family.py --jobs 2 --report reports/family    # on an idle machine: it measures time
    python benchmarks/family.py rlpd-lift iql-mixed

A seed fixes the demonstrations, the clone and the test starts, whichever method follows.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import records

from embodied.data.dataset import Dataset
from embodied.data.demos import NoisyExpert
from embodied.data.lerobot_writer import write_dataset
from embodied.starts import Starts
from embodied_envs.registry import TaskConfig, open_tasks
from embodied_envs.rollout import run_episodes

TASKS = {"franka": "", "metaworld": "task=metaworld"}
METHODS = {
    "ogpo": "",
    "residual": "",
    "expo": "",
    "dsrl": "",
    "rlpd": "",
    "iql": "",
    "dppo": "steps=300_000 eval.every=60_000",
    "resip": "steps=300_000 eval.every=60_000",
    "sb3_ppo": "steps=300_000 eval.every=60_000",
    "sb3_sac": "steps=25_000 eval.every=5000",
    "sb3_td3": "steps=25_000 eval.every=5000",
}
COMPARED = {
    (method, f"{method}-{task}"): f"{of_task} algo={method} {of_method}".strip()
    for method, of_method in METHODS.items()
    for task, of_task in TASKS.items()
}
CLASSIC = {
    "pendulum": "Pendulum-v1 steps=10_000",
    "double-pendulum": "InvertedDoublePendulum-v5 steps=15_000",
}
EXPERIMENTS = {name: settings for (_, name), settings in COMPARED.items()} | {
    "rlpd-lift": "task.name=lift algo=rlpd",
    "iql-mixed": "algo=iql demos.path={out}/mixed-{seed}",
    **{
        f"{algo}-{name}": f"task=gym task.name={env} algo={algo} num_envs=1 eval.every=5000 "
        "eval.validation_episodes=10"
        for algo in ("sac", "sb3_sac")
        for name, env in CLASSIC.items()
    },
}
MIXED = {0.2: 20, 0.6: 60, 1.0: 120}  # the expert's noise, and its attempts, all of which are kept


def write_mixed(folder: Path, seed: int) -> None:
    episodes = []
    with open_tasks(TaskConfig("franka", "peg_insert"), 8) as tasks:
        for noise, count in MIXED.items():
            seeds = Starts.DEMOS.seeds(seed, count, len(episodes))
            episodes += run_episodes(tasks, lambda s, noise=noise: NoisyExpert(tasks[0], noise, s), seeds)
    write_dataset(Dataset(tasks[0].task_spec, episodes, tasks[0].instruction), folder)


def report(out: Path) -> None:
    """`embodied report`, on as much of each run as its record holds."""
    with tempfile.TemporaryDirectory() as scratch:
        for method, name in COMPARED:
            for seed, record in records.read(name).items():
                (folder := Path(scratch, method, name, str(seed))).mkdir(parents=True)
                rows = [json.dumps(row | {"stage": "validation"}) for row in record["curve"]]
                (folder / "summary.json").write_text(json.dumps(record["summary"]))
                (folder / "metrics.jsonl").write_text("\n".join(rows))
                (folder / "config.yaml").write_text(f"seed: {seed}\n")
        methods = ",".join(method for method in METHODS if Path(scratch, method).exists())
        settings = f"runs=[{methods}]", f"labels=[{methods}]", f"out={out.absolute()}"
        subprocess.run([sys.executable, "-m", "embodied", "report", *settings], cwd=scratch, check=True)


if __name__ == "__main__":
    parser = records.parser(__doc__, EXPERIMENTS)
    parser.add_argument("--report", type=Path, help="a new folder for the comparison")
    args = parser.parse_args()
    for seed in args.seeds if "iql-mixed" in args.names else ():
        if not (args.out / f"mixed-{seed}").exists():
            write_mixed(args.out / f"mixed-{seed}", seed)
    print(records.table(records.measure(EXPERIMENTS, args)))
    if args.report:
        report(args.report)
