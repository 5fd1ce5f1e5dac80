"""ReWiND (Zhang et al. 2025): a small causal transformer regresses progress, given an instruction.

Successes alone never show progress being lost, so most clips get a reversed tail, whose target falls again.
A wrong instruction has target 0, and so has the end of a failure.
"""

import torch
from torch import Tensor, nn

from embodied.rewards.config import ProgressConfig
from embodied.rewards.examples import ENDS, LOOKS, Labelled
from embodied.rewards.model import Clip
from embodied.utils.optim import TrainState, cosine_decay
from embodied.utils.seeding import Random
from embodied_core.episode import Frames
from embodied_policies.encoders.pretrained import embed_sentences

WIDTH, BATCH, CONTEXT = 64, 16, 8
REWOUND, MISMATCHED = 0.8, 0.15
OTHER_INSTRUCTIONS = ("Wipe the window.", "Pour the water into the glass.", "Fold the towel.", "Do nothing.")


def clips(random: Random, count: int) -> Tensor:
    """Sample example-frame indices, (count, CONTEXT), that run forwards from 0 and may then rewind."""
    reach = (random.uniform(count, 1) * 2 + 0.7) * LOOKS
    forward = (random.uniform(count, CONTEXT).sort(1).values * reach).long().clamp(max=LOOKS - 1)
    forward[:, 0] = 0
    turn = (2 + random.uniform(count, 1) * (CONTEXT - 2)).long()
    turn[random.uniform(count) >= REWOUND] = CONTEXT
    place = torch.arange(CONTEXT)
    return forward.gather(1, torch.where(place > turn, (2 * turn - place).clamp(min=0), place))


class Progress(Labelled[ProgressConfig]):
    """A reward model that estimates progress towards an instruction from the frames so far."""

    guides = "potential"
    texts: Tensor  # each example's instruction
    instruction: Tensor  # the one in use

    def __init__(self, config: ProgressConfig) -> None:
        super().__init__(config)
        self.register_buffer("instruction", self._embedded([config.goal or ""])[0])
        self.register_buffer("texts", torch.zeros(0, len(self.instruction)))
        self.picture, self.words = nn.Linear(self.size, WIDTH), nn.Linear(len(self.instruction), WIDTH)
        self.first = nn.Parameter(torch.zeros(WIDTH))  # other places are unmarked, or it would learn to count
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, 0.0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), enable_nested_tensor=False)
        self.output = nn.Linear(WIDTH, 1)

    def restored(self, tensors: dict[str, Tensor]) -> "Progress":
        """Load fitted tensors, keeping the instruction that is in use."""
        return super().restored(tensors | {"instruction": self.instruction})

    def add(self, frames: Frames, success: bool, random: Random) -> None:
        """Keep an episode's example frames, and the instruction that it followed."""
        super().add(frames, success, random)
        self.texts = torch.cat([self.texts, self.instruction[None]])

    def forward(self, features: Tensor, text: Tensor) -> Tensor:
        """Map features (B, L, D) and text (B, E) to progress (B, L), each from the frames up to it."""
        length = features.shape[1]
        tokens = self.picture(features) / 4 + self.words(text)[:, None] * 4
        tokens = tokens + (torch.arange(length) == 0)[:, None] * self.first
        causal = nn.Transformer.generate_square_subsequent_mask(length)
        progress: Tensor = self.output(self.layers(tokens, causal, is_causal=True))[..., 0]
        return progress

    def fit(self, random: Random) -> None:
        """Regress progress on sampled clips, some rewound and some with a wrong instruction."""
        features, updates = self.standardized(), self.config.updates
        wrong = torch.cat([self.texts.unique(dim=0), self._embedded(list(OTHER_INSTRUCTIONS))])
        learner = TrainState(self, 1e-3, max_norm=1.0)
        for update in range(updates):
            episode, looks = torch.from_numpy(random.integers(len(features), BATCH)), clips(random, BATCH)
            copy = (looks == LOOKS - 1) * (random.uniform(*looks.shape) * (ENDS + 1)).long()
            other = wrong[random.integers(len(wrong), BATCH)]
            swapped = (random.uniform(BATCH) < MISMATCHED) & (other != self.texts[episode]).any(1)
            good, share = self.outcomes[episode, None] & ~swapped[:, None], looks / (LOOKS - 1)
            known = good | swapped[:, None] | (looks == 0) | (share > 0.6)
            text = torch.where(swapped[:, None], other, self.texts[episode])
            loss = self.loss(self(features[episode[:, None], looks + copy], text), share, good, known)
            learner.minimize(loss, rate_factor=cosine_decay(update / updates, 0.05))
        self.requires_grad_(False)

    def loss(self, progress: Tensor, share: Tensor, good: Tensor, known: Tensor) -> Tensor:
        """Return the loss on some clips.

        Args:
            progress: What the model gave, (B, L).
            share: How far through its episode each frame is, (B, L).
            good: Whether each clip is of a success, with its own instruction, (B, 1).
            known: Whether each frame has a target, (B, L).
        """
        return (progress - share * good).square()[known].mean()

    def score(self, clip: Clip) -> float:
        """Return the progress at the clip's last frame, from 0 to 1."""
        features = self.features(clip, 0)
        recent = torch.cat([features[:1], features[1:][1 - CONTEXT :]])
        return float(self(recent[None], self.instruction[None])[0, -1].clamp(0, 1))

    @torch.no_grad()
    def _embedded(self, texts: list[str]) -> Tensor:
        model = self.config.text_model
        return torch.zeros(len(texts), 1) if model is None else embed_sentences(model, texts)
