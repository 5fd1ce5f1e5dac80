"""Video frames of another suite's MuJoCo scene: quick in software, and without touching its physics."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import mujoco

from embodied_envs import opengl
from embodied_envs.errors import UserError
from embodied_envs.task import Env
from embodied_envs.tasks.camera import View

HEIGHT, WIDTH = 240, 320


class Shot(NamedTuple):
    camera: str | View  # the name of one in the scene, or where to put one
    hidden_group: int | None = None  # of geoms, where the scene has collision shapes in a visible one
    prepare: Callable[[Any], None] | None = None  # given the env before each frame


class Filmed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Renders an env that has MuJoCo's `model` and `data`. OpenGL starts with the first frame."""

    def __init__(self, env: Env, shot: Shot) -> None:
        super().__init__(env)
        self._shot = shot
        self._renderer: Any = None

    @property
    def render_mode(self) -> str:  # type: ignore[override]
        return "rgb_array"

    def render(self) -> Any:
        scene: Any = self.unwrapped
        if self._renderer is None:
            self._renderer = open_renderer(scene.model)
        options = mujoco.MjvOption()
        camera: Any = self._shot.camera
        if isinstance(camera, View):
            view, camera = camera, mujoco.MjvCamera()
            camera.lookat[:], camera.distance, camera.azimuth, camera.elevation = view
        if self._shot.hidden_group is not None:
            options.geomgroup[self._shot.hidden_group] = False
        if self._shot.prepare is not None:
            self._shot.prepare(scene)
        self._renderer.update_scene(scene.data, camera, options)
        return self._renderer.render()

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None
        self.env.close()


def filmed(env: Env, shot: Shot, render_mode: str | None) -> Env:
    if render_mode not in (None, "rgb_array"):
        raise UserError(f"This suite renders only with render_mode='rgb_array', not '{render_mode}'.")
    return Filmed(env, shot) if render_mode else env


def open_renderer(model: Any) -> Any:
    model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
    model.vis.global_.offheight, model.vis.global_.offwidth = HEIGHT, WIDTH
    try:
        renderer = mujoco.Renderer(model, HEIGHT, WIDTH)
    except Exception as error:  # each OpenGL backend fails with a type of its own
        raise UserError(f"Rendering needs OpenGL, which did not start ({error}). {opengl.FIX}") from error
    for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
        renderer.scene.flags[flag] = False
    return renderer
