"""The last step of checkpoint selection: between the best validated policy, the last, and the clone."""

from collections.abc import Callable
from dataclasses import dataclass, field

from embodied.rollout.evidence import Tally, is_close


@dataclass
class Candidate:
    """A policy that a run might ship.

    Attributes:
        validation: Its validation episodes so far. Every candidate meets the same starts, in the same order.
        play: Plays its next starts, given the index of the first and their count.
        training: What the training episodes around its step are worth. They explored, so they count only
            beside another candidate's.
    """

    validation: Tally
    play: Callable[[int, int], Tally]
    training: Tally = field(default_factory=Tally)


def choose(
    clone: Candidate, best: Candidate | None, last: Candidate, batch: int, most: int, doubt: float = 0.0
) -> Candidate:
    """Return the policy to ship.

    The best of several validations is flattered by luck, so it has to beat the last iterate on all the
    evidence. The winner then has to match the clone on validation episodes alone.

    Args:
        clone: The policy that finetuning started from.
        best: The one that validated best, if that is neither of the others.
        last: The last iterate.
        batch: Episodes to play at a time, where a choice is close.
        most: The most validation episodes that any candidate is given in all.
        doubt: The lead in success that another needs over the last iterate, where the judge may err.
    """
    winner = last
    if best is not None:
        _settle(best, last, batch, most, with_training=True)
        winner = best if _evidence(best, True).mean > _evidence(last, True).mean + doubt else last
    _settle(clone, winner, batch, most, with_training=False)
    return winner if winner.validation.mean + doubt >= clone.validation.mean else clone


def _settle(first: Candidate, second: Candidate, batch: int, most: int, with_training: bool) -> None:
    """Give more episodes to whichever has had fewer, until the choice is not close or there are none left."""
    while is_close(_evidence(first, with_training), _evidence(second, with_training)):
        behind = min(first, second, key=lambda candidate: candidate.validation.episodes)
        played = int(behind.validation.episodes)
        if played >= most:
            return
        behind.validation = behind.validation.plus(behind.play(played, min(batch, most - played)))


def _evidence(candidate: Candidate, with_training: bool) -> Tally:
    return candidate.validation.plus(candidate.training) if with_training else candidate.validation
