from argparse import Namespace
from pathlib import Path

from tritone_backend.settings import MAX_WAIT_S


class UsageError(Exception):
    """The command cannot do what was asked. The message says why."""


def check_outputs(*paths: Path | None) -> None:
    """Before the minutes that a measurement takes."""
    for path in filter(None, paths):
        if path.is_dir() or not path.parent.is_dir():
            raise UsageError(
                f"cannot write {path}: "
                + ("it is a folder" if path.is_dir() else "its folder does not exist")
            )


def check_seconds(args: Namespace, name: str) -> float:
    if not 0 <= (seconds := getattr(args, name)) <= MAX_WAIT_S:
        raise UsageError(
            f"--{name.replace('_', '-')} must be from 0 to {MAX_WAIT_S:,} s, not {seconds:g}"
        )
    return seconds
