"""Heads: what finetuning puts around an actor whose own weights may stay frozen."""

from embodied_policies.heads.base import Head, Wrapper, unwrapped
from embodied_policies.heads.best_of import BestOf, best_of
from embodied_policies.heads.direct import Direct
from embodied_policies.heads.edit import Edited
from embodied_policies.heads.high_level import HighLevel
from embodied_policies.heads.residual import Residual
from embodied_policies.heads.steer import Steered

__all__ = [
    "BestOf",
    "Direct",
    "Edited",
    "Head",
    "HighLevel",
    "Residual",
    "Steered",
    "Wrapper",
    "best_of",
    "unwrapped",
]
