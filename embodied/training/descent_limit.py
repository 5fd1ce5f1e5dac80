"""A limit on how fast a policy lowers its tool, which training finds and the policy keeps.

An impact's force grows with its speed, and at a table nearly all impacts are downwards. They are too rare and
too sudden for a critic to foresee. So each one slows the descent, and each other failure allows a little more
speed, since the limit may have cost that episode its time.
"""

import numpy as np

from embodied_core.episode import Episode
from embodied_core.spec import Spec
from embodied_policies.normalizer import Normalizer

SLOWER = 0.94  # the factor on the limit after an impact. Any other failure undoes one
SLOWEST = 0.25  # of full speed
LOOK_BACK = 4  # steps before an overload in which a descent may have caused it
DESCENDING = 0.7  # the share of the limit at which a descent counts


def adapt_descent_limit(normalizer: Normalizer, episode: Episode) -> None:
    """Change the normaliser's `action_floor` after a training episode, if its loads were measured."""
    if episode.loads is None or (episode.success is not False and not episode.overloaded):
        return
    for index, full in _vertical_actions(normalizer.spec).items():
        floor = max(float(normalizer.action_floor[index]), full)
        if episode.overloaded:
            end = int(np.argmax(episode.loads > 1)) + 1
            descended = episode.actions[max(end - LOOK_BACK, 0) : end, index].min() < DESCENDING * floor
            floor *= SLOWER if descended else 1.0
        else:
            floor /= SLOWER
        normalizer.action_floor[index] = min(floor, SLOWEST * full)


def descent_limit(normalizer: Normalizer) -> float | None:
    """Return the lowest limit of any arm, as a share of full speed, or None if no action lowers a tool."""
    vertical = _vertical_actions(normalizer.spec)
    shares = [min(float(normalizer.action_floor[index]) / full, 1.0) for index, full in vertical.items()]
    return min(shares, default=None)


def _vertical_actions(spec: Spec) -> dict[int, float]:
    """Return the index of each action that shifts a tool's target along z, with its value at full descent."""
    return {
        index: action.low
        for index, action in enumerate(spec.actions)
        if (action.name or "").endswith("z")
        and (action.units, action.relative_to) == ("m", "previous tool target")
        and action.low is not None
    }
