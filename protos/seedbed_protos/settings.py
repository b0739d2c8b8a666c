"""How a setting is declared, and the error for a wrong one."""

import dataclasses
import difflib
from collections.abc import Iterable
from typing import Any


class SettingError(ValueError):
    """A wrong setting or name. The command line prints the message alone and exits with 2."""


def setting(
    default: Any,
    doc: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
) -> Any:
    """A dataclass field with the text that `--help` shows and the bounds of its value."""
    metadata = {"doc": doc, "at_least": at_least, "above": above, "at_most": at_most}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def nearest(name: str, valid: Iterable[str]) -> str:
    """The valid name that is most like `name`, ignoring case."""
    by_lower = {candidate.lower(): candidate for candidate in valid}
    return by_lower[difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0)[0]]
