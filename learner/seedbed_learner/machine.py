"""What this machine allows, container limits included."""

import ctypes
import math
import os
import re
from pathlib import Path

import torch

from seedbed_protos.settings import SettingError

_CGROUP = Path("/sys/fs/cgroup")
_MAX_THREADS = 16
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    version_1 = _numbers(_CGROUP / "cpu/cpu.cfs_quota_us") + _numbers(
        _CGROUP / "cpu/cpu.cfs_period_us"
    )
    quotas = [version_1, *(_numbers(group / "cpu.max") for group in _own_cgroups())]
    return min([count or 1, *(math.ceil(pair[0] / pair[1]) for pair in quotas if len(pair) == 2)])


def memory_bytes() -> int:
    """The most memory that this process could ever get."""
    files = [_CGROUP / "memory/memory.limit_in_bytes"]
    files += [group / "memory.max" for group in _own_cgroups()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(limit for file in files for limit in _numbers(file))])


def choose_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", name):
        raise SettingError(f"--device takes auto, cpu, cuda or cuda:K, not {name!r}.")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SettingError(
            f"--device {name} is not here: torch sees {torch.cuda.device_count()} CUDA devices. "
            "Use --device auto."
        )
    return device


def use_threads(share: float) -> None:
    """Give the calling thread's torch operations this share of the cores."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    available = int(wanted) if wanted.isdecimal() else min(cores(), _MAX_THREADS)
    if os.environ.get("OMP_WAIT_POLICY", "").lower() != "passive":
        available //= 2  # spinning threads need cores to themselves
    torch.get_num_threads()  # a thread's first call applies the last count set by any thread
    torch.set_num_threads(max(1, int(available * share)))


def keep_freed_memory() -> None:
    """Stop glibc from returning each update's activations to the kernel, to fault them in anew."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        # A thread's heaps are 64 MiB each, and only padding of that size keeps an empty one mapped.
        mallopt(_M_TOP_PAD, 64 << 20)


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
