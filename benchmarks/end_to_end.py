"""Time cloning from two cameras, today and in version 0.1. Keep the machine idle. It needs a git clone.

    python benchmarks/end_to_end.py --seeds 0

A run that has a record is not timed again.
"""

import argparse
from contextlib import nullcontext

import records

BEFORE = "74d250b"  # version 0.1
CLONING = "task.cameras=[scene,wrist] steps=0 eval.episodes=1 report.video=false"
EXPERIMENTS = {"default-cloning": CLONING, "default-cloning-before": CLONING}

if __name__ == "__main__":
    args, found = records.parser(__doc__, EXPERIMENTS).parse_args(), []
    for name in args.names:
        with records.code_of(BEFORE) if name.endswith("-before") else nullcontext():
            found += records.measure(EXPERIMENTS, argparse.Namespace(**vars(args) | {"names": [name]}))
    for name, record in found:
        print(
            f"{name}, seed {record['summary']['seed']}: {record['summary']['wall_seconds'] / 60:.1f} minutes"
        )
