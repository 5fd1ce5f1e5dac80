"""Run the benchmarks of practice on a simulated arm that have no record yet, and print their tables.

    python benchmarks/practice.py --jobs 2

Each seed is cloned in the nominal simulator, and then practises through the safety layer on an arm whose
masses, friction and gains are off by up to a half.
"""

from pathlib import Path

import records
from records import Record

TASK = "task.name=lift demos.episodes=3"
ARM = "robot=sim robot.dynamics=0.5 robot.realtime=false robot.deadline=20 robot.start_speed=1"
PRACTICE = (
    f"init={{out}}/clone-lift/{{seed}} {TASK} {ARM} steps=12_000 eval.every=2000 eval.validation_episodes=20 "
    "eval.episodes=50"
)
EXPERIMENTS = {"arm-alone": PRACTICE, "arm-helped": f"{PRACTICE} teleop=scripted"}
LOGGED = "step", "episodes_practised", "arm_seconds", "intervention_rate", "safety_stops"
HZ, GOAL = 20, 0.9


def prepare(name: str, seed: int, out: Path) -> None:
    records.clone(TASK, seed, out / "clone-lift")


def examine(name: str, seed: int, run: Path) -> Record:
    return {"practice": [{key: row[key] for key in LOGGED} for row in records.metrics(run, "train")]}


def arm_minutes(record: Record, step: int) -> float:
    """Practice and validation up to `step`, each episode with its reset."""
    practice = _at(record, step)
    reset = (practice["arm_seconds"] - practice["step"] / HZ) / practice["episodes_practised"]
    validations = [row for row in record["curve"] if row["step"] <= step]
    validating = sum(row["episodes"] * (reset + row["mean_length"] / HZ) for row in validations)
    return float(practice["arm_seconds"] + validating) / 60


def _at(record: Record, step: int) -> Record:
    return next(row for row in record["practice"] if row["step"] >= step)


def table(found: list[tuple[str, Record]]) -> str:
    heads = "Experiment", "Seed", "Cloned", "Shipped", "Arm minutes", "Safety stops", "Steps helped"
    rows = [[*heads, f"Episodes to {GOAL:.0%}", f"Arm minutes to {GOAL:.0%}"]]
    for name, record in found:
        summary, practice = record["summary"], record["practice"]
        row = [name, str(summary["seed"]), *(f"{summary[p]['success_rate']:.0%}" for p in ("base", "final"))]
        row += [f"{arm_minutes(record, record['curve'][-1]['step']):.1f}", str(practice[-1]["safety_stops"])]
        row.append(f"{sum(each['intervention_rate'] for each in practice) / len(practice):.0%}")
        step = next((each["step"] for each in record["curve"][1:] if each["success_rate"] >= GOAL), None)
        if step is None:
            rows.append([*row, "never", "never"])
        else:
            rows.append(
                [*row, str(_at(record, step)["episodes_practised"]), f"{arm_minutes(record, step):.1f}"]
            )
    return records.markdown(rows)


if __name__ == "__main__":
    print(
        table(
            records.measure(EXPERIMENTS, records.parser(__doc__, EXPERIMENTS).parse_args(), prepare, examine)
        )
    )
