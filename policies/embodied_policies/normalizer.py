"""Normalisation of observations and actions. The statistics are buffers, so they are saved with the weights.

Observations pass through asinh((x - median) / fine), where a quarter of the data lies within `fine` of the
median. That is linear where demonstrations dwell, which is where precision matters, and logarithmic far
away: the last millimetre of an insertion is resolved, and a dropped object does not swamp the networks.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from embodied_core.errors import UserError, unknown_name
from embodied_core.language import INSTRUCTION
from embodied_core.spec import Spec
from embodied_policies.config import PolicyConfig
from embodied_policies.encoders.images import with_features
from embodied_policies.observations import VISION, Observations, flatten, unflatten, with_instruction
from embodied_policies.weights import NO_FLOOR


class Normalizer(nn.Module):
    """Converts between a task's units and the networks'.

    Attributes:
        spec: The policy's Spec, with any instruction's code, and image features in place of its cameras.
        size: How many values `normalize` gives for each row of a batch.
        action_floor: The least value that each action is given, (A,). It holds a learned descent limit.
    """

    state_median: Tensor
    state_fine: Tensor
    state_spread: Tensor
    action_low: Tensor
    action_high: Tensor
    action_floor: Tensor
    offset_fine: Tensor  # (horizon, A), like offset_reach: for actions relative to an observation
    offset_reach: Tensor

    def __init__(self, spec: Spec, config: PolicyConfig) -> None:
        super().__init__()
        require_origin(spec, config)
        self.spec = with_features(with_instruction(spec, config.instruction_size), config)
        self.config = config
        self.size = config.history * self.spec.state_size
        self.register_buffer("state_median", torch.zeros(self.size))
        self.register_buffer("state_fine", torch.ones(self.size))
        self.register_buffer("state_spread", torch.ones(self.size))
        low = [-1.0 if action.low is None else float(action.low) for action in spec.actions]
        high = [1.0 if action.high is None else float(action.high) for action in spec.actions]
        self.register_buffer("action_low", torch.tensor(low))
        self.register_buffer("action_high", torch.tensor(high))
        self.register_buffer("action_floor", torch.full((len(low),), NO_FLOOR))
        if config.relative_to is not None:
            self.register_buffer("offset_fine", torch.ones(config.predicted, len(spec.actions)))
            self.register_buffer("offset_reach", torch.ones(config.predicted, len(spec.actions)))

    def fit(self, obs: Observations, actions: Tensor, near_zero: Iterable[str] = ()) -> None:
        """Set the statistics from observations and the actions, (B, horizon, A), that follow them.

        An action with no stated bound takes the data's. Image features change as they are learned, so they
        are not needed in `obs`, and are left unscaled. So is an instruction's code.

        The offsets named in `near_zero` are magnified around zero, where two things meet. Their median is
        only how far apart those lie for most of an episode.
        """
        signals = self.spec.observations
        unscaled = [name for name in (INSTRUCTION, VISION) if name in signals]
        rows = len(next(iter(obs.values()), actions)), self.config.history
        obs = obs | {name: torch.zeros(*rows, signals[name].size) for name in unscaled}
        values = self._flat(obs)
        self.state_median.copy_(values.median(0).values)
        self.state_fine.copy_(self._fine(values - self.state_median))
        for name in signals.keys() & near_zero:
            for statistic, value in ((self.state_median, 0), (self.state_fine, 2 * self.config.resolution)):
                unflatten(statistic[None], signals, self.config.history)[name][:, -1] = value
        squashed = ((values - self.state_median) / self.state_fine).asinh()
        self.state_spread.copy_(squashed.square().mean(0).sqrt().clamp(min=1))
        for name in unscaled:
            unflatten(self.state_fine[None], signals, self.config.history)[name].fill_(1)
        for index, action in enumerate(self.spec.actions):
            if action.low is None:
                self.action_low[index] = actions[..., index].min()
            if action.high is None:
                self.action_high[index] = actions[..., index].max()
        if (origin := self._origin(obs)) is not None:
            offsets = actions - origin
            self.offset_fine.copy_(self._fine(offsets))
            self.offset_reach.copy_((offsets.abs().amax(0) / self.offset_fine).asinh().clamp(min=1))

    def normalize(self, obs: Observations) -> Tensor:
        """Flatten observations in Spec order and normalise them, making (B, size)."""
        return _asinh((self._flat(obs) - self.state_median) / self.state_fine) / self.state_spread

    def normalize_actions(self, actions: Tensor, obs: Observations) -> Tensor:
        """Convert the actions that follow `obs`, (B, up to horizon, A), from the task's units to [-1, 1]."""
        if (origin := self._origin(obs)) is None:
            return 2 * (actions - self.action_low) / (self.action_high - self.action_low).clamp(min=1e-8) - 1
        fine, reach = self.offset_fine[: actions.shape[1]], self.offset_reach[: actions.shape[1]]
        return ((actions - origin) / fine).asinh() / reach

    def unnormalize_actions(self, chunk: Tensor, obs: Observations) -> Tensor:
        """Undo `normalize_actions`, and keep the result within the actions' bounds."""
        if (origin := self._origin(obs)) is None:
            actions = torch.lerp(self.action_low, self.action_high, (chunk + 1) / 2)
        else:
            fine, reach = self.offset_fine[: chunk.shape[1]], self.offset_reach[: chunk.shape[1]]
            actions = origin + (chunk.clamp(-1, 1) * reach).sinh() * fine
        return self.bounded(actions)

    def bounded(self, actions: Tensor) -> Tensor:
        """Keep actions, in the task's units, within their bounds and above `action_floor`."""
        return actions.clamp(self.action_low.maximum(self.action_floor), self.action_high)

    def clipped(self, chunk: Tensor) -> Tensor:
        """Clip a normalised chunk as `unnormalize_actions` will, so that a critic scores what is executed."""
        if self.config.relative_to is not None:
            return chunk.clamp(-1, 1)
        return chunk.maximum(self.normalize_actions(self.action_floor, {})).clamp(-1, 1)

    def _origin(self, obs: Observations) -> Tensor | None:
        """Return the latest values that actions are relative to, (B, 1, A), if they are relative."""
        if self.config.relative_to is None:
            return None
        latest = obs[self.config.relative_to][:, -1]
        return latest.reshape(len(latest), 1, -1)[..., : len(self.spec.actions)]

    def _flat(self, obs: Observations) -> Tensor:
        """Flatten, giving earlier steps as differences from the latest, which would otherwise be lost."""
        flat = flatten(obs, self.spec.observations)
        if self.config.history == 1:
            return flat
        earlier, latest = flat.view(len(flat), self.config.history, -1).tensor_split([-1], dim=1)
        return torch.cat([earlier - latest, latest], dim=1).flatten(1)

    def _fine(self, deviations: Tensor) -> Tensor:
        quartile = deviations.abs().kthvalue(max(len(deviations) // 4, 1), dim=0).values
        return quartile.clamp(min=self.config.resolution)


def _asinh(values: Tensor) -> Tensor:
    """Compute asinh. torch's own is not vectorised on a CPU, and takes ten times as long on a batch."""
    if len(values) < 16 or values.requires_grad:
        return values.asinh()
    size = values.abs()
    return size.hypot(size.new_ones(())).add_(size).log_().copysign_(values)


def require_origin(spec: Spec, config: PolicyConfig) -> None:
    """Refuse a `policy.relative_to` that names no observation, or one that is smaller than an action."""
    if (key := config.relative_to) is None:
        return
    if key not in spec.observations:
        raise unknown_name("observation in policy.relative_to", key, spec.observations)
    if (size := spec.observations[key].size) < len(spec.actions):
        raise UserError(
            f"policy.relative_to={key} has {size} values, too few for {len(spec.actions)} actions."
        )
