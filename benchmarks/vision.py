"""Run the benchmarks of learned rewards that have no record yet, and print their tables.

    python benchmarks/vision.py words-drawer words-door --jobs 2
    python benchmarks/vision.py labels-pick-place true-pick-place --jobs 2
    python benchmarks/vision.py nonsense-drawer swapped-drawer --seeds 0

`words-` runs have no labels. `labels-` runs have 40, and `true-` runs have the task's own reward instead.
`nonsense-` and `swapped-` runs have bad prompts on purpose. Each learned reward is audited as it was before
any refit, on starts that it was not fitted on.
"""

import shlex
import shutil
import tempfile
from pathlib import Path

import records
import torch
from records import Record
from safetensors.torch import load_file, save_file

from embodied.rewards.stored import WEIGHTS

# Each has a time limit and noise that trouble its clone, then the goal and the baseline.
DRAWER = "drawer-open", 90, 0.7, "a drawer pulled out", "a closed drawer"
DOOR = "door-close", 100, 3, "a safe with its door shut", "a safe with its door wide open"
LABELLED = {  # the task, and the camera. Settings were tuned on the first alone
    "pick-place": ("task=franka/pick_place steps=60_000", "wrist"),
    "handle-pull": ("task=metaworld/handle-pull steps=50_000", "close"),
    "plate-slide-back": ("task=metaworld/plate-slide-back steps=50_000", "close"),
}
LABELS = "reward=classifier reward.labels=10 reward.questions=30 reward.labeller=task"
AUDITED_WITH = "task", "reward=", "reward.camera", "reward.image_size", "reward.checks"
AUDITED = ("trusted", "auroc", "true_positive_rate", "near_miss_false_positive_rate")
CHANGE = 0.05  # from the clone's success to the last iterate's, beyond which a reward helped or harmed


def from_words(task: str, limit: int, noise: float, goal: str, baseline: str) -> str:
    return (
        f"task=metaworld task.name={task} task.time_limit={limit} demos.episodes=3 demos.noise={noise} "
        f"reward=vlm_similarity reward.camera=close reward.image_size=160 reward.goal='{goal}' "
        f"reward.baseline='{baseline}' steps=40_000 eval.every=20_000 eval.validation_episodes=30"
    )


EXPERIMENTS = {
    "words-drawer": from_words(*DRAWER),
    "words-door": from_words(*DOOR),
    **{f"labels-{name}": f"{task} {LABELS} reward.camera={seen}" for name, (task, seen) in LABELLED.items()},
    **{f"true-{name}": task for name, (task, _) in LABELLED.items()},
    "nonsense-drawer": from_words(*DRAWER[:3], "a bowl of soup", "a sleeping cat"),
    "swapped-drawer": from_words(*DRAWER[:3], DRAWER[4], DRAWER[3]),
}


def examine(name: str, seed: int, run: Path) -> Record:
    """Audit a run's reward without the correction that training added, as a user would beforehand."""
    if not (run / "reward").exists():
        return {}
    chosen = [word for word in shlex.split(EXPERIMENTS[name]) if word.startswith(AUDITED_WITH)]
    with tempfile.TemporaryDirectory() as scratch:
        first = Path(shutil.copytree(run / "reward", Path(scratch, "first")))
        save_file(load_file(run / "reward" / WEIGHTS) | {"correction": torch.zeros(0)}, first / WEIGHTS)
        found = records.outcome(
            "audit.json", "reward", "audit", *chosen, f"reward.path={first}", f"seed={seed}"
        )
    return {"audit": {key: found[key] for key in AUDITED}}


def audits_table(found: list[tuple[str, Record]]) -> str:
    rows = [["Experiment", "Seed", "AUROC", "Successes seen", "Near misses passed", "Trusted", "Training"]]
    for name, record in found:
        if (audit := record.get("audit")) is not None:
            summary = record["summary"]
            gain = summary["last"]["success_rate"] - summary["base"]["success_rate"]
            rates = audit["true_positive_rate"], audit["near_miss_false_positive_rate"]
            row = [name, str(summary["seed"]), f"{audit['auroc']:.2f}", *(f"{rate:.0%}" for rate in rates)]
            effect = "helped" if gain > CHANGE else "harmed" if gain < -CHANGE else "did little"
            rows.append([*row, "yes" if audit["trusted"] else "no", effect])
    return records.markdown(rows)


if __name__ == "__main__":
    found = records.measure(EXPERIMENTS, records.parser(__doc__, EXPERIMENTS).parse_args(), examine=examine)
    print(records.table(found), audits_table(found), sep="\n\n")
