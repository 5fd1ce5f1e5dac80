"""Cameras, each read by a thread of its own. A frame is RGB, and carries the time at which it arrived."""

import dataclasses
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from embodied_envs.errors import Fault, UserError
from embodied_envs.registry import TaskConfig
from embodied_envs.spec import Array, Spec
from embodied_robot.config import CameraConfig, RobotConfig
from embodied_robot.drivers.sim import SimConfig

FIRST_FRAME_SECONDS = 10.0


class Frame(NamedTuple):
    image: Array  # uint8, (height, width, 3)
    time: float  # time.monotonic()


class Camera(ABC):
    @abstractmethod
    def latest(self) -> Frame: ...

    @abstractmethod
    def require_fresh(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


def open_camera(
    name: str, robot: RobotConfig, task: TaskConfig | None, scene: Callable[[], Mapping[str, Any]]
) -> Camera:
    config = robot.cameras[name]
    if config.source != "sim":
        return OpenCVCamera(name, config, robot.deadline)
    if not isinstance(robot, SimConfig):
        raise UserError(f"Camera '{name}' has source=sim, which only robot=sim can give it.")
    from embodied_robot.vision.rendered import RenderedCamera

    return RenderedCamera(name, robot, task, scene)


def with_cameras(config: RobotConfig, spec: Spec, task: TaskConfig | None) -> RobotConfig:
    """Each of the Spec's cameras must be there, at its size. A simulated cell brings its task's own."""
    cameras = dict(config.cameras)
    for name, size in spec.cameras.items():
        if isinstance(config, SimConfig) and task is not None:
            cameras.setdefault(name, CameraConfig("sim", size.width, size.height))
        if (given := cameras.get(name)) is None:
            raise UserError(
                f"The policy looks through camera '{name}'. Give it as robot.cameras.{name}.source=0."
            )
        if (given.height, given.width) != (size.height, size.width) and not given.resize:
            raise UserError(
                f"Camera '{name}' is {given.width}×{given.height}, and the policy was trained at "
                f"{size.width}×{size.height}. Set that size, or robot.cameras.{name}.resize=true to crop "
                "and scale."
            )
    return dataclasses.replace(config, cameras=cameras)


def opencv() -> Any:
    try:
        import cv2
    except ImportError as error:
        raise UserError(
            f"OpenCV cannot be imported ({error}). On Linux: apt-get install libgl1 libglib2.0-0"
        ) from error
    return cv2


class OpenCVCamera(Camera):
    """A frame that is the last one again, bit for bit, is not new: a live sensor's noise never repeats."""

    def __init__(self, name: str, config: CameraConfig, deadline: float) -> None:
        cv2, source = opencv(), config.source
        self._name, self._deadline = name, deadline
        self._capture = cv2.VideoCapture(int(source) if source.isdecimal() else source)
        if not self._capture.isOpened():
            raise UserError(f"Camera '{name}' cannot be opened at {source}.")
        self._capture.set(cv2.CAP_PROP_FRAME_WIDTH, config.width)
        self._capture.set(cv2.CAP_PROP_FRAME_HEIGHT, config.height)
        self._capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)
        self._pause = 1 / (self._capture.get(cv2.CAP_PROP_FPS) or 30) if Path(source).is_file() else 0.0
        self._frame: Frame | None = None
        self._arrived, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()
        size = self.latest().image.shape[1::-1] if self._arrived.wait(FIRST_FRAME_SECONDS) else None
        if size != (config.width, config.height):
            self.close()
            found = "no frames" if size is None else f"frames of {size[0]}×{size[1]}"
            raise UserError(
                f"Camera '{name}' gives {found}, not the {config.width}×{config.height} asked for."
            )

    def latest(self) -> Frame:
        assert self._frame is not None
        return self._frame

    def require_fresh(self) -> None:
        if (age := time.monotonic() - self.latest().time) > self._deadline:
            raise Fault(f"Camera '{self._name}' has given no new frame for {age * 1000:,.0f} ms.")

    def close(self) -> None:
        self._closing.set()
        self._thread.join(1.0)

    def _work(self) -> None:
        cv2, last = opencv(), np.zeros(0)
        while not self._closing.wait(self._pause):  # a file plays at its own rate
            found, image = self._capture.read()
            if not found:
                time.sleep(0.01)
            elif not np.array_equal(image, last) and last.shape in ((0,), image.shape):
                self._frame, last = Frame(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), time.monotonic()), image
                self._arrived.set()
        self._capture.release()
