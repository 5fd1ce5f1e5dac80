"""A camera on the simulated arm, with markers drawn in, for rehearsing calibration and tracking.

A child process draws, since MuJoCo chooses its OpenGL once, when it is imported.
"""

import dataclasses
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from embodied_envs import opengl
from embodied_envs.arms.kinematics import Kinematics
from embodied_envs.arms.rotations import from_pose
from embodied_envs.errors import Fault, UserError
from embodied_envs.registry import TaskConfig
from embodied_envs.schema import parse
from embodied_envs.spec import Array
from embodied_envs.tasks import TASKS
from embodied_envs.tasks.camera import Patch, SceneCamera
from embodied_robot.config import RobotConfig
from embodied_robot.drivers.sim import SimConfig, scene_of
from embodied_robot.scene import frame_of
from embodied_robot.vision.cameras import Camera, Frame
from embodied_robot.vision.markers import CELLS, pattern

HAND_MARKER, HAND_MARKER_SIZE = 0, 0.05  # worn when there is no task
HAND_MARKER_POSE = np.array([0.07, 0.0, 0.04, 0.0, 1.0, 0.0])  # in the tool's frame, facing out and up
ELEVATION = -40.0


class RenderedCamera(Camera):
    """It draws when asked, so its frames are never stale."""

    def __init__(
        self, name: str, robot: RobotConfig, task: TaskConfig | None, scene: Callable[[], Mapping[str, Any]]
    ) -> None:
        if (backend := opengl.working_backend()) is None:
            raise UserError(f"Camera '{name}' is drawn with OpenGL, which is not available. {opengl.FIX}")
        self._shape, self._scene = (robot.cameras[name].height, robot.cameras[name].width, 3), scene
        setup = [name, dataclasses.asdict(robot), task and dataclasses.asdict(task)]
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, json.dumps(setup)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "MUJOCO_GL": backend},
            start_new_session=True,
        )
        self.latest()  # the first is slow

    def latest(self) -> Frame:
        assert self._child.stdin is not None and self._child.stdout is not None
        with suppress(OSError, ValueError):
            self._child.stdin.write(json.dumps(self._scene()).encode() + b"\n")
            self._child.stdin.flush()
            pixels = np.frombuffer(self._child.stdout.read(math.prod(self._shape)), np.uint8)
            return Frame(pixels.reshape(self._shape), time.monotonic())
        raise Fault("The simulated camera has stopped drawing.")

    def require_fresh(self) -> None:
        """It always is."""

    def close(self) -> None:
        self._child.kill()
        self._child.communicate()


def draw_frames(name: str, robot: SimConfig, task: TaskConfig | None) -> None:
    """An image's bytes for each scene on standard input."""
    arm, config = robot.arm(), robot.cameras[name]
    view = TASKS[robot.model or "franka"]["pick_place"].view._replace(elevation=ELEVATION)
    camera = SceneCamera(arm, scene_of(task), view, config.width, config.height, smooth=True)
    for scene in map(json.loads, sys.stdin):
        patches: list[Patch] = []
        if task is None:
            tool = Kinematics(arm).tool(np.array(scene["qpos"]))
            patches += marker_patches(HAND_MARKER, HAND_MARKER_SIZE, tool @ from_pose(HAND_MARKER_POSE))
        for source, frame in ((robot.object, scene["item"]), (robot.goal, scene["goal"])):
            if source is not None and source.marker is not None and source.size and frame is not None:
                patches += marker_patches(
                    source.marker, source.size, frame @ np.linalg.inv(frame_of(source.offset))
                )
        sys.stdout.buffer.write(
            camera.capture(scene["qpos"], scene["mocap_pos"], scene["mocap_quat"], patches).tobytes()
        )
        sys.stdout.buffer.flush()
    camera.close()


def marker_patches(marker: int, size: float, frame: Array) -> Iterator[Patch]:
    """The marker's cells, inside a white border one cell wide."""
    cell = size / CELLS
    for (row, column), white in np.ndenumerate(np.pad(pattern(marker), 1, constant_values=True)):
        centre = [(column - (CELLS + 1) / 2) * cell, ((CELLS + 1) / 2 - row) * cell, 0.0002, 0, 0, 0]
        yield Patch(frame @ from_pose(np.array(centre)), cell, float(white))


if __name__ == "__main__":
    _name, _robot, _task = json.loads(sys.argv[1])
    draw_frames(_name, parse(SimConfig, _robot), _task and parse(TaskConfig, _task))
