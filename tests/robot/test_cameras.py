"""Webcams, through a stand-in for OpenCV's capture, and simulated cameras with no task."""

import time
from contextlib import closing

import numpy as np
import pytest

from cells import QUICK, Scripted, Sweep, until
from embodied_core.errors import SensorLost, UserError
from embodied_robot.config import CameraConfig
from embodied_robot.vision import cameras
from embodied_robot.vision.cameras import OpenCVCamera, frame_rate
from embodied_robot.vision.lens import calibration_file, read_lens
from models import need_opengl

cv2 = cameras.opencv()
MJPG, YUYV = (cv2.VideoWriter_fourcc(*name) for name in ("MJPG", "YUYV"))
START = (0, 0, 6, 84, 3, 30)


class Webcam:
    """Device 0 has MJPG, and device 1 only YUYV, in which it is slow. No other opens."""

    def __init__(self, source):
        self.source, self.asked, self.fourcc = source, [], YUYV
        self.random = np.random.default_rng(0)

    def isOpened(self):
        return self.source in (0, 1)

    def set(self, key, value):
        self.asked.append((key, value))
        if key == cv2.CAP_PROP_FOURCC and self.source == 0:
            self.fourcc = value

    def get(self, key):
        return float(self.fourcc) if key == cv2.CAP_PROP_FOURCC else 30.0  # whatever its real rate

    def read(self):
        time.sleep(0.005 if self.fourcc == MJPG else 0.125)
        return True, self.random.integers(256, size=(6, 8, 3), dtype=np.uint8)

    def release(self):
        pass


@pytest.fixture
def webcams(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", Webcam)


def test_a_webcam_is_asked_for_mjpg_before_its_size_and_rate(webcams):
    size = [(cv2.CAP_PROP_FRAME_WIDTH, 8), (cv2.CAP_PROP_FRAME_HEIGHT, 6)]
    for settings, asked in [
        ({}, [(cv2.CAP_PROP_FOURCC, MJPG), *size, (cv2.CAP_PROP_FPS, 30)]),
        ({"fourcc": "yuyv", "fps": 15}, [(cv2.CAP_PROP_FOURCC, YUYV), *size, (cv2.CAP_PROP_FPS, 15)]),
        ({"fourcc": None, "fps": None}, size),
    ]:
        with closing(OpenCVCamera("front", CameraConfig("0", 8, 6, **settings), 1)) as camera:
            assert camera._capture.asked == asked
    with pytest.raises(UserError, match="four characters"):
        CameraConfig("0", fourcc="MJPEG")


def test_a_webcam_that_was_unplugged_is_lost_and_then_opened_again(webcams, monkeypatch):
    monkeypatch.setattr(cameras, "REOPEN_SECONDS", 0.3)
    with closing(OpenCVCamera("front", CameraConfig("0", 8, 6), 0.1)) as camera:
        first = camera._capture
        first.read = lambda: (False, None)
        with pytest.raises(SensorLost, match="no new frame"):
            until(camera.require_fresh, 5)
        unplugged_at = time.monotonic()
        until(lambda: camera.latest().time > unplugged_at, 5)
        assert camera._capture is not first
        assert camera._capture.asked == first.asked


def test_the_rate_comes_from_when_frames_arrived():
    assert frame_rate(np.arange(0, 5, 1 / 30), 5.01) == pytest.approx(30)
    assert frame_rate(np.arange(0, 5, 1 / 7.5), 5.01) == pytest.approx(7.5)
    assert frame_rate([4.1, 4.11, 4.12], 5) == 4
    assert frame_rate([1.0], 5) == 0


def test_doctor_measures_each_camera_and_warns_of_a_slow_one(cli, webcams):
    settings = [
        f"robot.cameras.{name}.{setting}"
        for name, source in (("fast", 0), ("slow", 1), ("absent", 2))
        for setting in (f"source={source}", "width=8", "height=6")
    ]
    said = cli("doctor", *settings, status=1).out
    assert "ok    fast: 8×6 MJPG, measured at" in said
    assert "note  Camera 'slow' gives YUYV, not the MJPG asked for." in said
    assert said.count("the policy needs 20") == 1 and "robot.cameras.slow.fourcc" in said
    assert "FAIL  Camera 'absent' cannot be opened" in said
    assert "no camera to measure" in cli("doctor", "robot=sim", status=2).err


def test_an_error_hides_a_stream_s_password_and_an_unknown_home_is_only_a_missing_file(webcams):
    with pytest.raises(UserError, match=r"at rtsp://\*\*\*@127\.0\.0\.1/live\.$"):
        OpenCVCamera("front", CameraConfig("rtsp://admin:p@ss@127.0.0.1/live"), 1)
    with pytest.raises(UserError, match="cannot be opened at ~nobody-at-all"):
        OpenCVCamera("front", CameraConfig("~nobody-at-all/a.avi"), 1)
    with pytest.raises(UserError, match="~nobody-at-all/front cannot be read"):
        read_lens(calibration_file("~nobody-at-all/front"))


def test_a_dry_run_warns_of_a_camera_that_is_slower_than_the_policy(connect, monkeypatch, webcams):
    monkeypatch.setattr(cameras, "RATE_SECONDS", 0.3)
    operator, slow = Scripted(), {"source": "1", "width": 8, "height": 6}
    connect(Sweep(START, hz=30.0), QUICK | {"cameras": {"front": slow}}, operator, dry_run=True).reset()
    assert any(line.startswith("Warning") and "the policy needs 30" in line for line in operator.heard)


def test_with_no_task_the_wrist_has_its_own_view_and_the_stand_ins_are_warned_of(connect):
    need_opengl()
    operator, names = Scripted(), ("top", "left_wrist")
    settings = {name: {"source": "sim", "width": 32, "height": 24} for name in names}
    env = connect(Sweep(START), QUICK | {"cameras": settings}, operator, dry_run=True)
    env.reset()
    top, wrist = (env.robot.cameras[name].latest().image.astype(float) for name in names)
    assert np.abs(top - wrist).mean() > 5
    assert sum("is a stand-in" in line for line in operator.heard) == 2
