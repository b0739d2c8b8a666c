"""Presets change, so one that is named again means for a stored run what it meant at first."""

import functools
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from seedbed.settings.layers import LIMITS, Layer, dotted, merged
from seedbed.settings.presets import load_preset


@functools.cache
def released_presets() -> dict[str, dict[str, dict[str, Any]]]:
    """By agent: every setting under `vector` in release 91e7dc0, and how each other one differs."""
    return json.loads(Path(__file__).with_name("released_presets.json").read_bytes())


def preset_as_released(agent: str, name: str) -> Layer:
    """The settings that today's preset names, with the release's values if it had that preset."""
    today, presets = load_preset(agent, name), released_presets().get(agent, {})
    if name not in presets:
        return today
    then = presets["vector"] | presets[name]
    named = dotted(today).keys() & then.keys()
    return merged(_nested({key: then[key] for key in named}), then["budget"])


def preset_over_run(agent: str, name: str, origin: dict[str, Any]) -> Layer:
    """A run holds the preset that it began with, so that can only undo what the user gave."""
    if not origin:  # the release wrote none
        return preset_as_released(agent, name)
    preset = load_preset(agent, name)
    return _only(preset, origin.get("given", ())) if origin.get("preset") == name else preset


def _only(layer: Layer, keys: Collection[str]) -> Layer:
    kept = {*keys, *LIMITS} if set(keys) & set(LIMITS) else keys
    return _nested({key: value for key, value in dotted(layer).items() if key in kept})


def _nested(flat: dict[str, Any]) -> Layer:
    layer: Layer = {}
    for key, value in flat.items():
        table, _, name = key.rpartition(".")
        (layer.setdefault(table, {}) if table else layer)[name] = value
    return layer
