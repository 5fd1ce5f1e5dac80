"""Run the Ray benchmarks that have no record yet, and print their tables.

    python benchmarks/scaling.py one-process two-nodes
    python benchmarks/scaling.py rates-franka rates-metaworld rates-pixels --seeds 0    # on an idle machine

`two-nodes` is `one-process` on a cluster whose two nodes are both needed for its actors.
Each `rates` run has one collector, and is timed with no updates, and then with the learner at its limit.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import fmean

import family
import records
from records import Record

from embodied.backends.cluster import quietly
from embodied.backends.config import RayConfig
from embodied.reporting.inference import Estimate

PEG = "task=metaworld task.name=peg-insert-side steps=40_000 eval.every=5000"
QUIET, BUSY = (1000, 3000), (5000, 11_000)  # env steps
RATES = (
    f"runtime=ray runtime.collectors=1 steps=12_000 algo.warmup_steps={QUIET[1]} algo.warmup_updates=0 "
    "eval.validation_episodes=1 eval.episodes=1 checkpoint.every=100_000"
)
EXPERIMENTS = {
    "one-process": PEG,
    "two-nodes": f"{PEG} runtime=ray runtime.address={{address}}",
    "rates-franka": f"init={{out}}/clone-franka/{{seed}} {RATES}",
    "rates-metaworld": f"init={{out}}/clone-metaworld/{{seed}} task=metaworld {RATES}",
    "rates-pixels": f"task.name=lift task.cameras=[scene,wrist] demos.episodes=4 bc.steps=100 {RATES}",
}
LINK = 10**9 / 8  # bytes a second


@contextmanager
def two_nodes() -> Iterator[str]:
    """Start a Ray head with one CPU and a node with two, and yield the head's address."""
    with quietly():
        from ray.cluster_utils import Cluster

        node = {"object_store_memory": 2**28, "node_ip_address": "127.0.0.1"}
        cluster = Cluster(True, head_node_args={"num_cpus": 1, "include_dashboard": False, **node})
        try:
            cluster.add_node(num_cpus=2, **node)
            yield cluster.address
        finally:
            cluster.shutdown()


def examine(name: str, seed: int, run: Path) -> Record:
    """Return a run's policy lag or its rates, for its record."""
    rows = {row["step"]: row for row in records.metrics(run, "train")}

    def rate(first: int, last: int) -> float:
        return float((last - first) / (rows[last]["wall_seconds"] - rows[first]["wall_seconds"]))

    if name == "one-process":
        return {}
    if name == "two-nodes":
        return {"policy_lag": fmean(row["policy_lag"] for row in rows.values() if row["step"] > 10_000)}
    sizes = {key: rows[BUSY[1]][key] for key in ("weight_bytes", "episode_bytes")}
    return {"rates": {"collector": rate(*QUIET), "learner": rate(*BUSY), **sizes}}


def gap() -> str:
    """Describe the gap in success between two nodes and one process, over the seeds that both have."""
    one, two = (
        {seed: record["summary"]["final"]["success_rate"] for seed, record in records.read(name).items()}
        for name in ("one-process", "two-nodes")
    )
    gains = [100 * (two[seed] - one[seed]) for seed in one.keys() & two.keys()]
    if len(gains) < 2 or not (interval := Estimate.of(gains).interval()):
        return "One seed cannot compare two nodes with one process."
    low, high = interval
    return f"Two nodes less one process: {fmean(gains):+.1f} points, from {low:+.1f} to {high:+.1f}."


def capacity(found: list[tuple[str, Record]]) -> str:
    """Return a table of how many collectors one learner and one network link can serve, as Markdown."""
    heads = "Experiment", "A collector's steps a second", "The learner's", "Collectors that it keeps busy"
    rows = [[*heads, "Weights, MB", "A step, kB", "Collectors that fill 1 Gbit/s"]]
    for name, rates in ((name, record["rates"]) for name, record in found if "rates" in record):
        traffic = rates["collector"] * (rates["episode_bytes"] + rates["weight_bytes"] / RayConfig.slice)
        row = [name, f"{rates['collector']:,.0f}", f"{rates['learner']:,.0f}"]
        row += [f"{rates['learner'] / rates['collector']:.1f}", f"{rates['weight_bytes'] / 1e6:.1f}"]
        rows.append([*row, f"{rates['episode_bytes'] / 1e3:.2f}", f"{LINK / traffic:.0f}"])
    return records.markdown(rows)


if __name__ == "__main__":
    args = records.parser(__doc__, EXPERIMENTS).parse_args()
    with two_nodes() if "two-nodes" in args.names else nullcontext() as args.address:
        found = records.measure(
            EXPERIMENTS,
            args,
            lambda name, seed, out: family.make_clone(EXPERIMENTS[name], seed, out),
            examine,
        )
    print(records.table([(name, record) for name, record in found if "rates" not in record]))
    print(f"\n{gap()}\n\n{capacity(found)}")
