"""Run the benchmarks of practice on a simulated arm that have no record yet, and print their tables.

    python benchmarks/practice.py arm-alone arm-helped --jobs 2
    python benchmarks/practice.py whole-story --jobs 2

Each seed is cloned in the nominal simulator, and then practises through the safety layer on an arm whose
masses, friction and gains are off by up to a half.
"""

from pathlib import Path
from statistics import fmean

import records
from records import Record

LIFT = "task.name=lift demos.episodes=3"
SHUTTLE = "--config ../examples/scenes/shuttle.yaml task.cameras=[scene,wrist] demos.episodes=10"
ARM = "robot=sim robot.dynamics=0.5 robot.realtime=false robot.deadline=20 robot.start_speed=1"
LABELS = (
    "reward=classifier reward.model=pixels reward.checks=30 reward.hold=20 "
    "reward.labels=0 reward.questions=40 reward.labeller=task"
)
FENCE = "robot.workspace=[0.45,-0.115,0,0.55,0.115,0.24]"

# The steps are chosen to stay within 20 minutes of the arm's time, or for the whole story an hour.
ALONE = f"init={{out}}/clone-lift/{{seed}} {LIFT} {ARM} steps=13_000 eval.episodes=50"
EXPERIMENTS = {
    "arm-alone": ALONE,
    "arm-helped": f"{ALONE} teleop=scripted",
    "whole-story": f"init={{out}}/clone-shuttle/{{seed}} {SHUTTLE} {ARM} practice.reset=undo {LABELS} "
    f"{FENCE} encoder.learns=false algo.steps_per_update=4 steps=26_000 eval.episodes=50",
}
LOGGED = (
    "step",
    "episodes_practised",
    "arm_seconds",
    "validation_seconds",
    "intervention_rate",
    "safety_stops",
    "resets",
)


def prepare(name: str, seed: int, out: Path) -> None:
    """Train the clone that an experiment starts from."""
    clone, settings = ("shuttle", SHUTTLE) if name == "whole-story" else ("lift", LIFT)
    records.clone(settings, seed, out / f"clone-{clone}")


def examine(name: str, seed: int, run: Path) -> Record:
    """Return the metrics of practice that a run logged, for its record."""
    rows = records.metrics(run, "train")
    return {"practice": [{key: row[key] for key in LOGGED if key in row} for row in rows]}


def table(found: list[tuple[str, Record]]) -> str:
    """Return the table of results, as Markdown."""
    rows = [["Experiment", "Seed", "Cloned", "Last", "Shipped", "95% interval", "Episodes", "Arm minutes"]]
    rows[0] += ["Of which validation", "Steps helped", "Safety stops", "Calls for a reset"]
    for name, record in found:
        summary, end = record["summary"], record["practice"][-1]
        row = [name, str(summary["seed"])]
        row += [f"{summary[policy]['success_rate']:.0%}" for policy in ("base", "last", "final")]
        row += ["{:.0%} to {:.0%}".format(*summary["final"]["ci95"]), str(end["episodes_practised"])]
        seconds = end["arm_seconds"] + end["validation_seconds"]
        row += [f"{seconds / 60:.1f}", f"{end['validation_seconds'] / seconds:.1%}"]
        row += [f"{fmean(each['intervention_rate'] for each in record['practice']):.0%}"]
        rows.append([*row, str(end["safety_stops"]), str(end.get("resets", ""))])
    return records.markdown(rows)


if __name__ == "__main__":
    args = records.parser(__doc__, EXPERIMENTS).parse_args()
    print(table(records.measure(EXPERIMENTS, args, prepare, examine)))
