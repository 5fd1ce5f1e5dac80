"""`checkpoint=`, which may be a run, a bundle, an export, a LeRobot policy or a server's address."""

import os
from pathlib import Path
from typing import Any

from embodied.rollout.scores import Scores
from embodied.runs.folder import BASE, POLICY, SUMMARY, SUMMARY_FORMAT
from embodied_core.adapter_config import AdapterConfig
from embodied_core.connection import is_address
from embodied_core.errors import UserError
from embodied_core.files import read_versioned_json, user_path
from embodied_core.policy import BasePolicy
from embodied_core.task_config import TaskConfig
from embodied_robot.exported import ExportedPolicy, is_export
from embodied_robot.serving.client import RemotePolicy

_UNSET = AdapterConfig()


def open_policy(
    checkpoint: str, timeout: float = 1.0, adapter: AdapterConfig = _UNSET, task: TaskConfig | None = None
) -> BasePolicy:
    """Open the policy that `checkpoint` names.

    Args:
        checkpoint: Its path, hub id or address.
        timeout: The seconds to wait for each answer of `embodied serve`.
        adapter: How a LeRobot policy or an openpi server is matched.
        task: The task to match it to. A policy of ours takes none, since it has its own.
    """
    to_match = task is not None or adapter != _UNSET
    if is_address(checkpoint) and not to_match:
        return RemotePolicy(checkpoint, timeout)
    if is_export(checkpoint) and not to_match:
        return ExportedPolicy(checkpoint)
    import torch  # which the other two do without

    from embodied_policies import Policy
    from embodied_policies.adapters.loading import is_outside
    from embodied_policies.bundle import Bundle

    if to_match and not is_outside(checkpoint):
        raise UserError(
            f"task= and adapter. are for a LeRobot policy or an openpi server, and {checkpoint} is neither."
        )
    # The control loop needs a core. Only commands call this, so no caller's process is changed.
    torch.set_num_threads(1)
    bundle = Bundle.load(checkpoint, adapter, task)
    return Policy(bundle.actor, info=bundle.info)


def tested_in(checkpoint: str) -> tuple[dict[str, Any] | None, str]:
    """Return the summary of the finished run that holds a policy, if any, and the key of its scores there."""
    folder = Path(os.path.realpath(user_path(checkpoint)))
    run = folder.parent if folder.name in (BASE, POLICY) and not (folder / SUMMARY).exists() else folder
    key = "base" if folder.name == BASE and run != folder else "final"
    if is_address(checkpoint) or not (run / SUMMARY).is_file():
        return None, key
    return read_versioned_json(run / SUMMARY, SUMMARY_FORMAT), key


def tested_score(checkpoint: str) -> str:
    """Say how a run's policy, or the clone in its `base/`, scored in that run's test."""
    summary, key = tested_in(checkpoint)
    if summary is None:
        return "unknown: it is not in the folder of a finished run"
    if (scores := summary[key])["episodes"] is None:
        return "none: it was cloned with no simulator to test it in"
    return f"{Scores(**scores)}, in {scores['episodes']:,} episodes"
