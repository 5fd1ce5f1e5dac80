"""Measure `reward=progress` on tasks that it was not fitted on, with and without other papers' losses.

    python benchmarks/progress_losses.py --seeds 0 1 2

One model is fitted on Meta-World tasks, each with its instruction, and scores noisy successes and near misses
of others. The seed chooses the first weights and the clips, and the episodes are the same for all.
"""

import argparse
from statistics import fmean

import numpy as np
import records
import torch
from torch import Tensor

from embodied.rewards import filming
from embodied.rewards.audit import auroc
from embodied.rewards.config import ProgressConfig
from embodied.rewards.examples import LOOKS
from embodied.rewards.labelling import order_correlation
from embodied.rewards.model import Clip
from embodied.rewards.progress import Progress
from embodied.utils.seeding import Random, seeded_weights
from embodied_core.task_config import TaskConfig
from embodied_envs.registry import open_tasks

FITTED = ("drawer-open", "door-close", "window-open", "button-press", "faucet-open", "plate-slide", "push")
UNSEEN = ("drawer-close", "door-open", "window-close", "handle-press")
SUCCESSES, NEAR_MISSES, GAMMA = 4, 3, 0.98
CONFIG = ProgressConfig(camera="close", goal="")


def liv(progress: Tensor, share: Tensor) -> Tensor:
    """LIV's value objective (Ma et al. 2023), with progress as the value, in frames still to go."""
    value, apart = LOOKS * (progress - 1), (LOOKS - 1) * share.diff()
    errors = (value[:, :-1] + apart - GAMMA**apart * value[:, 1:])[apart > 0]
    return (-(1 - GAMMA) * value[:, 0].mean() + errors.logsumexp(0) - np.log(len(errors))) / LOOKS**2


def vlc(progress: Tensor, share: Tensor) -> Tensor:
    """Video-Language Critic's ranking (Alakuijala et al. 2024): a longer prefix scores no less."""
    return (-progress.diff()).relu()[share.diff() > 0].mean()


def vlac(progress: Tensor, share: Tensor) -> Tensor:
    """VLAC's signed progress between two frames (Zhai et al. 2025), reversed and stalled pairs included."""
    return ((progress[:, None] - progress[..., None]) - (share[:, None] - share[..., None])).square().mean()


LOSSES = {"ReWiND's alone": None, "With LIV's": liv, "With Video-Language Critic's": vlc, "With VLAC's": vlac}


class WithLoss(Progress):
    added = None

    def loss(self, progress: Tensor, share: Tensor, good: Tensor, known: Tensor) -> Tensor:
        loss, own = super().loss(progress, share, good, known), good[:, 0]
        return loss + self.added(progress[own], share[own]) if self.added and own.any() else loss


def examples(names: tuple[str, ...], seed: int) -> Progress:
    """Return a model that holds these tasks' episodes as its examples, and is not fitted."""
    model, random = Progress(CONFIG), Random(seed, "examples")
    for name in names:
        with open_tasks(TaskConfig("metaworld", name), 1, CONFIG.camera) as (task,):
            model.instruction = model._embedded([task.instruction])[0]
            good = filming.successes(task, SUCCESSES, seed)
            for episode in filming.filmed(
                task, good + filming.near_misses(task, good, seed, NEAR_MISSES), CONFIG
            ):
                model.add(episode.images[CONFIG.camera], bool(episode.success), random)
    return model


@torch.no_grad()
def measures(model: Progress, shown: Progress) -> tuple[float, float]:
    """Return the rank correlation with time in successes, and the AUROC of ends, as means over tasks."""
    correlations, aurocs = [], []
    for model.instruction in shown.texts.unique(dim=0):
        own = (shown.texts == model.instruction).all(1)
        curves = np.array([model.curve(Clip.of_features(each[:LOOKS])) for each in shown.examples[own]])
        good = shown.outcomes[own].numpy()
        correlations.append(fmean(order_correlation(curve.tolist()) or 0.0 for curve in curves[good]))
        aurocs.append(auroc(curves[good, -1], curves[~good, -1]))
    return fmean(correlations), fmean(each for each in aurocs if each is not None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    seeds = parser.parse_args().seeds
    fitted, unseen, rows = examples(FITTED, 100), examples(UNSEEN, 101), []
    for name, added in LOSSES.items():
        found = []
        for seed in seeds:
            with seeded_weights(seed, "progress"):
                model = WithLoss(CONFIG)
            model.added, model.examples, model.outcomes, model.texts = (
                added,
                fitted.examples,
                fitted.outcomes,
                fitted.texts,
            )
            model.fit(Random(seed, "progress"))
            found.append(measures(model, unseen))
        rows.append([name, *(", ".join(f"{each:.2f}" for each in own) for own in zip(*found, strict=True))])
    print(records.markdown([["Loss", "Rank correlation with time", "AUROC against near misses"], *rows]))
    print(f"\nCommit {records.commit()}.")
