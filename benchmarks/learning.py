"""Run the learning benchmarks of docs/benchmarks.md, and print their tables.

    python benchmarks/learning.py default peg-insert-side       # these two, on seeds 0, 1 and 2
    python benchmarks/learning.py --data ~/data --jobs 2        # all of them

Each run is one `embodied train` in its own process, on one thread. A finished run is only read, and a stopped
one is resumed. `--data` is a folder with pusht_human/ and adroit_door_human/. POSIX only.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

METAWORLD = "task=metaworld task.name="
PUSH_T = "task=pusht demos.path={data}/pusht_human"
EXPERIMENTS = {
    "default": "",
    "peg-insert-side": f"{METAWORLD}peg-insert-side",
    "pick-place": f"{METAWORLD}pick-place",
    "assembly": f"{METAWORLD}assembly steps=150_000",
    "no-policy-gradient": f"{METAWORLD}peg-insert-side algo.pg_weight=0",
    "diffusion": f"{METAWORLD}peg-insert-side policy=diffusion steps=80_000",
    "reacher": "task=gym task.name=Reacher-v5 task.expert=poor_experts:reacher steps=30_000",
    "adroit-door": "task=adroit demos.path={data}/adroit_door_human",
    "pusht-diffusion": f"{PUSH_T} policy=diffusion steps=0",
    "pusht": PUSH_T,
    "varied-lift": "task.name=lift task.kwargs.dynamics=0.3 task.kwargs.latency=0.05 steps=50_000",
}


def train(name: str, seed: int, data: Path, folder: Path) -> None:
    if (folder / "summary.json").exists():
        return
    settings = [word.format(data=data) for word in EXPERIMENTS[name].split()]
    settings += [f"seed={seed}", f"report.video={name == 'default'}", f"out={folder}"]
    if (folder / "config.yaml").exists():
        settings = [f"resume={folder}"]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".log").open("a") as log:
        child = subprocess.Popen(
            [sys.executable, "-m", "embodied", "train", *settings],
            cwd=Path(__file__).parent,  # where poor_experts is
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=log,
            stderr=log,
        )
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{name}, seed {seed}, failed: see {log.name}")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    folder.with_suffix(".json").write_text(json.dumps({"peak_mib": peak}))


def row(name: str, seed: int, folder: Path) -> str:
    def figure(scores: dict) -> str:
        if scores["success_rate"] is None:
            return f"{scores['mean_return']:.2f}"
        score = "" if scores["mean_score"] is None else f", {scores['mean_score']:.3f}"
        return f"{scores['success_rate']:.1%}{score}"

    summary = json.loads((folder / "summary.json").read_text())
    interval = summary["final"]["ci95"]
    cells = [
        name,
        seed,
        f"{summary['env_steps']:,}",
        *(figure(summary[k]) for k in ("base", "last", "final")),
    ]
    cells.append("" if interval is None else f"{interval[0]:.1%} to {interval[1]:.1%}")
    cells.append(f"{summary['wall_seconds'] / 60:.1f}")
    cells.append(f"{json.loads(folder.with_suffix('.json').read_text())['peak_mib']:.0f}")
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(EXPERIMENTS), help=", ".join(EXPERIMENTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    args = parser.parse_args()
    if unknown := set(args.names) - set(EXPERIMENTS):
        parser.error(f"unknown experiment {', '.join(sorted(unknown))}; choose from {', '.join(EXPERIMENTS)}")
    runs = [
        (name, seed, args.out.absolute() / name / str(seed)) for name in args.names for seed in args.seeds
    ]
    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(lambda run: train(run[0], run[1], args.data.absolute(), run[2]), runs))
    print("| Experiment | Seed | Env steps | Cloned | Last | Shipped | 95% interval | Minutes | Peak MiB |")
    print("|---" * 9 + "|")
    print("\n".join(row(*run) for run in runs))


if __name__ == "__main__":
    main()
