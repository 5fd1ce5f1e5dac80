"""The settings of `reward=`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from embodied_core.errors import UserError
from embodied_core.registry import register, registered
from embodied_core.settings import Count, CountOrZero, Fraction, NonNegative, Positive, Range
from embodied_core.task_config import ImageSize

if TYPE_CHECKING:  # each model imports its settings, so `build` imports it only when called
    from embodied.rewards.model import RewardModel

Checks = Annotated[int, Range(1, 64)]
Threshold = Annotated[float, Range(-10, 10)]


@register("reward", "task")
@dataclass(frozen=True)
class RewardConfig:
    """The settings of `reward=task`, which is the task's own reward, and the base of all the others."""

    name: str = "task"
    """Which reward to use. Choose it with `reward=`."""

    def __post_init__(self) -> None:
        if self.name not in ("task", "drs") and not self.learned:
            raise UserError(f"reward={self.name} must be registered on a subclass of LearnedConfig.")

    @property
    def learned(self) -> bool:
        """Whether a reward model takes the place of the task's own reward."""
        return isinstance(self, LearnedConfig)

    @staticmethod
    def variants() -> dict[str, Any]:
        """Return the settings class of each choice of `reward=`, by name."""
        return registered("reward")


@register("reward", "drs")
@dataclass(frozen=True)
class StagesConfig(RewardConfig):
    """The settings of DrS: the task's own success, and a dense reward that is learned for each stage."""

    name: Literal["drs"] = "drs"
    stages: Annotated[int, Range(1, 16)] = 3
    """How many stages to find in the demonstrations, unless the task names its own."""


@dataclass(frozen=True)
class LearnedConfig(RewardConfig):
    """The settings that every reward model has. A plugin registers a subclass as a `reward`.

    Attributes:
        fixed: The settings that a stored reward was fitted with, and so brings with it.
        needs_goal: Whether the model must be told the task in words.
    """

    fixed: ClassVar[tuple[str, ...]] = ("camera", "image_size", "model")
    needs_goal: ClassVar[bool] = False

    path: str | None = None
    """A run, or a folder from `embodied reward fit`. It fixes the camera, image size, model and layer."""
    camera: str | None = None
    """The camera that the model watches. By default `scene`, or a dataset's only camera."""
    image_size: ImageSize = 224
    """The side of the square image that the model is shown, in pixels."""
    model: str = "dinov2"
    """The frozen image model: an alias, a Hugging Face id or a folder; or `pixels`, for none."""
    goal: str | None = None
    """What success looks like, in words. By default the task's instruction."""
    threshold: Threshold | None = None
    """The least score that is a success. By default fitted, or 0.8 for `classifier`, or else 0.9."""
    checks: Checks = 6
    """How many times an episode that runs to its time limit is checked for success."""
    hold: CountOrZero = 10
    """Steps after a passing score at which it must pass again to count as a success."""
    refit: bool = True
    """Whether `train` goes on fitting it, to the policy's own episodes, and relabels replay."""
    questions: Annotated[int, Range(0, 1000)] = 0
    """How many training episodes it may ask about, for those refits."""
    labeller: Literal["person", "task"] = "person"
    """Who answers: a person at the terminal or, in simulation, the task's own success test."""

    @property
    def looks(self) -> int:
        """How many frames the model is shown in a full episode, after the first."""
        return self.checks

    @property
    def fits(self) -> bool:
        """Whether a new model needs `RewardModel.fit_episodes` to be called before it scores."""
        return False

    def build(self) -> "RewardModel[Any]":
        """Make the reward model, not yet fitted."""
        raise UserError(f"The settings class of reward={self.name} needs a build method.")


@register("reward", "vlm_similarity")
@dataclass(frozen=True)
class SimilarityConfig(LearnedConfig):
    """The settings of the zero-shot reward: embedding similarity to a goal."""

    fixed: ClassVar = (*LearnedConfig.fixed, "goal", "baseline", "goal_image", "goal_video", "alpha")
    needs_goal: ClassVar = True

    name: Literal["vlm_similarity"] = "vlm_similarity"
    model: str = "siglip"
    """The frozen image and text model: an alias, a Hugging Face id or a folder."""
    checks: Checks = 1
    """How many times an episode that runs to its time limit is checked for success."""
    baseline: str | None = None
    """A prompt opposed to `goal`, such as the scene before the task is done."""
    goal_image: str | None = None
    """A picture of success (PNG, JPEG, GIF or WebP), in place of `goal`."""
    goal_video: str | None = None
    """A video of the task (MP4, GIF or WebP, of up to 20,000 frames), in place of `goal`."""
    alpha: Fraction = 1.0
    """How far to ignore what does not lie on the line from `baseline` to the goal, from 0 to 1."""

    @property
    def looks(self) -> int:
        """How many frames the model is shown after the first: at least two, to compare with a video."""
        return max(self.checks, 2 if self.goal_video else 1)

    @property
    def fits(self) -> bool:
        return self.threshold is None

    def __post_init__(self) -> None:
        given = [key for key in ("goal", "goal_image", "goal_video") if getattr(self, key) is not None]
        if len(given) > 1:
            raise UserError(f"Give one goal, not reward.{' and reward.'.join(given)}.")
        if self.baseline is not None and given not in ([], ["goal"]):
            raise UserError(
                f"reward.baseline opposes a goal in words, so it cannot go with reward.{given[0]}."
            )

    def build(self) -> "RewardModel[Any]":
        from embodied.rewards.similarity import Similarity

        return Similarity(self)


@dataclass(frozen=True)
class LabelledConfig(LearnedConfig):
    """The settings of reward models that are fitted on episodes labelled as success or failure."""

    fixed: ClassVar[tuple[str, ...]] = (*LearnedConfig.fixed, "layer")

    image_size: ImageSize = 112
    """The side of the square image that the model is shown, in pixels."""
    layer: Count | None = 4
    """The layer whose features are pooled over the image. `null` reads the last, in a 4×4 grid."""
    labels: Annotated[int, Range(0, 1000)] = 10
    """How many of the clone's episodes `train` fits on, besides the demonstrations."""

    @property
    def fits(self) -> bool:
        return True


@register("reward", "classifier")
@dataclass(frozen=True)
class ClassifierConfig(LabelledConfig):
    """The settings of the success classifier."""

    name: Literal["classifier"] = "classifier"

    def build(self) -> "RewardModel[Any]":
        from embodied.rewards.classifier import Classifier

        return Classifier(self)


@register("reward", "progress")
@dataclass(frozen=True)
class ProgressConfig(LabelledConfig):
    """The settings of the progress model (ReWiND)."""

    fixed: ClassVar = (*LabelledConfig.fixed, "text_model")
    needs_goal: ClassVar = True

    name: Literal["progress"] = "progress"
    text_model: str | None = "minilm"
    """The sentence model that embeds the instruction. `null` ignores the instruction."""
    updates: Count = 600
    """Gradient steps of the fit."""
    shaping: NonNegative = 20.0
    """The weight of potential-based shaping: how many steps' cost all of the progress is worth."""

    def build(self) -> "RewardModel[Any]":
        from embodied.rewards.progress import Progress

        return Progress(self)


@dataclass(frozen=True)
class AskingConfig(LearnedConfig):
    """The settings of rewards that ask a vision-language model (VLM) at a chat endpoint."""

    needs_goal: ClassVar = True

    url: str | None = None
    """An OpenAI-compatible endpoint. By default the environment's `OPENAI_BASE_URL`."""
    vlm: str | None = None
    """The name of the model that the endpoint serves. Required."""
    budget: CountOrZero = 1000
    """The most requests to make, retries included."""
    retries: Annotated[int, Range(0, 10)] = 3
    """How many times a failed request is tried again."""
    timeout: Positive = 120.0
    """Seconds to wait for an answer."""
    max_tokens: Count = 400
    """The most tokens in an answer. A reasoning model's reasoning counts too."""
    cache: str | None = None
    """The folder of cached answers. By default `~/.cache/embodied/vlm`."""

    def __post_init__(self) -> None:
        if self.url is not None:
            require_plain_url(self.url, "reward.url")


@register("reward", "preference")
@dataclass(frozen=True)
class PreferenceConfig(AskingConfig):
    """The settings of the reward that is fitted to a VLM's preferences (RL-VLM-F)."""

    name: Literal["preference"] = "preference"
    pairs: Annotated[int, Range(4, 100_000)] = 200
    """How many pairs of frames the VLM is asked to compare."""

    @property
    def fits(self) -> bool:
        return True

    def build(self) -> "RewardModel[Any]":
        from embodied.rewards.preference import Preference

        return Preference(self)


@register("reward", "gvl")
@dataclass(frozen=True)
class GVLConfig(AskingConfig):
    """The settings of the reward that asks a VLM for each frame's progress (GVL)."""

    fixed: ClassVar = ()

    name: Literal["gvl"] = "gvl"
    checks: Checks = 1
    """How many times an episode that runs to its time limit is checked for success."""
    hold: CountOrZero = 0
    """Steps after a passing score at which it must pass again to count as a success."""
    frames: Annotated[int, Range(2, 64)] = 8
    """How many frames of an episode the VLM is shown, besides the first."""
    shaping: NonNegative = 20.0
    """The weight of potential-based shaping: how many steps' cost all of the progress is worth."""

    @property
    def looks(self) -> int:
        """How many frames the VLM is shown after the first: `frames`, as a multiple of `checks`."""
        return max(self.frames // self.checks, 1) * self.checks

    def build(self) -> "RewardModel[Any]":
        from embodied.rewards.gvl import GVL

        return GVL(self)


def require_plain_url(url: str, key: str) -> None:
    """Refuse a URL with a password or a query. The message names `key`, and never shows the URL."""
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
