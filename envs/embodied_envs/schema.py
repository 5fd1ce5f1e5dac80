"""Plain data (YAML, JSON, the command line) into typed dataclasses, with errors that name the key."""

import dataclasses
import math
import types
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from embodied_envs.errors import UserError, unknown_name

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Range:
    """Bounds for an `Annotated` number. `ends` is interval notation: "[]", "(]", "[)" or "()"."""

    low: float
    high: float
    ends: str = "[]"

    def __contains__(self, value: float) -> bool:
        above = value >= self.low if self.ends[0] == "[" else value > self.low
        below = value <= self.high if self.ends[1] == "]" else value < self.high
        return above and below

    def __str__(self) -> str:
        low = f"{'at least' if self.ends[0] == '[' else 'above'} {self.low:,}"
        high = f"{'at most' if self.ends[1] == ']' else 'below'} {self.high:,}"
        return low if self.high == math.inf else f"{low} and {high}"


Count = Annotated[int, Range(1, 10**9)]
CountOrZero = Annotated[int, Range(0, 10**9)]
Size = Annotated[int, Range(1, 8192)]
Seed = Annotated[int, Range(0, 2**32 - 1)]
Positive = Annotated[float, Range(0, math.inf, "()")]
NonNegative = Annotated[float, Range(0, math.inf, "[)")]
Fraction = Annotated[float, Range(0, 1)]
Rate = Annotated[float, Range(0, 1, "(]")]


def parse(kind: type[T], value: object, key: str = "") -> T:
    """Build `kind` from `value`. `key` is where the value stands, for error messages."""
    return cast(T, _parse(kind, value, key))


def _parse(kind: Any, value: object, key: str) -> object:
    origin, args = get_origin(kind), get_args(kind)
    if kind is Any:
        return value
    if origin is Annotated:
        number = _parse(args[0], value, key)
        if number not in args[1]:
            raise UserError(f"{key} must be {args[1]}, not {value}.")
        return number
    if origin in (Union, types.UnionType):  # only ever `X | None`
        return None if value is None else _parse(args[0], value, key)
    if origin is Literal:
        if value not in args:
            raise unknown_name(key, value, args)
        return value
    if origin is tuple:
        if not isinstance(value, list | tuple):
            raise UserError(f"{key} must be a list such as [a,b], not {value!r}.")
        return tuple(_parse(args[0], item, f"{key}[{index}]") for index, item in enumerate(value))
    if origin is dict or dataclasses.is_dataclass(kind):
        if not isinstance(value, Mapping):
            raise UserError(f"{key or 'The top level'} must hold keys and values, not {value!r}.")
        if origin is dict:
            return {str(name): _parse(args[1], item, f"{key}.{name}") for name, item in value.items()}
        if variants := _variants(kind):
            name = value.get("name")
            if not isinstance(name, str) or name not in variants:
                raise unknown_name(f"{key}.name", name, variants)
            kind = variants[name]
        return _parse_fields(kind, value, f"{key}." if key else "")
    return _parse_scalar(kind, value, key)


def _variants(kind: Any) -> dict[str, Any]:
    """A dataclass with a `variants` method stands for one of those that it returns, chosen by `name`."""
    return kind.variants() if hasattr(kind, "variants") else {}


def _field_types(kind: Any) -> dict[str, Any]:
    """Of a dataclass and of all its variants, which must agree on the type of a key that they share."""
    found: dict[str, Any] = {}
    for variant in (kind, *_variants(kind).values()):
        hints = get_type_hints(variant)
        found |= {field.name: hints[field.name] for field in dataclasses.fields(variant)}
    return found


def _parse_fields(kind: Any, given: Mapping[str, object], prefix: str) -> object:
    hints = get_type_hints(kind, include_extras=True)
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for name in given:
        if name not in fields:
            raise unknown_name("key", f"{prefix}{name}", (prefix + valid for valid in fields))
    for name, field in fields.items():
        if name not in given and field.default is field.default_factory is dataclasses.MISSING:
            raise UserError(f"{prefix}{name} is required.")
    return kind(**{name: _parse(hints[name], item, prefix + name) for name, item in given.items()})


def _parse_scalar(kind: type, value: object, key: str) -> object:
    if kind in (bool, str):
        if isinstance(value, kind):
            return value
        wanted = "true or false" if kind is bool else "text (in a file, put it in quotes)"
        raise UserError(f"{key} must be {wanted}, not {value!r}.")
    number = math.nan
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            number = float(value)  # also reads "1e5" and "100_000", which YAML may leave as text
    if math.isnan(number) or (kind is int and not number.is_integer()):
        raise UserError(f"{key} must be a {'whole ' if kind is int else ''}number, not {value!r}.")
    return kind(number)


def type_at(kind: Any, keys: Sequence[str]) -> Any:
    """The bare type found by following `keys` into `kind`, or None if there is no such key."""
    while get_origin(kind) in (Annotated, Union, types.UnionType):
        kind = get_args(kind)[0]
    if get_origin(kind) is Literal:
        kind = str
    if not keys or kind is Any:
        return kind
    if get_origin(kind) is dict:
        return type_at(get_args(kind)[1], keys[1:])
    hints = _field_types(kind) if dataclasses.is_dataclass(kind) else {}
    return type_at(hints[keys[0]], keys[1:]) if keys[0] in hints else None


def dotted_keys(kind: Any) -> Iterator[str]:
    """Every setting in a dataclass and those within it, as typed on the command line."""
    for name in _field_types(kind):
        if dataclasses.is_dataclass(inner := type_at(kind, [name])):
            yield from (f"{name}.{key}" for key in dotted_keys(inner))
        else:
            yield name
