"""Bringing the state in an older run's checkpoint up to date."""

from embodied.utils.state import State

PROPRIOCEPTION_IN_0_1 = ("joint_positions", "tool_pose", "tool_velocity", "target_lead", "gripper")


def upgraded(state: State) -> State:
    """Return a run's state as today's code stores it."""
    finetuning = state.get("finetuning")
    if finetuning is None or "buffer" in finetuning:
        return state
    return state | {"finetuning": _from_format_1(finetuning)}


def upgraded_settings(fields: State) -> State:
    """Return a run's config.yaml, with version 0.1's behaviour for the settings that it lacked."""
    if isinstance(reward := fields.get("reward"), dict) and "checks" in reward:  # a reward model's
        fields = fields | {"reward": {"refit": False} | reward}
    policy, task = fields.get("policy"), fields.get("task")
    if (
        "encoder" in fields
        or not isinstance(policy, dict)
        or not isinstance(task, dict)
        or "resize" in policy
    ):
        return fields
    policy = policy | {"resize": "stretch"}
    if (
        task.get("suite") in ("franka", "so101")
        and task.get("cameras")
        and policy.get("observations") is None
    ):
        joints = ["joint_lead"] * (task.get("kwargs", {}).get("control") == "joints")
        policy["observations"] = [*PROPRIOCEPTION_IN_0_1, *joints]
    cloning = {"jitter": 0.0, "hindsight": 0.0} | fields.get("bc", {})
    return fields | {"policy": policy, "bc": cloning, "encoder": {"learns": False}}


def _from_format_1(old: State) -> State:
    """Convert from format 1, in which each family of methods had a loop, and a layout, of its own."""
    new = {key: old[key] for key in ("collector", "averages", "recent", "logged_at", "validated_at")}
    new["offline_updates"] = old.get("offline_updates", 0)
    if "experience" in old:  # off-policy
        algorithm = old["algorithm"] | {"actor_updates": old["algorithm"]["updates"]}
        new |= {"buffer": old["experience"], "reward": old["experience"]["reward"]}
    elif "rollout" in old:  # on-policy
        algorithm = old["algorithm"]
        new |= {
            "buffer": {"episodes": old["rollout"], "emptied_at": old["learned_at"]},
            "reward": old["reward"],
        }
    elif "cloning" in old:  # DAgger, which had already stored the labels of its unfinished episodes
        algorithm = {"cloning": old["cloning"]}
        new |= {"buffer": old, "collector": old["collector"] | {"envs": {}}}
    else:  # Stable-Baselines3
        algorithm = old["model"]
        new["buffer"] = algorithm.get("replay", {})
    return new | {"algorithm": algorithm | {"updates": old["updates"]}}
