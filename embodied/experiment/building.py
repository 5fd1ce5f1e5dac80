"""Building the trainer that the settings describe, with its algorithm, reward, buffer and collector."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import cast

import torch

from embodied.algorithms.base import Algorithm, Buffer, BufferInputs, Context
from embodied.algorithms.encoder_learning import EncoderLearning
from embodied.algorithms.off_policy import OffPolicyAlgorithm
from embodied.backends.base import RolloutBackend
from embodied.backends.labeller import Labeller
from embodied.backends.replica import privileged_normalizer
from embodied.buffers.batch import episode_observations
from embodied.buffers.frame_replay import FrameReplay
from embodied.buffers.mixer import DataMixer
from embodied.buffers.replay import ReplayBuffer
from embodied.experiment.cloning import stored_frames
from embodied.experiment.config import TrainConfig
from embodied.experiment.demonstrations import Demonstrations
from embodied.experiment.learned_reward import examples_to_refit
from embodied.experiment.logs import explores_logs
from embodied.rewards.config import StagesConfig
from embodied.rewards.learned import LearnedReward, relabelled
from embodied.rewards.model import RewardModels
from embodied.rewards.optimism import OptimisticLogs
from embodied.rewards.refitting import Refitter
from embodied.rewards.relabelling import Relabeller
from embodied.rewards.stages import StageReward
from embodied.rewards.task import SCRATCH_LOAD_COST, DenseReward, ScaledReward, SuccessReward, TaskReward
from embodied.rollout.curriculum import ReverseCurriculum
from embodied.rollout.scores import Scores
from embodied.rollout.task_curriculum import TaskCurriculum
from embodied.training.run import ActiveRun
from embodied.training.trainer import Schedule, Trainer
from embodied.utils.parallel import Parallel
from embodied.utils.seeding import Random, seeded_weights
from embodied_core.episode import Episode
from embodied_core.errors import UserError
from embodied_core.spec import Array, Spec
from embodied_envs.task import Task
from embodied_policies.actor import Actor
from embodied_policies.normalizer import Normalizer


@dataclasses.dataclass
class TrainerBuilder:
    """What a trainer is built from.

    Attributes:
        run: The run.
        config: Its settings.
        backend: Where its episodes are played.
        base: The policy to finetune.
        base_episodes: That policy's validation episodes, from which scales are taken.
        demos: The demonstrations.
        logs: Reads any old logs.
        teacher: The policy to distil, if any.
        reward_models: Any learned reward.
        device: Where to learn.
        parallel: Runs the halves of an update.
    """

    run: ActiveRun
    config: TrainConfig
    backend: RolloutBackend
    base: Actor
    base_episodes: Sequence[Episode]
    demos: Demonstrations
    logs: Callable[[], Sequence[Episode]]
    teacher: Actor | None
    reward_models: RewardModels
    device: torch.device
    parallel: Parallel

    @property
    def _task(self) -> Task:
        return self.backend.tasks[0]

    def build(self) -> Trainer:
        """Make the trainer."""
        config, needs = self.config, self.config.algo.requirements
        reward = self._reward()
        if needs.start == "none":
            reward.cost_at_limit = SCRATCH_LOAD_COST
        context = Context(
            self.base,
            Random(config.seed, "algorithm", self.device),
            reward,
            config.steps,
            len(self.backend.tasks),
            config.bc,
            self._privileged(),
            self.teacher,
            self.parallel,
        )
        with seeded_weights(config.seed, "critic"):
            algorithm = config.algo.build(context)
        frames, (logged, unlabelled) = self._frames(algorithm), self._count_logs()
        has_rewards = logged > 0 and (
            unlabelled < 1 or bool(self.reward_models) or not self._task.has_success
        )
        inputs = BufferInputs(
            functools.cache(lambda: self._demos(algorithm, frames)),
            self.run.checkpoint.parent,
            overrun=0 if config.robot is None else self._task.time_limit,
            interventions=config.teleop is not None,
            frame_memory=config.encoder.memory,
            several_tasks=bool(self._task.members),
            logged=logged,
        )
        schedule = Schedule(
            config.steps,
            config.logger.every,
            config.eval.every,
            config.checkpoint.every,
            needs.offline_updates,
            needs.learns_offline or has_rewards,
            config.logs.updates // algorithm.round if has_rewards else 0,
        )
        collector = self.backend.collector(algorithm.observer, self._curriculum(algorithm))
        buffer, encoder = algorithm.make_buffer(inputs), None
        if frames is not None:
            random = Random(config.seed, "encoder", self.device)
            encoder = EncoderLearning(config.encoder, algorithm, frames, buffer, inputs, random)
        with seeded_weights(config.seed, "relabeller"):
            relabeller = self._relabeller(algorithm, buffer, inputs, unlabelled)
        logs = functools.partial(self._logs, algorithm) if logged else None
        return Trainer(algorithm, buffer, collector, schedule, encoder, relabeller, logs)

    def _count_logs(self) -> tuple[int, float]:
        """Return the logs' steps, and the share of their episodes that have no outcome."""
        if self.config.logs.path is None:
            return 0, 0
        steps, unlabelled = self.run.once(
            "logs", lambda: (sum(map(len, self.logs())), fmean(each.success is None for each in self.logs()))
        )
        return steps, unlabelled

    def _logs(self, algorithm: Algorithm) -> Iterator[Episode]:
        """Yield the logs as the algorithm's observer sees them, with any learned reward's labels."""
        for episode in self.logs():
            if self.reward_models:
                episode = self._judged(episode)
            encoded = algorithm.observer.encoded(episode)
            yield encoded if self.backend.config.keeps_frames else dataclasses.replace(encoded, images={})

    def _judged(self, episode: Episode) -> Episode:
        model = self.reward_models[episode.task or ""]
        return relabelled(model, episode, self._task.time_limit, self.config.algo.gamma)

    def _relabeller(
        self, algorithm: Algorithm, buffer: Buffer, inputs: BufferInputs, unlabelled: float
    ) -> Relabeller | None:
        """Make whatever learns the reward beside the policy: a model's refits, DrS, or ExPLORe."""
        config, run, backend = self.config, self.run, self.backend
        mixer = buffer if isinstance(buffer, DataMixer) else None
        if models := self.reward_models:
            if not config.steps or (examples := examples_to_refit(run, config, models, self.demos)) is None:
                return None
            told = Labeller(run, backend, next(iter(models.values())).config), backend.correct_rewards
            return Refitter(
                models, examples, mixer, config.steps, config.algo.gamma, *told, run.progress.warn
            )
        explores = unlabelled and self._task.has_success and explores_logs(config)
        if not (explores or isinstance(config.reward, StagesConfig)):
            return None
        if mixer is None or not isinstance(algorithm, OffPolicyAlgorithm):
            raise UserError(f"algo={config.algo.name} has no replay buffer that a reward could relabel.")

        @torch.no_grad()
        def states(replay: ReplayBuffer, rows: Array) -> torch.Tensor:
            return algorithm.critic_inputs(replay.batch(rows, 0).obs).cpu()

        random = Random(config.seed, "relabeller")
        if isinstance(config.reward, StagesConfig):
            demos, count = inputs.demos(), config.reward.stages
            return StageReward(mixer, config.steps, demos, count, states, config.algo.gamma, random)
        return OptimisticLogs(mixer, config.steps, states, algorithm.critic_size, random)

    def _frames(self, algorithm: Algorithm) -> FrameReplay | None:
        """If the image encoder is to learn, let the algorithm keep frames, after the demonstrations'."""
        if not self.backend.config.keeps_frames or (encoder := algorithm.observer.encoder) is None:
            return None
        algorithm.keep_frames()
        rows, memory = sum(len(episode) + 1 for episode in self.demos.episodes), self.config.encoder.memory
        store = stored_frames(self.run, "frames", encoder, self.demos.with_images, rows, memory)
        return FrameReplay(store, encoder, algorithm.observer.stride)

    def _curriculum(self, algorithm: Algorithm) -> ReverseCurriculum | None:
        if not self.base_episodes:
            return None
        share, scores = self.config.algo.requirements.demo_starts, Scores.of(self.base_episodes)
        if scores.success_rate is None or not (share or scores.per_task):
            return None
        seed, stride, warn = self.config.seed, algorithm.observer.stride, self.run.progress.warn
        if scores.per_task:
            rates = {task: own.success_rate or 0.0 for task, own in scores.per_task.items()}
            return TaskCurriculum(self.demos.episodes, share, rates, seed, stride, warn)
        return ReverseCurriculum(self.demos.episodes, share, scores.success_rate, seed, stride, warn)

    def _reward(self) -> TaskReward:
        algo, task = self.config.algo, self._task
        if self.reward_models:
            return LearnedReward(algo.gamma, next(iter(self.reward_models.values())))
        if not task.has_success:
            return ScaledReward(algo.gamma, self.base_episodes)
        return DenseReward(algo.gamma) if algo.dense_reward else SuccessReward(algo.gamma, task.progress)

    def _privileged(self) -> Normalizer | None:
        """Return the normaliser of what a privileged critic sees, fitted on the base policy's episodes."""
        normalizer = privileged_normalizer(self.backend.config.privileged, self.base)
        if normalizer is not None:
            signals = cast(Spec, self.backend.config.privileged)
            obs = episode_observations(signals, self.base_episodes, normalizer.config.history)
            normalizer.fit(obs, torch.zeros(1, 1, len(normalizer.spec.actions)))
        return normalizer

    def _demos(self, algorithm: Algorithm, frames: FrameReplay | None) -> Sequence[Episode]:
        """Return the demonstrations with features in place of images, and any learned reward's labels."""
        episodes, model = self.demos.episodes, next(iter(self.reward_models.values()), None)
        if frames is not None:
            episodes = frames.demonstrations(episodes)
        elif self.base.spec.cameras:
            encoded = algorithm.observer.encoded
            episodes = self.run.episodes("seen_demos", lambda: list(map(encoded, self.demos.with_images())))
        if model is None or not self.config.algo.requirements.demo_outcomes:
            return episodes

        def labelled() -> list[Episode]:
            pairs = zip(episodes, self.demos.seen_by(model.config), strict=True)
            return [self._judged(dataclasses.replace(episode, images=seen.images)) for episode, seen in pairs]

        return self.run.episodes("judged_demos", labelled)
