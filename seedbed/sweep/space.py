"""The file of --space: a list or a range for each setting, and the points that they span."""

import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, get_origin

from seedbed.settings.launch_config import LaunchConfig, ReplayLaunchConfig
from seedbed.settings.layers import CIRCUMSTANCES, TABLES, Layer, parse_toml
from seedbed.settings.resolve import require_known, tables_of
from seedbed.settings.values import convert, describe, field_types, flag, without_none
from seedbed_protos.settings import SettingError, did_you_mean

# A value for each dotted key, such as `agent.discount` or `env.kwargs.gravity`.
Point = dict[str, Any]

_KWARGS = "env.kwargs"
_FORMS = "a list, such as [1, 2], or a range, such as { min = 1e-4, max = 1e-2, log = true }"
_REDRAW_CHANCE = 0.25
_STEP = 0.1  # of a range's width, on its own scale
_FIXED = {
    *CIRCUMSTANCES,
    *field_types(LaunchConfig),
    *(f"replay.{key}" for key in field_types(ReplayLaunchConfig)),
    *("seed", "deterministic", "agent.name", "env.id"),
    *("env.max_episode_steps", "env.sticky_actions", "env.noop_max"),  # which change the score
}


@dataclass(frozen=True)
class Choice:
    values: list[Any]

    def __contains__(self, value: object) -> bool:
        return value in self.values

    def sample(self, random: Random) -> Any:
        return random.choice(self.values)

    def near(self, value: Any, random: Random) -> Any:
        index = self.values.index(value) + random.choice((-1, 1))
        return self.values[min(max(index, 0), len(self.values) - 1)]


@dataclass(frozen=True)
class Range:
    """Both ends belong to it. It holds whole numbers if they are ints."""

    min: float
    max: float
    log: bool

    @property
    def values(self) -> list[float]:
        """Those that stand for all in checks."""
        return [self.min, self.max]

    @property
    def is_whole(self) -> bool:
        return isinstance(self.min, int)

    def __contains__(self, value: Any) -> bool:
        return type(value) is type(self.min) and self.min <= value <= self.max

    def sample(self, random: Random) -> float:
        margin = 0.5 * self.is_whole  # or rounding would give the ends half a share
        ends = self._scaled(self.min - margin), self._scaled(self.max + margin)
        return self._value_at(random.uniform(*ends))

    def near(self, value: float, random: Random) -> float:
        sign, width = random.choice((-1, 1)), self._scaled(self.max) - self._scaled(self.min)
        moved = self._value_at(self._scaled(value) + sign * _STEP * width)
        return self._clipped(value + sign) if self.is_whole and moved == value else moved

    def _scaled(self, value: float) -> float:
        return math.log(value) if self.log else value

    def _value_at(self, scaled: float) -> float:
        value = math.exp(scaled) if self.log else scaled
        return self._clipped(round(value) if self.is_whole else value)

    def _clipped(self, value: float) -> float:
        return min(max(value, self.min), self.max)


Space = dict[str, Choice | Range]


def read_space(path: Path, agent: str) -> Space:
    """Checks names, types and forms. Whether the values make a run is for `checks`."""
    space: Space = {}
    for key, written in _entries(parse_toml(path)):
        try:
            if key in space:
                raise SettingError("It is given twice, with dashes and with underscores.")
            space[key] = _dimension(key, written, _type_of(key, agent))
        except SettingError as error:
            raise SettingError(f"{path}, at {key}: {error}") from None
    if not space:
        raise SettingError(f"{path} names no setting. Give each {_FORMS}.")
    return dict(sorted(space.items()))


def grid_size(space: Space) -> int:
    return math.prod(len(each.values) for each in space.values())


def grid(space: Space) -> Iterator[Point]:
    """Every combination of the lists' values and the ranges' ends."""
    for values in itertools.product(*(each.values for each in space.values())):
        yield dict(zip(space, values, strict=True))


def sample(space: Space, random: Random) -> Point:
    return {key: each.sample(random) for key, each in space.items()}


def mutated(space: Space, point: Point, random: Random) -> Point:
    """PBT's exploration. Tune's own factors would leave the range, and take a discount past 1."""
    return {
        key: each.sample(random)
        if random.random() < _REDRAW_CHANCE
        else each.near(point[key], random)
        for key, each in space.items()
    }


def as_layer(point: Point) -> Layer:
    layer: Layer = {}
    for key, value in point.items():
        *tables, name = key.split(".", 2)
        table = layer
        for each in tables:
            table = table.setdefault(each, {})
        table[name] = value
    return layer


def shown(value: Any) -> str:
    """A folder's text must not move the cursor, so this is JSON."""
    return f"{value:.4g}" if isinstance(value, float) else json.dumps(value).strip('"')


def described(point: Point) -> str:
    return ", ".join(f"{key} = {shown(value)}" for key, value in point.items())


def _entries(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, written in table.items():
        key = prefix + (name if prefix == f"{_KWARGS}." else name.replace("-", "_"))
        if key in (*TABLES, _KWARGS) and isinstance(written, dict):
            yield from _entries(written, f"{key}.")
        else:
            yield key, written


def _type_of(key: str, agent: str) -> Any:
    """None for an argument of the environment, which may be anything."""
    if key.startswith(f"{_KWARGS}."):
        return None
    table, _, name = key.rpartition(".")
    if table not in ("", *TABLES) or key in (*TABLES, _KWARGS):
        raise SettingError(f"That is no setting. The tables are {', '.join(TABLES)} and {_KWARGS}.")
    if key in _FIXED or table == "eval":
        raise SettingError(f"It must be the same for all trials; give it as {flag(key)}.")
    try:
        require_known(as_layer({key: None}), agent)
    except SettingError as error:
        hint = "" if table else did_you_mean(key, TABLES, "[{}]".format)
        raise SettingError(f"There is no such table.{hint}" if hint else str(error)) from None
    return field_types(tables_of(agent)[table])[name]


def _dimension(key: str, written: Any, kind: Any) -> Choice | Range:
    if isinstance(written, dict):
        return _range(key, written, kind)
    listed = written if isinstance(written, list) else [written]
    if not listed:
        raise SettingError(f"The list is empty. Give {_FORMS}.")
    if get_origin(without_none(kind)) is tuple and not all(
        isinstance(each, list) or each == "none" for each in listed
    ):
        raise SettingError("Each value is itself a list, so write them as [[64, 64], [128, 128]].")
    values = [_plain(each if kind is None else convert(each, kind, flag(key))) for each in listed]
    if len(set(map(json.dumps, values))) < len(values):
        raise SettingError("The list has a value twice.")
    return Choice(values)


def _plain(value: Any) -> Any:
    """As it comes back from the sweep's record."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        raise SettingError(f"JSON cannot hold {value!r}, so neither can a setting.") from None


def _range(key: str, written: dict[str, Any], kind: Any) -> Range:
    if written.keys() - {"log"} != {"min", "max"}:
        raise SettingError(f"It takes {_FORMS}, not a table of {', '.join(written) or 'nothing'}.")
    ends = written["min"], written["max"]
    number = without_none(kind) or (int if set(map(type, ends)) == {int} else float)
    if number not in (int, float):
        raise SettingError(f"It takes {describe(kind)}, so give a list of values, not a range.")
    low, high = (convert(end, number, flag(key)) for end in ends)
    log = convert(written.get("log", False), bool, "log")
    if low >= high:
        raise SettingError(f"min must be below max, and they are {low} and {high}.")
    if log and low <= 0:
        raise SettingError(f"With log = true, min must be above 0, not {low}.")
    return Range(low, high, log)
