from pathlib import Path


class UsageError(Exception):
    """The command cannot do what was asked. The message says why."""


def check_outputs(*paths: Path | None) -> None:
    """Before the minutes that a measurement takes."""
    for path in filter(None, paths):
        if path.is_dir() or not path.parent.is_dir():
            raise UsageError(
                f"cannot write {path}: " + ("it is a folder" if path.is_dir() else "its folder does not exist")
            )
