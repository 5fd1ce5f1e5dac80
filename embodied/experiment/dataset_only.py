"""A run with no simulator, `task=none`: clone most of a dataset, and choose the weights on the rest."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from embodied.buffers.batch import Batch
from embodied.datasets.dataset import Dataset
from embodied.datasets.demos import read_demos
from embodied.experiment.cloning import Images, cloning_loop, demo_buffer, new_actor
from embodied.experiment.config import TrainConfig
from embodied.experiment.language import language_for_dataset, with_code_size
from embodied.experiment.observations import policy_spec
from embodied.experiment.summary import UNSCORED, finish
from embodied.reporting.action_errors import ErrorSection
from embodied.reporting.saliency import write_saliency
from embodied.rollout.open_loop import score_open_loop
from embodied.rollout.selection import Selection
from embodied.runs.folder import BASE, POLICY
from embodied.training.run import ActiveRun
from embodied.utils.devices import CPU
from embodied.utils.progress import Progress
from embodied.utils.seeding import Random
from embodied.utils.starts import derive
from embodied_core.episode import Episode
from embodied_core.errors import UserError, unknown_name
from embodied_core.language import Language
from embodied_core.settings import parse
from embodied_core.spec import Spec
from embodied_policies.actor import Actor
from embodied_policies.bundle import Bundle
from embodied_policies.policy import Policy
from embodied_policies.weights import load_weights

HELD_OUT_STEPS, HELD_OUT_FRAMES = 2000, 300  # the most that are scored, without and with cameras


def require_only_cloning(config: TrainConfig) -> None:
    """Refuse the settings that need a simulator."""
    if config.logs.path is not None:
        raise UserError(
            "With task=none, logs.path improves a policy. Give the one that played them as init=."
        )
    if config.demos.path is None:
        raise UserError("task=none clones from a dataset. Name one with demos.path=PATH.")
    if config.steps:
        raise UserError("task=none has no simulator to finetune in, so it takes no steps=.")
    if isinstance(config.stop.success, float):
        raise UserError("task=none has no simulator to validate in, so it has no use for stop.success.")
    if config.algo.name != TrainConfig(config.task).algo.name:
        raise UserError(
            f"task=none only clones. algo={config.algo.name} needs a task, or a policy to improve from its "
            "logs: init= and logs.path=."
        )
    if config.reward.name != "task":
        raise UserError("task=none only clones, so it has no use for reward=. See `embodied reward label`.")


def dataset_to_clone(config: TrainConfig, progress: Progress) -> tuple[TrainConfig, Dataset, Language | None]:
    """Read the demonstrations, and show any warnings.

    Returns:
        The settings with `policy.instruction_size` decided, the dataset with the policy's Spec, and the
        policy's language.
    """
    dataset = read_demos(config.demos)
    offered, warnings = dataset.spec.cameras, list(dataset.warnings)
    names = config.task.cameras or (() if dataset.spec.observations else offered)
    for name in set(names) - offered.keys():
        dataset.require_readable(name)
        raise unknown_name(f"camera of {config.demos.source} in task.cameras:", name, offered)
    spec = dataclasses.replace(dataset.spec, cameras={name: offered[name] for name in names})
    spec = policy_spec(config, spec, list(spec.observations))
    language = language_for_dataset(config, dataset.episodes, progress)
    config = with_code_size(config, language)
    new_actor(config, spec)  # which checks its settings
    if offered and not spec.cameras:
        warnings.append(f"The policy sees no images. To let it, add task.cameras=[{','.join(offered)}]")
    unstated = [key for key, signal in spec.observations.items() if signal.units is None]
    if any(action.units is None for action in spec.actions):
        unstated.append("action")
    if unstated:
        settings = " ".join(f"demos.units.{key}=UNIT" for key in unstated)
        warnings.append(
            f"Some units are not stated, so they cannot be checked later. Give them as {settings}"
        )
    for warning in warnings:
        progress.warn(warning)
    return config, dataclasses.replace(dataset, spec=spec), language


def clone_dataset(
    run: ActiveRun,
    config: TrainConfig,
    dataset: Dataset | None,
    language: Language | None,
    device: torch.device,
) -> dict[str, Any]:
    """Clone, ship the best weights, and return the summary.

    A resumed run is given no `dataset` or `language`, since its checkpoint holds the episodes.
    """
    stored = run.once("spec", lambda: dataset and dataclasses.asdict(dataset.spec), save=False)
    spec, episodes = parse(Spec, stored), run.episodes("demos", lambda: dataset.episodes if dataset else [])
    if language is None and config.policy.instruction_size:
        language = language_for_dataset(config, episodes, run.progress)
    episodes = episodes if language is None else list(map(language.label, episodes))
    held = held_out_episodes(len(episodes), config.demos.held_out, config.seed)
    held = _sparing_each_instruction(held, episodes) if language else held
    kept = sorted(set(range(len(episodes))) - set(held))

    def images(indices: Sequence[int]) -> Images:
        return lambda: map((dataset or read_demos(config.demos)).episodes.__getitem__, indices)

    start = new_actor(config, spec, language)
    loop = cloning_loop(run, config, start, [episodes[index] for index in kept], images(kept), device)
    selection = run.attach("selection", Selection([-np.inf]))
    validate = None
    if held:
        actor, unseen = loop.algorithm.actor, [episodes[index] for index in held]
        buffer = demo_buffer(run, "held_out_frames", actor, unseen, images(held), CPU)
        rows = buffer.replay.spaced_rows(HELD_OUT_FRAMES if spec.cameras else HELD_OUT_STEPS)

        def validate(update: int, actor: Actor) -> None:
            batch = buffer.batch(rows, actor.chunk)
            metrics = {"action_error": action_error(actor.cpu(), batch, Random(config.seed, "held out"))}
            run.record("validation", update, metrics)
            selection.consider(update, actor, [-metrics["action_error"]])
            run.notify("on_eval", update, metrics)

    run.attach("cloning", loop).run(run, validate)
    actor = loop.algorithm.policy().cpu()
    verdict, error = "No episode was held out, so the last weights are shipped.", None
    if selection.weights is not None:
        load_weights(actor, selection.weights)
        error = -selection.best[0]
        verdict = (
            f"The weights from update {selection.step:,} are shipped: they had the least action error "
            f"({error:.3g}) on the {len(held)} held-out of {len(episodes)} episodes."
        )
    for name in (BASE, POLICY):
        Bundle(actor, None, config.seed, typical_start(spec, episodes)).save(run.folder / name)
    errors = None
    if held:
        try:
            filmed = list(images(range(len(episodes)))()) if spec.cameras else episodes
            errors = _held_out_errors(run, config, actor, filmed, held)
            verdict += f" {errors.scores.verdict}"
            write_saliency(run.folder, actor, lambda: filmed[held[0]])
        except UserError as problem:  # as when a resumed run's dataset has moved, which must not cost the run
            run.progress.warn(f"The report has no errors of each action: {problem}")
    results = UNSCORED | {
        "held_out": {
            "episodes": held,
            "action_error": error,
            "errors": errors and dataclasses.asdict(errors.scores),
        },
        "verdict": f"{verdict} With no simulator, nothing here says that the policy can do the task.",
    }
    return finish(run, config, 0, results, None, errors=errors)


def _held_out_errors(
    run: ActiveRun, config: TrainConfig, actor: Actor, episodes: Sequence[Episode], held: Sequence[int]
) -> ErrorSection:
    """Score the shipped policy as `embodied eval path=` does, on about `HELD_OUT_STEPS` held out."""
    before = np.cumsum([0, *(len(episodes[number]) for number in held)])
    numbers = [number for number, steps in zip(held, before, strict=False) if steps < HELD_OUT_STEPS]
    policy = Policy(actor)
    scores = score_open_loop(policy, episodes, numbers, config.seed, lambda _: run.poll())
    return ErrorSection.of(scores, policy, episodes, config.seed)


def typical_start(spec: Spec, episodes: Sequence[Episode]) -> tuple[float, ...]:
    """Return the first observation nearest the median of them all: a pose that the arm has been in."""
    firsts = [{name: values[0] for name, values in episode.observations.items()} for episode in episodes]
    starts = np.stack([spec.flatten(first) for first in firsts])
    distances = np.abs(starts - np.median(starts, axis=0)).sum(1)
    return tuple(starts[distances.argmin()].tolist())


def held_out_episodes(count: int, fraction: float, seed: int) -> list[int]:
    """Choose whole episodes to hold out, since neighbouring steps are nearly alike. At least one is left."""
    size = min(max(round(fraction * count), 1), count - 1) if fraction else 0
    return sorted(np.random.default_rng(derive(seed, "held out")).permutation(count)[:size].tolist())


def _sparing_each_instruction(held: Sequence[int], episodes: Sequence[Episode]) -> list[int]:
    """Return the held-out episodes, less those of any instruction that would have none left to learn from."""
    held_out = set(held)
    learned = {each.instruction for number, each in enumerate(episodes) if number not in held_out}
    return [number for number in held if episodes[number].instruction in learned]


@torch.no_grad()
def action_error(actor: Actor, batch: Batch, random: Random) -> float:
    """Return the RMS gap from sampled to demonstrated actions, as a share of half their range."""
    gap = actor.plan(batch.obs, random.normal(*actor.noise_shape(batch.size))) - batch.action
    half_range = (actor.normalizer.action_high - actor.normalizer.action_low).clamp(min=1e-8) / 2
    return float((gap / half_range)[batch.mask > 0].square().mean().sqrt())
