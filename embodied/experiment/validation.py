"""Checking a method's `Requirements` against the policy, the task, the runtime and the demonstrations."""

import math
import sys
from collections.abc import Sequence

from embodied.algorithms.base import AlgoConfig, Requirements
from embodied.backends.attendance import require_attendance
from embodied.backends.config import PracticeConfig, RayConfig
from embodied.datasets.demos import require_expert
from embodied.experiment.config import TrainConfig
from embodied.rewards.config import LearnedConfig, StagesConfig
from embodied.rewards.fitting import needs_fitting
from embodied_core.episode import Episode
from embodied_core.errors import UserError
from embodied_core.spec import Spec
from embodied_envs.cameras import SCENE
from embodied_envs.task import Task
from embodied_policies.actor import Actor
from embodied_policies.adapters.base import Adapted
from embodied_policies.denoiser import Denoiser
from embodied_policies.heads import unwrapped
from embodied_robot.operator import Operator

HEADS = {
    "residual": "has a residual",
    "steer": "has its noise steered",
    "edit": "has its chunks edited",
    "high_level": "has a high level",
    "direct": "has no flow or diffusion sampler",
}


def require_head_kept(config: TrainConfig, actor: Actor) -> None:
    """Refuse a method that would drop the head of the `init=` policy, which is part of what was evaluated."""
    head, needs = actor.head_config, config.algo.requirements
    if head is None or head == needs.head or needs.start == "none" or not config.finetunes:
        return
    if needs.head is not None and (needs.head.role, needs.head.squash) == (head.role, head.squash):
        widths = ",".join(map(str, head.widths))
        fix = f"To go on with it, pass algo.widths=[{widths}] algo.scale={head.scale}"
    else:
        fix = "Go on with the method that made it, or start from the clone in its run's base/"
    raise UserError(
        f"algo={config.algo.name} cannot finetune {config.init}, which {HEADS[head.role]}. {fix}."
    )


def require_suitable_policy(config: TrainConfig, actor: Actor) -> None:
    """Refuse a method that needs a denoising or sampling policy, or noise that would spoil its actions."""
    if config.bc.pose_noise and actor.config.relative_to is not None:
        raise UserError("bc.pose_noise cannot be used with policy.relative_to, which needs the exact pose.")
    start, inner = config.algo.requirements.start, unwrapped(actor)
    if isinstance(inner, Adapted) and config.finetunes:
        _require_suits_outside(config, inner)
    if start == "denoiser" and not isinstance(inner, Denoiser):
        needed = "a flow or diffusion policy"
    elif start == "noise" and not math.prod(inner.noise_shape(1)):
        needed = "a policy that samples from noise"
    else:
        return
    if config.finetunes:
        raise UserError(
            f"algo={config.algo.name} needs {needed}, which policy={config.policy.name} is not. "
            "algo=residual and algo=resip can finetune any policy."
        )


def _require_suits_outside(config: TrainConfig, actor: Adapted) -> None:
    def suits(needs: Requirements) -> bool:
        return needs.outside_policies and (needs.start == "any" or isinstance(actor, Denoiser))

    if not suits(config.algo.requirements):
        names = sorted(name for name, kind in AlgoConfig.variants().items() if suits(kind().requirements))
        raise UserError(
            f"algo={config.algo.name} cannot finetune an outside policy of type {actor.binding.kind}. Choose "
            f"from: {', '.join(names)}."
        )


def scratch_warning(config: TrainConfig, actor: Actor) -> str | None:
    """Return a warning if the method will not use the weights of the `init=` policy."""
    needs = config.algo.requirements
    if needs.start != "none" or (needs.off_policy and actor.head_config == needs.head):
        return None
    return (
        f"algo={config.algo.name} learns from scratch. {config.init} gives it only its normalisation, and is "
        "the policy to beat."
    )


def require_runtime(config: TrainConfig) -> None:
    """Refuse an on-policy method where replay is needed, and the settings for an arm where there is none."""
    on_ray = isinstance(config.runtime, RayConfig)
    uses = {
        "robot=": config.robot is not None,
        "runtime=ray": on_ray,
        "logs.path": config.logs.path is not None,
        "reward=drs": isinstance(config.reward, StagesConfig),
    }
    elsewhere = next((name for name, used in uses.items() if used), None)
    if elsewhere and not config.algo.requirements.off_policy:
        names = sorted(name for name, kind in AlgoConfig.variants().items() if kind().requirements.off_policy)
        raise UserError(
            f"{elsewhere} needs an off-policy method ({', '.join(names)}), not algo={config.algo.name}."
        )
    if config.robot is None:
        if config.teleop is not None or config.practice != PracticeConfig() or config.eval.from_practice:
            raise UserError(
                "teleop=, eval.from_practice and practice.* are for training on an arm. Add robot=sim, or a "
                "real one."
            )
    elif not config.steps:
        raise UserError(
            "robot= is for practice, which needs steps=. To run a policy on an arm, use `embodied deploy`."
        )
    elif sys.platform == "win32":
        raise UserError("Training on an arm needs Linux or macOS.")
    else:
        require_attendance(config.practice, config.teleop, Operator())


def require_reward_possible(config: TrainConfig, task: Task) -> None:
    """Refuse DrS, or a labeller, that this task or method cannot serve."""
    reward, needs = config.reward, config.algo.requirements
    if isinstance(reward, StagesConfig):
        if not task.has_success or config.algo.dense_reward:
            raise UserError("reward=drs needs a task with a success test, and algo.dense_reward=false.")
        if needs.demo_outcomes:
            raise UserError(
                f"reward=drs cannot go with algo.{needs.demo_outcomes[0]}: set that to 0 or false."
            )
        if config.demos.path is None and (config.demos.episodes == 0 or task.make_expert is None):
            raise UserError("reward=drs finds its stages in demonstrations, and this run has none.")
    elif isinstance(reward, LearnedConfig) and reward.questions:
        if not reward.refit or reward.name == "gvl":
            raise UserError("reward.questions are for refitting, which needs reward.refit=true, and not gvl.")
        simulated = config.task.suite != "none" and (config.robot is None or config.robot.name == "sim")
        if reward.labeller == "task" and not (simulated and task.has_success):
            raise UserError("reward.labeller=task needs a simulated task with a success test.")


def leak_warning(config: TrainConfig, task: Task, seen: Spec) -> str | None:
    """Return a warning if a policy that is trained on a learned reward can see the task's own success."""
    keys = [key for key in task.parts.tells_success if key in seen.observations]
    if config.reward.learned and keys:
        return f"The policy observes {', '.join(keys)}, which comes from the task's own success test."
    return None


def require_each_task_shown(
    config: TrainConfig, task: Task, demos: Sequence[Episode] | None, added: Sequence[str]
) -> None:
    """Refuse to clone a task that has no demonstrations: one that is `added`, or any of a new policy's."""
    if demos is None:
        if added and (config.demos.episodes == 0 or task.make_expert is None):
            raise UserError(f"{config.init} does not know {added[0]}, so it needs demonstrations of that.")
        return
    shown = {episode.task or task.short_name for episode in demos}
    if lacking := [name for name in (added if config.init else task.members) if name not in shown]:
        raise UserError(f"{config.demos.source} has no episode of {', '.join(lacking)}.")


def require_recordable(config: TrainConfig, task: Task) -> None:
    """Refuse a run with no dataset, unless it can record the demonstrations that it needs."""
    needs, count = config.algo.requirements, config.demos.episodes
    has_teacher, clones = needs.teacher is not None, config.init is None
    records = count != 0 and (task.make_expert is not None or has_teacher)
    if task.task_spec.cameras and clones and not records:
        raise UserError(
            "A policy's cameras learn by cloning, so they need demonstrations: from the task's expert, "
            "demos.path or algo.teacher."
        )
    needed = (needs.offline_updates > 0 and config.logs.path is None) or (clones and needs.start != "none")
    if needed and count == 0:
        use = "to learn from offline" if needs.offline_updates else "to clone, or init="
        raise UserError(f"demos.episodes=0 leaves algo={config.algo.name} no demonstrations {use}.")
    if (needed or count) and not has_teacher:
        require_expert(task)
    unbounded = any(None in (action.low, action.high) for action in task.task_spec.actions)
    if unbounded and clones and not records:
        raise UserError(f"{task.name} has unbounded actions, and no demonstrations to take their range from.")


def require_outcomes(config: TrainConfig, task: Task, demos: Sequence[Episode]) -> None:
    """Refuse demonstrations that lack the successes, rewards or images that the run would learn from.

    A critic would take a missing success for a failure, and missing rewards for zeros.
    """
    algo, keys = config.algo, config.algo.requirements.demo_outcomes
    if not config.finetunes:
        return
    if isinstance(reward := config.reward, LearnedConfig):
        camera = reward.camera or SCENE
        can_be_seen = camera in task.task_spec.cameras or demos[0].seed is not None
        if (keys or needs_fitting(reward)) and not can_be_seen:
            raise UserError(
                f"reward={reward.name} must see the demonstrations, and {config.demos.source} has no seeds "
                f"to replay them from. Read its images with task.cameras=[{camera}], or fit it first and "
                "give reward.path."
            )
        return
    if not keys:
        return
    uses_rewards = algo.dense_reward or not task.has_success or task.progress is not None
    if task.has_success and any(episode.success is None for episode in demos):
        lacking = "each episode's success"
    elif uses_rewards and not any(episode.rewards.any() for episode in demos):
        lacking = "rewards"
    else:
        return
    raise UserError(
        f"With algo.{' and algo.'.join(keys)}, the critic of algo={algo.name} learns from the "
        f"demonstrations. That needs {lacking}, which {config.demos.source} lacks."
    )
