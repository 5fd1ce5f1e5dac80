"""Training a high-level policy on narrated episodes, as in Yell At Your Robot (Shi et al. 2024)."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from embodied.buffers.batch import episode_observations
from embodied.rollout.observer import Observer
from embodied.utils.optim import TrainState, cosine_decay, frozen_copy
from embodied.utils.seeding import Random, seeded_weights
from embodied_core.episode import Episode
from embodied_core.errors import UserError
from embodied_core.language import Language, canonical
from embodied_core.spec import Array
from embodied_policies.actor import Actor
from embodied_policies.config import HeadConfig
from embodied_policies.heads import HighLevel

HEAD = HeadConfig("high_level", (128, 128), squash=False)
UPDATES, BATCH, LEARNING_RATE = 1500, 128, 2e-3
INPUT_NOISE = 0.1  # or a few episodes would be learned by heart
REACTION_SECONDS = 1.0  # for which the high level is taken to have been wrong before an override


class Narrated(NamedTuple):
    """An episode, with each instruction that it was given by the step from which that held."""

    episode: Episode
    told: dict[int, str]


class Fitted(NamedTuple):
    """A high-level policy, and for each of its phrases how many steps it learned from."""

    actor: HighLevel
    steps: dict[str, int]


def fit_high_level(low_level: Actor, instruction: str, narrated: Sequence[Narrated], seed: int) -> Fitted:
    """Put a new high level around a policy, and fit it to the steps at which a phrase was told.

    Args:
        low_level: A policy that was trained on instructions. Any high level that it has is replaced.
        instruction: The long task's.
        narrated: The episodes. Steps that were told the long task itself teach nothing.
        seed: Fixes the first weights and the batches.
    """
    base = frozen_copy(low_level.base if isinstance(low_level, HighLevel) else low_level)
    base.language = language = _with_long_task(low_level, instruction)
    with seeded_weights(seed, "high level"):
        actor = HighLevel(base, HEAD).requires_grad_(False)
    reaction = round(REACTION_SECONDS * (base.spec.control_hz or 0))
    inputs, labels = [], []
    for each in narrated:
        phrases = phrase_labels(each, language, reaction)
        if (known := np.flatnonzero(phrases >= 0)).size:
            inputs.append(_conditions(actor, each.episode, instruction)[known])
            labels.append(torch.from_numpy(phrases[known]))
    if not labels:
        example = language.instructions[0]
        raise UserError(f'No step of these episodes was told a phrase of the policy, such as "{example}".')
    _fit(actor, torch.cat(inputs), torch.cat(labels), Random(seed, "high level"))
    counts = torch.cat(labels).bincount(minlength=len(language.codes) - 1).tolist()
    return Fitted(actor.requires_grad_(False), dict(zip(language.instructions[:-1], counts, strict=True)))


def phrase_labels(narrated: Narrated, language: Language, reaction: int) -> Array:
    """Return the index of each step's phrase, or -1 where the high level chose or a sentence is in doubt.

    An override of the high level also labels the `reaction` steps before it. One that lasted until the
    episode failed labels nothing, or the high level would learn to stay with a phrase that does not work.
    """
    names, labels = list(language.wordings), np.full(len(narrated.episode), -1)
    chose_from = None  # the step from which the high level has been choosing
    overriding_from = len(labels)  # the first step of an override that has not ended
    for step, sentence in sorted(narrated.told.items()):
        task, doubt = language.reading(sentence)
        if doubt or task is None or task == names[-1]:
            labels[step:], chose_from, overriding_from = -1, None if doubt else step, len(labels)
        else:
            first = step if chose_from is None else max(step - reaction, chose_from)
            overriding_from = len(labels) if chose_from is None else first
            labels[first:], chose_from = names.index(task), None
    if narrated.episode.success is False:
        labels[overriding_from:] = -1
    return labels


def _with_long_task(actor: Actor, instruction: str) -> Language:
    """Return the policy's language, with the long task as its last."""
    if (language := actor.language) is None or len(language.codes) < 2:
        raise UserError("A high level needs a policy that was trained on several instructions.")
    if isinstance(actor, HighLevel):
        if canonical(instruction) != canonical(language.instructions[-1]):
            raise UserError(f'This policy\'s high level is for "{language.instructions[-1]}" alone.')
        return language
    if actor.head_config is not None:
        raise UserError(
            f"This policy already has a head, of role {actor.head_config.role}, and takes no other."
        )
    extended = language.extended({instruction: [instruction]})
    if len(extended.codes) == len(language.codes):
        raise UserError(f'"{instruction}" is already one of the phrases. Give the long task its own words.')
    return extended


@torch.no_grad()
def _conditions(actor: Actor, episode: Episode, instruction: str) -> Tensor:
    """Return what the high level would have seen at each step, (T + 1, F)."""
    seen = Observer.of(actor).encoded(dataclasses.replace(episode, instruction=instruction))
    return actor.encode(episode_observations(actor.normalizer.spec, [seen], actor.config.history))


def _fit(actor: HighLevel, inputs: Tensor, labels: Tensor, random: Random) -> None:
    state = TrainState(actor.head, LEARNING_RATE, max_norm=1.0)
    for update in range(UPDATES):
        rows = random.integers(len(inputs), BATCH)
        scores = actor.head(inputs[rows] + INPUT_NOISE * random.normal(BATCH, inputs.shape[1]))
        state.minimize(cross_entropy(scores, labels[rows]), cosine_decay(update / UPDATES, floor=0.1))
