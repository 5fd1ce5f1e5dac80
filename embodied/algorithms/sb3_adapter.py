"""Stable-Baselines3's own loop, run a slice at a time on our training starts, rewards and normalisation."""

from typing import Any, cast

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from embodied.algorithms.base import Algorithm, BufferInputs, Clock, Context, Metrics
from embodied.algorithms.sb3 import SB3Config
from embodied.buffers.batch import Trajectory
from embodied.rollout.collector import ActionOutput, Collector, LocalCollector
from embodied.utils.devices import CPU
from embodied.utils.optim import frozen_copy
from embodied.utils.state import State
from embodied_core.errors import DivergenceError
from embodied_core.spec import Array
from embodied_envs.rollout import Rollout
from embodied_policies.actor import Actor
from embodied_policies.heads import Direct
from embodied_policies.observations import Observations, batch_size

METRICS = {  # their names, and ours
    "critic_loss": "critic_loss",
    "value_loss": "critic_loss",
    "actor_loss": "actor_loss",
    "policy_gradient_loss": "pg_loss",
    "clip_fraction": "clipped_fraction",
    "ent_coef": "temperature",
}
REPLAY_COLUMNS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


class CollectorEnv(VecEnv):
    """A collector's envs as a VecEnv, with normalised observations and actions. Set `collector` before use.

    Attributes:
        finished: The episodes that have ended, for the caller to take.
    """

    collector: LocalCollector

    def __init__(self, actor: Actor, context: Context) -> None:
        self.finished: list[Trajectory] = []
        self._actor, self._context = actor, context
        observations = Box(-np.inf, np.inf, (actor.condition_size,), np.float32)
        super().__init__(context.num_envs, observations, Box(-1, 1, (len(actor.spec.actions),), np.float32))

    def reset(self) -> Array:
        """Return the latest observations. Episodes that are under way, as after a resume, go on."""
        self._obs = self.collector.observer.batch(self.collector.rollouts(self.num_envs), CPU)
        return self._actor.encode(self._obs).numpy()

    def step_async(self, actions: Array) -> None:
        chunks = self._actor.normalizer.unnormalize_actions(torch.from_numpy(actions)[:, None], self._obs)
        self._actions = chunks[:, 0].numpy()

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        """Step the envs, but only as many as the run has steps left."""
        rewards, dones = np.zeros(self.num_envs, np.float32), np.zeros(self.num_envs, np.bool_)
        infos: list[dict[str, Any]] = [{} for _ in rewards]
        steps_left = self._context.steps - self.collector.steps
        for index, rollout in enumerate(self.collector.advance(self._actions[:steps_left])):
            episode = rollout.episode
            ending = (False, None) if episode is None else (episode.terminated, episode.success)
            rewards[index] = self._context.reward.rewards(np.array(rollout.rewards, np.float32), *ending)[-1]
            if episode is not None:
                self.finished.append(Trajectory(episode))
                dones[index] = True
                infos[index] = {
                    "terminal_observation": self._last_observation(rollout),
                    "TimeLimit.truncated": not episode.terminated,
                }
        return self.reset(), rewards, dones, infos

    def _last_observation(self, rollout: Rollout) -> Array:
        return self._actor.encode(self.collector.observer.batch([rollout], CPU))[0].numpy()

    def close(self) -> None:
        """Do nothing: the run closes its own tasks."""

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * self.num_envs  # asked only for render_mode

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise AttributeError(f"A run's envs have no {attr_name} to set.")

    def env_method(self, method_name: str, *arguments: Any, **keywords: Any) -> list[Any]:
        raise AttributeError(f"A run's envs have no {method_name} to call.")

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs


class SB3Replay:
    """Saves and restores the replay buffer, if any, that Stable-Baselines3's model fills for itself."""

    def __init__(self, model: Any) -> None:
        self._replay = getattr(model, "replay_buffer", None)

    def add(self, trajectory: Trajectory) -> None:
        """Do nothing: the model has already stored these steps."""

    def state_dict(self) -> State:
        if (replay := self._replay) is None:
            return {}
        columns = {name: getattr(replay, name)[: replay.size()] for name in REPLAY_COLUMNS}
        return {"position": replay.pos, "full": replay.full, "columns": columns}

    def load_state_dict(self, state: State, /) -> None:
        if (replay := self._replay) is not None:
            replay.pos, replay.full = state["position"], state["full"]
            for name, rows in state["columns"].items():
                getattr(replay, name)[: len(rows)] = rows


class SB3Algorithm(Algorithm):
    """Wraps a model that acts and learns inside `collect`. An `update` only reports what it logged there.

    A checkpoint holds the weights, optimisers and replay, but not Stable-Baselines3's random state.
    """

    limits_descent = False

    def __init__(self, config: SB3Config, context: Context) -> None:
        self._config, self._actor = config, Direct.observing_as(context.base, config.head)
        super().__init__(context, self._actor)
        self._env = CollectorEnv(self._actor, context)
        self._seed = int(self.random.integers(2**31, 1)[0])
        self.model = config.model(self._env, context.steps, seed=self._seed, device=self.random.device)
        self.model.set_logger(Logger(None, []))

    def policy(self) -> Actor:
        actor = frozen_copy(self._actor)
        theirs = [part for part in self._config.network(self.model).modules() if isinstance(part, nn.Linear)]
        for layer, source in zip([*actor.head.layers, actor.head.output], theirs, strict=True):
            layer.load_state_dict(source.state_dict())
        return actor

    def act(self, obs: Observations) -> ActionOutput:
        actions, _ = self.model.predict(self._actor.encode(obs).numpy())
        chunks = torch.from_numpy(actions).view(batch_size(obs), 1, -1)
        return ActionOutput(self.normalizer.unnormalize_actions(chunks, obs))

    def collect(self, collector: Collector, at_most: int) -> list[Trajectory]:
        """Run one of the model's rollouts and the updates that follow. It skips those after the last step."""
        self._env.collector = cast(LocalCollector, collector)  # no other is given to an on-policy method
        if self.model.num_timesteps != collector.steps:  # it has been resumed
            self.model.num_timesteps = collector.steps
            self.model.set_random_seed((self._seed + collector.steps) % 2**31)
        try:
            self.model.learn(
                1,
                lambda *_: collector.steps < self.context.steps,
                log_interval=None,
                reset_num_timesteps=False,
            )
        except ValueError as error:
            if "nan" not in str(error):  # how torch.distributions refuses one
                raise
            raise DivergenceError(f"Training diverged: {self._config.name}'s actions became NaN.") from error
        finished, self._env.finished = self._env.finished, []
        return finished

    def make_buffer(self, inputs: BufferInputs) -> SB3Replay:
        return SB3Replay(self.model)

    def is_due(self, buffer: SB3Replay, clock: Clock) -> bool:
        return bool(self.model.logger.name_to_value)

    def sample(self, buffer: SB3Replay, clock: Clock) -> dict[str, float]:
        logged = dict(self.model.logger.name_to_value)
        self.model.logger.name_to_value.clear()
        self.updates = logged.get("train/n_updates", self.updates)
        return logged

    def update(self, batch: dict[str, float]) -> Metrics:
        logged = {name.removeprefix("train/"): value for name, value in batch.items()}
        return {
            ours: torch.tensor(float(logged[theirs])) for theirs, ours in METRICS.items() if theirs in logged
        }

    def state_dict(self) -> State:
        moments = [optimizer.state_dict()["state"] for optimizer in self._optimizers()]
        return {
            "updates": self.updates,
            "policy": self.model.policy.state_dict(),
            "adam": [{str(index): moment for index, moment in each.items()} for each in moments],
            "log_temperature": getattr(self.model, "log_ent_coef", None),
        }

    def load_state_dict(self, state: State, /) -> None:
        model = self.model
        self.updates = model._n_updates = state["updates"]
        model.policy.load_state_dict(state["policy"])
        for optimizer, moments in zip(self._optimizers(), state["adam"], strict=True):
            by_index = {int(index): moment for index, moment in moments.items()}
            optimizer.load_state_dict({**optimizer.state_dict(), "state": by_index})
        if state["log_temperature"] is not None:
            model.log_ent_coef.data.copy_(state["log_temperature"])

    def _optimizers(self) -> list[torch.optim.Optimizer]:
        found = [getattr(module, "optimizer", None) for module in self.model.policy.modules()]
        found.append(getattr(self.model, "ent_coef_optimizer", None))
        return [optimizer for optimizer in found if optimizer is not None]
