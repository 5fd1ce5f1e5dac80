"""From a verb's arguments to typed jobs: group defaults, then --config FILE, then key=value."""

import copy
import itertools
import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from embodied.cli import groups
from embodied.cli.launchers import launch, take_launcher
from embodied.cli.main import VERBS
from embodied.cli.overrides import MAX_JOBS, read_override
from embodied.outputs import default_folder
from embodied.settings_file import read_settings, to_yaml
from embodied_envs.errors import UserError
from embodied_envs.schema import dotted_keys, parse

C = TypeVar("C")

FLAGS = """
  --config FILE   read settings from a YAML file; key=value overrides it
  --cfg job       print the settings and stop
  --multirun      run every combination of key=a,b,c in turn, into out/0, out/1, ...
                  or at once, with hydra/launcher=joblib, ray, submitit_local or submitit_slurm
"""


@dataclass(frozen=True)
class Command(Generic[C]):
    verb: str
    kind: type[C]
    examples: str
    bundle_key: str | None = None  # the key of a bundle whose task is the default task

    def run(self, arguments: Sequence[str], job: Callable[[C], None]) -> None:
        """Every job's settings are checked before the first one starts."""
        rest = list(arguments)
        if _take_flag(rest, "--help", "-h"):
            print(self._help())
            return
        sweep = _take_flag(rest, "--multirun", "-m")
        show, file = _take_option(rest, "--cfg", "-c"), _take_option(rest, "--config")
        if show not in (None, "job"):
            raise UserError(f"--cfg takes 'job', not '{show}'.")
        if (launcher := take_launcher(rest)) and not sweep:
            raise UserError(f"{launcher[0]} launches a sweep. Add --multirun.")
        jobs = self._jobs(rest, file, sweep)
        if launcher and not show:
            launch(self.verb, jobs, launcher)
            return
        for config in jobs:
            print(to_yaml(config), end="") if show else job(config)

    def _jobs(self, arguments: Sequence[str], file: str | None, sweep: bool) -> list[C]:
        from_file = read_settings(Path(file).expanduser(), self.kind) if file else {}
        names = groups.groups_of(self.verb)
        overrides = dict(read_override(argument, self.kind, names, sweep) for argument in arguments)
        if math.prod(map(len, overrides.values())) > MAX_JOBS:
            raise UserError(f"This sweep has more than {MAX_JOBS:,} jobs.")
        jobs = [
            self._settings(from_file, dict(zip(overrides, values, strict=True)))
            for values in itertools.product(*overrides.values())
        ]
        if sweep and "out" in dotted_keys(self.kind):
            parent = default_folder("runs", "sweep")
            jobs = [job | {"out": str(Path(job.get("out") or parent, str(n)))} for n, job in enumerate(jobs)]
        return [parse(self.kind, job) for job in jobs]

    def _settings(self, from_file: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
        names = groups.groups_of(self.verb)
        chosen = {group: str(overrides.pop(group)) for group in names if group in overrides}
        given = {key: value for key, value in from_file.items() if key not in chosen}
        chosen |= {group: given.pop(group) for group in names if isinstance(given.get(group), str)}
        if (
            isinstance(robot := given.get("robot"), dict)
            and isinstance(robot.get("name"), str)
            and "robot" in names
        ):
            chosen["robot"] = robot["name"]  # a cell's file brings the same defaults as robot= does
        layers: dict[str, Any] = {}
        for key, value in [*given.items(), *overrides.items()]:
            _merge(layers, key.split("."), value)
        bundle = layers.get(self.bundle_key or "")
        settings = (
            self._around(bundle, chosen) if isinstance(bundle, str) else groups.compose(self.verb, chosen)
        )
        for key, value in layers.items():
            _merge(settings, [key], value)
        return settings

    def _around(self, bundle: str, chosen: dict[str, str]) -> dict[str, Any]:
        """The groups' settings where a bundle brings the default task, and an architecture of its own."""
        from embodied_policies.bundle import Bundle  # here, so that `inspect` need not wait for torch

        task = None if "task" in chosen else Bundle.load(bundle).task
        settings = groups.compose(
            self.verb,
            chosen
            | (
                {"task": task.suite}
                if task
                else {"task": "none"}
                if "robot" in chosen and "task" not in chosen
                else {}
            ),
        )
        if "policy" in settings:
            settings["policy"] = {"name": settings["policy"]["name"]}
        return settings | ({"task": dict(vars(task))} if task else {})

    def _help(self) -> str:
        choices = [f"  {group}={'|'.join(groups.options(group))}" for group in groups.groups_of(self.verb)]
        sections = itertools.groupby(dotted_keys(self.kind), lambda key: "." in key and key.split(".")[0])
        keys = [
            textwrap.fill(" ".join(k), 100, initial_indent="  ", subsequent_indent="    ")
            for _, k in sections
        ]
        return "\n".join(
            [
                f"embodied {self.verb}: {VERBS[self.verb]}",
                textwrap.indent(textwrap.dedent(self.examples), "  "),
                *(["Groups", *choices, ""] if choices else []),
                "Keys (described in docs/configuration.md)",
                *keys,
                FLAGS,
            ]
        )


def _merge(settings: dict[str, Any], keys: Sequence[str], value: object) -> None:
    head, *tail = keys
    if not tail and not isinstance(value, dict):
        settings[head] = copy.deepcopy(value)
        return
    if not isinstance(settings.get(head), dict):
        settings[head] = {}
    if tail:
        _merge(settings[head], tail, value)
    elif isinstance(value, dict):
        for key, item in value.items():
            _merge(settings[head], [key], item)


def _take_flag(arguments: list[str], *names: str) -> bool:
    found = any(name in arguments for name in names)
    arguments[:] = [argument for argument in arguments if argument not in names]
    return found


def _take_option(arguments: list[str], *names: str) -> str | None:
    for index, argument in enumerate(arguments):
        name, equals, value = argument.partition("=")
        if name in names:
            del arguments[index]
            if not equals and index == len(arguments):
                raise UserError(f"{name} needs a value. See --help.")
            return value if equals else arguments.pop(index)
    return None
