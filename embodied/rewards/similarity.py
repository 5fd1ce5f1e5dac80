"""Zero-shot rewards: VLM-RM (Rocamonde et al. 2024) and RoboCLIP (Sontakke et al. 2023).

With unit embeddings s of the state, g of the goal and b of an opposed baseline, and P the projection on
g - b, the score is 1 - ½‖(αP + (1 - α)I)(s - g)‖². With no baseline, that is the cosine of s and g. For a
goal video, s and g are means over the pictures of each, and b is the video's first.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from embodied.datasets.pictures import read_pictures
from embodied.rewards.config import SimilarityConfig
from embodied.rewards.model import Clip, RewardModel, evenly
from embodied.utils.progress import Progress
from embodied.utils.seeding import Random
from embodied_core.episode import Frames
from embodied_core.errors import UserError
from embodied_core.files import user_path
from embodied_core.images import squared
from embodied_policies.encoders.pretrained import image_model

CALIBRATION_EPISODES = 10
CAUTION = 0.7  # how far from the best unfinished picture towards the finished ones the threshold lies


def vlm_rm(state: Tensor, goal: Tensor, baseline: Tensor | None, alpha: float) -> Tensor:
    """Return VLM-RM's score, as above, for unit embeddings of shape (D,)."""
    gap = state - goal
    if baseline is not None:
        axis = normalize(goal - baseline, dim=0)
        gap = alpha * (gap @ axis) * axis + (1 - alpha) * gap
    return 1 - gap.square().sum() / 2


class Similarity(RewardModel[SimilarityConfig]):
    """A zero-shot reward model: how near a frame's embedding is to that of a goal."""

    embed: Callable[[Tensor], Tensor]
    targets: Tensor  # the goal, and then any baseline

    def __init__(self, config: SimilarityConfig) -> None:
        super().__init__(config)
        self._model = image_model(config.model)
        self.embed = self.on_device(self._model.embed_images)
        self.register_buffer("targets", torch.zeros(0))

    @torch.no_grad()
    def aim(self) -> None:
        """Embed the goal, whether words, a picture or a video, and any baseline."""
        config = self.config
        if (path := config.goal_image or config.goal_video) is None:
            if not (config.goal or "").strip() or config.goal == config.baseline:
                raise UserError(
                    "reward.goal must say what success looks like, and differ from reward.baseline."
                )
            self.targets = self._model.embed_texts([text for text in (config.goal, config.baseline) if text])
            return
        pictures = read_pictures(user_path(path), config.looks + 1 if config.goal_video else 1)
        if config.goal_video and len(pictures) < 2:
            raise UserError(f"{path} holds one picture. Name it as reward.goal_image.")
        seen = Clip([squared(picture, config.image_size) for picture in pictures]).embedded(self.embed)
        self.targets = seen if len(seen) == 1 else torch.stack([normalize(seen[1:].mean(0), dim=0), seen[0]])

    def score(self, clip: Clip) -> float:
        """Score the clip's last frame or, against a goal video, the mean of all but its first."""
        first = 1 if self.config.goal_video and len(clip.frames) > 1 else -1
        state = normalize(clip.embedded(self.embed, first).mean(0), dim=0)
        baseline = self.targets[1] if len(self.targets) > 1 else None
        return float(vlm_rm(state, self.targets[0], baseline, self.config.alpha))

    def fit_episodes(
        self, episodes: Iterable[tuple[Frames, bool]], random: Random, progress: Progress
    ) -> None:
        if self.config.threshold is None:
            self.calibrate([frames for frames, success in episodes if success], progress.warn)

    def calibrate(self, successes: Sequence[Frames], warn: Callable[[str], None]) -> None:
        """Set the threshold between the demonstrations' scores in their first third and at their ends."""
        if not successes:
            raise UserError("With no demonstrations to find it from, vlm_similarity needs reward.threshold.")
        early, finished, side = [], [], self.config.image_size
        for frames in successes[:CALIBRATION_EPISODES]:
            early += [self.score(Clip.of(frames, [0, step], side)) for step in (0, (len(frames) - 1) // 3)]
            finished.append(self.score(Clip.of(frames, evenly(len(frames) - 1, self.config.looks), side)))
        low, high = max(early), float(np.quantile(finished, 0.2))
        self.threshold = low + CAUTION * (high - low) if high > low else max(low, float(np.median(finished)))
        if high <= low:
            warn(
                "This goal does not tell the demonstrations' ends from their starts, so its reward means "
                "little. Try an opposed reward.baseline, and check it with `embodied reward audit`."
            )
