"""What a method needs of the policy that it starts from, of the task, and of the demonstrations."""

from collections.abc import Sequence

from embodied.algorithms.off_policy import OffPolicyConfig
from embodied.data.demos import require_expert
from embodied.training.config import TrainConfig
from embodied_envs.episode import Episode
from embodied_envs.errors import UserError
from embodied_envs.task import Task
from embodied_policies.actor import Actor
from embodied_policies.heads import head_of

HEADS = {
    "residual": "has a residual",
    "steer": "has its noise steered",
    "edit": "has its chunks edited",
    "direct": "has no flow or diffusion sampler",
}


def require_start(config: TrainConfig, actor: Actor) -> None:
    """A head is part of what was evaluated, so it is never dropped: only its own method can go on with it."""
    head, wanted = head_of(actor), config.algo.head
    if head is None or head == wanted or config.algo.from_scratch or not config.finetunes:
        return
    if wanted is not None and (wanted.role, wanted.squash) == (head.role, head.squash):
        widths = ",".join(map(str, head.widths))
        fix = f"To go on with it, pass algo.widths=[{widths}] algo.scale={head.scale}"
    else:
        fix = "Go on with the method that made it, or start from the clone in its run's base/"
    raise UserError(
        f"algo={config.algo.name} cannot finetune {config.init}, which {HEADS[head.role]}. {fix}."
    )


def scratch_warning(config: TrainConfig, actor: Actor) -> str | None:
    algo = config.algo
    goes_on = isinstance(algo, OffPolicyConfig) and head_of(actor) == algo.head
    if not algo.from_scratch or goes_on:
        return None
    return (
        f"algo={algo.name} learns from scratch. {config.init} gives it only its normalisation, and is the "
        "policy to beat."
    )


def require_recordable(config: TrainConfig, task: Task) -> None:
    """For a run with no dataset: it either records demonstrations, or can do without."""
    algo, count = config.algo, config.demos.episodes
    offline = isinstance(algo, OffPolicyConfig) and algo.offline_updates > 0
    needed = offline or (config.init is None and not algo.from_scratch)
    if needed and count == 0:
        use = "to learn from offline" if offline else "to clone, or init="
        raise UserError(f"demos.episodes=0 leaves algo={algo.name} no demonstrations {use}.")
    if needed or count:
        require_expert(task)
    unbounded = any(None in (action.low, action.high) for action in task.task_spec.actions)
    if unbounded and config.init is None and (count == 0 or task.make_expert is None):
        raise UserError(f"{task.name} has unbounded actions, and no demonstrations to take their range from.")


def require_outcomes(config: TrainConfig, task: Task, demos: Sequence[Episode]) -> None:
    """A critic would take a missing success for a failure, and missing rewards for zeros."""
    algo = config.algo
    if not (isinstance(algo, OffPolicyConfig) and algo.values_demos and config.finetunes):
        return
    uses_rewards = algo.dense_reward or not task.has_success or task.progress is not None
    if task.has_success and any(episode.success is None for episode in demos):
        lacking = "each episode's success"
    elif uses_rewards and not any(episode.rewards.any() for episode in demos):
        lacking = "rewards"
    else:
        return
    keys = [key for key in ("demos_in_replay", "demo_share", "offline_updates") if getattr(algo, key)]
    raise UserError(
        f"With algo.{' and algo.'.join(keys)}, the critic of algo={algo.name} learns from the "
        f"demonstrations. That needs {lacking}, which {config.demos.path} lacks."
    )
