"""How many cores a process can keep busy."""

import math
import os
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def cores() -> int:
    """Those that it may run on, or fewer under a quota such as `docker run --cpus` sets.

    More threads than the quota would use it up early in each period, and then all stand still.
    """
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
    else:
        allowed = os.cpu_count() or 1
    return math.ceil(min([allowed, *_quotas()]))


def _quotas() -> list[float]:
    """In cores, of this process's cgroup and of each one above it that has a quota."""
    quotas = []
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue

        # Version 2 names no controller. A container may see its own cgroup as the root.
        own = Path(name.lstrip("/"))
        for cgroup in (own, *own.parents):
            quota = _quota(_CGROUPS / controllers / cgroup)
            if quota:
                quotas.append(quota)
    return quotas


def _quota(folder: Path) -> float | None:
    """For no quota, version 2 writes "max" and version 1 writes -1."""
    values = _read(folder / "cpu.max").split()
    values = values or [_read(folder / f"cpu.cfs_{kind}_us") for kind in ("quota", "period")]
    quota_us, period_us = values
    return int(quota_us) / int(period_us) if quota_us.isdigit() else None


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace").strip()
    except OSError:
        return ""
