"""From the paths that a user lists to the results under them, each once."""

import glob
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from embodied.evaluation.eval_file import EVAL, Outcome
from embodied.evaluation.results import NothingToCompare, Result, Tally, is_run, read_result
from embodied.text import natural_order
from embodied.training.summary import SUMMARY
from embodied_envs.errors import UserError


def gather(paths: Sequence[str], labels: Sequence[str | None]) -> tuple[list[Result], list[str]]:
    """The results in the order given, and a note on each run that was left out.

    A run with no scores is refused if it is named, and left out if it is only found.
    """
    results: list[Result] = []
    notes, seen = [], set()
    for text, label in zip(paths, labels, strict=True):
        named = Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib raises on "~name" with no such user)
        for folder in _folders(named):
            if folder.resolve() in seen:
                continue
            seen.add(folder.resolve())
            try:
                results.append(replace(read_result(folder), label=label))
            except NothingToCompare as reason:
                if folder == named:
                    raise
                notes.append(f"Left out: {reason}")
    if not results:
        raise UserError(f"There is nothing to compare. {notes[0]}")
    return _pool_evaluations(results), notes


def _folders(path: Path) -> list[Path]:
    try:
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        roots = [match.parent if match.name in (SUMMARY, EVAL) else match for match in matches]
        found = [folder for root in roots if root.is_dir() for folder in _search(root, set())]
    except OSError as error:
        raise UserError(f"{error.filename or path} cannot be read: {error.strerror}.") from error
    if not roots:
        hint = " List paths as runs=[a,b], with quotes around one that holds a comma." * ("," in str(path))
        raise UserError(f"{path} does not exist, and matches nothing.{hint}")
    if not found:
        raise UserError(f"{path} holds no run or evaluation: there is no {SUMMARY} or {EVAL} in or under it.")
    return sorted(found, key=lambda folder: natural_order(str(folder)))


def _search(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:  # through a link
        return
    visited.add(folder.resolve())
    if is_run(folder) or (folder / EVAL).exists():
        yield folder
    if not is_run(folder):
        for child in sorted(folder.iterdir(), key=lambda child: (child.is_symlink(), child)):
            if child.is_dir() and not child.name.startswith("."):
                yield from _search(child, visited)


def _pool_evaluations(results: Sequence[Result]) -> list[Result]:
    """One checkpoint under several evaluation seeds is still one policy, with more episodes."""
    policies: dict[object, list[Result]] = {}
    for result in results:
        key = result.folder if result.checkpoint is None else (result.checkpoint, result.task, result.label)
        policies.setdefault(key, []).append(result)
    return [parts[0] if len(parts) == 1 else _pool(parts) for parts in policies.values()]


def _pool(parts: Sequence[Result]) -> Result:
    starts: dict[object, tuple[Outcome, Path]] = {}
    for part in parts:
        for index, outcome in enumerate(part.outcomes):
            start = (part.folder, index) if outcome.seed is None else outcome.seed
            earlier, folder = starts.setdefault(start, (outcome, part.folder))
            if (earlier.success, earlier.length) != (outcome.success, outcome.length) or not math.isclose(
                earlier.episode_return, outcome.episode_return, rel_tol=1e-3
            ):
                raise UserError(
                    f"{folder / EVAL} and {part.folder / EVAL} give {part.checkpoint} different outcomes "
                    "from the same start, so they tested different things. List them apart, with labels."
                )
    outcomes = [outcome for outcome, _ in starts.values()]
    first = parts[0].folder
    above = (up for up in (first, *first.parents) if all(part.folder.is_relative_to(up) for part in parts))
    return replace(parts[0], folder=next(above, first), final=Tally.of(outcomes), outcomes=outcomes)
