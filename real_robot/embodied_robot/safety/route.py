"""A slow way to a start pose, checked from end to end before the arm sets out."""

import math
from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np

from embodied_envs.errors import UserError
from embodied_envs.spec import Array
from embodied_robot.safety.envelope import Envelope

RISE_STEP = 0.01  # m between the poses of a straight rise
LINE_POSES, KINK = 50, 0.04  # the second in rad: the most by which one step of a line differs from the next
PEAK_SPEED, PEAK_ACCELERATION = 1.875, 5.78  # of a minimum-jerk move of unit length and duration


def plan_route(envelope: Envelope, start: Array, goal: Array, speed: float, period: float) -> Array:
    """The joints at each control step, (N, dof + 1). The gripper moves first, and then the arm."""
    if problem := envelope.obstacle(goal[None, :-1], 0.0):
        raise UserError(
            f"At the start pose {problem}. Check robot.table_height, robot.workspace and robot.start."
        )
    arm, floors, here = envelope.arm, envelope.floors(start[:-1]), np.append(start[:-1], goal[-1])
    opening = np.linspace(
        start, here, 2 + int(abs(goal[-1] - start[-1]) / (arm.limits.velocity[-1] * period))
    )
    floors = np.minimum(floors, envelope.floors(goal[:-1]))
    for legs in _ways(envelope, here, goal):
        route = np.concatenate([opening, *(_timed(envelope, leg, speed, period) for leg in legs)])
        if (problem := envelope.obstacle(route[:, :-1], floors)) is None:
            return np.asarray(route)
    raise UserError(f"On the way to the start pose {problem}. Move the arm nearer to it by hand.")


def _ways(envelope: Envelope, start: Array, goal: Array) -> Iterator[list[Array]]:
    """Best first: straight up, clear of whatever it was working on, and then each joint evenly to its goal.

    That may swing the tool out of the workspace. Then it goes by way of home, or keeps the tool to a line.
    """
    rise, home = _rise(envelope, start, goal), np.append(envelope.arm.home, goal[-1])
    for stops, first in product(([goal], [home, goal]), (rise, rise[:1])):
        yield [first, *map(np.array, pairwise([first[-1], *stops]))]
    for first in (rise, rise[:1]):
        line = _line(envelope, first[-1], goal)
        if np.abs(np.diff(line, 2, axis=0)).max() <= KINK:
            yield [first, line]


def _line(envelope: Envelope, start: Array, goal: Array) -> Array:
    """Joints that go evenly to their goal, each pose bent just enough to put the tool on a straight line."""
    kinematics, poses = envelope.kinematics, np.linspace(start, goal, LINE_POSES)
    tools = kinematics.tool(poses)
    tools[:, :3, 3] = np.linspace(tools[0, :3, 3], tools[-1, :3, 3], LINE_POSES)
    for pose, tool in zip(poses[1:-1], tools[1:-1], strict=True):
        pose[:-1] = kinematics.solve(tool, 0.03, near=pose[:-1])
    return poses


def _rise(envelope: Envelope, start: Array, goal: Array) -> Array:
    kinematics, poses = envelope.kinematics, [start]
    tool, height = kinematics.tool(start), kinematics.tool(goal)[2, 3]
    while tool[2, 3] < height - RISE_STEP:
        tool[2, 3] += RISE_STEP
        joints = kinematics.solve(tool, 0.3 if envelope.arm.dof >= 6 else 0.01, near=poses[-1][:-1])
        if np.abs(joints - poses[-1][:-1]).max() > 0.3:  # near a singularity, where it would swing
            break
        poses.append(np.append(joints, start[-1]))
    return np.array(poses)


def _timed(envelope: Envelope, poses: Array, speed: float, period: float) -> Array:
    """Along a line of poses, from rest to rest, at up to `speed` times the controller's limits."""
    limits = envelope.arm.limits
    steps = np.abs(np.diff(poses, axis=0))
    along = np.append(0.0, np.cumsum((steps / limits.velocity).max(axis=1, initial=0.0)))  # s at full speed
    hardest = (steps.sum(axis=0) / limits.acceleration).max()
    duration = max(PEAK_SPEED * along[-1] / speed, math.sqrt(PEAK_ACCELERATION * hardest / speed))
    time = np.linspace(0, 1, 2 + int(duration / period))[1:]
    reached = along[-1] * time**3 * (10 - 15 * time + 6 * time**2)
    return np.stack([np.interp(reached, along, joint) for joint in poses.T], axis=1)
