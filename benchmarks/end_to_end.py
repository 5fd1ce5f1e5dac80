"""Run the timings of whole runs that have no record yet, and print their tables. Keep the machine idle.

    python benchmarks/end_to_end.py race-sb3_sac --seeds 0
    python benchmarks/end_to_end.py default-cloning default-cloning-before --seeds 0
    python benchmarks/end_to_end.py race-ogpo

Those that end in `-before` run version 0.1, so they need a git clone.
"""

import argparse
from contextlib import nullcontext

import records
from records import Record

BEFORE = "74d250b"  # version 0.1
RACE = "task=metaworld task.name=peg-insert-side"
CLONING = "task.cameras=[scene,wrist] steps=0 eval.episodes=1 report.video=false"
EXPERIMENTS = {
    "default-cloning": CLONING,
    "default-cloning-before": CLONING,
    "race-ogpo": f"{RACE} steps=40_000 eval.every=5000",
    "race-sb3_sac": f"{RACE} algo=sb3_sac demos.episodes=0 steps=150_000 eval.every=10_000",
}
GOAL = 0.9


def table(found: list[tuple[str, Record]]) -> str:
    """The goal is met by the first validation that reaches it. Its minutes include all that went before."""
    rows = [["Experiment", "Seed", f"Env steps to {GOAL:.0%}", f"Minutes to {GOAL:.0%}"]]
    rows[0] += ["Env steps in all", "Minutes in all", "Shipped"]
    for name, record in found:
        summary, met = record["summary"], records.first_to_reach(record, GOAL)
        row = [name, str(summary["seed"])]
        row += ["never"] * 2 if met is None else [f"{met['step']:,}", f"{met['wall_seconds'] / 60:.1f}"]
        row += [f"{summary['env_steps']:,}", f"{summary['wall_seconds'] / 60:.1f}"]
        rows.append([*row, f"{summary['final']['success_rate']:.1%}"])
    return records.markdown(rows)


if __name__ == "__main__":
    args, found = records.parser(__doc__, EXPERIMENTS).parse_args(), []
    for name in args.names:
        with records.code_of(BEFORE) if name.endswith("-before") else nullcontext():
            found += records.measure(EXPERIMENTS, argparse.Namespace(**vars(args) | {"names": [name]}))
    print(table(found))
