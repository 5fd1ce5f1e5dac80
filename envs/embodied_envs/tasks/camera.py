"""An arm and its table as they are seen, by a scene camera and one on the wrist."""

from collections.abc import Callable
from functools import cache
from typing import Any

import mujoco

from embodied_envs.arms import FR3, SO101, Arm
from embodied_envs.arms.model import build_model
from embodied_envs.cameras import SCENE, WRIST
from embodied_envs.rendering import Mount, Shot, Stage, View

MOUNTS = {
    FR3.name: Mount(FR3.hand, (0.07, 0.0, 0.02), (0.0, 0.0, 0.16), (1.0, 0.0, 0.0)),
    SO101.name: Mount(SO101.hand, (0.0, 0.055, -0.02), (0.0, 0.0, -0.12), (0.0, 1.0, 0.0)),
}


def arm_stage(arm: Arm, scene: str, view: View, pose: Callable[[], tuple[Any, Any, Any]]) -> Stage:
    """`pose` gives qpos, mocap_pos and mocap_quat, to draw on a model that has the visible shapes."""

    def state() -> tuple[Any, Any]:
        model, data = _visible(arm, scene)
        data.qpos, data.mocap_pos, data.mocap_quat = pose()
        mujoco.mj_kinematics(model, data)
        mujoco.mj_camlight(model, data)
        return model, data

    return Stage((arm.name, scene), state, {SCENE: Shot(view), WRIST: Shot(MOUNTS[arm.name])})


@cache
def _visible(arm: Arm, scene: str) -> tuple[Any, Any]:
    model = build_model(arm, scene, visual=True)
    return model, mujoco.MjData(model)
