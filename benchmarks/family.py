"""Run whatever of the finetuning family's benchmarks has no record yet, and compare the methods.

    python benchmarks/family.py --jobs 2 --report reports/family    # on an idle machine: it measures time
    python benchmarks/family.py rlpd-lift iql-mixed

Each seed is cloned once, and every method starts from that bundle, with the same demonstrations and starts.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import records

from embodied.datasets.dataset import Dataset
from embodied.datasets.demos import NoisyExpert
from embodied.datasets.formats.lerobot.writer import write_dataset
from embodied.utils.starts import Starts
from embodied_core.task_config import TaskConfig
from embodied_envs.registry import open_tasks
from embodied_envs.rollout import run_episodes

TASKS = {"franka": "", "metaworld": "task=metaworld"}
OFF_POLICY = dict.fromkeys(TASKS, "steps=40_000 eval.every=10_000")
ON_POLICY = {  # about the same wall time on each
    "franka": "steps=200_000 eval.every=50_000 num_envs=16",
    "metaworld": "steps=100_000 eval.every=50_000 num_envs=16",
}
METHODS = {
    **dict.fromkeys(("ogpo", "residual", "expo", "dsrl", "rlpd"), OFF_POLICY),
    "iql": dict.fromkeys(TASKS, "steps=0"),
    **dict.fromkeys(("dppo", "resip"), ON_POLICY),
}
COMPARED = {
    (
        method,
        f"{method}-{task}",
    ): f"init={{out}}/clone-{task}/{{seed}} algo={method} {budget} {TASKS[task]}".strip()
    for method, budgets in METHODS.items()
    for task, budget in budgets.items()
}
CLASSIC = {
    "pendulum": "Pendulum-v1 steps=8000 eval.every=2000",
    "double-pendulum": "InvertedDoublePendulum-v5 steps=12_000 eval.every=4000",
}
SACS = {
    "sac": "algo.critic.width=64 algo.critic_batch=128 algo.critic_learning_rate=1e-3 "
    "algo.actor_learning_rate=1e-3 algo.temperature_learning_rate=1e-3",
    "sb3_sac": "algo.batch_size=128 algo.learning_rate=1e-3",
}
EXPERIMENTS = {name: settings for (_, name), settings in COMPARED.items()} | {
    "no-policy-gradient": f"{COMPARED['ogpo', 'ogpo-franka']} algo.pg_weight=0",
    "diffusion": f"policy=diffusion {OFF_POLICY['franka']}",
    "rlpd-lift": "task.name=lift algo=rlpd steps=40_000 eval.every=10_000",
    "iql-mixed": "algo=iql demos.path={out}/mixed-{seed}",
    **{
        f"{algo}-{name}": f"task=gym task.name={env} algo={algo} algo.widths=[64,64] {settings} num_envs=1 "
        "eval.validation_episodes=10"
        for algo, settings in SACS.items()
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


def make_clone(settings: str, seed: int, out: Path) -> None:
    """The one that those settings start from, if any."""
    for task, words in TASKS.items():
        if f"/clone-{task}/" in settings:
            records.clone(words, seed, out / f"clone-{task}")


def prepare(name: str, seed: int, out: Path) -> None:
    if name == "iql-mixed" and not (out / f"mixed-{seed}").exists():
        write_mixed(out / f"mixed-{seed}", seed)
    make_clone(EXPERIMENTS[name], seed, out)


def comparison(task: str) -> str:
    """Return a table of each recorded method's own score on a task, beside that of what its run shipped."""

    def rates(summaries: list[records.Record], policy: str) -> list[float]:
        return [summary[policy]["success_rate"] for summary in summaries]

    def cells(scores: list[float]) -> list[str]:
        return [", ".join(f"{score:.1%}" for score in scores), f"{fmean(scores):.1%}"]

    def overloads(summaries: list[records.Record], policy: str) -> list[str]:
        if not has_limit:
            return []
        return [f"{fmean(summary['gentleness'][policy]['overload_rate'] for summary in summaries):.1%}"]

    runs = {}
    for method in METHODS:
        if recorded := records.read(f"{method}-{task}"):
            runs[method] = [record["summary"] for record in recorded.values()]
    if not runs:
        return f"No method has a record on {task}."
    first = next(iter(runs.values()))
    rows = [[f"Success, {first[0]['task']}", "Env steps", "Last", "Mean", "Shipped", "Mean", "Minutes"]]
    if has_limit := first[0]["gentleness"]["limit"] is not None:
        rows[0].append("Over the limit")
    for method in sorted(runs, key=lambda method: -fmean(rates(runs[method], "last"))):
        summaries = runs[method]
        scores = cells(rates(summaries, "last")) + cells(rates(summaries, "final"))
        minutes = fmean(summary["wall_seconds"] for summary in summaries) / 60
        rows.append([f"`{method}`", f"{summaries[0]['env_steps']:,}", *scores, f"{minutes:.1f}"])
        rows[-1] += overloads(summaries, "final")
    rows.append(["The clone", "", *cells(rates(first, "base")), "", "", "", *overloads(first, "base")])
    return records.markdown(rows)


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
    print(records.table(records.measure(EXPERIMENTS, args, prepare)))
    for task in TASKS:
        print(f"\n{comparison(task)}")
    if args.report:
        report(args.report)
