"""Advantages, likelihood ratios and losses, as plain functions of tensors."""

import math

import torch
from torch import Tensor

from embodied_policies.samplers.base import Chain

LARGEST_WEIGHT = 100.0


def mean_advantage(values: Tensor) -> Tensor:
    """Return the ensemble's mean less its mean over the group: (critics, B, group) to (B, group)."""
    mean = values.mean(0)
    return mean - mean.mean(1, keepdim=True)


def conservative_advantage(values: Tensor) -> Tensor:
    """Centre each critic on its own, then take the advantage nearest zero, or zero if signs disagree."""
    lowest, highest = (values - values.mean(2, keepdim=True)).aminmax(dim=0)
    return lowest.clamp(min=0) + highest.clamp(max=0)


def advantage_weights(advantage: Tensor, beta: float | Tensor) -> Tensor:
    """Return exp(β·A), with A standardised over the batch so that one β suits every task."""
    standard = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
    return (beta * standard).clamp(max=math.log(LARGEST_WEIGHT)).exp()


def calibrated_gap(proposed: Tensor, taken: Tensor, returns: Tensor) -> Tensor:
    """Return Cal-QL's penalty: how much more the critics value the policy's chunks than those in the data.

    A value is not pushed below the return that was seen from its state.

    Args:
        proposed: The values of the policy's chunks, (critics, B, samples).
        taken: Those of the data's, (critics, B).
        returns: The discounted return that followed in the data, (B,).
    """
    return proposed.maximum(returns[:, None]).mean() - taken.mean()


def step_log_ratio(new: Chain, old: Chain) -> Tensor:
    """Return each step's log-likelihood ratio, (K, B), divided by the number of values sampled in it."""
    noise, shift = (old.points[1:] - old.means) / old.deviations, (new.means - old.means) / old.deviations
    return (shift * noise.sub(shift, alpha=0.5)).mean((2, 3))


def chain_log_ratio(new: Chain, old: Chain) -> Tensor:
    """Return each path's log-likelihood ratio, (1, B), divided by the number of values sampled in it."""
    return step_log_ratio(new, old).mean(0, keepdim=True)


def guarded_log_ratio(new: Chain, old: Chain) -> Tensor:
    """Return each step's log-likelihood ratio, (K, B), normalised as in GRPO-Guard.

    For a step x = μ + σ·ε whose mean moves by Δ, the log-ratio is Δ·ε/σ - |Δ|²/2σ², averaged here over
    the chunk. Its second term is a bias that keeps the upper clip from acting, and its spread grows as
    σ shrinks. Dropping the bias and scaling by σ leaves Δ·ε, alike at every step; dividing by the mean
    σ lets one clip range serve both kinds of ratio.
    """
    noise = (old.points[1:] - old.means) / old.deviations
    return ((new.means - old.means) * noise).mean((2, 3)) / old.deviations.mean()


def clipped_objective(log_ratio: Tensor, advantage: Tensor, clip: float | Tensor) -> tuple[Tensor, Tensor]:
    """Return PPO's loss for each path, (B,), from log-ratios (K, B), and the fraction of ratios clipped."""
    ratio = log_ratio.clamp(max=10).exp()
    near = ratio.clamp(max=1 + clip).clamp(min=1 - clip)
    gain = torch.minimum(ratio * advantage, near * advantage)
    return -gain.mean(0), ((ratio - 1).abs() > clip).sum() / max(ratio.numel(), 1)


def expectile_loss(gap: Tensor, expectile: float) -> Tensor:
    """Return the asymmetric squared error of expectile regression. `gap` is target less estimate."""
    return (torch.where(gap > 0, expectile, 1 - expectile) * gap.square()).mean()
