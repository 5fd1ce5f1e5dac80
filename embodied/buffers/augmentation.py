"""Data augmentation: DrQ's random shift (Kostrikov et al. 2021), colour jitter, and noise on poses."""

from collections.abc import Sequence

import torch
from torch import Tensor

from embodied.utils.seeding import Random
from embodied_policies.observations import Observations

ACROSS = (1.0, 1.0, 0.0, 0.0, 0.0, 1.0)  # the values of a pose that say where on the table: x, y and yaw


def with_pose_noise(obs: Observations, random: Random, share: float) -> Observations:
    """Add Gaussian noise to joint positions, and to the x, y and yaw of poses. A history changes as one.

    A network can tell a few demonstrations apart by where they are on the table, and then learns neither from
    images nor from offsets. Height and tilt mean the same everywhere, so they stay exact. So does the `goal`,
    unless an offset to it is observed too.

    Args:
        obs: Each is (B, history, size).
        random: What to draw from.
        share: The noise's standard deviation, as a share of each value's over the batch.
    """
    changed, goal_follows = {}, any(name.endswith("_to_goal") for name in obs)
    for name, values in obs.items():
        is_pose = name.endswith("_pose") and values.shape[2:] == (len(ACROSS),)
        if share and (is_pose or name.endswith("joint_positions") or (name == "goal" and goal_follows)):
            scale = share * values[:, :1].std(0, correction=0) * values.new_tensor(ACROSS if is_pose else 1.0)
            changed[name] = values + scale * random.normal(*values[:, :1].shape)
    return obs | changed


def augmented(
    obs: Observations, cameras: Sequence[str], random: Random, shift: float, jitter: float
) -> Observations:
    """Return `obs` with these cameras' images changed. A history changes as one, or it would seem to move.

    Args:
        obs: Its images are uint8, (B, history, side, side, 3).
        cameras: Their names.
        random: What to draw from.
        shift: The largest shift, as a share of the side.
        jitter: The largest change in each colour channel's contrast and brightness, as a share of its range.
    """
    changed = {}
    for name in cameras:
        images = obs[name]
        if most := round(shift * images.shape[2]):
            images = shifted(images, (random.uniform(len(images), 2) * (2 * most + 1)).long() - most, most)
        if jitter:
            draws = jitter * (2 * random.uniform(2, len(images), 1, 1, 3) - 1)
            contrast, brightness = draws.repeat(1, 1, 1, 1, images.shape[3])  # along a row, which is quicker
            rows = torch.addcmul(127.5 * (brightness - contrast), images.flatten(3).float(), 1 + contrast)
            images = rows.view(images.shape)
        changed[name] = images
    return obs | changed


def shifted(images: Tensor, offsets: Tensor, most: int) -> Tensor:
    """Move images, (B, history, side, side, 3), by `offsets`, (B, 2), of up to `most` pixels down and across.

    The edge is repeated to fill the gap.
    """
    count, _, side, _, channels = images.shape
    for axis in (2, 3):
        edges = images.narrow(axis, 0, 1), images.narrow(axis, side - 1, 1)
        images = torch.cat([*[edges[0]] * most, images, *[edges[1]] * most], axis)
    windows = images.flatten(3).unfold(2, side, 1).unfold(3, side * channels, channels)
    rows, columns = (offsets + most).unbind(1)
    picked = windows[torch.arange(count, device=images.device), :, rows, columns]
    return picked.reshape(count, -1, side, side, channels)
