"""Every off-policy method at a small size, with random episodes to update from."""

import numpy as np

import networks
import toy
from embodied.algorithms.calql import CalQLConfig
from embodied.algorithms.dsrl import DSRLConfig
from embodied.algorithms.expo import EXPOConfig
from embodied.algorithms.iql import IQLConfig
from embodied.algorithms.ogpo import OGPOConfig
from embodied.algorithms.residual import ResidualConfig
from embodied.algorithms.rlpd import RLPDConfig
from embodied_core.episode import Episode
from networks import mixer

SPEC = toy.spec(6, 3)
METHODS = [
    OGPOConfig(chi2_weight=1, round=2),
    OGPOConfig(dynamics=True, round=2),
    RLPDConfig(),
    ResidualConfig(),
    EXPOConfig(),
    DSRLConfig(),
    IQLConfig(),
    IQLConfig(famo2o=True),
    CalQLConfig(round=2),
]


def episodes():
    random = np.random.default_rng(0)

    def draw(*shape):
        return random.uniform(-1, 1, shape).astype(np.float32)

    return [
        Episode({"state": draw(31, 6)}, draw(30, 3), draw(30), terminated=good, success=good)
        for good in (True, False, True)
    ]


def experience(algorithm):
    first, *others = episodes()
    return mixer(algorithm, others, [first])


def small(policy="flow"):
    return networks.actor(SPEC, name=policy, denoising_steps=2, width=8, depth=1)
