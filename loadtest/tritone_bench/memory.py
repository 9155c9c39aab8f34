"""How much memory processes hold, as Linux counts it."""

import re
from contextlib import suppress
from pathlib import Path

import psutil


def resident_bytes(pid: int) -> int:
    """What a process and its descendants hold now."""
    return sum(process.memory_info().rss for process in _with_descendants(pid))


def proportional_bytes(pid: int) -> int:
    """Like `resident_bytes`, but a page that several processes share is divided among them."""
    return sum(process.memory_full_info().pss for process in _with_descendants(pid))


def peak_bytes(pid: int) -> int:
    """The sum of the most that a process and each of its descendants has held.

    A process that has just ended counts as 0.
    """
    total = 0
    with suppress(psutil.Error, OSError):
        for process in _with_descendants(pid):
            total += own_peak_bytes(process.pid)
    return total


def own_resident_bytes(pid: int) -> int:
    """What one process holds now."""
    return psutil.Process(pid).memory_info().rss


def own_peak_bytes(pid: int) -> int:
    """The most that one process has held. psutil does not give this figure on Linux."""
    status = Path(f"/proc/{pid}/status").read_text()
    kibibytes = re.search(r"VmHWM:\s*(\d+)", status)
    return 1024 * int(kibibytes[1]) if kibibytes else 0


def _with_descendants(pid: int) -> list[psutil.Process]:
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]
