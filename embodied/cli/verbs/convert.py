"""`embodied convert`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from embodied.cli.command import Command
from embodied.data.dataset import ReadOptions
from embodied.data.lerobot_writer import write_dataset
from embodied.data.read import read_dataset
from embodied.outputs import output_folder
from embodied.progress import Progress

EXAMPLES = """
    embodied convert path=pusht.zarr control_hz=10 out=datasets/pusht
"""


@dataclass(frozen=True, kw_only=True)
class ConvertConfig(ReadOptions):
    path: str
    out: str | None = None


def main(arguments: Sequence[str]) -> None:
    Command("convert", ConvertConfig, EXAMPLES).run(arguments, _convert)


def _convert(config: ConvertConfig) -> None:
    folder = output_folder(config.out, "datasets", Path(config.path).stem)
    dataset = read_dataset(config.path, config)
    with Progress() as progress:
        for warning in dataset.warnings:
            progress.warn(warning)
        progress.begin("Writing", len(dataset.episodes))
        write_dataset(dataset, folder, progress.update)
    print(f"Wrote {len(dataset.episodes):,} episodes to {folder}")
