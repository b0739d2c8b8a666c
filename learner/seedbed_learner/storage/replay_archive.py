"""The replay on disk. An unroll is written once, so a save costs only what is new.

    replay/manifest.json         the layout, and each piece's file and checksum, oldest first
    replay/unrolls-*.safetensors a piece: some unrolls of one shard
    replay/masses-*.safetensors  the scaled priorities of every piece, zero for evicted unrolls,
                                 and its unrolls' versions, which release 0.1.0 does not write

The manifest is replaced last and at once, so an interrupted save leaves the one before it whole.
"""

import hashlib
import json
import logging
import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from seedbed_learner.buffers.shards import PRIORITIES, SavableShard, ShardLostError
from seedbed_learner.data import column_codec
from seedbed_learner.data.hindsight import fitted
from seedbed_learner.data.unrolls import (
    GOAL,
    GOAL_REWARD,
    OBSERVATION,
    VERSION,
    Columns,
    Layout,
    count,
    select,
)
from seedbed_learner.storage.files import (
    FORMAT_VERSION,
    Location,
    despite_moves,
    replace_text,
    require_known_format,
    write_durably,
)
from seedbed_protos.settings import SettingError

logger = logging.getLogger("seedbed")

# Bounds both the extra memory and the time for which a shard is locked.
_PIECE_BYTES = 8 << 20
_FIRST_PIECE_UNROLLS = 4
_OUTLIER_FACTOR = 1e6


@dataclass
class _Piece:
    entry: dict[str, str]  # in the manifest
    serials: np.ndarray
    versions: np.ndarray


class ReplayArchive:
    """One thread at a time may use it."""

    def __init__(self, run: Location, layout: Layout, exponent: float) -> None:
        self._run = run
        self._layout, self._exponent = layout, exponent
        self._pieces: dict[SavableShard, list[_Piece]] = {}  # those that this process wrote
        self._missing: set[SavableShard] = set()  # at the last save
        self._losses_at_save: Counter[SavableShard] = Counter()
        self._losses_at_commit: Counter[SavableShard] = Counter()
        self._unrolls_per_piece = _FIRST_PIECE_UNROLLS
        self._manifest = self._read_manifest(self._path)

    @property
    def has_contents(self) -> bool:
        return bool(self._manifest and self._manifest["pieces"])

    def load(self, updates: int = 0) -> Iterator[Columns]:
        """The unrolls with their PRIORITIES, a piece at a time and oldest first.

        A VERSION that is missing, or later than the resumed run's `updates`, becomes `updates`.
        """
        assert self._manifest is not None
        masses, saved_exponent = self._read(self._manifest["masses"]), self._manifest["exponent"]
        for entry in self._manifest["pieces"] if masses else ():
            if unrolls := self._read(entry):
                own = masses[entry["file"]]
                if saved_exponent != self._exponent:
                    own = np.where(own > 0, own ** (self._exponent / (saved_exponent or 1)), 0.0)
                versions = masses.get(f"{entry['file']}/{VERSION}", np.full(len(own), np.inf))
                unrolls[VERSION] = np.minimum(versions, updates)
                unrolls = fitted(self._layout, unrolls) | {PRIORITIES: own}
                yield select(unrolls, own.max(axis=1) > 0)

    def save(
        self, shards: Sequence[SavableShard], is_ending: Callable[[], bool] = lambda: False
    ) -> None:
        """Keeps the old archive if a shard was lost since the last save, even one that is back.

        Shards often stop with the learner, as at a reboot, and the archive is then the only copy.
        A loss is accepted by the second periodic save after it, and never while `is_ending`.
        """
        despite_moves(self._run, lambda: self._save(shards, is_ending))

    def drop_outliers(self) -> int:
        """Gives no priority to unrolls with a reward or an observation far beyond the others'.

        One that was saved before it was first sampled would make every resumed run diverge too.
        Returns their number.
        """
        manifest = self._manifest
        if not (manifest and (masses := self._read(manifest["masses"]))):
            return 0
        sizes = {
            entry["file"]: _magnitudes(unrolls) * (masses[entry["file"]].max(axis=1) > 0)
            for entry in manifest["pieces"]
            if (unrolls := self._read(entry))
        }
        every = np.concatenate([np.zeros(0), *sizes.values()])
        limit = _OUTLIER_FACTOR * max(1.0, np.median(every)) if len(every) else 0
        if not (number := np.count_nonzero(every > limit)):
            return 0
        for file, own in sizes.items():
            masses[file] = masses[file] * (own <= limit)[:, None]
        self._replace_manifest(manifest | {"masses": self._write("masses", masses)})
        self._remove_unlisted()
        return int(number)

    @property
    def _path(self) -> Path:
        return Path(self._run, "replay")

    def _save(self, shards: Sequence[SavableShard], is_ending: Callable[[], bool]) -> None:
        self._path.mkdir(exist_ok=True)
        present = {path.name for path in self._path.iterdir()}
        if not present >= {each.entry["file"] for own in self._pieces.values() for each in own}:
            self._manifest, self._pieces = None, {}  # someone has deleted them
        try:
            masses: Columns = {}
            pieces, missing = {}, set()
            for shard in shards:
                try:
                    pieces[shard] = self._save_shard(shard, masses)
                except ShardLostError:
                    missing.add(shard)
            # Read last, as a shard may go and come back in the middle of a save.
            losses = Counter({shard: shard.losses for shard in shards})
            if is_ending():
                emptied = (losses - self._losses_at_commit).keys() - missing
                is_new_loss = bool(emptied) or not missing <= self._missing
            else:
                gone = missing | (losses - self._losses_at_save).keys()
                is_new_loss = not gone <= self._missing
                self._missing, self._losses_at_save = gone, losses
            if not (self._manifest and (is_new_loss or (missing and not pieces))):
                self._commit(pieces, masses)
                self._losses_at_commit = losses
        finally:
            self._remove_unlisted()

    def _commit(self, pieces: dict[SavableShard, list[_Piece]], masses: Columns) -> None:
        by_age = [
            ((index + 0.5) / len(own), piece.entry)
            for own in pieces.values()
            for index, piece in enumerate(own)
        ]
        manifest = {
            "format_version": FORMAT_VERSION,
            "layout": self._layout.to_json(),
            "exponent": self._exponent,
            "pieces": [entry for _, entry in sorted(by_age, key=lambda pair: pair[0])],
            "masses": self._write("masses", masses),
        }
        self._replace_manifest(manifest)
        self._pieces = pieces

    def _replace_manifest(self, manifest: dict[str, Any]) -> None:
        replace_text(self._path / "manifest.json", json.dumps(manifest))
        self._manifest = manifest

    def _remove_unlisted(self) -> None:
        folder = self._path
        manifest = self._read_manifest(folder)  # whichever a failed save has left on the disk
        listed = (
            {entry["file"] for entry in [*manifest["pieces"], manifest["masses"]]}
            if manifest
            else set()
        )
        for kind in ("unrolls", "masses"):
            for path in folder.glob(f"{kind}-*.safetensors"):
                if path.name not in listed:
                    path.unlink()

    def _save_shard(self, shard: SavableShard, masses: Columns) -> list[_Piece]:
        earlier = self._pieces.get(shard, [])
        catalogue = shard.catalogue()
        if not count(catalogue):
            return []
        oldest, newest = catalogue["serial"][[0, -1]]  # those between them are all there
        pieces = [piece for piece in earlier if oldest <= piece.serials[-1] <= newest]
        start = pieces[-1].serials[-1] + 1 - oldest if pieces else 0
        while start < count(catalogue):
            part = slice(start, start := start + self._unrolls_per_piece)
            unrolls = shard.export({key: catalogue[key][part] for key in ("slot", "serial")})
            if unrolls and count(unrolls):
                serials, versions = unrolls.pop("serial"), unrolls.pop(VERSION)
                pieces.append(_Piece(self._write("unrolls", unrolls), serials, versions))
                size = (self._path / pieces[-1].entry["file"]).stat().st_size
                self._unrolls_per_piece = max(1, _PIECE_BYTES * len(serials) // size)
        for piece in pieces:
            index = piece.serials - oldest
            masses[piece.entry["file"]] = (
                catalogue[PRIORITIES][index.clip(0)] * (index >= 0)[:, None]
            )
            masses[f"{piece.entry['file']}/{VERSION}"] = piece.versions
        return pieces

    def _write(self, kind: str, columns: Columns) -> dict[str, str]:
        data, path = (
            column_codec.to_bytes(columns),
            self._path / f"{kind}-{secrets.token_hex(8)}.safetensors",
        )
        try:
            write_durably(path, data)
        except OSError as error:
            raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from error
        return {"file": path.name, "sha256": hashlib.sha256(data).hexdigest()}

    def _read(self, entry: dict[str, str]) -> Columns:
        path = self._path / Path(entry["file"]).name
        data = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(data).hexdigest() != entry["sha256"]:
            logger.warning(f"{path} is damaged or missing; the replay goes on without its steps.")
            return {}
        return column_codec.from_bytes(data)

    def _read_manifest(self, folder: Path) -> dict[str, Any] | None:
        path = folder / "manifest.json"
        try:
            manifest = json.loads(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            logger.warning(f"{path} is damaged; the replay starts empty.")
            return None
        require_known_format(manifest.get("format_version"), path)
        saved = replace(Layout.from_json(manifest["layout"]), goals=self._layout.goals)
        if saved != self._layout:
            changes = [
                f"{name} {value}, not {getattr(self._layout, name)}"
                for name, value in vars(saved).items()
                if value != getattr(self._layout, name)
            ]
            raise SettingError(
                f"The unrolls in {self._path} have {'; '.join(changes)}. Resume with the old "
                "--agent.unroll-length, --agent.n-step and --agent.burn-in, or delete that folder "
                "to start with an empty replay."
            )
        return manifest


def _magnitudes(unrolls: Columns) -> np.ndarray:
    """float64 [N]: each unroll's largest reward or observed number, where NaN is infinite."""
    largest = np.zeros(count(unrolls))
    for name, column in unrolls.items():
        is_judged = name in ("reward", GOAL, GOAL_REWARD) or name.startswith(OBSERVATION)
        if is_judged and column.dtype.kind in "fiu":
            own = np.abs(column).max(axis=tuple(range(1, column.ndim)), initial=0)
            largest = np.maximum(largest, own)
    return np.nan_to_num(largest, nan=np.finfo(float).max)
