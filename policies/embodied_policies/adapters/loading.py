"""Opening an outside policy: from its own folder, hub id or address, or from a bundle that holds it."""

from pathlib import Path

from embodied_core.adapter_config import AdapterConfig
from embodied_core.connection import is_address
from embodied_core.errors import UserError
from embodied_core.files import read_versioned_json
from embodied_core.settings import parse
from embodied_core.spec import Spec
from embodied_core.task_config import TaskConfig
from embodied_envs.registry import open_tasks
from embodied_policies.adapters.base import Adapted
from embodied_policies.adapters.binding import BINDING, FORMAT, LEROBOT, OPENPI, Binding
from embodied_policies.adapters.checkpoint import Checkpoint, find_checkpoint, local_path
from embodied_policies.adapters.lerobot_loading import adapt_checkpoint, lerobot_actor
from embodied_policies.adapters.lerobot_model import LeRobotModel
from embodied_policies.adapters.matching import Target
from embodied_policies.adapters.openpi import Served, adapt_server, require_storable
from embodied_policies.config import PolicyConfig


def is_outside(source: str) -> bool:
    """Say whether `source` is an openpi server's address or a LeRobot checkpoint."""
    return is_address(source) or outside_checkpoint(source) is not None


def outside_checkpoint(source: str) -> Checkpoint | None:
    """Return the LeRobot checkpoint that `source` names, or None for anything else."""
    if is_address(source):
        return None
    path = local_path(source)
    if (path / "policy/policy.json").is_file():  # an export of ours, which has a config.json too
        return None
    return None if (folder := find_checkpoint(path)) is None else Checkpoint.open(folder)


def adapt(
    source: str, config: AdapterConfig, task: TaskConfig | None
) -> tuple[Adapted, tuple[float, ...] | None]:
    """Open a policy that `is_outside`, and match it to the task.

    Returns:
        The actor, and its dataset's first numeric observation if that is known.
    """
    target, instruction = None, task.instruction if task else None
    if task is not None and task.suite != "none":
        with open_tasks(task, 1) as (env,):
            target = Target(env.name, env.task_spec, env.default_observations, env.instruction)
    if is_address(source) or (folder := find_checkpoint(local_path(source))) is None:
        return adapt_server(source, config, target, instruction)
    return adapt_checkpoint(source, Checkpoint.open(folder), config, target, instruction)


def load_adapted(folder: Path, spec: Spec, config: PolicyConfig) -> Adapted:
    """Open the outside policy in a bundle's folder. Our own weights are still to be loaded into it."""
    fields = read_versioned_json(folder / BINDING, FORMAT)
    try:
        binding = parse(Binding, fields)
    except UserError as error:
        raise UserError(f"{folder / BINDING} is damaged: {error}") from error
    used = {name for names in binding.inputs.values() for name in names}
    if used != {*spec.observations, *spec.cameras} or not all(binding.inputs.values()):
        raise UserError(f"{folder / BINDING} is another policy's: its inputs are not the Spec's.")
    if config.name == OPENPI:
        require_storable(binding.source)
        return Served(spec, config, binding)
    return lerobot_actor(spec, config, binding, LeRobotModel(Checkpoint.open(folder / LEROBOT)))
