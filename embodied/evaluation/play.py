"""Running a policy on fixed starts."""

from collections.abc import Iterator, Sequence

from embodied_envs.episode import Episode
from embodied_envs.rollout import run_episodes
from embodied_envs.task import Task
from embodied_policies.actor import Actor
from embodied_policies.policy import Policy


def play(tasks: Sequence[Task], actor: Actor, seeds: Sequence[int]) -> Iterator[Episode]:
    """Each episode is the one that a user's own loop gives, with the env and the policy reset to its seed."""
    return run_episodes(tasks, lambda seed: Policy(actor, seed), seeds)
