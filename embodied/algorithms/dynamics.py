"""A learned model of what an action chunk earns and where it leads, through which a critic scores actions.

With a hundred episodes, a Q function explains its returns by the state alone, and its slope in the action
is mostly noise. Every step shows what an action does, though. So the critic learns only the value of the
state after a chunk, and this model predicts that state, and the reward, for chunks that were not taken.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, smooth_l1_loss

from embodied.utils.networks import small_network
from embodied.utils.optim import TrainState, frozen_copy
from embodied.utils.state import Composite

LEAST_WIDTH = 128
LEARNING_RATE = 2e-3
SMALL_ERROR = 0.1  # in a state, beyond which the loss is linear, since contacts make a few errors very large
REWARD_SCALE = 20.0  # at which a chunk's reward weighs about as much in the loss as the whole state


class Dynamics(Composite):
    """Predicts a chunk's outcome, from a normalised state of `states` values and `actions` values."""

    parts = ("state",)

    def __init__(self, states: int, actions: int, device: torch.device, width: int = LEAST_WIDTH) -> None:
        self._network = small_network(states + actions, states + 1, max(width, LEAST_WIDTH)).to(device)
        self._target = frozen_copy(self._network)
        self.state = TrainState(self._network, LEARNING_RATE, 10.0, self._target)

    def __call__(self, state: Tensor, chunk: Tensor) -> tuple[Tensor, Tensor]:
        """Return the target network's state after each chunk, (B, F), and the chunk's reward, (B,)."""
        return _predict(self._target, state, chunk)

    def learn(
        self, state: Tensor, chunk: Tensor, outcome: tuple[Tensor, Tensor], rate_factor: float
    ) -> Tensor:
        """Take one gradient step towards `outcome`, and return the loss. The target network does not move."""
        after, reward = _predict(self._network, state, chunk)
        loss = (
            smooth_l1_loss(after, outcome[0], beta=SMALL_ERROR)
            + mse_loss(reward, outcome[1]) / REWARD_SCALE**2
        )
        self.state.minimize(loss, rate_factor)
        return loss.detach()


def _predict(network: nn.Module, state: Tensor, chunk: Tensor) -> tuple[Tensor, Tensor]:
    output = network(torch.cat([state, chunk.flatten(1)], dim=1))
    return state + output[:, 1:], REWARD_SCALE * output[:, 0]
