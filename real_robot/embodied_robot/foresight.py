"""A guess at the next measurement, from the controller's own targets and no physics.

The joints keep their distance from their targets, except that a tool which is pressing on something goes no
further that way, and neither does a gripper that is squeezing.
"""

import numpy as np

from embodied_envs.arms import Targets
from embodied_envs.arms.kinematics import apply, least_squares
from embodied_envs.arms.rotations import offset
from embodied_envs.spec import Array
from embodied_envs.tasks.sensing import Measurement
from embodied_robot.scene import Scene
from embodied_robot.views import View

PRESSING, SQUEEZING = 0.4, 0.5  # of the most that the controller lets a target lead


def advance(
    view: View, scene: Scene, measured: Measurement, before: Targets, action: Array
) -> tuple[Measurement, Targets]:
    controller, (joints,) = view.controller, measured.joints
    kinematics, limits = controller.kinematics, controller.arm.limits
    targets = controller.step(before, view.control(action)[None], measured.joints)
    (step,) = targets.position - before.position
    if view.task is not None:  # joint targets may run far ahead of an arm that touches nothing
        (tool, aim), (jacobian, _) = kinematics.tool_and_jacobian(np.array([joints, before.position[0]]))
        lead, shift = offset(tool, aim)[:3], apply(jacobian, step[:-1])[:3]
        blocked = (np.abs(lead) > PRESSING * limits.tool_lead[0]) & (lead * shift > 0)
        step[:-1] -= least_squares(jacobian, np.pad(shift * blocked, (0, 3)), 0.01)
    if joints[-1] - targets.position[0, -1] >= SQUEEZING * limits.lead[-1]:
        step[-1] = 0.0
    item = scene.item_with(kinematics.tool(joints + step))
    moved = (joints + step)[None], step[None] / controller.period
    return Measurement(*moved, measured.goal, None if item is None else item[None]), targets
