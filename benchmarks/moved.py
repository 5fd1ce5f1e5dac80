"""Say which recorded figures today's code could have moved, without measuring them again.

    python benchmarks/moved.py pusht mt10 camera-peg --data ~/data

The first seed of each record is run briefly, by the commit that measured it and by today's code. It has not
moved if the two have the same settings, and log the same losses bit for bit. The brief run cannot show a
change that acts only late in a run. It needs a git clone. A record that starts from another run needs that
run in `--out`, where its own script puts it, and both sides start from that one.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import records

from embodied.experiment.config import TrainConfig
from embodied.utils.settings_file import read_yaml
from embodied.utils.settings_keys import flatten

BRIEF = (
    "bc.steps=100 logger.every=400 eval.episodes=1 eval.validation_episodes=2 "
    "eval.tiebreak_episodes=0 stop.success=null report.video=false"
)


def losses(settings: list[str], folder: Path) -> list[dict[str, float]]:
    """Run briefly, and return the losses that were logged."""
    practises = not {"task=none", "steps=0"} & set(settings)
    records.train([*settings, *BRIEF.split(), *["steps=2400"] * practises], folder)
    rows = [row for stage in ("clone", "offline", "logs", "train") for row in records.metrics(folder, stage)]
    return [{key: value for key, value in row.items() if key.endswith("loss")} for row in rows]


def resolved(settings: list[str], folder: Path) -> dict[tuple[str, ...], object]:
    """Start a run, and return all its settings as soon as it has written them."""
    command = [sys.executable, "-m", "embodied", "train", *settings, f"out={folder}"]
    with subprocess.Popen(command, cwd=Path(__file__).parent, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None and not (folder / "config.yaml").exists():
            time.sleep(0.2)
        child.kill()
    return flatten(TrainConfig, read_yaml(folder / "config.yaml"))


def verdict(name: str, data: Path, out: Path) -> str:
    seed, record = min(records.read(name).items())
    blanks = {"data": data.absolute(), "out": out.absolute(), "seed": seed}
    words = [word.format(**blanks) for word in shlex.split(record["settings"])] + [f"seed={seed}"]
    found = []
    for code in (records.code_of(record["commit"].rstrip("+")), nullcontext()):
        with code, tempfile.TemporaryDirectory() as scratch:
            found.append((resolved(words, Path(scratch, "whole")), losses(words, Path(scratch, "brief"))))
    (settings_then, then), (settings_now, now) = found
    changed = [".".join(key) for key, value in settings_then.items() if settings_now.get(key) != value]
    if not settings_now.get(("robot", "name")):  # these settings are unused with no arm
        changed = [key for key in changed if not key.startswith("practice.")]
    changed += ["the losses"] if then != now else []
    if not any(then):
        return "not known: it logs no loss"
    return f"moved since {record['commit']}: {', '.join(changed)}" if changed else f"as at {record['commit']}"


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("names", nargs="+", help="records in benchmarks/results")
    options.add_argument("--data", type=Path, default=Path("data"))
    options.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    args = options.parse_args()
    for each in args.names:
        print(f"{each}: {verdict(each, args.data, args.out)}", flush=True)
