"""RL-VLM-F (Wang et al. 2024): a Bradley-Terry reward, fitted to a VLM's choices between pictures."""

import re
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from embodied.rewards.config import PreferenceConfig
from embodied.rewards.examples import example_steps, fit_logistic
from embodied.rewards.model import Clip, Cost, RewardModel, patch_features
from embodied.rewards.vlm import VLM
from embodied.utils.progress import Progress
from embodied.utils.seeding import Random
from embodied_core.episode import Frames
from embodied_core.errors import UserError
from embodied_core.spec import Array

LEAST_CHOICES = 4
DECAY = 1e-4
QUESTION = (
    "The goal is: {goal}\nDescribe each image with regard to the goal. Then say in which it is closer to "
    "being achieved. End with a line that reads 'Answer: 1', 'Answer: 2' or 'Answer: neither'."
)
ANSWER = re.compile(r"answer[\s:*_]*(?:is[\s:*_]*)?(?:image\s*)?(1|2|neither)[\s.*_]*$", re.IGNORECASE)


def compare(vlm: VLM, goal: str, first: Array, second: Array) -> int | None:
    """Ask which image is nearer the goal. Return 0 for `first`, 1 for `second`, or None for no choice."""
    answer = vlm.ask(["Image 1:", first, "Image 2:", second, QUESTION.format(goal=goal)])
    found = ANSWER.search((answer or "")[-200:])
    return int(found[1]) - 1 if found and found[1].isdigit() else None


class Preference(RewardModel[PreferenceConfig]):
    """A linear reward on frozen features, scaled so that the frames of its fit score from about 0 to 1."""

    guides = "cost"
    embed: Callable[[Tensor], Tensor]
    line: Tensor

    def __init__(self, config: PreferenceConfig) -> None:
        super().__init__(config)
        embed, size = patch_features(config.model)
        self.embed = self.on_device(embed)
        self.register_buffer("line", torch.zeros(size + 1))

    def fit_episodes(
        self, episodes: Iterable[tuple[Frames, bool]], random: Random, progress: Progress
    ) -> None:
        films, pairs = [frames for frames, _ in episodes], self.config.pairs
        progress.begin("Asking", pairs)
        self.fit(films, random, progress.update)
        if self.cost.abstentions:
            progress.say(f"{self.config.vlm} abstained on {self.cost.abstentions} of {pairs} pairs.")

    def fit(self, episodes: Sequence[Frames], random: Random, asked: Callable[[int], None]) -> None:
        """Ask the VLM to compare random pairs of frames, and fit to its choices. `asked` gets the count."""
        config, vlm = self.config, VLM(self.config)
        count = min(len(episodes), config.pairs)
        chosen = [episodes[index] for index in random.permutation(len(episodes))[:count].tolist()]
        clip = Clip(
            [p for e in chosen for p in Clip.of(e, example_steps(len(e) - 1), config.image_size).frames]
        )
        pairs, choices = [], []
        for done in range(config.pairs):
            pair = random.permutation(len(clip.frames))[:2].tolist()
            if (
                choice := compare(vlm, config.goal or "", *(clip.frames[index] for index in pair))
            ) is not None:
                pairs.append(pair)
                choices.append(float(choice))
            asked(done + 1)
        self.cost = Cost(abstentions=config.pairs - len(choices))
        if len(choices) < LEAST_CHOICES or len(set(choices)) == 1:
            how = (
                f"chose image {choices[0] + 1:.0f} every time"
                if len(choices) >= LEAST_CHOICES
                else "chose too seldom"
            )
            raise UserError(
                f"{config.vlm} {how} ({len(choices)} usable answers to {config.pairs} questions), so there "
                "is nothing to fit. Try a larger model, a plainer reward.goal, or more reward.max_tokens."
            )
        features, (first, second) = clip.embedded(self.embed), torch.tensor(pairs).T
        gaps = features[second] - features[first]
        spread = gaps.square().mean().sqrt().clamp(min=1e-6)
        slope = fit_logistic(
            gaps / spread, torch.tensor(choices), torch.ones(len(gaps)), DECAY, biased=False
        )[:-1]
        low, high = (features @ slope).quantile(torch.tensor([0.05, 0.97]))
        self.line = torch.cat([slope, -low[None]]) / (high - low).clamp(min=1e-6)

    def score(self, clip: Clip) -> float:
        """Return the reward of the clip's last frame, from 0 to 1."""
        return float((clip.embedded(self.embed, -1)[0] @ self.line[:-1] + self.line[-1]).clamp(0, 1))
