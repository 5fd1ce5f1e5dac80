"""Run the benchmarks of one policy for several tasks that have no record yet, and print their tables.

    python benchmarks/language.py mt10 --seeds 0
    python benchmarks/language.py mt10 mt10-plus-one cubes

`mt10-plus-one` starts from the run of `mt10` with the same seed, so name that first. `cubes` leaves one pair
of colours out of training, and is then told each goal in words that training did not have.
"""

from pathlib import Path

import records

import embodied

CUBES = Path(__file__).resolve().parents[1] / "examples/scenes/cubes.yaml"
TRAINED = ("red_on_green", "red_on_blue", "green_on_red", "green_on_blue", "blue_on_red")
LEFT_OUT = "blue_on_green"
# Model-labelled, and fixed before any policy or read-out was tried on them.
TEST_WORDINGS = (
    "Could you set the {} cube down on the {} cube?",
    "Lift the {} block and rest it on the {} block.",
    "I want the {} one sitting on the {} one.",
    "Move the {} brick to the top of the {} brick.",
)
EPISODES = 10  # for each goal and wording
EXPERIMENTS = {
    "mt10": "task=metaworld task.name=MT10 steps=250_000",
    "mt10-plus-one": "init={out}/mt10/{seed} task.name=[MT10,hammer] steps=50_000",
    "mt50": "task=metaworld task.name=MT50 steps=1_000_000",
    "cubes": f"--config ../examples/scenes/cubes.yaml task.only=[{','.join(TRAINED)}] steps=125_000",
}


def in_new_words(name: str, seed: int, folder: Path) -> records.Record:
    """Tell the cubes' policy each goal in new words, and score it at that goal and at the next."""
    if name != "cubes":
        return {}
    policy = embodied.load_policy(folder)

    def success(told: str, judged: str) -> float:
        sentences = [wording.format(*told.split("_on_")) for wording in TEST_WORDINGS]
        scores = [
            embodied.evaluate(policy, str(CUBES), EPISODES, seed, only=[judged], instruction=sentence)
            for sentence in sentences
        ]
        return sum(each.success_rate or 0 for each in scores) / len(scores)

    pairs = zip(TRAINED, TRAINED[1:] + TRAINED[:1], strict=True)
    return {
        "new_wordings": {goal: success(goal, goal) for goal in (*TRAINED, LEFT_OUT)},
        "at_another_goal": {told: success(told, judged) for told, judged in pairs},
    }


if __name__ == "__main__":
    found = records.measure(
        EXPERIMENTS, records.parser(__doc__, EXPERIMENTS).parse_args(), examine=in_new_words
    )
    print(records.table(found))
    for name, record in found:
        shipped = {task: own["success_rate"] for task, own in record["summary"]["per_task"].items()}
        print(f"\n{name}, seed {record['summary']['seed']}")
        for title, rates in {"shipped": shipped, **record}.items():
            if title in ("shipped", "new_wordings", "at_another_goal"):
                print(f"  {title}: {', '.join(f'{task} {rate:.0%}' for task, rate in rates.items())}")
