"""Run the benchmarks of learning from old logs that have no record yet, and print their tables.

    python benchmarks/logs.py logs-ogpo logs-calql logs-iql logs-famo2o     # offline only
    python benchmarks/logs.py then-ogpo then-calql then-explore then-no-logs     # and then practice

Each seed's clone of Franka peg insertion plays 200 episodes, from training starts, and every method is given
those same logs. The offline runs have `task=none`, so they see no simulator. `embodied eval` then tests them.
"""

import dataclasses
from pathlib import Path

import records
from records import Record

import embodied
from embodied.utils.starts import Starts
from embodied_policies.bundle import Bundle
from embodied_policies.policy import play

EPISODES, FIRST_START = 200, 10**6  # beyond the starts that a run trains on
CLONE, LOGS = "init={out}/logs-clone/{seed}", "logs.path={out}/logs-clone/{seed}-labelled"
OFFLINE, ONLINE = f"task=none {CLONE} {LOGS}", f"{CLONE} steps=10_000"
EXPERIMENTS = {
    "logs-ogpo": OFFLINE,
    "logs-cloning": f"{OFFLINE} algo.pg_weight=0",
    "logs-calql": f"{OFFLINE} algo=calql",
    "logs-iql": f"{OFFLINE} algo=iql",
    "logs-famo2o": f"{OFFLINE} algo=iql algo.famo2o=true",
    "then-ogpo": f"{ONLINE} {LOGS}",
    "then-calql": f"{ONLINE} {LOGS} algo=calql",
    "then-explore": f"{ONLINE} {LOGS.replace('-labelled', '-unlabelled')}",
    "then-no-logs": ONLINE,
}


def prepare(name: str, seed: int, out: Path) -> None:
    """Train a seed's clone, and save its episodes with their outcomes and without."""
    records.clone("", seed, out / "logs-clone")
    if (out / f"logs-clone/{seed}-unlabelled").exists():
        return
    task, actor = embodied.make_env("franka/peg_insert"), Bundle.load(out / f"logs-clone/{seed}").actor
    labelled = list(play([task], actor, Starts.TRAIN.seeds(seed, EPISODES, FIRST_START)))
    unlabelled = [
        dataclasses.replace(e, success=None, terminated=False, rewards=0 * e.rewards) for e in labelled
    ]
    for kind, episodes in (("labelled", labelled), ("unlabelled", unlabelled)):
        embodied.save_dataset(embodied.Dataset(task.task_spec, episodes), out / f"logs-clone/{seed}-{kind}")


def examine(name: str, seed: int, run: Path) -> Record:
    """Test the policy of a run that had no simulator."""
    if not name.startswith("logs-"):
        return {}
    return {
        "tested": records.outcome("eval.json", "eval", f"checkpoint={run}", "episodes=200")["success_rate"]
    }


def table(found: list[tuple[str, Record]]) -> str:
    """Return the success of each last iterate, and of the clones if a run tested them."""
    cells: dict[str, dict[int, float]] = {}
    for name, record in found:
        summary = record["summary"]
        if "tested" not in record:
            cells.setdefault("The clone", {})[summary["seed"]] = summary["base"]["success_rate"]
        cells.setdefault(name, {})[summary["seed"]] = record.get("tested", summary["last"]["success_rate"])
    seeds = sorted({record["summary"]["seed"] for _, record in found})
    rows = [[name, *(f"{own[seed]:.1%}" for seed in seeds)] for name, own in cells.items()]
    return records.markdown([["Experiment", *(f"Seed {seed}" for seed in seeds)], *rows])


if __name__ == "__main__":
    print(
        table(
            records.measure(EXPERIMENTS, records.parser(__doc__, EXPERIMENTS).parse_args(), prepare, examine)
        )
    )
