"""From an instruction in words to the vector that a policy is conditioned on, with no torch.

A frozen sentence encoder embeds the instruction. Sentences for different tasks can embed much alike, so a
linear read-out, fitted on each task's wordings, scores the embedding against the policy's tasks. The policy
gets those tasks' codes, blended by a softmax of the scores.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from embodied_core.episode import Episode
from embodied_core.errors import UserError
from embodied_core.files import read_versioned_json, write_json
from embodied_core.settings import parse
from embodied_core.spec import Array

INSTRUCTION = "$instruction"
"""The name of the instruction's code among a batch's observations."""

FOLDER, MANIFEST, ARRAYS, FORMAT = "language", "language.json", "language.safetensors", 1
MOST_SENTENCES = 5000
CODE_LENGTH = 3.0  # as large as the largest of the normalised observations beside it
RIDGE = 0.05
SHARPNESS = 20.0  # multiplies the scores, which are near 1 for the right task and 0 for the others
SURE = 0.7  # the share of the blend below which the best task is in doubt
FAMILIAR = 0.35  # of the way from an unrelated sentence's similarity to that of a perfect match
UNRELATED = ("It rained all day on Tuesday.", "What is the capital of Peru?", "Sing me a song.", "Hello.")


class SentenceEncoder(Protocol):
    """A frozen model that embeds sentences."""

    def __call__(self, sentences: Sequence[str]) -> Array:
        """Return unit vectors, (N, D)."""


class Reading(NamedTuple):
    """What a policy makes of an instruction.

    Attributes:
        task: The name of the trained task that it is taken for, if any.
        doubt: A warning, if the policy may well do something else than it was told.
    """

    task: str | None = None
    doubt: str | None = None


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The contents of `language.json`.

    Attributes:
        format: Its version.
        tasks: Each task's name, then its wordings, of which the first is its instruction.
        familiar: The least cosine similarity to some wording at which a sentence is not in doubt.
        optional: Whether the policy also acts with no instruction, whose code is zero.
    """

    format: int
    tasks: tuple[tuple[str, ...], ...]
    familiar: float
    optional: bool = False


def canonical(sentence: str) -> str:
    """Return a sentence without the differences of case, spacing and final stop that change no meaning."""
    return " ".join(sentence.casefold().split()).rstrip(".!")


class Language:
    """The instructions that a policy knows, and the means to read new ones. All its copies share one.

    Args:
        manifest: Its tasks and their wordings.
        arrays: `embeddings` of all the wordings in order, (S, D); the `readout`, (D, tasks), and its
            `bias`; and each task's `codes`, (tasks, size).
        encoder: Embeds a sentence. It is asked only for one that is not among the wordings, and only once.

    Attributes:
        wordings: Each task's, by its name.
        codes: Each task's, (tasks, size).
    """

    def __init__(self, manifest: Manifest, arrays: Mapping[str, Array], encoder: SentenceEncoder) -> None:
        self.manifest, self.encoder, self._arrays = manifest, encoder, dict(arrays)
        self.wordings = {name: tuple(sentences) for name, *sentences in manifest.tasks}
        self.codes, self._names = arrays["codes"], list(self.wordings)
        self._sentences = [sentence for own in self.wordings.values() for sentence in own]
        self._owners = {canonical(s): index for index, own in enumerate(self.wordings.values()) for s in own}
        self._read_new = functools.lru_cache(maxsize=1024)(self._read_unknown)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def instructions(self) -> tuple[str, ...]:
        """Each task's first wording."""
        return tuple(own[0] for own in self.wordings.values())

    def name_of(self, name: str, instruction: str) -> str:
        """Return what it calls a task: the name under which it knows that instruction, or else `name`."""
        index = self._owners.get(canonical(instruction))
        return name if index is None else self._names[index]

    def code(self, instruction: str | None) -> Array:
        """Return what the networks are given for an instruction, float32 (size,).

        Raises:
            UserError: If there is none, and the policy needs one.
        """
        return self._read(instruction)[0]

    def reading(self, instruction: str | None) -> Reading:
        """Return the task that an instruction is taken for, and any doubt of that."""
        return self._read(instruction)[1]

    def label(self, episode: Episode) -> Episode:
        """Return an episode with the code of its instruction among its observations."""
        rows = np.broadcast_to(self.code(episode.instruction), (len(episode) + 1, self.codes.shape[1]))
        return dataclasses.replace(episode, observations={**episode.observations, INSTRUCTION: rows})

    def _read(self, instruction: str | None) -> tuple[Array, Reading]:
        key = canonical(instruction or "")
        if self.manifest.optional and not key:
            return np.zeros_like(self.codes[0]), Reading()
        if not key and len(self.codes) > 1:
            raise UserError(
                f"This policy knows {len(self.codes):,} tasks, and was told none. Give an instruction, such "
                f'as "{self.instructions[0]}", as policy.reset(instruction=), task.instruction= or a '
                "server's prompt."
            )
        if (index := self._owners.get(key) if key else 0) is not None:
            return self.codes[index], Reading(self._names[index])
        return self._read_new(" ".join((instruction or "").split()))

    def _read_unknown(self, sentence: str) -> tuple[Array, Reading]:
        (embedding,) = self._embedded([sentence])
        scores = SHARPNESS * (embedding @ self._arrays["readout"] + self._arrays["bias"])
        shares = np.exp(scores - scores.max())
        shares /= shares.sum()
        order, doubt = np.argsort(-shares), None
        best, *others = (self.wordings[self._names[index]][0] for index in order[:2])
        if (self._arrays["embeddings"] @ embedding).max() < self.manifest.familiar:
            doubt = f'"{sentence}" is far from all that the policy was trained on. It may act as for "{best}"'
        elif shares[order[0]] < SURE:
            doubt = f'The policy cannot tell whether "{sentence}" means "{best}" or "{others[0]}"'
        return (shares @ self.codes).astype(np.float32), Reading(self._names[order[0]], doubt)

    def _embedded(self, sentences: Sequence[str]) -> Array:
        """Embed sentences as the wordings were. Stored ones may lack the half that has the words' order."""
        vectors = self.encoder(sentences)[:, : self._arrays["embeddings"].shape[1]]
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

    @staticmethod
    def fit(
        wordings: Mapping[str, Sequence[str]], encoder: SentenceEncoder, size: int, optional: bool = False
    ) -> "Language":
        """Embed each sentence once, and fit the read-out.

        Args:
            wordings: Each task's, by its name.
            encoder: The sentence encoder.
            size: How many values a code has.
            optional: Whether the policy will also learn to act with no instruction.
        """
        return Language(*_fitted(wordings, encoder, np.zeros((0, size), np.float32), {}, optional), encoder)

    def extended(self, wordings: Mapping[str, Sequence[str]]) -> "Language":
        """Return one that also knows these tasks and wordings. Those that it knew keep their codes.

        A task is one that it knew if its instruction is, or else its name.
        """
        merged = {name: list(own) for name, own in self.wordings.items()}
        for name, sentences in wordings.items():
            merged.setdefault(self.name_of(name, sentences[0]), []).extend(sentences)
        embedded = dict(zip(self._sentences, self._arrays["embeddings"], strict=True))
        return Language(
            *_fitted(merged, self._embedded, self.codes, embedded, self.manifest.optional), self.encoder
        )

    def save(self, folder: Path) -> Path:
        """Write it into a policy's `folder`. Return its own folder, where the caller puts the encoder."""
        (folder / FOLDER).mkdir()
        write_json(folder / FOLDER / MANIFEST, dataclasses.asdict(self.manifest))
        (folder / FOLDER / ARRAYS).write_bytes(safetensors.numpy.save(self._arrays))
        return folder / FOLDER

    @staticmethod
    def load(folder: Path, encoder: SentenceEncoder) -> "Language":
        """Open what `save` wrote into a policy's `folder`."""
        fields = read_versioned_json(folder / FOLDER / MANIFEST, FORMAT)
        try:
            manifest = parse(Manifest, fields)
            arrays = safetensors.numpy.load((folder / FOLDER / ARRAYS).read_bytes())
            tasks, sentences = len(manifest.tasks), sum(len(each) - 1 for each in manifest.tasks)
            width, size = arrays["embeddings"].shape[-1], arrays["codes"].shape[-1]
        except (OSError, SafetensorError, KeyError, IndexError, UserError) as error:
            raise UserError(f"{folder / FOLDER} is damaged: {error}") from error
        shapes = [(sentences, width), (width, tasks), (tasks,), (tasks, size)]
        found = [np.shape(arrays.get(name, ())) for name in ("embeddings", "readout", "bias", "codes")]
        if found != shapes or min(map(len, manifest.tasks), default=0) < 2:
            raise UserError(f"{folder / FOLDER} is damaged: {ARRAYS} does not fit {MANIFEST}.")
        return Language(manifest, arrays, encoder)


def _fitted(
    wordings: Mapping[str, Sequence[str]],
    encoder: SentenceEncoder,
    codes: Array,
    embedded: Mapping[str, Array],
    optional: bool,
) -> tuple[Manifest, dict[str, Array]]:
    """Fit a language whose first tasks have these `codes`. Sentences that are `embedded` are not again."""
    groups = _distinct(wordings)
    sentences = [sentence for own in groups.values() for sentence in own]
    new = [*UNRELATED, *(sentence for sentence in sentences if sentence not in embedded)]
    vectors = dict(zip(new, encoder(new), strict=True)) | dict(embedded)
    embeddings = np.array([vectors[sentence] for sentence in sentences], np.float64)
    owners = np.repeat(np.eye(len(groups)), [len(own) for own in groups.values()], axis=0)
    centred = embeddings - embeddings.mean(0)
    readout = np.linalg.solve(centred.T @ centred + RIDGE * np.eye(centred.shape[1]), centred.T @ owners)
    by_chance = max((embeddings @ vectors[sentence]).max() for sentence in UNRELATED)
    arrays = {
        "embeddings": embeddings,
        "readout": readout,
        "bias": owners.mean(0) - embeddings.mean(0) @ readout,
        "codes": np.concatenate([codes, _codes(owners.T @ centred, codes.shape[1])[len(codes) :]]),
    }
    tasks = tuple((name, *own) for name, own in groups.items())
    manifest = Manifest(FORMAT, tasks, float(by_chance + FAMILIAR * (1 - by_chance)), optional)
    return manifest, {name: np.ascontiguousarray(values, np.float32) for name, values in arrays.items()}


def _codes(meanings: Array, size: int) -> Array:
    """Give each task an axis of its own or, where there are too few, a random projection of its meaning."""
    if len(meanings) <= size:
        return CODE_LENGTH * np.eye(len(meanings), size)
    projected = meanings @ np.random.default_rng(0).standard_normal((meanings.shape[1], size))
    codes: Array = CODE_LENGTH * projected / np.linalg.norm(projected, axis=1, keepdims=True)
    return codes


def _distinct(wordings: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Return each task's wordings without repeats, and refuse one that two tasks share."""
    owners: dict[str, str] = {}
    groups: dict[str, list[str]] = {name: [] for name in wordings}
    for name, sentences in wordings.items():
        for sentence in sentences:
            if not (key := canonical(sentence)):
                raise UserError(f"The task {name} has an empty instruction.")
            if key not in owners:
                groups[name].append(sentence)
            if owners.setdefault(key, name) != name:
                raise UserError(
                    f'The tasks {owners[key]} and {name} are both told as "{sentence}", so a policy could '
                    "not tell them apart. Give each its own words."
                )
    if len(owners) > MOST_SENTENCES:
        raise UserError(f"There are {len(owners):,} instructions, and a policy takes {MOST_SENTENCES:,}.")
    return groups
