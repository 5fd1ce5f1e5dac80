"""LeRobot v3.0, the one format that we write."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from embodied.data import video
from embodied.data.assemble import finite_float32
from embodied.data.dataset import Dataset
from embodied.data.lerobot_index import INFO_PATH
from embodied.data.lerobot_notes import IMAGE_PREFIX, STATE_COLUMN, write_notes
from embodied.data.parquet import from_array
from embodied_envs.episode import Episode, Frames
from embodied_envs.errors import UserError
from embodied_envs.spec import Array, Spec

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
FILES_PER_CHUNK = 1000
UNKNOWN_FPS = 30  # LeRobot needs a rate; our side file records that there was none
QUANTILES = (1, 10, 50, 90, 99)


def write_dataset(dataset: Dataset, out: Path, progress: Callable[[int], None] = lambda _: None) -> None:
    """`out` appears whole or not at all. `progress` is told how many episodes are done."""
    _check(dataset)
    target = out.resolve()
    partial = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise UserError(f"{out} already exists and is not an empty folder. Choose another.")
        (partial / "meta").mkdir(parents=True)
        _write(dataset, partial, progress)
        for file in partial.rglob("*"):
            if file.is_file():
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
        if target.exists():
            target.rmdir()  # fails if something has been put there since
        partial.rename(target)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _check(dataset: Dataset) -> None:
    """Nothing is written that would be refused when read."""
    spec = dataset.spec
    if not dataset.episodes:
        raise UserError("There are no episodes to write.")
    for key in spec.cameras:
        if re.search(r'[/\\:*?"<>|{}]', key):
            raise UserError(f"Camera '{key}' cannot name a folder. Rename it with keys.NAME={key}.")
    for index, episode in enumerate(dataset.episodes):
        if len(episode) == 0:
            raise UserError(f"Episode {index} has no steps.")
        for key in [*spec.observations.keys() - episode.observations, *spec.cameras.keys() - episode.images]:
            raise UserError(f"Episode {index} lacks '{key}', which the Spec lists.")
        fields = [("action", episode.actions, (len(spec.actions),)), ("reward", episode.rewards, ())]
        fields += [
            (key, episode.observations[key], signal.shape) for key, signal in spec.observations.items()
        ]
        for name, rows, shape in fields:
            if finite_float32(rows, f"Episode {index}: '{name}'").shape[1:] != shape:
                raise UserError(
                    f"Episode {index}: '{name}' has shape {rows.shape[1:]}, not the Spec's {shape}."
                )


def _write(dataset: Dataset, root: Path, progress: Callable[[int], None]) -> None:
    spec, task = dataset.spec, dataset.instruction or ""
    fps = float(spec.control_hz or UNKNOWN_FPS)
    fps = int(fps) if fps.is_integer() else fps
    tables, samples, listings, start = [], [], [], 0
    for index, episode in enumerate(dataset.episodes):
        tables.append(_rows(dataset, episode, index, start, fps))
        listing = {"episode_index": index, "tasks": [task], "length": len(episode)}
        listing |= {"dataset_from_index": start, "dataset_to_index": (start := start + len(episode))}
        listing |= {f"{part}/{n}_index": 0 for part in ("data", "meta/episodes") for n in ("chunk", "file")}
        chunk, file = divmod(index, FILES_PER_CHUNK)
        samples.append({IMAGE_PREFIX + key: _pixel_sample(episode.images[key]) for key in spec.cameras})
        for key, camera in spec.cameras.items():
            name = IMAGE_PREFIX + key
            path = root / VIDEO_PATH.format(video_key=name, chunk_index=chunk, file_index=file)
            video.write_video(path, episode.images[key], camera, fps, f"Episode {index}: '{key}'")
            place = {"chunk_index": chunk, "file_index": file}
            span = {"from_timestamp": 0.0, "to_timestamp": len(episode) / fps}
            listing |= {f"videos/{name}/{field}": value for field, value in (place | span).items()}
        for name, values in (tables[-1] | samples[-1]).items():
            listing |= {f"stats/{name}/{k}": v for k, v in _statistics(name, values, len(episode)).items()}
        listings.append(listing)
        progress(len(listings))

    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    pixels = {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
    rows = pa.table({name: from_array(values) for name, values in columns.items()})
    _write_table(root / DATA_PATH.format(chunk_index=0, file_index=0), rows)
    _write_table(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(listings))
    _write_table(root / "meta/tasks.parquet", _tasks(task))
    statistics = {name: _statistics(name, v, start, QUANTILES) for name, v in (columns | pixels).items()}
    info = {
        "codebase_version": "v3.0",
        "robot_type": None,
        "total_episodes": len(listings),
        "total_frames": start,
        "total_tasks": 1,
        "chunks_size": FILES_PER_CHUNK,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "fps": fps,
        "splits": {"train": f"0:{len(listings)}"},
        "data_path": DATA_PATH,
        "video_path": VIDEO_PATH if spec.cameras else None,
        "features": _features(spec, columns, fps),
    }
    (root / "meta/stats.json").write_text(json.dumps(statistics) + "\n", encoding="utf-8")
    (root / INFO_PATH).write_text(json.dumps(info, indent=2) + "\n", encoding="utf-8")
    write_notes(root, dataset)


def _rows(dataset: Dataset, episode: Episode, index: int, start: int, fps: float) -> dict[str, Array]:
    steps = np.arange(len(episode), dtype=np.int64)
    last = steps == steps[-1]
    rows = (
        {STATE_COLUMN: dataset.spec.flatten(episode.observations)[:-1]} if dataset.spec.observations else {}
    )
    marks = np.zeros_like(last) if episode.interventions is None else episode.interventions
    return rows | {
        "action": episode.actions.astype(np.float32),
        "next.reward": episode.rewards.astype(np.float32),
        "next.done": last,
        "next.success": last & bool(episode.success),
        "intervention": marks.astype(bool),
        "timestamp": (steps / fps).astype(np.float32),
        "frame_index": steps,
        "episode_index": np.full_like(steps, index),
        "index": start + steps,
        "task_index": np.zeros_like(steps),
    }


def _features(spec: Spec, columns: dict[str, Array], fps: float) -> dict[str, Any]:
    names = {
        STATE_COLUMN: [f"{key}.{i}" for key, signal in spec.observations.items() for i in range(signal.size)],
        "action": [action.name or f"action.{index}" for index, action in enumerate(spec.actions)],
    }
    features: dict[str, Any] = {
        name: {"dtype": values.dtype.name, "shape": [values[0].size], "names": names.get(name)}
        for name, values in columns.items()
    }
    for key, camera in spec.cameras.items():
        stream = {"height": camera.height, "width": camera.width, "channels": 3, "fps": fps}
        coding = {"codec": video.CODEC, "pix_fmt": video.PIXEL_FORMAT, "is_depth_map": False}
        features[IMAGE_PREFIX + key] = {
            "dtype": "video",
            "shape": [camera.height, camera.width, 3],
            "names": ["height", "width", "channels"],
            "info": {f"video.{name}": value for name, value in (stream | coding).items()}
            | {"has_audio": False},
        }
    return features


def _pixel_sample(frames: Frames) -> Array:
    """About a thousand pixels from across an episode: plenty for the statistics of three channels."""
    rng = np.random.default_rng(0)
    chosen = (frames[int(index)].reshape(-1, 3) for index in np.linspace(0, len(frames) - 1, 4))
    return np.concatenate([rng.choice(pixels, 256) for pixels in chosen])


def _statistics(name: str, values: Array, count: int, quantiles: tuple[int, ...] = ()) -> dict[str, Any]:
    """What LeRobot normalises with. For a camera: per channel, from 0 to 1, shaped (3, 1, 1)."""
    rows = values.reshape(len(values), -1).astype(np.float64)
    if name.startswith(IMAGE_PREFIX):
        rows = rows.reshape(-1, 3, 1, 1) / 255
    found = {"min": rows.min(0), "max": rows.max(0), "mean": rows.mean(0), "std": rows.std(0)}
    found |= {f"q{percent:02d}": np.percentile(rows, percent, axis=0) for percent in quantiles}
    return {key: value.tolist() for key, value in found.items()} | {"count": [count]}


def _tasks(task: str) -> Any:
    """LeRobot reads this with pandas and expects the text as the index, which pandas notes in the schema."""
    columns = [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": numpy_type, "metadata": None}
        for name, kind, numpy_type in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ]
    layout = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    return pa.table({"task_index": [0], "task": [task]}, metadata={"pandas": json.dumps(layout)})


def _write_table(path: Path, table: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        pq.write_table(table, file, row_group_size=2**16)
