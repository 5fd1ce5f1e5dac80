"""Cameras, each read by a thread of its own. A frame is RGB, and carries the time at which it arrived."""

import dataclasses
import os
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from embodied_core.errors import SensorLost, UserError
from embodied_core.files import user_path
from embodied_core.spec import Array, Spec
from embodied_core.task_config import TaskConfig
from embodied_core.urls import redact
from embodied_robot.config import CameraConfig, RobotConfig
from embodied_robot.drivers.sim import SimConfig

FIRST_FRAME_SECONDS = 10.0
REOPEN_SECONDS = 3.0  # without a frame
RATE_SECONDS = 1.0  # over which the frame rate is measured
ENOUGH = 0.95  # of the policy's rate, since a camera's nominal 30 frames a second measure a little under


class Frame(NamedTuple):
    """One image, and when it arrived."""

    image: Array  # uint8, (height, width, 3)
    time: float  # time.monotonic()


class Camera(ABC):
    """A source of frames."""

    @abstractmethod
    def latest(self) -> Frame:
        """Return the newest frame, without waiting."""

    @abstractmethod
    def require_fresh(self) -> None:
        """Raise `Fault` if the newest frame is older than the deadline."""

    @abstractmethod
    def summary(self, control_hz: float) -> list[tuple[str, str]]:
        """Return rows, as (title, text), that describe it and warn if it is too slow for the policy."""

    @abstractmethod
    def close(self) -> None:
        """Release the device."""


def open_camera(
    name: str, robot: RobotConfig, task: TaskConfig | None, scene: Callable[[], Mapping[str, Any]]
) -> Camera:
    """Open the camera `name` of `robot.cameras`. A simulated one draws the state that `scene` returns."""
    config = robot.cameras[name]
    if config.source != "sim":
        return OpenCVCamera(name, config, robot.deadline)
    if not isinstance(robot, SimConfig):
        raise UserError(f"Camera '{name}' has source=sim, which only robot=sim can give it.")
    from embodied_robot.vision.rendered import RenderedCamera

    return RenderedCamera(name, robot, task, scene)


def with_cameras(config: RobotConfig, spec: Spec, task: TaskConfig | None) -> RobotConfig:
    """Check that `config` has each of the Spec's cameras at its size, and add a simulated task's own."""
    cameras = dict(config.cameras)
    for name, size in spec.cameras.items():
        if isinstance(config, SimConfig) and task is not None:
            cameras.setdefault(name, CameraConfig("sim", size.width, size.height))
        if (given := cameras.get(name)) is None:
            raise UserError(
                f"The policy looks through camera '{name}'. Give it as robot.cameras.{name}.source=0 or, "
                f"for a LeRobot policy, map it to another with adapter.keys.{name}=CAMERA."
            )
        if (given.height, given.width) != (size.height, size.width) and not given.resize:
            raise UserError(
                f"Camera '{name}' is {given.width}×{given.height}, and the policy was trained at "
                f"{size.width}×{size.height}. Set that size, or robot.cameras.{name}.resize=true to crop "
                "and scale."
            )
    return dataclasses.replace(config, cameras=cameras)


def opencv() -> Any:
    """Import and return `cv2`, or raise a `UserError` with the fix."""
    try:
        import cv2
    except ImportError as error:
        raise UserError(
            f"OpenCV cannot be imported ({error}). On Linux: apt-get install libgl1 libglib2.0-0"
        ) from error
    return cv2


class OpenCVCamera(Camera):
    """A webcam, stream or video file, read through OpenCV.

    A frame that is the last one again, bit for bit, is not new: a live sensor's noise never repeats.

    Args:
        name: Its name in `robot.cameras`.
        config: Its settings.
        deadline: Seconds without a new frame after which `require_fresh` raises.
    """

    def __init__(self, name: str, config: CameraConfig, deadline: float) -> None:
        cv2, source = opencv(), config.source
        self._name, self._config, self._deadline = name, config, deadline
        if source.startswith("~"):
            source = str(user_path(source))
        self._source = int(source) if source.isdecimal() else source
        self._capture = cv2.VideoCapture(self._source)
        if not self._capture.isOpened():
            raise UserError(f"Camera '{name}' cannot be opened at {redact(source)}.")
        is_file = os.path.isfile(source)  # noqa: PTH113 (pathlib raises for a long URL)
        self._is_device = not is_file and "://" not in source
        if self._is_device:
            self._configure()
        code = int(self._capture.get(cv2.CAP_PROP_FOURCC)) % 2**32
        fourcc = code.to_bytes(4, "little").decode("latin-1")
        self._fourcc = fourcc if fourcc.isascii() and fourcc.isprintable() else None  # if the backend tells
        self._pause = 1 / (self._capture.get(cv2.CAP_PROP_FPS) or 30) if is_file else 0.0
        self._frame = Frame(np.zeros((0, 0, 3), np.uint8), time.monotonic())
        self._times: deque[float] = deque(maxlen=2048)  # at which frames arrived
        self._arrived, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()
        self._require_size()

    def latest(self) -> Frame:
        """Return the newest frame, without waiting."""
        return self._frame

    def require_fresh(self) -> None:
        """Raise `Fault` if the newest frame is older than the deadline."""
        if (age := time.monotonic() - self.latest().time) > self._deadline:
            raise SensorLost(f"Camera '{self._name}' has given no new frame for {age * 1000:,.0f} ms.")

    def rate(self) -> float:
        """Return the new frames a second over the last second, waiting if it was opened more recently."""
        time.sleep(max(self._times[0] + RATE_SECONDS - time.monotonic(), 0))
        return frame_rate(self._times.copy(), time.monotonic())

    def summary(self, control_hz: float) -> list[tuple[str, str]]:
        """Return its size, format and measured rate, and a warning for each that falls short."""
        config, name, rate = self._config, self._name, self.rate()
        size = f"{config.width}×{config.height} {self._fourcc or ''}".strip()
        rows = [("Camera", f"{name}: {size}, measured at {rate:.1f} frames a second")]
        problems = []
        if self._is_device and config.fourcc and self._fourcc not in (None, config.fourcc.upper()):
            problems.append(f"gives {self._fourcc}, not the {config.fourcc} asked for.")
        if rate < ENOUGH * control_hz:
            problems.append(
                f"gives {rate:.1f} frames a second, and the policy needs {control_hz:g}, so it will see "
                f"frames twice. Check robot.cameras.{name}.fourcc and fps, or try a smaller size, more "
                "light or another USB port."
            )
        return rows + [("Warning", f"Camera '{name}' {problem}") for problem in problems]

    def close(self) -> None:
        """End the thread, which releases the device."""
        self._closing.set()
        self._thread.join(1.0)

    def _configure(self) -> None:
        """Ask for the format, size and rate, in that order, since each decides what the next can be.

        The driver keeps its usual buffers. With only one, it drops the frames that come during decoding.
        """
        cv2, config = opencv(), self._config
        if config.fourcc is not None:
            self._capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter_fourcc(*config.fourcc.upper()))
        self._capture.set(cv2.CAP_PROP_FRAME_WIDTH, config.width)
        self._capture.set(cv2.CAP_PROP_FRAME_HEIGHT, config.height)
        if config.fps is not None:
            self._capture.set(cv2.CAP_PROP_FPS, config.fps)

    def _reopen(self) -> None:
        """Open a device or a stream again, as one that was unplugged needs."""
        self._capture.release()
        self._capture = opencv().VideoCapture(self._source)
        if self._is_device and self._capture.isOpened():
            self._configure()

    def _require_size(self) -> None:
        config, arrived = self._config, self._arrived.wait(FIRST_FRAME_SECONDS)
        height, width, _ = self.latest().image.shape
        if (width, height) == (config.width, config.height):
            return
        self.close()
        found = f"frames of {width}×{height}" if arrived else "no frames"
        message = f"Camera '{self._name}' gives {found}, not the {config.width}×{config.height} asked for."
        if not arrived and self._is_device:
            message += " Cameras that share a USB bus need fourcc=MJPG, a smaller size, or separate ports."
        raise UserError(message)

    def _work(self) -> None:
        cv2, last, opened_at = opencv(), np.zeros(0), time.monotonic()
        while not self._closing.wait(self._pause):  # a file plays at its own rate
            found, image = self._capture.read()
            if not found:
                time.sleep(0.01)
                if not self._pause and time.monotonic() - max(opened_at, self._frame.time) > REOPEN_SECONDS:
                    self._reopen()
                    opened_at = time.monotonic()
            elif not np.array_equal(image, last) and last.shape in ((0,), image.shape):
                self._frame, last = Frame(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), time.monotonic()), image
                self._times.append(self._frame.time)
                self._arrived.set()
        self._capture.release()


def frame_rate(times: Iterable[float], now: float) -> float:
    """Return the frames a second in the second before `now`, from their times of arrival in seconds."""
    recent = [arrival for arrival in times if arrival >= now - RATE_SECONDS]
    if len(recent) < 2:
        return len(recent) / RATE_SECONDS
    by_intervals = (len(recent) - 1) / (recent[-1] - recent[0])
    return min(by_intervals, (len(recent) + 1) / RATE_SECONDS)  # or a burst and then silence would pass
