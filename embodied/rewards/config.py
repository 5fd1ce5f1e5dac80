"""The settings of `reward=`. docs/configuration.md describes each."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from embodied_envs.errors import UserError
from embodied_envs.registry import ImageSize
from embodied_envs.schema import Count, CountOrZero, Fraction, NonNegative, Positive, Range

Checks = Annotated[int, Range(1, 64)]
Threshold = Annotated[float, Range(-10, 10)]


@dataclass(frozen=True)
class RewardConfig:
    name: str = "task"

    @property
    def learned(self) -> bool:
        return isinstance(self, LearnedConfig)

    @staticmethod
    def variants() -> dict[str, Any]:
        kinds = RewardConfig, SimilarityConfig, ClassifierConfig, ProgressConfig, PreferenceConfig, GVLConfig
        return {kind.name: kind for kind in kinds}


@dataclass(frozen=True)
class LearnedConfig(RewardConfig):
    # With `path`, these come from the stored reward, since they are what it was fitted with.
    fixed: ClassVar[tuple[str, ...]] = ("camera", "image_size", "model")

    path: str | None = None  # from `embodied reward fit`
    camera: str | None = None  # None: "scene", or a dataset's only one
    image_size: ImageSize = 224
    model: str = "dinov2"
    goal: str | None = None  # None: the task's instruction
    threshold: Threshold | None = None
    checks: Checks = 6  # verdicts in an episode that runs to its time limit
    hold: CountOrZero = 10  # steps after a good verdict, at which it must be confirmed

    @property
    def looks(self) -> int:
        """Pictures in such an episode, after the first."""
        return self.checks


@dataclass(frozen=True)
class SimilarityConfig(LearnedConfig):
    fixed: ClassVar = (*LearnedConfig.fixed, "goal", "baseline", "goal_image", "goal_video", "alpha")

    name: Literal["vlm_similarity"] = "vlm_similarity"
    model: str = "siglip"
    checks: Checks = 1
    baseline: str | None = None
    goal_image: str | None = None
    goal_video: str | None = None
    alpha: Fraction = 1.0

    @property
    def looks(self) -> int:
        """A video is more than its last picture."""
        return max(self.checks, 2 if self.goal_video else 1)

    def __post_init__(self) -> None:
        given = [key for key in ("goal", "goal_image", "goal_video") if getattr(self, key) is not None]
        if len(given) > 1:
            raise UserError(f"Give one goal, not reward.{' and reward.'.join(given)}.")
        if self.baseline is not None and given not in ([], ["goal"]):
            raise UserError(
                f"reward.baseline opposes a goal in words, so it cannot go with reward.{given[0]}."
            )


@dataclass(frozen=True)
class LabelledConfig(LearnedConfig):
    fixed: ClassVar[tuple[str, ...]] = (*LearnedConfig.fixed, "layer")

    image_size: ImageSize = 112
    layer: Count | None = 4  # of the model, whose features count wherever they are; None: the last, by place
    labels: Annotated[int, Range(0, 1000)] = 10  # of the clone's episodes, that `train` fits on


@dataclass(frozen=True)
class ClassifierConfig(LabelledConfig):
    name: Literal["classifier"] = "classifier"


@dataclass(frozen=True)
class ProgressConfig(LabelledConfig):
    fixed: ClassVar = (*LabelledConfig.fixed, "text_model")

    name: Literal["progress"] = "progress"
    text_model: str | None = "minilm"  # None: it ignores the instruction
    updates: Count = 600
    shaping: NonNegative = 20.0  # the steps that all of the progress is worth


@dataclass(frozen=True)
class AskingConfig(LearnedConfig):
    url: str | None = None  # of an OpenAI-compatible endpoint; None: OPENAI_BASE_URL
    vlm: str | None = None  # the model that it serves
    budget: CountOrZero = 1000  # requests, with retries
    retries: Annotated[int, Range(0, 10)] = 3
    timeout: Positive = 120.0
    max_tokens: Count = 400
    cache: str | None = None  # None: embodied/vlm, in the user's cache folder

    def __post_init__(self) -> None:
        if self.url is not None:
            require_plain_url(self.url, "reward.url")


@dataclass(frozen=True)
class PreferenceConfig(AskingConfig):
    name: Literal["preference"] = "preference"
    pairs: Annotated[int, Range(4, 100_000)] = 200


@dataclass(frozen=True)
class GVLConfig(AskingConfig):
    fixed: ClassVar = ()

    name: Literal["gvl"] = "gvl"
    checks: Checks = 1
    hold: CountOrZero = 0
    frames: Annotated[int, Range(2, 64)] = 8
    shaping: NonNegative = 20.0

    @property
    def looks(self) -> int:
        return max(self.frames // self.checks, 1) * self.checks


def require_plain_url(url: str, key: str) -> None:
    """The message leaves the URL out, since it may hold a key."""
    try:
        parts = urlsplit(url)
        plain = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        plain = False
    if not plain or "@" in parts.netloc or parts.query or parts.fragment:
        raise UserError(
            f"{key} must look like http://localhost:8000/v1, with no password or query. A key goes in "
            "the environment variable OPENAI_API_KEY."
        )
