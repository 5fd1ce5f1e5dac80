"""Measure a long task before and after typed corrections, as in Yell At Your Robot (Shi et al. 2024).

    python benchmarks/corrections.py

A low level learns the three phrases of examples/scenes/tidy_phrases.yaml, and then stays as it is. The first
high level is fitted on noisy demonstrations of the whole task, narrated with the phrase that is due. In each
round a scripted corrector watches it play, and it is fitted again on everything so far.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import records

import embodied
from embodied.datasets.demos import DemosConfig, record_demos
from embodied.deployment.recording import DATASET, REPORT, REPORT_FORMAT
from embodied.utils.starts import Starts
from embodied_core.episode import Episode
from embodied_core.spec import Spec
from embodied_envs.rollout import run_episodes
from embodied_policies import Policy
from embodied_policies.bundle import Bundle

TIDY = Path(__file__).resolve().parents[1] / "examples/scenes/tidy.yaml"
EXPERIMENTS = {"corrections": "--config ../examples/scenes/tidy_phrases.yaml steps=125_000"}
MATS, LONG = {"red": "left", "green": "middle", "blue": "right"}, "Tidy the table."
ON_MAT, AT_CUBE = 0.032, 0.045  # as in a phrase's success
DEMONSTRATIONS, ROUNDS, WATCHED, TESTED = 10, 2, 15, 100
PATIENCE = 20  # steps, or one second


def due(observation: Mapping[str, np.ndarray]) -> str:
    """Return the phrase for the cube that the tool is at, or else for the first that is not on its mat."""
    at = [cube for cube in MATS if np.linalg.norm(observation[f"tool_to_{cube}"]) < AT_CUBE]
    left = [cube for cube, mat in MATS.items() if np.linalg.norm(observation[f"{cube}_to_{mat}"]) > ON_MAT]
    return f"Put the {[*at, *left, 'blue'][0]} cube on its mat."


class Watched:
    """A policy and a corrector, who types the phrase that is due once another has been picked for a second.

    The corrector hands back when the next phrase is due. `typed` has each sentence by its step.
    """

    def __init__(self, actor, seed: int) -> None:
        self.actor, self.policy, self.typed = actor, Policy(actor, seed), {}
        self.step = self.wrong_for = 0
        self.policy.instruct(LONG)

    def __call__(self, observation: Mapping[str, np.ndarray]) -> np.ndarray:
        policy, wanted = self.policy, due(observation)
        if policy.instruction == LONG:
            picked = policy.info.instructions[self.actor.pick(policy.batch_of(policy.flatten(observation)))]
            self.wrong_for = 0 if picked == wanted else self.wrong_for + 1
            if self.wrong_for >= PATIENCE:
                self.type(wanted)
        elif policy.instruction != wanted:
            self.type(LONG)
        self.step += 1
        return policy(observation)

    def type(self, sentence: str) -> None:
        self.typed[self.step], self.wrong_for = sentence, 0
        self.policy.instruct(sentence)


def narration(episode: Episode) -> dict[int, str]:
    """Return each phrase of a demonstration, by the step from which it is due."""
    phrases = [due({key: rows[t] for key, rows in episode.observations.items()}) for t in range(len(episode))]
    return {t: phrase for t, phrase in enumerate(phrases) if t == 0 or phrase != phrases[t - 1]}


def save(folder: Path, spec: Spec, episodes: list[Episode], told: list[dict[int, str]]) -> Path:
    """Write episodes and what was typed in them, as `embodied deploy` does."""
    embodied.save_dataset(embodied.Dataset(spec, episodes), folder / DATASET)
    typed = [
        {"episode": index, "step": step, "instruction": sentence}
        for index, own in enumerate(told)
        for step, sentence in own.items()
    ]
    (folder / REPORT).write_text(json.dumps({"format": REPORT_FORMAT, "typed_instructions": typed}))
    return folder


def correct(name: str, seed: int, low_level: Path) -> records.Record:
    """Return the long task's success after each round, and with the right phrase always given."""
    task, tests = embodied.make_env(TIDY), Starts.TEST.seeds(seed, TESTED)

    def success(make_agent) -> float:
        return sum(bool(episode.success) for episode in run_episodes([task], make_agent, tests)) / TESTED

    def fitted(paths: list[Path]):
        out = paths[-1].with_suffix(".policy")
        settings = f"checkpoint={low_level}", f"path=[{','.join(map(str, paths))}]", f"seed={seed}"
        command = [sys.executable, "-m", "embodied", "highlevel", "--config", TIDY, *settings, f"out={out}"]
        subprocess.run(command, stdout=sys.stderr, check=True)
        return Bundle.load(out).actor

    def always_told(start: int):
        policy = Policy(actors[0], start)

        def act(observation: Mapping[str, np.ndarray]) -> np.ndarray:
            if policy.instruction != (wanted := due(observation)):
                policy.instruct(wanted)
            return policy(observation)

        return act

    with tempfile.TemporaryDirectory() as scratch:
        shown = list(record_demos([task], DEMONSTRATIONS, DemosConfig.noise, seed))
        paths = [save(Path(scratch, "demos"), task.task_spec, shown, list(map(narration, shown)))]
        actors, overrides = [fitted(paths)], []
        for index in range(ROUNDS):
            starts = Starts.TRAIN.seeds(seed, WATCHED, index * WATCHED)
            agents = {start: Watched(actors[-1], start) for start in starts}
            played = list(run_episodes([task], agents.__getitem__, starts))
            typed = [agent.typed for agent in agents.values()]
            overrides.append(sum(sentence != LONG for own in typed for sentence in own.values()))
            paths.append(save(Path(scratch, f"round-{index}"), task.task_spec, played, typed))
            actors.append(fitted(paths))
        return {
            "long_task": [success(lambda start, actor=actor: Policy(actor, start)) for actor in actors],
            "overrides": overrides,
            "always_told": success(always_told),
        }


if __name__ == "__main__":
    found = records.measure(EXPERIMENTS, records.parser(__doc__, EXPERIMENTS).parse_args(), examine=correct)
    rounds = [f"After round {index + 1}" for index in range(ROUNDS)]
    rows = [["Seed", "The phrases", "Before", *rounds, "Overrides", "Always told"]]
    for _, record in found:
        rates = record["summary"]["final"]["success_rate"], *record["long_task"]
        cells = [str(record["summary"]["seed"]), *(f"{rate:.0%}" for rate in rates)]
        rows.append([*cells, str(sum(record["overrides"])), f"{record['always_told']:.0%}"])
    print(records.markdown(rows))
