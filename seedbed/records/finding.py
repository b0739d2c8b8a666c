"""Finds the runs under a folder, through symbolic links too."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from seedbed_learner.storage.run_folder import holds_run
from seedbed_protos.settings import SettingError

# Is told of each path that may have been meant as a run, and why it was not taken.
OnSkip = Callable[[Path, str], object]


def find_runs(paths: Iterable[Path], on_skip: OnSkip = lambda *_: None) -> list[Path]:
    """Each path is a run, or a folder with runs at any depth. A run is listed once."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not (runs := list(runs_in(path, on_skip))):
            problem = "it holds none" if os.path.isdir(path) else "there is no such folder"
            raise SettingError(f"{path} is not a run or a folder of runs: {problem}.")
        for run in runs:
            found.setdefault(run.resolve(), run)
    return list(found.values())


def runs_in(path: Path, on_skip: OnSkip = lambda *_: None) -> Iterator[Path]:
    """Links are followed last, so that a run with several paths is given by its real one."""
    top = Path(os.path.realpath(path))
    seen, waiting = set(top.parents), deque([path])  # a link upwards would lead to other runs
    while waiting:
        folder = waiting.popleft()
        if (real := Path(os.path.realpath(folder))) in seen:
            continue
        seen.add(real)
        try:
            is_run = holds_run(folder)
            entries = [] if is_run else sorted(os.scandir(folder), key=lambda entry: entry.name)
        except NotADirectoryError:  # a link to a file
            continue
        except OSError as error:
            on_skip(folder, "a broken link" if os.path.islink(folder) else str(error.strerror))
            continue
        if is_run:
            yield folder
        elif any(entry.name == "progress.jsonl" for entry in entries):
            on_skip(folder, "it lacks config.toml or launch.json")
        waiting.extendleft(
            Path(entry) for entry in entries[::-1] if entry.is_dir(follow_symlinks=False)
        )
        waiting.extend(Path(entry) for entry in entries if entry.is_symlink())
