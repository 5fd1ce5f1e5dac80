"""FamO2O's balance (Wang et al. 2023): how much each state's advantage counts against plain imitation.

A small universal model learns the chunk that advantage-weighted cloning gives at any β. A second network then
picks, for each state, the β whose chunk the critic values most.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from embodied.algorithms.objectives import advantage_weights
from embodied.utils.networks import small_network
from embodied.utils.optim import TrainState
from embodied.utils.state import Composite

WIDTH, LEARNING_RATE = 128, 1e-3
SPAN = 2.0  # of `algo.beta`, up to which a state's β may be


class Balance(Composite):
    """Chooses β from 0 to twice `beta`, for states of `states` values and chunks of `actions` values."""

    parts = ("universal_state", "chooser_state")

    def __init__(self, beta: float, states: int, actions: int, device: torch.device) -> None:
        self._most = SPAN * beta
        self._universal = small_network(states + 1, actions, WIDTH).to(device)
        self._chooser = small_network(states, 1, WIDTH).to(device)
        self.universal_state = TrainState(self._universal, LEARNING_RATE, 1.0)
        self.chooser_state = TrainState(self._chooser, LEARNING_RATE, 1.0)

    def learn(
        self,
        state: Tensor,
        chunk: Tensor,
        advantage: Tensor,
        share: Tensor,
        value: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """Take a step on each network, and return the β that is chosen for each state, (B,).

        Args:
            state: What the critic sees, (B, F).
            chunk: The normalised chunk that was taken there, (B, H, A).
            advantage: That chunk's, (B,).
            share: Uniform in [0, 1), (B,): the share of the largest β at which each row is cloned.
            value: The critics' values of a chunk for each state, (members, B).
        """
        errors = (self._chunk(state, share) - chunk.flatten(1)).square().mean(1)
        self.universal_state.minimize((advantage_weights(advantage, self._most * share) * errors).mean())
        chosen: Tensor = self._chooser(state)[:, 0].sigmoid()
        self.chooser_state.minimize(-value(self._chunk(state, chosen).view_as(chunk)).mean())
        return self._most * chosen.detach()

    def _chunk(self, state: Tensor, share: Tensor) -> Tensor:
        chunk: Tensor = self._universal(torch.cat([state, 4 * share[:, None] - 2], dim=1))
        return chunk.tanh()
