"""A fixed camera's calibration, and the file that holds it."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np

from embodied_envs.arms.rotations import from_pose
from embodied_envs.errors import UserError
from embodied_envs.files import read_versioned_json
from embodied_envs.schema import Positive, Range, Size, parse
from embodied_envs.spec import Array

FORMAT = 1
FILE = "calibration.json"


@dataclass(frozen=True)
class Lens:
    """A pinhole with square pixels, its axis through the middle of the image, and one radial distortion."""

    width: Size
    height: Size
    focal: Positive  # in pixels
    distortion: Annotated[float, Range(-2, 2)]  # OpenCV's k1
    pose: tuple[
        Annotated[float, Range(-100, 100)], ...
    ]  # in the arm's base frame; x is right, y down, z ahead

    def __post_init__(self) -> None:
        if len(self.pose) != 6:
            raise UserError("pose must be a position and a rotation vector.")

    @property
    def frame(self) -> Array:
        return from_pose(np.array(self.pose))

    @property
    def matrix(self) -> Array:
        return np.array(
            [[self.focal, 0, (self.width - 1) / 2], [0, self.focal, (self.height - 1) / 2], [0, 0, 1]]
        )

    def project(self, points: Array) -> Array:
        """From the base frame, (..., 3), to pixels, (..., 2)."""
        seen = (points - self.frame[:3, 3]) @ self.frame[:3, :3]
        flat = seen[..., :2] / seen[..., 2:]
        bent = flat * (1 + self.distortion * (flat**2).sum(-1, keepdims=True))
        return np.asarray(self.focal * bent + self.matrix[:2, 2])

    def fields(self) -> dict[str, object]:
        return {"format": FORMAT, "lens": dataclasses.asdict(self)}


def calibration_file(text: str) -> Path:
    """The file, or the folder that `embodied calibrate` wrote it to."""
    path = Path(text).expanduser()
    return path / FILE if path.is_dir() else path


def read_lens(path: Path) -> Lens:
    fields = read_versioned_json(path, FORMAT)
    try:
        return parse(Lens, fields.get("lens"), "lens")
    except UserError as error:
        raise UserError(f"{path} is not a camera's calibration: {error}") from error
