"""Where an arm may be: within its joints' ranges and its workspace, above the table, and clear of itself."""

from itertools import combinations

import numpy as np

from embodied_envs.arms import Arm
from embodied_envs.arms.kinematics import Kinematics
from embodied_envs.spec import Array

MARGIN = 0.0005  # m or rad that motion keeps from a limit, for what lies between the poses that are checked
RETURN_SLACK = 0.05  # m by which a tool that is outside the workspace may stray on its way in
APART = 3  # joints between two capsules that are checked against each other; nearer ones always touch


class Envelope:
    """Each limit is a clearance, in metres or radians, which is negative where the limit is broken."""

    def __init__(self, arm: Arm, table_height: float, workspace: Array) -> None:
        self.arm, self.table_height, self.workspace = arm, table_height, workspace
        self.kinematics = Kinematics(arm)
        capsules = arm.capsules
        self._frames = np.array([capsule.frame for capsule in capsules])
        self._ends = np.array([[(*c.start, 1.0), (*c.end, 1.0)] for c in capsules]).swapaxes(1, 2)
        self._radii = np.array([capsule.radius for capsule in capsules])
        links = np.where(self._frames < 0, arm.dof, self._frames)
        self._raised = np.flatnonzero(links > 1)  # the others only turn about the vertical
        pairs = [(a, b) for a, b in combinations(range(len(links)), 2) if abs(links[a] - links[b]) >= APART]
        self._first, self._second = np.array(pairs, int).reshape(-1, 2).T
        joints = [joint["name"] for joint in arm.joints[:-1]]
        self.names = [
            *(f"the tool would leave the workspace in {sign}{axis}" for sign in "-+" for axis in "xyz"),
            *(f"{joint} would pass the {end} of its range" for end in ("bottom", "top") for joint in joints),
            *(f"the {capsules[index].name} would hit the table" for index in self._raised),
            *(f"the {capsules[b].name} would hit the {capsules[a].name}" for a, b in pairs),
        ]
        self._slack = np.where(np.arange(len(self.names)) < 6, RETURN_SLACK, 2 * MARGIN)

    def clearances(self, joints: Array) -> Array:
        """(N, dof) -> (N, limits), in the order of `names`."""
        frames = self.kinematics.link_frames(joints)
        tool, (low, high) = frames[:, -1, :3, 3], self.arm.ranges[:, :-1]
        ends = (frames[:, self._frames] @ self._ends)[..., :3, :]  # (N, capsules, 3, 2)
        heights = (ends[:, :, 2].min(-1) - self._radii - self.table_height)[:, self._raised]
        gaps = segment_distance(ends[:, self._first], ends[:, self._second])
        gaps -= self._radii[self._first] + self._radii[self._second]
        sides = tool - self.workspace[0], self.workspace[1] - tool, joints - low, high - joints
        return np.concatenate([*sides, heights, gaps], axis=1)

    def floors(self, joints: Array) -> Array:
        """The least clearances allowed from this pose on: a limit that it breaks may get no worse."""
        now = self.clearances(joints[None])[0]
        return np.where(now >= MARGIN, MARGIN, np.where(now >= 0, now - 1e-9, now - self._slack))

    def obstacle(self, path: Array, floors: Array | float = MARGIN) -> str | None:
        """What is wrong with the first pose of `path`, (N, dof), that is not allowed."""
        broken = np.argwhere(self.clearances(path) < floors)
        return self.names[broken[0, 1]] if len(broken) else None


def segment_distance(first: Array, second: Array) -> Array:
    """Between segments given by their ends, (..., 3, 2)."""

    def dot(a: Array, b: Array) -> Array:
        return np.asarray((a * b).sum(-1))

    u, v, w = first[..., 1] - first[..., 0], second[..., 1] - second[..., 0], first[..., 0] - second[..., 0]
    uu, uv, vv, uw, vw = dot(u, u) + 1e-12, dot(u, v), dot(v, v) + 1e-12, dot(u, w), dot(v, w)
    s = ((uv * vw - vv * uw) / np.maximum(uu * vv - uv**2, 1e-18)).clip(0, 1)  # nearest on the two lines
    t = ((uv * s + vw) / vv).clip(0, 1)
    s = ((uv * t - uw) / uu).clip(0, 1)
    gap = w + s[..., None] * u - t[..., None] * v
    return np.sqrt(dot(gap, gap))
