"""The scene camera. It touches OpenGL only when the first frame is asked for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from embodied_envs.arms import Arm
from embodied_envs.arms.model import build_model
from embodied_envs.errors import UserError
from embodied_envs.schema import Size, parse
from embodied_envs.spec import Array


class View(NamedTuple):
    look_at: tuple[float, float, float]
    distance: float
    azimuth: float  # degrees
    elevation: float


class Patch(NamedTuple):
    """A flat square, drawn in the xy plane of `frame`, whatever the light."""

    frame: Array
    side: float
    shade: float


class SceneCamera:
    """Draws a copy of the state on a model of its own, so that rendering cannot change an episode."""

    def __init__(
        self, arm: Arm, scene: str, view: View, width: int, height: int, smooth: bool = False
    ) -> None:
        self._arm, self._scene, self._view, self._smooth = arm, scene, view, smooth
        self._width, self._height = parse(Size, width, "width"), parse(Size, height, "height")
        self._renderer: Any = None

    def capture(self, qpos: Any, mocap_pos: Any, mocap_quat: Any, patches: Sequence[Patch] = ()) -> Array:
        if self._renderer is None:
            self._open()
        copy = self._data
        copy.qpos, copy.mocap_pos, copy.mocap_quat = qpos, mocap_pos, mocap_quat
        mujoco.mj_forward(self._model, copy)
        camera = mujoco.MjvCamera()
        camera.lookat[:], camera.distance, camera.azimuth, camera.elevation = self._view
        self._renderer.update_scene(copy, camera)
        scene = self._renderer.scene
        for frame, side, shade in patches:
            geom, size = scene.geoms[scene.ngeom], np.array([side / 2, side / 2, 1e-5])
            colour = np.array([shade, shade, shade, 1], np.float32)
            mujoco.mjv_initGeom(
                geom, mujoco.mjtGeom.mjGEOM_BOX, size, frame[:3, 3], frame[:3, :3].ravel(), colour
            )
            geom.emission, geom.specular, scene.ngeom = 0.5, 0.0, scene.ngeom + 1
        return np.asarray(self._renderer.render())

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None

    def _open(self) -> None:
        self._model = build_model(self._arm, self._scene, visual=True)
        self._data = mujoco.MjData(self._model)
        self._model.vis.quality.offsamples = 4 * self._smooth
        buffer = self._model.vis.global_
        buffer.offwidth, buffer.offheight = self._width, self._height
        try:
            renderer = mujoco.Renderer(self._model, self._height, self._width, max_geom=500)
        except Exception as error:  # each OpenGL backend fails with a type of its own
            raise UserError(
                f"Rendering needs OpenGL, which did not start ({error}). "
                "Without a display, install OSMesa or EGL and set MUJOCO_GL to osmesa or egl."
            ) from error
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            renderer.scene.flags[flag] = False
        self._renderer = renderer
