"""Tells a user how to install one of the project's extras."""

import importlib.metadata
import json
import shlex
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

_IN_A_CLONE = 'pip install ".[{extra}]" in a clone of Tritone\'s repository'


def install_hint(extra: str) -> str:
    """The command that adds this extra to the running Python.

    Tritone is not on PyPI, so the command names the checkout or the wheel that it came from.
    """
    try:
        # pip writes this record for a package that it did not get from an index (PEP 610).
        record = importlib.metadata.distribution("tritone").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        record = None
    if record is None:
        return _IN_A_CLONE.format(extra=extra)

    origin = json.loads(record)
    url = urlsplit(origin["url"])
    source = Path(unquote(url.path))
    if url.scheme != "file" or not source.exists():
        return _IN_A_CLONE.format(extra=extra)

    command = [sys.executable, "-m", "pip", "install"]
    if origin.get("dir_info", {}).get("editable"):
        command.append("--editable")
    command.append(f"{source}[{extra}]")
    return shlex.join(command)
