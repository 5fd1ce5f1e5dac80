"""Starting a run, or resuming one: checks first, then the folder, then the stages."""

import dataclasses
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from embodied.algorithms.side_by_side import second_core
from embodied.devices import choose_device, choose_precision, keep_freed_memory
from embodied.outputs import output_folder
from embodied.progress import Progress
from embodied.settings_file import read_settings, to_yaml
from embodied.training import pairing
from embodied.training.config import TrainConfig
from embodied.training.prepare import prepare_dataset, prepare_task
from embodied.training.run import CHECKPOINT, CONFIG, Run, exclusive
from embodied.training.summary import SUMMARY, SUMMARY_FORMAT
from embodied_envs.errors import DivergenceError, Fault, Stopped, UserError
from embodied_envs.files import read_versioned_json, write_text
from embodied_envs.schema import parse


def train(config: TrainConfig) -> tuple[Path, dict[str, Any]]:
    """Make a new run. Returns its folder and its summary."""
    folder = output_folder(config.out, "runs", config.task.name)
    return folder, _execute(folder, config, fresh=True)


def resume(folder: Path) -> dict[str, Any]:
    if not (folder / CONFIG).is_file():
        raise UserError(f"{folder} is not a run: it has no {CONFIG}.")
    if (folder / SUMMARY).exists():
        return read_versioned_json(folder / SUMMARY, SUMMARY_FORMAT)
    fields = read_settings(folder / CONFIG, TrainConfig)
    try:
        config = parse(TrainConfig, fields)
    except UserError as error:
        raise UserError(f"{folder / CONFIG}: {error}") from error
    return _execute(folder, config, fresh=False)


def _execute(folder: Path, config: TrainConfig, fresh: bool) -> dict[str, Any]:
    torch.set_num_threads(config.threads)
    keep_freed_memory()
    device = choose_device(config.device)
    with ExitStack() as stack:
        stack.enter_context(second_core(config.second_core, device))
        progress = stack.enter_context(Progress())
        pairing.require_runtime(config)
        if config.task.suite == "none" and config.robot is None:
            stages = prepare_dataset(folder, config, device, progress)
        else:
            config, stages = prepare_task(folder, config, device, progress, stack)
        if fresh:
            config = _create(folder, config)
        stack.enter_context(exclusive(folder / CONFIG))
        run = None
        try:
            run = Run(folder, config, progress, choose_precision(config.precision, device))
            progress.say(f"{'Training' if fresh else 'Resuming'} {config.task.full_name} in {folder}")
            with run.stoppable():
                return stages(run)
        except UserError:
            if fresh and not (folder / CHECKPOINT).exists():
                for made in folder.iterdir():  # leave `out` free for the corrected command
                    shutil.rmtree(made) if made.is_dir() else made.unlink()
            raise
        except (Stopped, DivergenceError, Fault, OSError):
            if (folder / CHECKPOINT).exists():
                progress.say(f"Stopped. To go on from the last checkpoint: embodied train resume={folder}")
            raise
        finally:
            if run is not None:
                run.log.close(finished=(folder / SUMMARY).exists())


def _create(folder: Path, config: TrainConfig) -> TrainConfig:
    """Write config.yaml, with paths that still hold when the run is resumed from another folder."""

    def absolute(path: str | None) -> str | None:
        return str(Path(path).expanduser().absolute()) if path and Path(path).expanduser().exists() else path

    def with_absolute(part: Any, *keys: str) -> Any:
        return dataclasses.replace(part, **{k: absolute(getattr(part, k)) for k in keys if hasattr(part, k)})

    config = dataclasses.replace(
        config,
        practice=with_absolute(config.practice, "reset"),
        algo=with_absolute(config.algo, "teacher"),
        reward=with_absolute(config.reward, "path", "goal_image", "goal_video", "cache"),
        demos=with_absolute(config.demos, "path"),
        init=absolute(config.init),
        out=None,  # so that the file can be given to --config for another run
    )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        (folder / CONFIG).touch(exist_ok=False)
    except FileExistsError:
        raise UserError(f"Another run has just started in {folder}. Choose another out=.") from None
    write_text(folder / CONFIG, to_yaml(config))
    return config
