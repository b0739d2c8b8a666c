"""Reads a run's logs, without the work that a crash undid. They may be huge, and still growing."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from seedbed_protos.settings import SettingError

_BLOCK_BYTES = 1 << 20
_DECODER = json.JSONDecoder(parse_int=float)


def parse_line(text: bytes) -> dict[str, Any] | None:
    """A line of progress.jsonl, with every number as a float. None if it is no JSON object."""
    try:
        figures = _DECODER.decode(text.decode(errors="replace").removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return None
    return figures if isinstance(figures, dict) else None


def read_progress(path: Path, keys: Sequence[str]) -> dict[str, np.ndarray]:
    """float64 [lines] by key, NaN where a line has no value. The first key is "steps"."""
    table = np.fromiter(_progress_rows(path, keys), np.dtype((float, len(keys))))
    kept = stands(table[:, 0])
    return {key: column[kept] for key, column in zip(keys, table.T, strict=True)}


class EpisodeBlocks:
    """The episodes that episodes.csv holds now, to be read any number of times."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        names = file.readline().strip().split(b",")
        self._columns = (0, 1, names.index(b"undone")) if b"undone" in names else (0, 1)
        self._start, self._end = file.tell(), file.seek(0, os.SEEK_END)

    def __iter__(self) -> Iterator[np.ndarray]:
        """float64 [episodes, 2]: the run's step, and the return. The newest block comes first."""
        lowest_later = np.inf
        for lines in self._blocks():
            try:
                table = np.loadtxt(lines, delimiter=",", usecols=self._columns, ndmin=2)
            except ValueError as error:
                problem = str(error).partition(" at row")[0]  # which counts from the block's start
                raise SettingError(f"Cannot read {self._file.name}: {problem}.") from error
            table = table[~table[:, 2:].any(axis=1), :2]
            # A resume by an older release has marked nothing.
            yield table[stands(table[:, 0]) & (table[:, 0] <= lowest_later)]
            lowest_later = table[:, 0].min(initial=lowest_later)

    def _blocks(self) -> Iterator[list[str]]:
        """Whole lines only: a live run, or one that crashed, may have written part of the last."""
        end, carried = self._end, None  # the end of the line that the later block began in
        while end > self._start:
            start = self._file.seek(max(self._start, end - _BLOCK_BYTES))
            lines = self._file.read(end - start).decode(errors="replace").split("\n")
            if carried is None:
                lines.pop()
            else:
                lines[-1] += carried
            if lines and start > self._start:
                carried = lines.pop(0)
            if any(lines):
                yield lines
            end = start


def _progress_rows(path: Path, keys: Sequence[str]) -> Iterator[list[float]]:
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, text in enumerate(file, 1):
            if not text.endswith(b"\n") or text.isspace():
                continue
            figures = parse_line(text)
            values = [figures.get(key) for key in keys] if figures else []
            if not values or not all(isinstance(value, float | None) for value in values):
                raise SettingError(
                    f"Line {number} of {path} is not JSON with a run's figures; remove it."
                )
            yield [np.nan if value is None else value for value in values]


def stands(steps: np.ndarray) -> np.ndarray:
    """False for rows that a resume rolled back: those with a later row at a lower step."""
    return steps <= np.minimum.accumulate(steps[::-1])[::-1]
