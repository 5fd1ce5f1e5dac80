"""Task files, two arms and ALOHA: learning, the scripted experts, and our six tasks against version 0.1's.

python benchmarks/own_scenes.py stack drawer     # learn these on seeds 0, 1 and 2, and rehearse stack
python benchmarks/own_scenes.py --experts 50     # each script's success, with and without noise
python benchmarks/own_scenes.py --release        # in a clone with its history
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

import numpy as np

EXAMPLES = "--config ../examples/scenes"
EXPERIMENTS = {
    "stack": f"{EXAMPLES}/stack.yaml steps=100_000",
    "drawer": f"{EXAMPLES}/drawer.yaml steps=300_000",
    "aloha-transfer": "task=aloha/transfer_cube steps=200_000",
    "aloha-insertion": "task=aloha/insertion steps=200_000",
}
ROOT = Path(__file__).resolve().parents[1]
SCRIPTS = [ROOT / f"examples/scenes/{name}.yaml" for name in ("stack", "drawer", "my_arm", "handover")]
SCRIPTS += ["ur/reach", "ur/push"]
SCRIPTS += ["aloha/transfer_cube", "aloha/insertion"]
REHEARSALS, TURNS = 50, 5


def rehearse(name: str, seed: int, folder: Path) -> dict:
    """The shipped policy's success on the first starts of its test, there and behind the safety layer."""
    import records

    if name != "stack":
        return {}
    arm = ("robot=sim", "robot.realtime=false", "robot.deadline=20", "confirm=false")
    found = records.outcome("eval.json", "deploy", f"checkpoint={folder}", *arm, f"episodes={REHEARSALS}")
    tested = json.loads((folder / "eval.json").read_text())["per_episode"][:REHEARSALS]
    return {"rehearsed": found["success_rate"], "unrehearsed": fmean(each["success"] for each in tested)}


def expert_row(task: str | Path, episodes: int) -> list[str]:
    import embodied
    from embodied.datasets.demos import DemosConfig, NoisyExpert
    from embodied_envs.rollout import run_episodes

    env, cells = embodied.make_env(task), []
    for noise in (0.0, DemosConfig.noise):
        played = run_episodes([env], lambda seed, noise=noise: NoisyExpert(env, noise, seed), range(episodes))
        lengths = [len(episode) for episode in played if episode.success]
        cells += [f"{len(lengths)}/{episodes}", f"{np.mean(lengths):.0f}"]
    return [getattr(task, "name", task), *cells, str(env.time_limit)]


def probe(what: str) -> None:
    """Print a digest of each task's noisy episodes, or franka/lift's speed, under any version."""
    from embodied_envs.tasks import TASKS

    random = np.random.default_rng(0)
    if what == "speed":
        envs = [TASKS["franka"]["lift"]() for _ in range(8)]
        expert, (observation, _), actions = envs[0].make_expert(), envs[0].reset(seed=0), []
        for _ in range(40):
            actions.append(expert(observation))
            observation = envs[0].step(actions[-1])[0]
        began = time.process_time()
        for _ in range(5):
            for env in envs:
                env.reset(seed=0)
            for action in actions:
                envs[0].step_batch(envs, np.tile(action, (8, 1)))
        return print(5 * 8 * len(actions) / (time.process_time() - began))
    digests = []
    for task in (task for suite in TASKS.values() for task in suite.values()):
        for options in (
            {},
            {"control": "joints"},
            {"latency": 0.1, "joint_noise": 0.002, "pose_noise": 0.001},
        ):
            env, digest = task(**options), hashlib.sha256()
            expert, (observation, _) = env.make_expert(), env.reset(seed=0)
            for noise in random.normal(
                0, 0.002 if "control" in options else 0.3, (env.time_limit, *env.action_space.shape)
            ):
                observation, *outcome = env.step(expert(observation) + noise)
                digest.update(
                    repr(outcome).encode() + b"".join(map(np.ndarray.tobytes, observation.values()))
                )
            digests.append(digest.hexdigest())
    print(json.dumps(digests))


def against_release() -> None:
    from against_release import FOLDERS, RELEASE

    def ask(root: Path, what: str) -> object:
        path = os.pathsep.join(str(root / folder) for folder in FOLDERS)
        command, variables = [sys.executable, "-P", __file__, "--probe", what], {"PYTHONPATH": path}
        return json.loads(
            subprocess.check_output(command, env=os.environ | variables | {"OMP_NUM_THREADS": "1"})
        )

    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        sides = Path(release), ROOT
        same = [then == now for then, now in zip(*(ask(root, "episodes") for root in sides), strict=True)]
        turns = [[ask(root, "speed") for root in sides] for _ in range(TURNS)]
    print(f"{sum(same)} of {len(same)} episodes are the same as version 0.1's, bit for bit.")
    then, now = map(median, zip(*turns, strict=True))
    ratio = median(now / then for then, now in turns)
    print(f"franka/lift, steps a CPU second: {then:.0f} then, {now:.0f} now, a ratio of {ratio:.2f}.")


def main() -> None:
    import records

    options = records.parser(__doc__, EXPERIMENTS)
    options.add_argument("--experts", type=int, metavar="EPISODES")
    options.add_argument("--release", action="store_true")
    args = options.parse_args()
    if args.release:
        against_release()
    elif args.experts:
        head = ["Task", "No noise", "Mean length", "Noise 0.3", "Mean length", "Time limit"]
        print(records.markdown([head, *(expert_row(task, args.experts) for task in SCRIPTS)]))
    else:
        found = records.measure(EXPERIMENTS, args, examine=rehearse)
        print(records.table(found))
        for name, record in found:
            if "rehearsed" in record:
                rates = f"{record['rehearsed']:.0%} when rehearsed, {record['unrehearsed']:.0%} in its test"
                print(f"{name}, seed {record['summary']['seed']}, the first {REHEARSALS} starts: {rates}")
    print(f"\nAt commit {records.commit()}.")


if __name__ == "__main__":
    probe(sys.argv[2]) if sys.argv[1:2] == ["--probe"] else main()
