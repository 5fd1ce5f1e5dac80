"""EXPO's head, which edits whole chunks."""

import torch
from torch import Tensor

from embodied_policies.actor import Actor
from embodied_policies.config import HeadConfig
from embodied_policies.critics import CriticEnsemble
from embodied_policies.heads.base import Head
from embodied_policies.heads.best_of import BestOf


class Edited(BestOf):
    """Edits each of the base's `count` chunks, and lets `critic` pick among the edited and the unedited."""

    def __init__(self, base: Actor, head: HeadConfig, critic: CriticEnsemble, count: int) -> None:
        super().__init__(base, critic, count)
        size = self.chunk * len(self.spec.actions)
        self.head_config, self.head = head, Head(head, self.condition_size + size, size)

    def head_inputs(self, condition: Tensor, chunks: Tensor) -> Tensor:
        """Join a condition, (B, F), to each of its chunks, (B, N, chunk, A), making (B, N, F + chunk * A)."""
        return torch.cat([condition[:, None].expand(-1, chunks.shape[1], -1), chunks.flatten(2)], 2)

    def add(self, chunks: Tensor, edits: Tensor) -> Tensor:
        """Return normalised chunks with the head's flat `edits` added, within bounds."""
        return self.normalizer.clipped(chunks + edits.view_as(chunks))

    def predict_chunk(self, condition: Tensor, noise: Tensor) -> Tensor:
        chunks = self.candidates(condition, noise)
        edited = self.add(chunks, self.head(self.head_inputs(condition, chunks)))
        return self.critic.best(condition, torch.cat([chunks, edited], 1))
