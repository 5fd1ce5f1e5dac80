"""`embodied demos`."""

from collections.abc import Sequence
from dataclasses import dataclass

from embodied.cli.command import Command
from embodied.data.dataset import Dataset
from embodied.data.demos import DEFAULT_EPISODES, DemosConfig, EpisodeCount, record_demos, require_expert
from embodied.data.lerobot_writer import write_dataset
from embodied.outputs import output_folder
from embodied.progress import Progress
from embodied_envs.registry import EnvCount, TaskConfig, open_tasks
from embodied_envs.rollout import film
from embodied_envs.schema import NonNegative, Seed

EXAMPLES = """
    embodied demos task=franka task.name=lift episodes=20 out=datasets/lift
    embodied demos task=metaworld task.name=assembly noise=0
"""


@dataclass(frozen=True)
class RecordConfig:
    task: TaskConfig
    episodes: EpisodeCount = DEFAULT_EPISODES
    noise: NonNegative = DemosConfig.noise
    seed: Seed = 0
    num_envs: EnvCount = 8
    out: str | None = None


def main(arguments: Sequence[str]) -> None:
    Command("demos", RecordConfig, EXAMPLES).run(arguments, _record)


def _record(config: RecordConfig) -> None:
    folder = output_folder(config.out, "datasets", config.task.name)
    episodes = []
    count = min(config.num_envs, config.episodes) + bool(config.task.cameras)
    with open_tasks(config.task, count) as opened, Progress() as progress:
        tasks, spare = (
            opened[: min(config.num_envs, config.episodes)],
            opened[-1],
        )  # which films, while the others play on
        require_expert(tasks[0])
        progress.begin("Recording", config.episodes)
        for episode in record_demos(tasks, config.episodes, config.noise, config.seed):
            cameras = tasks[0].task_spec.cameras
            episodes.append(film(spare, episode, cameras) if cameras else episode)
            progress.update(len(episodes))
    write_dataset(Dataset(tasks[0].task_spec, episodes, tasks[0].instruction), folder)
    print(f"Wrote {len(episodes):,} episodes, {sum(map(len, episodes)):,} steps in all, to {folder}")
