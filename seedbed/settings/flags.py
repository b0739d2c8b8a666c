"""Reads a command's flags into a layer, and prints their help.

Which flags exist depends on the agent, which is itself on the command line. So the words are only
sorted here, and are checked later, in the same way as a config file's.
"""

import dataclasses
import re
import textwrap
from typing import Any, TypeVar

from seedbed.settings.layers import TABLES, Layer
from seedbed.settings.values import build, describe, field_types, flag
from seedbed_protos.settings import SettingError, nearest

_Flags = TypeVar("_Flags")
# A name may follow these.
_SWITCHES = ("resume", "allow_unauthenticated", "json", "deterministic", "on_ray", "greedy")
_REPEATABLE = ("allow_module",)


class HelpShown(Exception):
    """The command has nothing more to do."""


def read_flags(words: list[str], usage: str, config: type[_Flags]) -> tuple[list[str], _Flags]:
    """For a command whose flags are all in one dataclass."""
    names, given = parse_or_help(words, usage, table_help("", config, {}))
    return names, build_only(config, given)


def parse_or_help(words: list[str], usage: str, shown: str) -> tuple[list[str], Layer]:
    if "--help" in words or "-h" in words:
        print(usage, shown, sep="\n\n")
        raise HelpShown
    return parse_flags(words)


def one_name(names: list[str], usage: str) -> str:
    if len(names) != 1:
        raise SettingError(f"Name one run folder; {usage}")
    return names[0]


def parse_flags(words: list[str]) -> tuple[list[str], Layer]:
    """The words that are not flags, and the flags. `--a.b` alone is true, and `--a.no-b` false."""
    names: list[str] = []
    layer: Layer = {}
    words = words[::-1]
    while words:
        word = words.pop()
        if not word.startswith("--"):
            names.append(word)
            continue
        path, equals, text = word[2:].partition("=")
        table, _, key = path.replace("-", "_").rpartition(".")
        if (table and table not in TABLES) or (not table and key in TABLES):
            table = nearest(table or key, TABLES)
            raise SettingError(
                f"There is no setting --{path}. Did you mean one of --{table}.*? See --help."
            )
        value: Any = (
            text if equals else _take_value(words, is_switch=key.removeprefix("no_") in _SWITCHES)
        )
        if value is True and key.startswith("no_"):
            key, value = key.removeprefix("no_"), False
        settings = layer.setdefault(table, {}) if table else layer
        settings[key] = (
            f"{settings[key]},{value}" if key in _REPEATABLE and key in settings else value
        )
    return names, layer


def _take_value(words: list[str], is_switch: bool) -> Any:
    if (
        not words
        or words[-1].startswith("--")
        or (is_switch and words[-1].lower() not in ("true", "false"))
    ):
        return True
    value = words.pop()
    while words and re.fullmatch(r"([^-]\S*:)?\d+", words[-1]):  # 64 64, or HOST:1 HOST:2
        value += " " + words.pop()
    return value


def build_only(config: type[_Flags], flags: Layer, table: str = "") -> _Flags:
    """Refuses any flag that is not a field of the dataclass."""
    valid = [flag(table, name) for name in field_types(config)]
    for key, value in flags.items():
        name = flag(key, next(iter(value))) if isinstance(value, dict) else flag(table, key)
        if name not in valid:
            raise SettingError(
                f"There is no flag {name} here. Did you mean {nearest(name, valid)}?"
            )
    return build(config, flags, table)


def table_help(table: str, config: type, values: dict[str, Any]) -> str:
    lines, kinds = [], field_types(config)
    for field in dataclasses.fields(config):
        default = values.get(field.name, field.default)
        lines.append(
            f"  {flag(table, field.name)}  <{describe(kinds[field.name])}>{_default(default)}"
        )
        lines += textwrap.wrap(
            field.metadata.get("doc", ""), 100, initial_indent=" " * 6, subsequent_indent=" " * 6
        )
    return "\n".join(lines)


def _default(value: Any) -> str:
    if value in (None, dataclasses.MISSING, "", ()):
        return ""
    if isinstance(value, tuple | list):
        return f"  [{','.join(map(str, value))}]"
    return f"  [{str(value).lower() if isinstance(value, bool) else value}]"
