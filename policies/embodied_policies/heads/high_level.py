"""A high-level policy, which picks the phrase that a low-level policy is told."""

from typing import cast

import torch
from torch import Tensor

from embodied_core.language import INSTRUCTION, Language
from embodied_policies.actor import Actor
from embodied_policies.config import HeadConfig
from embodied_policies.heads.base import Head, Wrapper
from embodied_policies.observations import VISION, Observations


class HighLevel(Wrapper):
    """Told the last task of its language, it picks one of the others for each chunk. Any other passes on."""

    codes: Tensor

    def __init__(self, base: Actor, head: HeadConfig) -> None:
        super().__init__(base)
        codes = cast(Language, self.language).codes
        self.head_config, self.head = head, Head(head, self.condition_size, len(codes) - 1)
        self.register_buffer("codes", torch.tensor(codes))

    def pick(self, obs: Observations) -> Tensor:
        """Return the index among the language's tasks of the phrase that it picks, (B,)."""
        scores: Tensor = self.head(self.encode(obs))
        return scores.argmax(1)

    def encode_for_planning(self, obs: Observations) -> Tensor:
        if self.image_encoder is not None and VISION not in obs:
            obs = obs | {VISION: self.image_encoder(obs)}
        told = obs[INSTRUCTION]
        is_long = (told @ self.codes.T).argmax(2, keepdim=True) == len(self.codes) - 1
        phrase = torch.where(is_long, self.codes[self.pick(obs)][:, None], told)
        return self.base.encode_for_planning(obs | {INSTRUCTION: phrase})
