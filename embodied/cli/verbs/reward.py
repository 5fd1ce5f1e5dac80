"""`embodied reward fit`, `audit` and `label`."""

import dataclasses
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import torch

from embodied.cli.command import Command
from embodied.datasets.formats.lerobot.writer import write_dataset
from embodied.reporting import audit_page
from embodied.rewards import audit, labelling
from embodied.rewards.config import LearnedConfig, RewardConfig, Threshold
from embodied.rewards.fitting import fit, needs_fitting, open_reward
from embodied.rewards.model import RewardModel
from embodied.rewards.sources import Source
from embodied.rewards.stored import save_reward
from embodied.utils.outputs import claimed_output
from embodied.utils.progress import Progress
from embodied.utils.text import counted, printable
from embodied_core.errors import UserError, unknown_name
from embodied_core.files import staged_folder, write_json
from embodied_core.settings import Range, Seed
from embodied_core.task_config import TaskConfig

EXAMPLES = """
    embodied reward audit task=metaworld task.name=drawer-open reward.camera=close \\
        reward.goal='a drawer pulled out' reward.baseline='a closed drawer'
    embodied reward fit task.name=pick_place reward=classifier checkpoint=runs/pick/base out=rewards/pick
    embodied reward label task=none path=my_data reward=classifier reward.path=rewards/pick out=labelled
"""


@dataclass(frozen=True)
class RewardJob:
    """The settings of `embodied reward`."""

    task: TaskConfig
    reward: RewardConfig
    path: str | None = None
    """A dataset, in place of episodes from the task."""
    checkpoint: str | None = None
    """A policy whose own episodes are added to the expert's."""
    episodes: Annotated[int, Range(2, 1000)] | None = None
    """How many episodes to use. By default 20, or 12 of each kind in an audit, or all of a dataset."""
    min_score: Threshold | None = None
    """For `label`: the lowest final score of an episode that is kept."""
    min_correlation: Annotated[float, Range(-1, 1)] | None = None
    """For `label`: the lowest rank correlation of scores with time, in an episode that is kept."""
    seed: Seed = 0
    """Seeds the episodes and the fit."""
    out: str | None = None
    """A new or empty folder to write to. By default a dated one in `rewards/`, or `datasets/` for `label`."""

    def __post_init__(self) -> None:
        _require_learned(self.reward)


def _require_learned(reward: RewardConfig) -> LearnedConfig:
    if not isinstance(reward, LearnedConfig):
        raise UserError(
            f"reward={reward.name} uses the task's own success. Choose a learned reward; `embodied list` "
            "shows them."
        )
    return reward


def main(arguments: Sequence[str]) -> None:
    """Run `embodied reward fit`, `audit` or `label`."""
    jobs = {"fit": _fit, "audit": _audit, "label": _label}
    action, *rest = arguments or ["--help"]
    if action in ("-h", "--help"):
        action, rest = "fit", [action]
    if action not in jobs:
        raise unknown_name("action of `embodied reward`", action, jobs)

    def run(job: RewardJob) -> None:
        if action != "label" and (job.min_score, job.min_correlation) != (None, None):
            raise UserError("min_score and min_correlation filter what `embodied reward label` writes.")
        torch.set_num_threads(1)
        parent = "datasets" if action == "label" else "rewards"
        with claimed_output(job.out, parent, job.task.name) as folder, ExitStack() as stack:
            source = Source(job.task, _require_learned(job.reward), job.path, job.checkpoint, stack)
            reward_model, progress = open_reward(source.reward, job.seed), stack.enter_context(Progress())
            for warning in source.warnings:
                progress.warn(warning)
            said = jobs[action](job, source, reward_model, progress, folder)
        print(f"{said}\nWrote {folder}")

    Command("reward", RewardJob, EXAMPLES).run(rest, run)


def _fit(
    job: RewardJob, source: Source, reward_model: RewardModel[Any], progress: Progress, folder: Path
) -> str:
    _learn(reward_model, source, job.episodes, job.seed, progress)
    save_reward(reward_model, folder)
    told = f", from {counted(reward_model.labelled, 'labelled episode')}" if reward_model.labelled else ""
    fitted = f"Fitted {job.reward.name}{told}, with threshold {reward_model.threshold:.6g}."
    return f"{fitted} Audit it before training on it."


def _learn(
    reward_model: RewardModel[Any], source: Source, count: int | None, seed: int, progress: Progress
) -> None:
    episodes = source.mixed(count, seed, only_successes=reward_model.config.name == "vlm_similarity")
    fit(reward_model, source.filmed(episodes), len(episodes), seed, progress)


def _ready(
    job: RewardJob, source: Source, reward_model: RewardModel[Any], progress: Progress, may_reuse: bool
) -> None:
    """Fit the reward model if it needs it, but never on the episodes that are to be audited."""
    if needs_fitting(reward_model.config):
        if source.dataset is not None and not may_reuse:
            raise UserError(
                "An audit on the episodes that a reward was fitted on would prove nothing. Fit it on others, "
                "with `embodied reward fit`, and give reward.path."
            )
        _learn(reward_model, source, None, job.seed, progress)


def _audit(
    job: RewardJob, source: Source, reward_model: RewardModel[Any], progress: Progress, folder: Path
) -> str:
    _ready(job, source, reward_model, progress, may_reuse=False)
    kinds, episodes = source.known(job.episodes, job.seed)
    progress.begin("Auditing", len(episodes))
    frames, cases = [], []
    for kind, episode in zip(kinds, source.filmed(episodes), strict=True):
        frames.append((kind, episode.images[reward_model.config.camera]))
        cases.append(audit.judged(reward_model, *frames[-1]))
        progress.update(len(cases))
    found = audit.audit_of(
        job.task.full_name, reward_model, cases, audit.pixel_baseline(frames, reward_model.config, job.seed)
    )
    audit_page.write_audit(folder, found, cases)
    table = [("", "Reward", "Raw pixels"), *audit_page.rows(found)]
    lines = [f"{name:<42}{ours:>6}{theirs:>12}" for name, ours, theirs in table]
    suggested = "none" if found["suggested_threshold"] is None else f"{found['suggested_threshold']:.6g}"
    return "\n".join(
        [
            *lines,
            f"Threshold {reward_model.threshold:.6g}; suggested: {suggested}.",
            printable(found["verdict"]),
        ]
    )


def _label(
    job: RewardJob, source: Source, reward_model: RewardModel[Any], progress: Progress, folder: Path
) -> str:
    _ready(job, source, reward_model, progress, may_reuse=True)
    dataset = source.to_label(job.episodes, job.seed)
    progress.begin("Labelling", len(dataset.episodes))
    least = {"score": job.min_score, "order_correlation": job.min_correlation}
    kept, notes = labelling.label(
        reward_model, dataset.episodes, source.filmed(dataset.episodes), least, progress.update
    )
    abstained = sum(note["scores"] is None for note in notes)
    counts = f"{abstained} abstained on, and {len(notes) - abstained - len(kept)} filtered out"
    if not kept:
        raise UserError(f"No episode is left to write: of {len(notes)}, {counts}.")
    labels = {
        "format": labelling.FORMAT,
        "reward": dataclasses.asdict(reward_model.config),
        "threshold": reward_model.threshold,
    }
    with staged_folder(folder) as staging:
        write_dataset(dataclasses.replace(dataset, episodes=kept), staging)
        write_json(staging / "labels.json", labels | {"episodes": notes})
    return (
        f"Kept {len(kept)} model-labelled episodes, {sum(bool(e.success) for e in kept)} of them successes; "
        f"{counts}."
    )
