"""One `embodied train` for each experiment and seed, and the small record of it that is committed.

results/NAME.jsonl has a line for each seed: the settings, the commit, the machine, summary.json, the
validation curve, CPU time and peak memory. All but the default run take their whole budget of steps.
A recorded run is not run again, and a stopped one is resumed. To measure afresh, delete the record
and the run's folder. POSIX only.
"""

import argparse
import json
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

RESULTS = Path(__file__).parent / "results"
CURVE = (
    "step",
    "wall_seconds",
    "episodes",
    "success_rate",
    "mean_return",
    "mean_length",
    "judged_success_rate",
)

Record = dict[str, Any]
_writing, _preparing = threading.Lock(), threading.Lock()


def parser(description: str | None, experiments: Mapping[str, str]) -> argparse.ArgumentParser:
    def known(name: str) -> str:
        if name not in experiments:
            raise argparse.ArgumentTypeError(f"choose from {', '.join(experiments)}")
        return name

    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("names", nargs="*", type=known, default=list(experiments), help="all, if none")
    options.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options.add_argument("--jobs", type=int, default=1, help="runs at a time")
    options.add_argument("--device", default="cpu", help="where the runs learn")
    options.add_argument("--data", type=Path, default=Path("data"))
    options.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    return options


def measure(
    experiments: Mapping[str, str],
    args: argparse.Namespace,
    prepare: Callable[[str, int, Path], None] = lambda name, seed, out: None,
    examine: Callable[[str, int, Path], Record] = lambda name, seed, folder: {},
) -> list[tuple[str, Record]]:
    """The records that `args` ask for. A missing one is run after `prepare`, and `examine` adds to it."""

    def one(name: str, seed: int) -> tuple[str, Record]:
        settings, folder = experiments[name], args.out.absolute() / name / str(seed)
        if read(name).get(seed, {}).get("settings") != settings:
            with _preparing:
                prepare(name, seed, args.out.absolute())
            blanks = vars(args) | {"data": args.data.absolute(), "out": args.out.absolute(), "seed": seed}
            words = [word.format(**blanks) for word in shlex.split(settings)]
            in_full = [] if name.startswith("default") else ["stop.success=null", "report.video=false"]
            train([*in_full, *words, f"seed={seed}", f"device={args.device}"], folder)
            origin = {"settings": settings, "commit": commit(), "machine": machine(args.device)}
            _write(name, seed, origin | record_of(folder) | examine(name, seed, folder))
        return name, read(name)[seed]

    with ThreadPoolExecutor(args.jobs) as pool:
        return list(pool.map(lambda run: one(*run), [(n, seed) for n in args.names for seed in args.seeds]))


def commit() -> str:
    """Of the code that is measured, marked if that has changes which are not committed."""
    root = Path(__file__).parent.parent
    if not (root / ".git").exists():
        return "unknown"
    git = ["git", "-C", str(root)]
    changes = subprocess.check_output(
        [*git, "status", "--porcelain", "--", ".", ":!benchmarks/results", ":!docs"]
    )
    return subprocess.check_output([*git, "rev-parse", "--short", "HEAD"], text=True).strip() + "+" * bool(
        changes
    )


@contextmanager
def code_of(commit: str) -> Iterator[None]:
    """Have the processes that start in this block run that commit's code."""
    with tempfile.TemporaryDirectory() as folder:
        tree = subprocess.check_output(["git", "archive", commit], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x", "-C", folder], input=tree, check=True)
        roots = (str(Path(folder, root)) for root in ("", "core", "envs", "policies", "real_robot"))
        with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(roots)):
            yield


def machine(device: str) -> str:
    """The name of the GPU or, where Linux gives it, of the CPU."""
    if device.startswith("cuda"):
        return subprocess.check_output(["nvidia-smi", "-L"], text=True).split(": ")[1].split(" (")[0]
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.machine()


def read(name: str) -> dict[int, Record]:
    path = RESULTS / f"{name}.jsonl"
    records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {record["summary"]["seed"]: record for record in records}


def table(records: list[tuple[str, Record]]) -> str:
    def figure(scores: Record) -> str:
        if scores["success_rate"] is None:
            return f"{scores['mean_return']:.2f}"
        score = "" if scores["mean_score"] is None else f", {scores['mean_score']:.3f}"
        return f"{scores['success_rate']:.1%}{score}"

    rows = [
        [
            "Experiment",
            "Seed",
            "Env steps",
            "Cloned",
            "Last",
            "Shipped",
            "95% interval",
            "Minutes",
            "Peak MiB",
        ]
    ]
    for name, record in records:
        summary, interval = record["summary"], record["summary"]["final"]["ci95"]
        cells = [name, str(summary["seed"]), f"{summary['env_steps']:,}"]
        cells += [figure(summary[policy]) for policy in ("base", "last", "final")]
        cells.append("" if interval is None else f"{interval[0]:.1%} to {interval[1]:.1%}")
        cells += [f"{summary['wall_seconds'] / 60:.1f}", f"{record['peak_mib']:.0f}"]
        rows.append(cells)
    return markdown(rows)


def markdown(rows: list[list[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])


def train(settings: list[str], folder: Path) -> None:
    if (folder / "summary.json").exists():
        return
    settings = [f"resume={folder}"] if (folder / "config.yaml").exists() else [*settings, f"out={folder}"]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".log").open("a") as log, tempfile.TemporaryFile() as answers:
        answers.write(b"y\n" * 2000)  # to resume a simulated arm after each safety stop
        answers.seek(0)
        child = subprocess.Popen(
            [sys.executable, "-m", "embodied", "train", *settings],
            cwd=Path(__file__).parent,  # where the experts that the settings name are
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdin=answers,
            stdout=log,
            stderr=log,
        )
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{folder} failed: see {log.name}")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    folder.with_suffix(".json").write_text(
        json.dumps({"peak_mib": peak, "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1)})
    )


def clone(settings: str, seed: int, folder: Path) -> None:
    """A policy for other runs to start from."""
    train(f"{settings} steps=0 seed={seed} eval.episodes=1 report.video=false".split(), folder / str(seed))


def outcome(file: str, *words: str) -> Record:
    """The JSON file that another `embodied` command writes."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "embodied", *words, f"out={scratch}/out"]
        subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=sys.stderr, check=True)
        found: Record = json.loads(Path(scratch, "out", file).read_text())
    return found


def metrics(folder: Path, stage: str) -> list[Record]:
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [row for row in rows if row["stage"] == stage]


def record_of(folder: Path) -> Record:
    return json.loads(folder.with_suffix(".json").read_text()) | {
        "summary": json.loads((folder / "summary.json").read_text()),
        "curve": [{key: row[key] for key in CURVE if key in row} for row in metrics(folder, "validation")],
    }


def _write(name: str, seed: int, record: Record) -> None:
    with _writing:
        records = read(name) | {seed: record}
        RESULTS.mkdir(exist_ok=True)
        (RESULTS / f"{name}.jsonl").write_text(
            "".join(f"{json.dumps(records[s])}\n" for s in sorted(records))
        )
