"""Run the learning benchmarks of docs/benchmarks.md that have no record yet, and print their table.

    python benchmarks/learning.py default reacher               # these two, on seeds 0, 1 and 2
    python benchmarks/learning.py --data ~/data --jobs 2        # all of them

`--data` is a folder with pusht_human/ and adroit_door_human/.
"""

import records

PUSH_T = "task=pusht demos.path={data}/pusht_human"
EXPERIMENTS = {
    "default": "",
    "reacher": "task=gym task.name=Reacher-v5 task.expert=poor_experts:reacher steps=30_000",
    "adroit-door": "task=adroit demos.path={data}/adroit_door_human",
    "pusht-diffusion": f"{PUSH_T} policy=diffusion steps=0",
    "pusht": PUSH_T,
    "varied-lift": "task.name=lift task.kwargs.dynamics=0.3 task.kwargs.latency=0.05 steps=50_000",
}


if __name__ == "__main__":
    print(records.table(records.measure(EXPERIMENTS, records.parser(__doc__, EXPERIMENTS).parse_args())))
