"""Backbones, samplers, critics, and the bundles that store them."""

from embodied_policies.bundle import load_policy
from embodied_policies.policy import Policy
from embodied_policies.wrappers import ResidualEnv, SteeredEnv

__all__ = ["Policy", "ResidualEnv", "SteeredEnv", "load_policy"]
