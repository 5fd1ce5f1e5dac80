"""robomimic and robosuite HDF5: a group for each episode under data/, and masks under mask/."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from embodied.data import hdf5
from embodied.data.dataset import ReadOptions
from embodied.data.frames import LazyFrames, is_image
from embodied.data.guards import Budget, json_object, reading, require_episode_count
from embodied.data.robosuite_states import add_rebuilt_observations
from embodied.data.source import Source, Take, some
from embodied.text import natural_order
from embodied_envs.errors import UserError, unknown_name
from embodied_envs.spec import Array


def open_robomimic(path: Path, options: ReadOptions) -> Source:
    headers, budget = hdf5.survey(path), Budget()
    with hdf5.opened(path) as file:
        if "data" not in file or not hasattr(file["data"], "keys"):
            raise UserError(f"{path} has no group 'data', as robomimic's files do. It has: {some(file)}.")
        demos = _demos(path, file, options.filter, budget)
        env_name, settings = _environment(path, file["data"].attrs)
        stated = {demo: file["data"][demo].attrs.get("num_samples") for demo in demos}
    fields: dict[str, dict[str, hdf5.Header]] = {demo: {} for demo in demos}
    for name, header in headers.items():
        if len(parts := name.split("/", 2)) == 3 and parts[0] == "data" and parts[1] in fields:
            fields[parts[1]][parts[2]] = header

    def find(demo: str, name: str) -> tuple[tuple[int, ...], str]:
        if name not in fields[demo]:
            raise UserError(f"{path}, episode {demo} lacks '{name}'. It has: {some(fields[demo], 40)}.")
        return fields[demo][name][0], f"{path}, episode {demo}: '{name}'"

    def has_next(demo: str, name: str) -> bool:
        """Whether next_obs supplies the last observation, which obs lacks."""
        if not name.startswith("obs/") or f"next_{name}" not in fields[demo]:
            return False
        (shape, _), (after, where) = find(demo, name), find(demo, f"next_{name}")
        if shape[:1] == (steps[demo],) and after != shape:
            raise UserError(f"{where} has shape {after}, but '{name}' has {shape}.")
        return shape[:1] == (steps[demo],)

    def numbers(name: str) -> Iterator[Array]:
        with hdf5.opened(path) as file:
            for demo in demos:
                where = find(demo, name)[1]
                rows = hdf5.read_array(file[f"data/{demo}/{name}"], where, budget)
                if has_next(demo, name):
                    rows = np.concatenate([rows, file[f"data/{demo}/next_{name}"][-1:]])
                yield rows

    def pictures(name: str) -> Iterator[LazyFrames]:
        for demo in demos:
            frames = hdf5.picture_array(path, f"data/{demo}/{name}", *find(demo, name))
            if has_next(demo, name):
                after = hdf5.picture_array(path, f"data/{demo}/next_{name}", *find(demo, f"next_{name}"))
                frames = frames.then(partial(after.__getitem__, -1))
            yield frames

    steps, action = {}, options.keys.get("action", "actions").split("+")[0].strip()
    for demo in demos:
        shape, where = find(demo, action)
        steps[demo] = shape[0] if shape else 0
        if stated[demo] is not None and stated[demo] != steps[demo]:
            raise UserError(f"{where} has {steps[demo]:,} rows, but num_samples is {stated[demo]}.")
    source = Source(path, [Take(f"{path}, episode {demo}", steps[demo]) for demo in demos])
    if rate := settings.get("control_freq"):
        source.control_hz = float(rate)
    # Every episode's fields, so that one that some episodes lack is an error and not an omission.
    for name, (shape, dtype) in {k: v for each in fields.values() for k, v in each.items()}.items():
        if name.startswith("next_obs/"):
            continue
        if is_image(shape[1:], dtype):
            source.cameras[name] = partial(pictures, name)
            source.camera_names[name] = name.removeprefix("obs/")
            continue
        source.columns[name] = partial(numbers, name)
        if name.startswith("obs/") and len(shape) <= 3:  # larger ones are depth maps, read only if named
            source.observed[name.removeprefix("obs/")] = name

    if not source.observed and not source.cameras and "states" in source.columns and env_name:
        add_rebuilt_observations(source, demos, env_name, settings)
    elif settings.get("reward_shaping") is False and "rewards" in source.columns:
        # robosuite's sparse reward is its success test.
        paid = [bool((rewards > 0).any()) for rewards in numbers("rewards")]
        source.takes = [replace(take, success=won) for take, won in zip(source.takes, paid, strict=True)]
    return source


def _demos(path: Path, file: Any, mask: str | None, budget: Budget) -> list[str]:
    require_episode_count(path, len(file["data"]))
    demos = list(file["data"])
    if mask is not None:
        if mask not in (masks := list(file.get("mask", ()))):
            raise UserError(f"{path}: {unknown_name('filter', mask, masks)}")
        names = hdf5.read_array(file["mask"][mask], f"{path}: mask '{mask}'", budget)
        chosen = [name.decode() if isinstance(name, bytes) else str(name) for name in names]
        if absent := sorted(set(chosen) - set(demos)):
            raise UserError(f"{path}: mask '{mask}' lists episodes that are not there: {some(absent)}.")
        demos = chosen
    # HDF5 lists names alphabetically, which puts demo_10 before demo_2.
    return sorted(demos, key=natural_order)


def _environment(path: Path, attributes: Any) -> tuple[str | None, dict[str, Any]]:
    """The env's name and settings, which robomimic keeps in env_args and robosuite in env_info."""
    with reading(f"{path}: the description of its env"):
        if "env_args" in attributes:
            given = json_object(attributes["env_args"])
            return given.get("env_name"), dict(given.get("env_kwargs", {}))
        given = json_object(attributes.get("env_info", "{}"))
        return given.get("env_name", attributes.get("env")), given
