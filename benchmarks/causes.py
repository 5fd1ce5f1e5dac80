"""How often the cause that is given to a failure is right, on episodes that are spoiled on purpose.

python benchmarks/causes.py                        # every task, 20 starts for each way of spoiling
python benchmarks/causes.py franka/lift --seed 100

As in AHA (Duan et al. 2024), a scripted expert is disturbed in a known way, which is the label. An episode
counts if the disturbance took effect and the episode failed. The rules were developed on DEVELOPMENT.
Too much force is measured and not inferred, so no fault aims at it, and it counts as wrong if it is given.
"""

import argparse
import json
from collections import Counter
from contextlib import closing
from typing import Any

import numpy as np
from records import RESULTS, commit, markdown

import embodied
from embodied.rollout import causes
from embodied.rollout.tracks import OBJECT, TOOL, track_of
from embodied.utils.starts import Starts
from embodied_core.episode import Episode
from embodied_envs.rollout import run_episodes
from embodied_envs.task import Task

DEVELOPMENT = (
    "franka/pick_place",
    "franka/lift",
    "so101/pick_place",
    "fetch/pick_and_place",
    "metaworld/pick-place",
    "metaworld/pick-place-wall",
    "examples/scenes/my_arm.yaml",
)
HELD_OUT = ("examples/scenes/stack.yaml", "metaworld/shelf-place")
SPOILS = {
    "aims wide": causes.NEVER_REACHED,
    "closes above": causes.MISSED,
    "never closes": causes.MISSED,
    "lets go": causes.DROPPED,
    "wrong goal": causes.MISPLACED,
    "freezes": causes.STUCK,
    "slow": causes.OUT_OF_TIME,
}
SUCCESSES = 3  # unspoiled episodes that are judged beside the failures, as an evaluation would have
NOISE = 0.05  # on the moves, where 1 is the most


class Spoiled:
    """A task's expert with one fault, or none. `applied` says whether the fault has taken effect."""

    def __init__(self, task: Task, spoil: str | None, seed: int) -> None:
        self.task, self.spoil, self.expert = task, spoil, task.make_expert()
        self.random = random = np.random.default_rng([seed, 1])
        self.applied = spoil not in ("lets go", "freezes", "wrong goal")
        self.close = -1.0 if task.name.startswith("fetch/") else 1.0
        angle = random.uniform(0, 2 * np.pi)
        self.sideways = np.array([np.cos(angle), np.sin(angle), 0.0])
        self.amount = random.uniform()
        self.lowest, self.away = np.inf, None

    def __call__(self, observation: Any) -> np.ndarray:
        signals = self.task.task_spec.select(observation)
        track = track_of(self.task.name, {key: value[None] for key, value in signals.items()})
        item, tool = track.objects.get(OBJECT, track.objects.get("red"))[0], track.tools[TOOL][0]
        self.lowest = min(self.lowest, item[2])
        height = item[2] - self.lowest
        if self.spoil == "aims wide":  # on the side where the tool starts, so that it never passes the object
            away = (tool - item) * [1, 1, 0] if self.away is None else self.away
            self.away = away / np.linalg.norm(away)
            observation = self.deceived(observation, item=self.away * (0.08 + 0.05 * self.amount))
        elif self.spoil == "closes above":
            observation = self.deceived(observation, item=np.array([0, 0, 0.035 + 0.01 * self.amount]))
        elif self.spoil == "wrong goal":
            vertical = signals.get("object_to_goal", np.zeros(3)).size == 1
            shift = np.array([0, 0, -0.7]) if vertical else self.sideways
            observation = self.deceived(observation, goal=shift * (0.055 + 0.025 * self.amount))
        action = np.array(self.expert(observation), np.float64)
        action[:3] += self.random.normal(0, NOISE, 3)
        self.applied = self.applied or height > (
            0.03 + 0.04 * self.amount if self.spoil == "lets go" else 0.015
        )
        if self.spoil == "lets go" and height > 0.01 and not self.applied:  # straight up, clear of the goal
            action[:-1], action[2], action[-1] = 0, 0.6, self.close
        if self.spoil == "never closes" or (self.spoil == "lets go" and self.applied):
            action[-1] = -self.close
        elif self.spoil == "freezes" and self.applied:
            action[:-1], action[-1] = 0, self.close
        elif self.spoil == "slow":
            action[:-1] *= 0.08 + 0.22 * self.amount
        return action.clip(-1, 1)

    def deceived(self, observation: Any, item: Any = 0.0, goal: Any = 0.0) -> Any:
        """Return the observation as it would be with the object or the goal moved."""
        item, goal = np.zeros(3) + item, np.zeros(3) + goal
        if self.task.name.startswith("metaworld/"):
            state = observation.copy()
            state[:3] -= item  # its expert never descends on an object that seems to be off the table
            state[36:39] += 1.5 * goal  # within 7 cm is a success here
            return state
        seen = {key: value.copy() for key, value in observation.items()}
        if self.task.name.startswith("fetch/"):
            seen["achieved_goal"] += item
            seen["desired_goal"] += goal
        elif "red_pose" in seen:  # it is stacked on the blue one
            seen["red_pose"][:3] += item
            seen["blue_pose"][:3] += goal
        else:
            seen["tool_to_object"][:3] += item
            seen["object_to_goal"] += (goal - item)[-seen["object_to_goal"].size :]
        return seen


def spoiled_failures(task: Task, spoil: str, seeds: list[int]) -> list[Episode]:
    agents = {seed: Spoiled(task, spoil, seed) for seed in seeds}
    played = run_episodes([task], agents.__getitem__, seeds)
    return [episode for episode in played if agents[episode.seed].applied and not episode.success]


def measure(name: str, starts: int, seed: int) -> dict[str, Counter[str]]:
    """For each way of spoiling, how many failures were given each cause."""
    with closing(embodied.make_env(name)) as task:
        seeds = Starts.TEST.seeds(seed, starts)
        unspoiled = run_episodes([task], lambda start: Spoiled(task, None, start), seeds[:SUCCESSES])
        successes = [episode for episode in unspoiled if episode.success]
        played = {spoil: [*successes, *spoiled_failures(task, spoil, seeds)] for spoil in SPOILS}
    return {
        spoil: Counter(causes.count_causes(causes.failure_causes(task.name, played[spoil])))
        for spoil in SPOILS
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=[*DEVELOPMENT, *HELD_OUT])
    parser.add_argument("--starts", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="only seed 0 of every task is recorded")
    args = parser.parse_args()
    rows, records = [["Task", *SPOILS, "All", "Wrongly called"]], []
    for name in args.tasks:
        found = measure(name, args.starts, args.seed)
        records.append({"task": name, "starts": args.starts, "commit": commit(), "causes": found})
        right = {spoil: counts[SPOILS[spoil]] for spoil, counts in found.items()}
        cells = [f"{right[s]}/{found[s].total()}" if found.get(s) else "" for s in SPOILS]
        total = sum(counts.total() for counts in found.values())
        wrong = [f"{s}: {n} {c}" for s, counts in found.items() for c, n in counts.items() if c != SPOILS[s]]
        rows.append([name, *cells, f"{sum(right.values()) / total:.1%} of {total}", "; ".join(wrong)])
    print(markdown(rows))
    if args.seed == 0 and args.tasks == parser.get_default("tasks"):
        (RESULTS / "causes.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))


if __name__ == "__main__":
    main()
