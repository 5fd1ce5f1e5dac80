"""Everything that can be found wrong with a run's settings before it starts."""

import numpy as np
import psutil

from embodied.buffers.replay import Layout
from embodied.experiment.config import TrainConfig
from embodied.utils.starts import Starts
from embodied_core.errors import UserError
from embodied_core.spec import Spec
from embodied_envs.members import members_of
from embodied_envs.task import Task
from embodied_robot.views import TaskView


def require_memory(config: TrainConfig, spec: Spec) -> None:
    """Refuse a replay buffer that, with its copy in a checkpoint, does not fit this machine's memory."""
    rows = min(config.algo.requirements.replay_capacity, config.steps)
    needed = 2 * rows * Layout(spec, config.policy.history).row_bytes
    memory = psutil.virtual_memory().total
    if needed > memory:
        raise UserError(
            f"Replay of {rows:,} steps, with {spec.state_size:,} values in each observation, needs "
            f"{needed / 2**30:,.1f} GiB with its checkpoint copy, and this machine has {memory / 2**30:.1f} "
            "GiB. Lower algo.replay_capacity, make the observations smaller, or name images in task.cameras."
        )


def require_arm(config: TrainConfig, seen: Spec) -> None:
    """Refuse an arm that does not fit the task and the policy's Spec, without connecting to it."""
    if config.robot is not None and config.task.suite != "none":
        for member in members_of(config.task).values():
            TaskView(member, config.robot, seen)


def start_state_warning(task: Task, seed: int) -> str | None:
    """Return a warning if the task ignores its seed, or if test starts repeat training starts."""

    def start(reset_seed: int) -> bytes:
        task.begin(reset_seed)
        signals = task.task_spec.flatten(task.task_spec.select(task.sight()))
        return b"".join(array.tobytes() for array in (signals, *map(task.picture, task.task_spec.cameras)))

    training, test = Starts.TRAIN.seeds(seed, 8), Starts.TEST.seeds(seed, 8)
    seen = [start(reset_seed) for reset_seed in training]
    if start(training[0]) != seen[0]:
        return f"{task.name} ignores its reset seed, so a seed cannot fix this run or its test starts."
    if shared := np.sum([start(reset_seed) in seen for reset_seed in test]):
        return f"{shared} of 8 test starts of {task.name} repeat training starts, so the test is not unseen."
    return None
