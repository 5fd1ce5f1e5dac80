"""Which of a task's observations a new policy sees, and which a privileged critic does."""

import dataclasses
from collections.abc import Sequence

from embodied.experiment.config import TrainConfig
from embodied_core.errors import UserError, unknown_name
from embodied_core.spec import Spec
from embodied_envs.cameras import WRIST
from embodied_envs.task import Task
from embodied_policies.encoders.images import OURS


def policy_spec(config: TrainConfig, offered: Spec, usual: Sequence[str]) -> Spec:
    """Return `offered` with only the signals in `policy.observations`, or else the `usual` ones."""
    keys = usual if config.policy.observations is None else config.policy.observations
    for key in keys:
        if key not in offered.observations:
            raise unknown_name("observation in policy.observations", key, offered.observations)
    if not keys and not offered.cameras:
        raise UserError("The policy would see nothing. List policy.observations, or give it task.cameras.")
    policy = config.policy
    if not offered.cameras and (policy.encoder not in OURS or policy.image_size or policy.crops):
        raise UserError(
            "policy.encoder, policy.image_size and policy.crops need a camera, as in "
            "task.cameras=[scene,wrist]."
        )
    signals = {key: signal for key, signal in offered.observations.items() if key in keys}
    return dataclasses.replace(offered, observations=signals)


def spec_for_task(config: TrainConfig, task: Task) -> Spec:
    """Return a new policy's Spec. With cameras, its only signals are proprioception."""
    keys = [key for key in task.default_observations if key not in _hidden(config, task)]
    if _needs_no_pose(task.task_spec) and config.policy.relative_to is None:
        absolute = ("joint_positions",) if config.bc.pose_noise else ("joint_positions", "tool_pose")
        keys = [key for key in keys if not key.endswith(absolute)]
    return policy_spec(config, task.task_spec, keys)


def _needs_no_pose(spec: Spec) -> bool:
    """Say whether one of our arms has a camera on its wrist, and actions that shift its tool.

    Its exact pose then does harm: a network memorises a few demonstrations by it, and does not look.
    """
    kinds = {
        kind for kind in ("target_lead", "joint_lead") for key in spec.observations if key.endswith(kind)
    }
    return kinds == {"target_lead"} and any(WRIST in camera for camera in spec.cameras)


def privileged_spec(config: TrainConfig, task: Task, seen: Spec) -> Spec | None:
    """Return what a privileged critic sees, or None if the critic sees only what the policy does: `seen`."""
    needs = config.algo.requirements
    if not needs.privileged_critic or not seen.cameras or config.robot is not None:
        return None
    hidden = (*task.unnamed_images, *_hidden(config, task))
    signals = {key: signal for key, signal in task.task_spec.observations.items() if key not in hidden}
    if signals.keys() <= seen.observations.keys():
        return None
    if needs.ships_critic:
        raise UserError(
            "algo.best_of ships the critic, which then cannot see the task's state. Add "
            "algo.privileged=false."
        )
    return dataclasses.replace(task.task_spec, observations=signals, cameras={})


def demo_spec(task: Task, seen: Spec) -> Spec:
    """Return what a dataset must hold: the task's Spec, without any image that the policy does not see."""
    unseen = set(task.unnamed_images) - seen.observations.keys()
    signals = {key: signal for key, signal in task.task_spec.observations.items() if key not in unseen}
    return dataclasses.replace(task.task_spec, observations=signals)


def _hidden(config: TrainConfig, task: Task) -> tuple[str, ...]:
    """Return the signals that would give the task's success away, if a learned reward is to judge it."""
    return task.parts.tells_success if config.reward.learned else ()
