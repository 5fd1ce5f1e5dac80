"""Cal-QL (Nakamoto et al. 2023): a conservative critic for old logs, under OGPO's actor.

CQL lowers the critic's value of the policy's own actions, which the logs cannot vouch for. Cal-QL stops that
at the return that was seen from the state, so that finetuning does not begin with a collapse.
"""

from dataclasses import dataclass

from torch import Tensor

from embodied.algorithms.base import Context
from embodied.algorithms.objectives import calibrated_gap
from embodied.algorithms.ogpo import OGPO, OGPOConfig
from embodied.buffers.batch import Batch
from embodied.buffers.mixer import DataMixer, Drawn
from embodied.utils.seeding import Random
from embodied_core.errors import UserError
from embodied_core.registry import register
from embodied_core.settings import NonNegative
from embodied_policies.config import Few

HORIZONS = 3  # of 1/(1 - gamma) steps, beyond which a return is taken to be the least possible


@register("algo", "calql")
@dataclass(frozen=True)
class CalQLConfig(OGPOConfig):
    """Cal-QL: OGPO with a critic that distrusts actions which the data does not hold."""

    name: str = "calql"
    conservatism: NonNegative = 1.0
    """The weight of CQL's penalty."""
    proposals: Few = 4
    """The policy's chunks that are penalised at each state."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dynamics:
            raise UserError("algo=calql penalises a Q function, which algo.dynamics replaces.")

    def build(self, context: Context) -> "CalQL":
        return CalQL(self, context)


class CalQL(OGPO):
    """Adds `calibrated_gap` to the critic's loss."""

    config: CalQLConfig

    def critic_extras(self, buffer: DataMixer, drawn: Drawn, random: Random) -> dict[str, Tensor]:
        config, least = self.config, max(self.context.reward.value_bounds()[0], -1e9)
        rest = buffer.batch(drawn, 0, round(HORIZONS / (1 - config.gamma)))
        noise = random.normal(rest.size, config.proposals, *self.actor.prediction_shape)
        return {"returns": rest.reward + rest.discount * least, "proposals": noise}

    def critic_penalty(self, steps: Batch, rows: slice, inputs: Tensor, values: Tensor) -> Tensor:
        count, actor = self.config.proposals, self.target_actor
        condition = actor.encode_for_planning({name: value[rows] for name, value in steps.obs.items()})
        noise = steps.extras["proposals"][rows].flatten(0, 1)[None]
        chunks = actor.predict_chunk(condition.repeat_interleave(count, 0), noise)
        proposed = self.critic(inputs.repeat_interleave(count, 0), chunks).unflatten(1, (-1, count))
        gap = calibrated_gap(proposed, values, steps.extras["returns"][rows])
        return self.config.conservatism * gap / self.critic.scale.square()
