"""Setting behaviour cloning up: a new actor, its normalisation, and the demonstrations' frames."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import torch

from embodied.algorithms.cloning import Cloning
from embodied.buffers.cloning import DemoBuffer
from embodied.buffers.frame_store import FrameStore, require_disk
from embodied.buffers.replay import Layout, ReplayBuffer
from embodied.experiment.config import TrainConfig
from embodied.training.cloning import CloningLoop
from embodied.training.run import ActiveRun
from embodied.utils.seeding import Random, seeded_weights
from embodied.utils.state import State
from embodied_core.episode import Episode
from embodied_core.errors import UserError
from embodied_core.language import Language
from embodied_core.spec import Spec
from embodied_envs.scenes.world import signal_name
from embodied_envs.tasks.base import OFFSETS
from embodied_policies.actor import Actor
from embodied_policies.encoders.images import ImageEncoder
from embodied_policies.factory import make_actor

NORMALIZER_STEPS = 100_000  # the most that its statistics are taken from

Images: TypeAlias = Callable[[], Iterable[Episode]]
"""Returns some episodes with their images, which a checkpoint does not hold. It is called once in a run."""


def new_actor(config: TrainConfig, spec: Spec, language: Language | None = None) -> Actor:
    """Make the untrained policy that the settings describe. The same seed gives the same weights."""
    with seeded_weights(config.seed, "actor"):
        actor = make_actor(spec, config.policy)
    actor.language = language
    return actor


def run_trunk_on(actor: Actor, device: torch.device) -> None:
    """Keep any pretrained trunk on the device, also for the copies that are validated on the CPU."""
    if actor.image_encoder is not None:
        actor.image_encoder.trunk_device = device


def cloning_loop(
    run: ActiveRun,
    config: TrainConfig,
    actor: Actor,
    demos: Sequence[Episode],
    images: Images,
    device: torch.device,
    trained: bool = False,
) -> CloningLoop:
    """Make the loop that clones `demos` into `actor`. Its normalisation is set, unless it is `trained`."""
    actor.to(device)
    run_trunk_on(actor, device)
    buffer = demo_buffer(run, "frames", actor, demos, images, device, config.encoder.memory)
    if not trained:
        sample = buffer.replay.batch(buffer.replay.spaced_rows(NORMALIZER_STEPS), config.policy.predicted)
        obs = {name: values.cpu() for name, values in sample.obs.items()}
        offsets = *OFFSETS, *map(signal_name, config.task.offsets)
        actor.normalizer.cpu().fit(obs, sample.action.cpu(), offsets)
    return CloningLoop(Cloning(config.bc, actor.to(device), Random(config.seed, "cloning", device)), buffer)


def demo_buffer(
    run: ActiveRun,
    name: str,
    actor: Actor,
    demos: Sequence[Episode],
    images: Images,
    device: torch.device,
    memory: float = 0.0,
) -> DemoBuffer:
    """Put demonstrations in a buffer. If the actor has cameras, their frames go in the run's `NAME.bin`."""
    replay = ReplayBuffer.of(Layout(actor.told_spec, actor.config.history, device=device), demos)
    if actor.image_encoder is None:
        return DemoBuffer(replay)
    return DemoBuffer(replay, stored_frames(run, name, actor.image_encoder, images, len(replay), memory))


def stored_frames(
    run: ActiveRun, name: str, encoder: ImageEncoder, images: Images, rows: int, memory: float
) -> FrameStore:
    """Open the run's `NAME.bin`, with `memory` GiB of it in memory. The first time, fill it with `images`."""
    frames = FrameStore(run.checkpoint.with_name(f"{name}.bin"), encoder, memory)

    def fill() -> State:
        fix = "Lower policy.image_size or demos.episodes."
        require_disk(run.folder, encoder, rows, "The demonstrations' frames", fix)
        run.progress.begin("Frames", rows)
        for episode in images():
            frames.add(episode)
            run.progress.update(len(frames))
            run.poll()
        if len(frames) != rows:
            raise UserError("The demonstrations came out differently when their images were fetched.")
        return frames.state_dict()

    frames.load_state_dict(run.once(name, fill))
    return frames
