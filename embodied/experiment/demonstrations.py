"""A run's demonstrations. Its checkpoint holds no images, so those are filmed or read again when needed."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property

from embodied.datasets.demos import DEFAULT_EPISODES, load_demos, record_demos
from embodied.experiment.config import TrainConfig
from embodied.experiment.language import assigned_to_tasks
from embodied.experiment.observations import demo_spec
from embodied.rewards import filming
from embodied.rewards.config import LearnedConfig
from embodied.training.run import ActiveRun
from embodied.utils.starts import Starts
from embodied_core.episode import Episode
from embodied_envs.rollout import film
from embodied_envs.task import Task
from embodied_policies.actor import Actor
from embodied_policies.policy import play
from embodied_policies.teachers import Teachers

REHEARSALS = 30  # episodes of each task that a policy knows, played before it learns another


class Demonstrations:
    """Holds `episodes`: those in the checkpoint, those `given`, or new ones by the teacher or the expert.

    Args:
        run: The run.
        config: Its settings.
        tasks: Copies of its task.
        start: The policy that it starts from, trained or not.
        given: A dataset's episodes.
        teacher: The policy to distil, if any.
        known: If tasks are being added to `start`, those that it knows. Its successes demonstrate them.
    """

    def __init__(
        self,
        run: ActiveRun,
        config: TrainConfig,
        tasks: Sequence[Task],
        start: Actor,
        given: Sequence[Episode] | None,
        teacher: Actor | None,
        known: Sequence[str] = (),
    ) -> None:
        self._run, self._config, self._seed = run, config.demos, config.seed
        self._tasks, self._task, self._given = tasks, tasks[0], given
        self._spec, self._language = demo_spec(tasks[0], start.spec), start.language
        stored = run.episodes(
            "demos", lambda: [*(given or self._record(teacher, known)), *self._rehearse(start, known)]
        )
        self.episodes = list(map(self._told, stored))

    def with_images(self) -> Iterator[Episode]:
        """Yield the episodes with images from the cameras that the task observes."""
        read = () if self._config.path is None else self._read
        filmed = (film(self._task, each, self._task.task_spec.cameras) for each in self.episodes[len(read) :])
        return map(self._told, itertools.chain(read, filmed))

    def seen_by(self, reward: LearnedConfig, member: str | None = None) -> Iterator[Episode]:
        """Yield the episodes, or those of one `member`, with images from a learned reward's camera."""
        read = self._has_images_for(reward)
        own = [each for each in (self._read if read else self.episodes) if member in (None, each.task)]
        return iter(own) if read else filming.filmed(self._task, own, reward)

    def can_be_seen_by(self, reward: LearnedConfig) -> bool:
        """Say whether the episodes have a learned reward's images, or can be replayed for them."""
        replayable = not self._task.name.startswith("none/") and all(
            e.seed is not None for e in self.episodes
        )
        return replayable or self._has_images_for(reward)

    def _has_images_for(self, reward: LearnedConfig) -> bool:
        return self._config.path is not None and reward.camera in self._task.task_spec.cameras

    @cached_property
    def _read(self) -> Sequence[Episode]:
        if self._given:
            return self._given
        dataset = load_demos(self._config, self._spec, self._task.derived)
        return assigned_to_tasks(dataset.episodes, self._task, self._config.source)

    def _told(self, episode: Episode) -> Episode:
        """Add the code of the episode's task, whatever words a dataset has for that."""
        if self._language is None:
            return episode
        instruction, *_ = self._task.wordings[episode.task or self._task.short_name]
        return self._language.label(dataclasses.replace(episode, instruction=instruction))

    def _record(self, teacher: Actor | None, known: Sequence[str]) -> list[Episode]:
        if (teacher is None and self._task.make_expert is None) or self._config.episodes == 0:
            return []
        count = self._config.episodes or DEFAULT_EPISODES
        members = [member for member in self._task.members or [None] if member not in known]

        def episodes(member: str | None) -> Iterator[Episode]:
            if teacher is None:
                return record_demos(self._tasks, count, self._config.noise, self._seed, member)
            own = (
                teacher.by_task[member or self._task.short_name] if isinstance(teacher, Teachers) else teacher
            )
            return play(self._tasks, own, Starts.DEMOS.seeds(self._seed, count), member)

        self._run.progress.begin("Recording", count * len(members))
        demos = self._run.gather(itertools.chain.from_iterable(map(episodes, members)), lambda _: "")
        kind, steps = "noisy" if teacher is None else "teacher's", sum(map(len, demos))
        self._run.progress.say(f"Recorded {len(demos)} {kind} demonstrations, {steps:,} steps in all.")
        return demos

    def _rehearse(self, actor: Actor, known: Sequence[str]) -> list[Episode]:
        if not known:
            return []
        self._run.progress.begin("Rehearsing", REHEARSALS * len(known))
        seeds = Starts.DEMOS.seeds(self._seed, REHEARSALS)
        played = itertools.chain.from_iterable(play(self._tasks, actor, seeds, member) for member in known)
        return [episode for episode in self._run.gather(played, lambda _: "") if episode.success is not False]
