"""The run folder: its lock, its settings and how it was launched."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from seedbed_learner.storage.files import (
    FORMAT_VERSION,
    despite_moves,
    replace_text,
    require_known_format,
)
from seedbed_learner.storage.folder_lock import FolderLock
from seedbed_protos.settings import SettingError

CONFIG = "config.toml"
_LAUNCH = "launch.json"
_EVALUATION = "evaluation.json"
_SUMMARY = "summary.json"
_OUR_FILES = (
    CONFIG,
    _LAUNCH,
    "progress.jsonl",
    "episodes.csv",
    _SUMMARY,
    _EVALUATION,
    "checkpoints",
    "replay",
)


@dataclass(frozen=True)
class Launch:
    """What `resume` needs beyond config.toml, which is meant to be shared and holds no address."""

    command: str  # "train" or "learner"
    flags: dict[str, Any]
    restarts: int
    started_from: str | None = None  # the fingerprint of the policy that gave the first weights
    # For `report`: the keys of the settings `given`, a named `preset`, and the `env_fingerprint`.
    origin: dict[str, Any] = field(default_factory=dict)


def holds_run(path: Path) -> bool:
    return (path / _LAUNCH).is_file() and (path / CONFIG).is_file()


def require_run(path: Path) -> None:
    if not holds_run(path):
        missing = " and ".join(name for name in (CONFIG, _LAUNCH) if not (path / name).is_file())
        problem = f"it has no {missing}" if path.is_dir() else "there is no such folder"
        raise SettingError(f"{path} is not a run: {problem}.")


def read_launch(path: Path) -> Launch:
    stored = _read_object(path / _LAUNCH, "command flags restarts", "restore it from a copy")
    require_known_format(stored.pop("format_version", None), path / _LAUNCH)
    return Launch(**stored)


def read_summary(path: Path) -> dict[str, Any] | None:
    file = path / _SUMMARY
    return _read_object(file, "stop_reason", "remove it") if file.exists() else None


def write_final_evaluation(path: Path, result: dict[str, Any]) -> None:
    stamp = {"format_version": FORMAT_VERSION, "restarts": read_launch(path).restarts}
    replace_text(path / _EVALUATION, json.dumps(stamp | result) + "\n")


def read_final_evaluation(path: Path) -> dict[str, Any] | None:
    """None if there is none, or if the run has gone on since."""
    try:
        stored = _read_object(path / _EVALUATION, "restarts", "remove it")
    except FileNotFoundError:
        return None
    require_known_format(stored.get("format_version"), path / _EVALUATION)
    return stored if holds_run(path) and stored["restarts"] == read_launch(path).restarts else None


class RunFolder:
    """Locked while open. Nothing is written before `begin`, so a false start leaves no trace.

    Its `path` follows the folder, if that is renamed or moved.
    """

    def __init__(self, path: Path, resume: bool) -> None:
        # Imported here, so that `report` reads run folders without torch's half a gigabyte.
        from seedbed_learner.storage.checkpoints import Checkpoints

        self._path = path
        self.checkpoints = Checkpoints(self)
        self._made = [folder for folder in (path, *path.parents) if not folder.exists()]
        self._lock = self._take(resume)

    @property
    def path(self) -> Path:
        self._path = self._lock.find_folder() or self._path
        return self._path

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    @property
    def is_gone(self) -> bool:
        return self._lock.find_folder() is None

    def make_anew(self) -> None:
        """For one that is gone. It refuses a path that another run has taken since."""
        gone, self._lock = self._lock, self._take(resume=False)
        gone.close()

    def begin(self, settings: dict[str, Any], launch: Launch) -> None:
        version = {"format_version": FORMAT_VERSION}
        self._write(_LAUNCH, json.dumps(version | asdict(launch), indent=1) + "\n")
        self._write(CONFIG, tomli_w.dumps(version | _storable(settings)))
        (self.path / _SUMMARY).unlink(missing_ok=True)

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._write(_SUMMARY, json.dumps(summary, indent=1) + "\n")

    def close(self) -> None:
        self._lock.remove_file()
        with suppress(OSError):  # only an empty folder goes
            for folder in self._made:
                folder.rmdir()
        self._lock.close()

    def _write(self, name: str, text: str) -> None:
        despite_moves(self, lambda: replace_text(self.path / name, text))

    def _take(self, resume: bool) -> FolderLock:
        path = self._path
        try:
            path.mkdir(parents=True, exist_ok=True)
            lock = FolderLock(path)
        except BlockingIOError:
            raise SettingError(
                f"{path} is in use by another learner. Stop that one, or choose another --out."
            ) from None
        except OSError as error:
            raise SettingError(f"Cannot use {path} as --out: {error.strerror}.") from error
        try:
            _require_usable(path, resume)
        except SettingError:
            lock.close()
            raise
        return lock


def _require_usable(path: Path, resume: bool) -> None:
    if holds_run(path):
        if not resume:
            raise SettingError(
                f"{path} already holds a run. Add --resume to go on with it, "
                "or choose another --out."
            )
    # A launch file alone is ours: `begin` was interrupted.
    elif taken := [name for name in _OUR_FILES if name != _LAUNCH and (path / name).exists()]:
        raise SettingError(
            f"{path} is not a run but has a {taken[0]}, which a run would overwrite. "
            "Choose another --out."
        )


def _read_object(file: Path, keys: str, mend: str) -> dict[str, Any]:
    try:
        stored = json.loads(file.read_bytes())
    except ValueError as error:
        raise SettingError(f"{file} is not valid JSON ({error}); {mend}.") from error
    if not isinstance(stored, dict):
        raise SettingError(f"{file} is not valid: it holds no JSON object; {mend}.")
    # A later format may have other keys, and gets a message of its own.
    is_ours = stored.get("format_version", FORMAT_VERSION) == FORMAT_VERSION
    if is_ours and (missing := [key for key in keys.split() if key not in stored]):
        raise SettingError(f"{file} is not valid: it has no {missing[0]}; {mend}.")
    return stored


def _storable(settings: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null, so environment arguments that hold one are stored as JSON text."""
    for name in ("env", "eval"):
        table = settings.get(name, {})
        try:
            tomli_w.dumps(table)
        except TypeError:
            settings = settings | {name: table | {"kwargs": json.dumps(table["kwargs"])}}
    return settings
