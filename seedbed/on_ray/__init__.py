"""Runs actors and replay shards on Ray."""

from importlib.util import find_spec

from seedbed_protos.settings import SettingError


def require_ray() -> None:
    """Call this before importing a module of this package that needs Ray."""
    spec = find_spec("ray")
    if spec is None or spec.origin is None:  # a plain folder named ray has no origin
        raise SettingError("--ray needs Ray. In Seedbed's checkout, run: pip install '.[ray]'")
