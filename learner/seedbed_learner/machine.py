"""What this machine allows, container limits included."""

import math
import os
import re
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_core_limits: list[int] = []


def keep_to_cores(count: int) -> None:
    """For a process that shares the machine with other runs."""
    _core_limits.append(count)


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    version_1 = _numbers(_CGROUP / "cpu/cpu.cfs_quota_us") + _numbers(
        _CGROUP / "cpu/cpu.cfs_period_us"
    )
    quotas = [version_1, *(_numbers(group / "cpu.max") for group in _own_cgroups())]
    limits = [math.ceil(pair[0] / pair[1]) for pair in quotas if len(pair) == 2]
    return min([count or 1, *limits, *_core_limits])


def memory_bytes() -> int:
    """The most memory that this process could ever get."""
    files = [_CGROUP / "memory/memory.limit_in_bytes"]
    files += [group / "memory.max" for group in _own_cgroups()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(limit for file in files for limit in _numbers(file))])


def replay_bytes(wanted: int | None, replays: int = 1) -> int:
    """What each replay may take. By default they leave a fifth to torch, actors and all else."""
    share = memory_bytes() // replays
    return min(wanted or share * 4 // 5, share)


def _own_cgroups() -> list[Path]:
    """This process's version 2 group and those above it; a limit on any of them binds."""
    own = re.search(r"^0::/(.*)$", _text(Path("/proc/self/cgroup")), re.MULTILINE)
    path = Path(own[1] if own else "")
    return [_CGROUP / part for part in (path, *path.parents)]


def _numbers(path: Path) -> list[int]:
    """The file's numbers; "max" and -1, which mean no limit, are not among them."""
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
