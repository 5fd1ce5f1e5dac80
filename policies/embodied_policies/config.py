"""The settings of a policy's networks, as a bundle stores them."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from embodied_core.errors import UserError
from embodied_core.images import Crop, Resize
from embodied_core.settings import Positive, Range

Width = Annotated[int, Range(1, 4096)]
Depth = Annotated[int, Range(1, 16)]
Few = Annotated[int, Range(1, 256)]
Activation = Literal["silu", "relu", "tanh"]


@dataclass(frozen=True)
class PolicyConfig:
    """The policy's architecture, and what it observes."""

    name: str = "flow"
    """`flow`, `diffusion`, or a plugin's policy."""
    scheduler: Literal["ddim", "ddpm"] = "ddim"
    """The noise schedule of `policy=diffusion`."""
    denoising_steps: Few = 5
    """Steps from noise to an action chunk."""
    backbone: str = "mlp"
    """The denoising network: `mlp`, `unet`, `transformer`, or a plugin's."""
    width: Width = 192
    """The size of the backbone's hidden layers."""
    depth: Depth = 3
    """How many hidden layers the backbone has; for a U-Net, how many resolutions."""
    chunk: Few = 4
    """Actions executed from each prediction: the action chunk."""
    horizon: Few | None = None
    """Actions predicted at a time, of which only the chunk is executed. By default, the chunk."""
    history: Few = 1
    """Observations seen at a time."""
    relative_to: str | None = None
    """An observation from whose first values absolute actions are predicted as offsets."""
    resolution: Positive = 0.002
    """In the task's units: normalisation does not magnify differences below this."""
    observations: tuple[str, ...] | None = None
    """The signals that it sees. By default all, or with cameras only proprioception that it needs."""
    encoder: str = "patch_cnn"
    """For images: `patch_cnn`, `edge_cnn`, `cnn`, a plugin's, or frozen: `resnet18`, a hub id or a folder."""
    image_size: Annotated[int, Range(16, 1024)] | None = None
    """The side in pixels to which images are resized. By default up to 96, or 8 patches if pretrained."""
    crops: dict[str, Crop] = field(default_factory=dict)
    """By camera, the part that it sees: `[left,top,right,bottom]`, as shares of the image from 0 to 1."""
    resize: Resize = "pad"
    """`pad` keeps an image's proportions inside the square, and `stretch` fills the square with it."""
    features: Width = 32
    """Values that the image encoder gives for each camera."""
    language: str | None = "auto"
    """The sentence encoder: `minilm`, `siglip`, a hub id or a folder. `auto` is `minilm` if tasks differ."""
    instruction_size: Annotated[int, Range(0, 1024)] = 0
    """Values that an instruction becomes. By default, one for each task and some for tasks added later."""

    def __post_init__(self) -> None:
        if self.predicted < self.chunk:
            raise UserError(
                f"policy.horizon ({self.horizon}) cannot be less than policy.chunk ({self.chunk})."
            )
        if self.language is None and self.instruction_size:
            raise UserError("policy.instruction_size needs policy.language.")
        if self.name == "flow" and self.scheduler != "ddim":
            raise UserError("policy.scheduler applies only to policy=diffusion.")

    @property
    def predicted(self) -> int:
        """How many actions are predicted at a time."""
        return self.horizon or self.chunk


@dataclass(frozen=True)
class CriticConfig:
    """The architecture of a critic ensemble."""

    members: Few = 5
    """Critics in the ensemble."""
    width: Width = 128
    """The size of each hidden layer."""
    depth: Depth = 2
    """Hidden layers."""
    activation: Activation = "silu"
    """The hidden layers' activation."""
    layer_norm: bool = True
    """Whether hidden layers are normalised, which bounds values far from the data."""


@dataclass(frozen=True)
class HeadConfig:
    """The architecture of a head."""

    role: Literal["residual", "steer", "edit", "direct", "high_level"]
    """What its output is: a step's correction, starting noise, a chunk's edit, the action, or a phrase."""
    widths: tuple[Width, ...]
    """The sizes of its hidden layers."""
    activation: Activation = "relu"
    """The hidden layers' activation."""
    squash: bool = True
    """Whether the output passes through tanh."""
    scale: Positive = 1.0
    """Multiplies the output."""
    repeated: bool = False
    """Whether steering gives every action of a chunk the same noise."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.widths) <= 16:
            raise UserError(f"widths must list from 1 to 16 layers, not {len(self.widths)}.")
