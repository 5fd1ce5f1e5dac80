"""A policy on disk: a folder with `policy.json` and `weights.safetensors`, and no pickle."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import safetensors.torch
import torch
from safetensors import SafetensorError

from embodied_core import language
from embodied_core.adapter_config import AdapterConfig
from embodied_core.errors import UserError
from embodied_core.files import read_versioned_json, staged_folder, write_json
from embodied_core.policy import PolicyInfo
from embodied_core.settings import Seed, parse
from embodied_core.spec import Spec
from embodied_core.task_config import TaskConfig
from embodied_envs.scenes.files import carried, located
from embodied_envs.spec_order import in_trained_order, order_of
from embodied_policies.actor import Actor
from embodied_policies.adapters.base import Adapted
from embodied_policies.adapters.binding import KINDS
from embodied_policies.adapters.checkpoint import local_path
from embodied_policies.adapters.loading import adapt, is_outside, load_adapted
from embodied_policies.config import CriticConfig, Few, HeadConfig, PolicyConfig
from embodied_policies.critics import CriticEnsemble
from embodied_policies.encoders.images import Trunk, is_pretrained, load_trunk
from embodied_policies.encoders.sentences import TorchSentences
from embodied_policies.factory import make_actor
from embodied_policies.heads import BestOf, Edited, HighLevel, Residual, Steered, best_of, unwrapped
from embodied_policies.policy import Policy, describe
from embodied_policies.weights import load_weights, stored_weights

FORMAT = 3  # 2 has no policy.crops or policy.resize, and 1 no observation_order or camera_order
MANIFEST = "policy.json"
WEIGHTS = "weights.safetensors"
ENCODER = "encoder"  # a pretrained one, in Hugging Face's layout
_UNSET = AdapterConfig()


@dataclass(frozen=True)
class Manifest:
    """The contents of `policy.json`."""

    format: int
    spec: Spec
    policy: PolicyConfig
    critic: CriticConfig | None
    best_of: Few
    task: TaskConfig | None
    seed: Seed
    head: HeadConfig | None = None
    start: tuple[float, ...] | None = None
    observation_order: tuple[str, ...] | None = None
    camera_order: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Bundle:
    """A policy's networks, with what `eval` and `deploy` need to know of the run that made them."""

    actor: Actor
    task: TaskConfig | None  # what it was trained on, and what `eval` runs by default
    seed: int  # of the run, so that `eval` can repeat the run's test
    start: tuple[float, ...] | None = None  # with no task: a typical first observation, for `deploy`

    @property
    def info(self) -> PolicyInfo:
        """What a robot needs to know of the policy."""
        return dataclasses.replace(describe(self.actor), task=self.task, start=self.start, seed=self.seed)

    def save(self, folder: Path) -> None:
        """Write the bundle into `folder`, whole or not at all."""
        actor = self.actor
        chooser = next((part for part in actor.modules() if isinstance(part, BestOf)), None)
        manifest = Manifest(
            FORMAT,
            actor.spec,
            actor.config,
            None if chooser is None else chooser.critic.config,
            1 if chooser is None else chooser.count,
            self.task,
            self.seed,
            actor.head_config,
            self.start,
            **order_of(actor.spec),
        )
        with staged_folder(folder) as staging:
            manifest = dataclasses.replace(manifest, task=carried(self.task, staging))
            write_json(staging / MANIFEST, dataclasses.asdict(manifest))
            (staging / WEIGHTS).write_bytes(safetensors.torch.save(stored_weights(actor)))
            if isinstance(inner := unwrapped(actor), Adapted):
                inner.save(staging)
            if actor.language is not None:
                cast(TorchSentences, actor.language.encoder).save(actor.language.save(staging))
            if actor.image_encoder is not None and actor.image_encoder.trunk is not None:
                actor.image_encoder.trunk.save_tower(staging / ENCODER)

    @staticmethod
    def load(
        path: str | os.PathLike[str], adapter: AdapterConfig = _UNSET, task: TaskConfig | None = None
    ) -> "Bundle":
        """Open a bundle, the one that a run shipped, a LeRobot policy or an openpi server.

        Args:
            path: Its folder, hub id or address.
            adapter: For the last two, how they are matched to `task`.
            task: The task that they are to run on, if any. A bundle has its own.
        """
        source = os.fspath(path)
        if is_outside(source):
            adapted, start = adapt(source, adapter, task)
            simulated = task is not None and task.suite != "none"
            return Bundle(adapted, task, 0) if simulated else Bundle(adapted, None, 0, start)
        if adapter != _UNSET:
            raise UserError(f"adapter. is for a LeRobot policy or an openpi server, and {path} is neither.")
        folder = _find(local_path(source))
        fields = read_versioned_json(folder / MANIFEST, FORMAT)
        try:
            manifest = parse(Manifest, fields)
        except UserError as error:
            raise UserError(f"{folder / MANIFEST} is damaged: {error}") from error
        if "resize" not in fields["policy"]:
            stretched = dataclasses.replace(manifest.policy, resize="stretch")
            manifest = dataclasses.replace(manifest, policy=stretched)
        spec = in_trained_order(manifest.spec, fields, manifest.task, folder / MANIFEST)
        outside = load_adapted(folder, spec, manifest.policy) if manifest.policy.name in KINDS else None
        pretrained = spec.cameras and is_pretrained(manifest.policy.encoder)
        if pretrained and not (folder / ENCODER).is_dir():
            raise UserError(
                f"{folder / ENCODER} is missing, and it holds the policy's pretrained encoder. If "
                f"'{manifest.policy.encoder}' comes from a plugin, install that package."
            )
        trunk = load_trunk(str(folder / ENCODER), shared=False) if pretrained else None
        told = _language(folder, manifest.policy)
        with torch.device("meta"):  # allocates nothing, whatever sizes the manifest claims
            actor = _untrained_actor(dataclasses.replace(manifest, spec=spec), trunk, outside, told)
        try:
            weights = safetensors.torch.load((folder / WEIGHTS).read_bytes())
            load_weights(actor, {name: value.float().clone() for name, value in weights.items()}, assign=True)
        except (OSError, SafetensorError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:300]
            raise UserError(f"{folder / WEIGHTS} is missing, damaged or another policy's: {cause}") from error
        for name, value in weights.items():
            if not value.isfinite().all():
                raise UserError(f"{folder / WEIGHTS} is damaged: {name} holds NaN or infinity.")
        return Bundle(
            actor.requires_grad_(False), located(manifest.task, folder), manifest.seed, manifest.start
        )


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Load the policy in a bundle's folder, or the one that a run shipped."""
    bundle = Bundle.load(path)
    policy = Policy(bundle.actor, info=bundle.info)
    if not is_outside(source := os.fspath(path)):
        policy.folder = _find(local_path(source)).absolute()
    return policy


def _language(folder: Path, config: PolicyConfig) -> language.Language | None:
    if not config.instruction_size:
        return None
    encoder = TorchSentences(str(folder.absolute() / language.FOLDER), stored=True)
    found = language.Language.load(folder, encoder)
    if found.codes.shape[1] != config.instruction_size:
        raise UserError(f"{folder / language.FOLDER} is another policy's: it does not fit {MANIFEST}.")
    return found


def _untrained_actor(
    manifest: Manifest, trunk: Trunk | None, outside: Actor | None, told: language.Language | None
) -> Actor:
    """Build the networks that a manifest describes: the policy, then any critic and head around it."""
    head = manifest.head
    actor = outside or make_actor(
        manifest.spec, manifest.policy, head if head and head.role == "direct" else None, trunk
    )
    actor.language = told
    if manifest.critic is not None:
        inputs = actor.condition_size + actor.chunk * len(actor.spec.actions)
        critic = CriticEnsemble(manifest.critic, inputs)
        if head and head.role == "edit":
            return Edited(actor, head, critic, manifest.best_of)
        actor = best_of(actor, critic, manifest.best_of)
    if head and head.role == "residual":
        return Residual(actor, head)
    if head and head.role == "high_level" and told is not None:
        return HighLevel(actor, head)
    return Steered(actor, head) if head and head.role == "steer" else actor


def _find(path: Path) -> Path:
    for folder in (path, path / "policy"):
        if (folder / MANIFEST).is_file():
            return folder
    if (path / "config.yaml").is_file():
        raise UserError(f"The run {path} has shipped no policy yet. Finish it: embodied train resume={path}")
    problem = f"is not a folder with {MANIFEST} or policy/{MANIFEST}" if path.exists() else "does not exist"
    raise UserError(f"No policy at {path}: it {problem}.")
