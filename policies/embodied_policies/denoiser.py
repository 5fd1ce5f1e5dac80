"""Flow and diffusion policies: actors that turn noise into an action chunk in a few denoising steps."""

from collections.abc import Callable

from torch import Tensor

from embodied_core.registry import register
from embodied_core.spec import Spec
from embodied_policies.actor import Actor, weighted_error
from embodied_policies.backbones import Backbone, make_backbone
from embodied_policies.config import PolicyConfig
from embodied_policies.samplers.base import Sampler
from embodied_policies.samplers.diffusion import DiffusionSampler
from embodied_policies.samplers.flow import FlowSampler


class Denoiser(Actor):
    """An actor whose chunks come from a `Sampler`. OGPO, DPPO, EXPO and IQL finetune any such actor.

    Args:
        spec: What it observes, and its actions.
        config: Its architecture.
        make_sampler: Builds the sampler around the backbone that `config` names.
    """

    def __init__(self, spec: Spec, config: PolicyConfig, make_sampler: Callable[[Backbone], Sampler]) -> None:
        super().__init__(spec, config)
        self.prediction_shape = config.predicted, len(spec.actions)
        self.sampler = make_sampler(make_backbone(config, self.condition_size, len(spec.actions)))

    def noise_shape(self, batch: int) -> tuple[int, ...]:
        draws = 1 + self.sampler.steps if self.sampler.ancestral else 1
        return draws, batch, *self.prediction_shape

    def predict_chunk(self, condition: Tensor, noise: Tensor) -> Tensor:
        if len(noise) == 1:
            return self.executed(self.sampler.denoise(noise[0], condition))
        return self.executed(self.sampler.sample(noise[0], noise[1:], condition, sigma=0).points[-1])

    def cloning_loss(
        self, condition: Tensor, actions: Tensor, weights: Tensor, noise: Tensor, time: Tensor
    ) -> Tensor:
        inputs, target = self.sampler.cloning_pair(actions, condition, noise, time)
        return weighted_error(self.sampler.backbone(*inputs), target, weights)

    def executed(self, prediction: Tensor) -> Tensor:
        """Return the part of the sampler's output that reaches the env, (B, chunk, A), still normalised."""
        return self.normalizer.clipped(prediction[:, : self.chunk])


@register("policy", "flow")
def flow_policy(spec: Spec, config: PolicyConfig) -> Denoiser:
    """Make a flow matching policy."""
    return Denoiser(spec, config, lambda backbone: FlowSampler(backbone, config.denoising_steps))


@register("policy", "diffusion")
def diffusion_policy(spec: Spec, config: PolicyConfig) -> Denoiser:
    """Make a diffusion policy, with a DDIM or DDPM schedule."""
    steps, scheduler = config.denoising_steps, config.scheduler
    return Denoiser(spec, config, lambda backbone: DiffusionSampler(backbone, steps, scheduler))
