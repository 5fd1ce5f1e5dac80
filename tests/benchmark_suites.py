"""What the tests of other people's suites share."""

import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest

import embodied

NEEDS = {
    "robosuite": ("robosuite", '-c constraints.txt -e ".[robosuite]"'),
    "fetch": ("gymnasium_robotics", '-c constraints.txt -e ".[robotics]"'),
    "adroit": ("gymnasium_robotics", '-c constraints.txt -e ".[robotics]"'),
    "kitchen": ("gymnasium_robotics", '-c constraints.txt -e ".[robotics]"'),
    "locomotion": ("imageio", '"gymnasium[mujoco]"'),
}


def require(name):
    """Skip unless the suite is installed. It is not imported here: robosuite would set MUJOCO_GL."""
    needs = NEEDS | {"pusht": ("gym_pusht", '-c constraints.txt -e ".[pusht]"')}
    module, extra = needs[name.partition("/")[0]]
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"needs pip install {extra}")


def make(name, **settings):
    require(name)
    return embodied.make_env(name, **settings)


def idle(env):
    return env.step(np.zeros(env.action_space.shape))


def states(env, actions, seed):
    observations = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)]
    return np.array([env.task_spec.flatten(env.task_spec.select(o)) for o in observations])


def recording(name):
    path = Path(__file__).resolve().parents[2] / "shared" / "data" / name
    if not path.exists():
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"the real recordings are not at {path}")
    return path
