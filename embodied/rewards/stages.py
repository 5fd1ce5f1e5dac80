"""DrS (Mu et al. 2024): a dense reward from stages, with a discriminator for each.

A stage's discriminator tells the states of episodes that got past it from those of episodes that did not. Its
score is bounded, and added to the stage's number, so a later stage always pays more than an earlier one.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from embodied.buffers.batch import failure_value
from embodied.buffers.mixer import DataMixer
from embodied.rewards.relabelling import Relabeller, States
from embodied.utils.networks import small_network
from embodied.utils.optim import TrainState
from embodied.utils.seeding import Random
from embodied.utils.state import State
from embodied_core.episode import Episode
from embodied_core.spec import Array

ALPHA = 1 / 3  # the most that a discriminator adds or takes, in stages
RECENT = 200  # episodes that the discriminators learn from, besides the demonstrations
UPDATES, FIRST_UPDATES, BATCH, LEARNING_RATE = 100, 400, 256, 2e-3
STATE_NOISE = 0.2  # or a network would know each episode by its start
MOST_CUTS = 100  # places that are tried for a boundary between stages


def segmented(states: Array, count: int) -> Array:
    """Split an episode's states, (T, F), into `count` stretches that vary least. Return each step's number.

    This is the unsupervised segmentation of Sermanet et al. (2017), solved exactly.
    """
    cuts = np.unique(np.linspace(0, len(states), MOST_CUTS + 1).round().astype(int))
    sums = np.concatenate([np.zeros_like(states[:1]), states.cumsum(0)])[cuts]
    lengths = cuts[None] - cuts[:, None]
    explained = np.square(sums[None] - sums[:, None]).sum(2) / lengths.clip(min=1)
    explained[lengths <= 0] = -np.inf
    best, came_from = explained[0], []
    for _ in range(min(count, len(cuts) - 1) - 1):
        came_from.append((best[:, None] + explained).argmax(0))
        best = (best[:, None] + explained).max(0)
    bounds = [len(cuts) - 1]
    for previous in reversed(came_from):
        bounds.append(previous[bounds[-1]])
    return np.searchsorted(cuts[bounds[::-1]], np.arange(len(states)), "right")


class StageReward(Relabeller):
    """Gives each step a cost from 1, at the start of the first stage, down to 0 at success.

    Stages are the task's own if every demonstration has them, and are otherwise found by `segmented`. For an
    episode that does not say which it reached, a classifier that was fitted on the demonstrations does.

    Args:
        buffer: The method's.
        steps: The run's env steps.
        demos: The episodes that `buffer.demos` holds.
        count: How many stages to find.
        states: Reads a buffer.
        gamma: The discount.
        random: A stream of its own.
    """

    parts = ("discriminator_state", "classifier_state", "random")

    def __init__(
        self,
        buffer: DataMixer,
        steps: int,
        demos: Sequence[Episode],
        count: int,
        states: States,
        gamma: float,
        random: Random,
    ) -> None:
        super().__init__(buffer, steps)
        self._replay, self._states, self._gamma, self.random = buffer.replay, states, gamma, random
        rows = (np.arange(own.start, own.stop) + 1 for own in buffer.demos.first_episodes)
        shown = [(states(buffer.demos, own), demo) for own, demo in zip(rows, demos, strict=True)]
        shown = [(own, demo) for own, demo in shown if demo.success is not False]
        given = [demo.stages_reached for _, demo in shown if demo.stages_reached is not None]
        self._given = len(given) == len(shown)
        stages = given if self._given else [segmented(own.numpy(), count) for own, _ in shown]
        self._shown = torch.cat([own for own, _ in shown]), torch.from_numpy(np.hstack(stages)).long()
        self.count, size = int(self._shown[1].max()) + 1, self._shown[0].shape[1]
        self._discriminator, self._classifier = (small_network(size, self.count) for _ in range(2))
        self.discriminator_state = TrainState(self._discriminator, LEARNING_RATE)
        self.classifier_state = TrainState(self._classifier, LEARNING_RATE)
        for _ in range(FIRST_UPDATES):
            drawn = random.integers(len(self._shown[0]), BATCH)
            logits = self._classifier(self._blurred(self._shown[0][drawn]))
            self.classifier_state.minimize(cross_entropy(logits, self._shown[1][drawn]))

    def note(self, episode: Episode, from_log: bool) -> State:
        return {"stages": episode.stages_reached if self._given else None}

    def fit(self, progress: float) -> dict[str, float]:
        groups = [(*self._shown, torch.ones(len(self._shown[1]), dtype=torch.bool))]
        for episode in self.episodes[-RECENT:]:
            if (staged := self._staged(episode)) is not None:
                groups.append((*staged, (staged[1] < staged[1].max()) | episode["success"]))
        states, stages, passed = map(torch.cat, zip(*groups, strict=True))
        kinds = 2 * stages + passed
        weights = 1 / torch.bincount(kinds)[kinds]  # each stage and outcome counts the same
        for _ in range(UPDATES):
            drawn = self.random.integers(len(states), BATCH)
            logits = self._discriminator(self._blurred(states[drawn])).gather(1, stages[drawn, None])[:, 0]
            loss = binary_cross_entropy_with_logits(
                logits, passed[drawn].float(), weights[drawn] / weights.mean()
            )
            self.discriminator_state.minimize(loss)
        return {"discriminator_loss": float(loss.detach())}

    @torch.no_grad()
    def label(self, episode: State) -> tuple[Array, bool] | None:
        if (staged := self._staged(episode)) is None:
            return None
        states, stages = staged
        scores = self._discriminator(states).gather(1, stages[:, None])[:, 0].tanh()
        rewards = ((stages + 0.5 + ALPHA * scores) / self.count - 1).numpy()
        if episode["terminated"]:
            rewards[-1] = 0.0 if episode["success"] else failure_value(self._gamma)
        return np.pad(rewards, (episode["length"] - len(rewards), 0)), episode["success"]

    @torch.no_grad()
    def _staged(self, episode: State) -> tuple[Tensor, Tensor] | None:
        """Return the state after each of an episode's stored steps, and its stage."""
        if (rows := self.rows(episode)) is None:
            return None
        states = self._states(self._replay, rows)
        if episode["stages"] is None:
            return states, self._classifier(states).argmax(1)
        return states, torch.from_numpy(episode["stages"][-len(rows) :]).long().clamp(0, self.count - 1)

    def _blurred(self, states: Tensor) -> Tensor:
        return states + STATE_NOISE * self.random.normal(*states.shape)
