"""The error for a user's mistake, and the checks of flags that several commands make."""

from pathlib import Path

from tritone_backend.settings import MAX_WAIT_S


class UsageError(Exception):
    """The command cannot do what was asked. The message says why."""


def check_outputs(*paths: Path | None) -> None:
    """Refuses a file that could not be written, before the minutes that it takes to fill one."""
    for path in paths:
        if path is None:
            continue
        if path.is_dir():
            raise UsageError(f"cannot write {path}: it is a folder")
        if not path.parent.is_dir():
            raise UsageError(f"cannot write {path}: its folder does not exist")


def check_seconds(flag: str, seconds: float) -> None:
    if not 0 <= seconds <= MAX_WAIT_S:
        raise UsageError(f"{flag} must be from 0 to {MAX_WAIT_S:,} s, not {seconds:g}")
