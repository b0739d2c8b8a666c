"""Which of a run's settings its user chose. Today's presets cannot tell, since presets change."""

import functools
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from seedbed.settings.layers import LIMITS

Flat = dict[str, Any]


def with_budget(settings: Flat) -> Flat:
    """The limits become one setting, as to give any of them replaces them all."""
    budget = {key: settings[key] for key in LIMITS if settings.get(key) is not None}
    return {key: settings[key] for key in settings if key not in LIMITS} | {"budget": budget}


def changes_of(run: Path, settings: Flat, origin: Flat) -> Flat:
    """Release 91e7dc0 wrote no `origin`, so its runs go by their suite or by its own presets."""
    origin = origin or _origin_in_suite(run) or _origin_by_released_presets(settings)
    given = {"budget" if key in LIMITS else key for key in origin.get("given", ())}
    changes = {key: settings[key] for key in settings if key in (*given, "start_from")}
    changes["preset"] = origin.get("preset")
    return {key: value for key, value in changes.items() if value is not None or key in given}


def _origin_in_suite(run: Path) -> Flat | None:
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        suite = json.loads((run.resolve().parents[1] / "suite.json").read_bytes())
        given = [*suite["settings"], *suite["limits"]]
        return {"given": given, "preset": suite["settings"].get("preset")}
    return None


def _origin_by_released_presets(settings: Flat) -> Flat:
    """The differences from the nearest one. An agent of the user's own has none."""
    stored = _released_presets().get(settings["agent.name"], {})
    presets = (stored["vector"] | own for own in stored.values())
    differing = (
        [key for key, value in preset.items() if settings.get(key, value) != value]
        for preset in presets
    )
    return {"given": min(differing, key=len, default=[])}


@functools.cache
def _released_presets() -> dict[str, dict[str, Flat]]:
    """By agent: every setting under `vector`, and how each other preset differs from that."""
    return json.loads(Path(__file__).with_name("released_presets.json").read_bytes())
