"""An MkDocs hook that writes the tables of settings from the config dataclasses and the presets.

A page asks for a table with a comment on a line of its own, which GitHub does not show:

    <!-- settings: deploy -->             a verb's own keys, without its sections
    <!-- settings: train eval report -->  the keys of those sections, or of a section that has options, the
                                          ones that all its options share
    <!-- settings: train algo=dppo -->    every key of one option, with its preset's defaults
    <!-- options: train robot -->         a heading for each option, and the keys that it adds or changes
    <!-- presets: task -->                what each preset of a group sets
"""

import ast
import dataclasses
import inspect
import itertools
import json
import math
import pkgutil
import re
import types
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from embodied.experiment import presets
from embodied.utils.settings_file import read_yaml
from embodied.utils.settings_keys import flatten, merge
from embodied_core.settings import Range, members, parse, variants

CONFIGS = {
    "train": "embodied.experiment.config:TrainConfig",
    "eval": "embodied.cli.verbs.eval:EvaluateConfig",
    "report": "embodied.cli.verbs.report:CompareConfig",
    "demos": "embodied.cli.verbs.demos:RecordConfig",
    "inspect": "embodied.cli.verbs.inspect:InspectConfig",
    "view": "embodied.cli.verbs.view:ViewConfig",
    "convert": "embodied.cli.verbs.convert:ConvertConfig",
    "reward": "embodied.cli.verbs.reward:RewardJob",
    "highlevel": "embodied.deployment.narration:HighLevelConfig",
    "export": "embodied.cli.verbs.export:ExportConfig",
    "serve": "embodied.cli.verbs.serve:ServeConfig",
    "deploy": "embodied.cli.verbs.deploy:DeployConfig",
    "record": "embodied.cli.verbs.record:RecordConfig",
    "calibrate": "embodied.cli.verbs.calibrate:CalibrateConfig",
    "doctor": "embodied.cli.verbs.doctor_cameras:DoctorConfig",
}
MARKER = re.compile(r"^<!-- (settings|options|presets): (.+) -->$", re.MULTILINE)
TYPE_NAMES = {int: "whole number", float: "number", bool: "true or false", str: "text", Any: "anything"}
REQUIRED = dataclasses.MISSING


class Setting(NamedTuple):
    """One row of a table."""

    key: str
    kind: Any
    default: Any
    description: str


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Replace each marker in a page with its table."""
    writers = {"settings": settings_table, "options": options_tables, "presets": presets_table}
    return MARKER.sub(lambda marker: writers[marker[1]](*marker[2].split()), markdown)


def config_of(verb: str) -> Any:
    """Return a verb's config class."""
    return pkgutil.resolve_name(CONFIGS[verb])


def settings_of(kind: Any, prefix: str = "", values: object = None) -> Iterator[Setting]:
    """Yield every key of a dataclass and of those within it, with the defaults of any instance `values`."""
    hints = get_type_hints(kind, include_extras=True)
    for field in dataclasses.fields(kind):
        if not field.init:
            continue
        key, hint = prefix + field.name, hints[field.name]
        default = field.default if field.default_factory is REQUIRED else field.default_factory()
        default = getattr(values, field.name, default)
        inner, *others = members(hint)
        items = members(get_args(inner)[1]) if get_origin(inner) is dict else []
        if any(map(dataclasses.is_dataclass, others)) or len(items) > 1:  # a plain value, or else keys
            yield Setting(key, hint, default, _description(kind, field.name))
            inner = next(filter(dataclasses.is_dataclass, others), inner)
        if items and dataclasses.is_dataclass(items[0]):
            yield from settings_of(items[0], f"{key}.NAME.")
        elif dataclasses.is_dataclass(inner):
            yield from settings_of(inner, f"{key}.", None if variants(inner) else default)
        else:
            yield Setting(key, hint, default, _description(kind, field.name))


def settings_table(verb: str, *sections: str) -> str:
    """Return the table of some sections or options of a verb or, with none, of its other keys."""
    config = config_of(verb)
    if not sections:
        hints = get_type_hints(config)
        nested = [name for name, hint in hints.items() if dataclasses.is_dataclass(members(hint)[0])]
        return _table(row for row in settings_of(config) if row.key.split(".")[0] not in nested)
    rows: list[Setting] = []
    for section in sections:
        group, _, option = section.partition("=")
        if option:
            rows += _option_settings(config, group, option)
        else:
            rows += [row for row in settings_of(config) if row.key.startswith(f"{group}.")]
    chosen = presets.groups_of(verb)
    return _table(_with_default_option(row, config, chosen) for row in rows)


def options_tables(verb: str, group: str) -> str:
    """Return a heading for each option of a group, and a table of the keys that it adds or changes."""
    base = _section(config_of(verb), group)
    shared, parts = list(settings_of(base, f"{group}.")), []
    for option, comment in presets.options(group).items():
        rows = [row for row in settings_of(variants(base)[option], f"{group}.") if row not in shared]
        if rows := [row for row in rows if row.key != f"{group}.name"]:
            parts += [f"### `{group}={option}`", comment, _table(rows)]
    return "\n\n".join(parts)


def presets_table(group: str) -> str:
    """Return what each file in a folder of configs/ sets, or what one file there does."""
    folder, lines = presets.config_folder(), ["| Preset | Sets |", "|---|---|"]
    for path in sorted(folder.glob(f"{group}/*.yaml")) or [folder / f"{group}.yaml"]:
        settings = read_yaml(path)
        if path.parent != folder and not path.read_text("utf-8").startswith(presets.TOP_LEVEL):
            settings = {group: settings}
        if "parts" in settings:
            lines += [
                f"| {when.capitalize()} | {_assignments(part, '')} |"
                for when, part in settings["parts"].items()
            ]
            continue
        tuned = settings.pop("tuned", {})
        parts = [_assignments(settings, "", skip=f"{group}.{presets.name_key(group)}={path.stem}")]
        parts += [f"With `algo={method}`: {_assignments(keys, 'algo.')}" for method, keys in tuned.items()]
        if any(parts):
            name = path.name if path.parent == folder else f"{group}={path.stem}"
            lines.append(f"| `{name}` | {'<br>'.join(filter(None, parts))} |")
    return "\n".join(lines)


def _section(config: Any, group: str) -> Any:
    return members(get_type_hints(config)[group])[0]


def _option_settings(config: Any, group: str, option: str) -> list[Setting]:
    """Return an option's keys, with those that its own class declares first."""
    preset = read_yaml(presets.config_folder() / group / f"{option}.yaml")
    settings = merge(flatten(config, {group: preset.get(group, preset)}))
    values = parse(_section(config, group), settings[group])
    rows = [row for row in settings_of(type(values), f"{group}.", values) if row.key != f"{group}.name"]
    own = inspect.get_annotations(type(values))
    return sorted(rows, key=lambda row: row.key.split(".")[1] not in own)


def _with_default_option(row: Setting, config: Any, chosen: Mapping[str, str | None]) -> Setting:
    """Fill in a default that comes from the preset of the verb's default option, such as the task's name."""
    group, _, name = row.key.partition(".")
    if group in chosen and name in ("name", "suite"):
        if (option := chosen[group]) is None:
            return row._replace(default=None)
        preset = read_yaml(presets.config_folder() / group / f"{option}.yaml")
        return row._replace(default=preset.get(group, preset)[name])
    return row


def _description(kind: type, name: str) -> str:
    """Return a field's docstring. One that a subclass redefines without any has its base's."""
    found = (_field_docstrings(base).get(name) for base in kind.__mro__ if dataclasses.is_dataclass(base))
    return next(filter(None, found), "")


@cache
def _field_docstrings(kind: type) -> dict[str, str]:
    """Return the string literal under each field in a class's source. Python itself keeps none of them."""
    definition: Any = ast.parse(inspect.getsource(kind)).body[0]
    docstrings = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docstrings[name] = " ".join(text.split())
    return docstrings


def _table(rows: Iterable[Setting]) -> str:
    lines = ["| Key | Default | Description | Values |", "|---|---|---|---|"]
    for key, kind, default, description in rows:
        shown = "required" if default is REQUIRED else "" if default is None else f"`{_as_typed(default)}`"
        lines.append(f"| `{key}` | {shown} | {description} | {_type_name(kind)} |")
    return "\n".join(lines)


def _type_name(kind: Any) -> str:
    origin, args = get_origin(kind), get_args(kind)
    if origin is Annotated:
        ranges = [_range_name(extra) for extra in args[1:] if isinstance(extra, Range)]
        return ", ".join([_type_name(args[0]), *ranges])
    if origin in (Union, types.UnionType):
        return " or ".join(_type_name(arg) for arg in args if arg is not type(None))
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in args)
    if origin is tuple:
        return f"list of {'' if args[-1] is ... else f'{len(args)} '}({_type_name(args[0])})"
    if origin is dict:
        return f"mapping to {_type_name(args[1])}"
    return "keys" if dataclasses.is_dataclass(kind) else TYPE_NAMES[kind]


def _range_name(bounds: Range) -> str:
    closed = bounds.ends == "[]" and bounds.high != math.inf
    return f"{bounds.low:,} to {bounds.high:,}" if closed else str(bounds)


def _as_typed(value: object) -> str:
    """Return a value as the command line takes it."""
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_as_typed, value))}]"
    return value if isinstance(value, str) and value else json.dumps(value)


def _assignments(settings: Mapping[str, Any], prefix: str, skip: str = "") -> str:
    parts = []
    for key, value in settings.items():
        if isinstance(value, Mapping):
            parts.append(_assignments(value, f"{prefix}{key}.", skip))
        elif (assignment := f"{prefix}{key}={_as_typed(value)}") != skip:
            parts.append(f"`{assignment}`")
    return " ".join(filter(None, parts))
