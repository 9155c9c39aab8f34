import signal
import sys
from typing import NamedTuple

import pytest

from tritone_cli.__main__ import main


class Outcome(NamedTuple):
    """How a command ended, and what it wrote."""

    status: int
    stdout: str
    stderr: str


@pytest.fixture
def tritone_here(monkeypatch, capfd):
    """Runs a command in this process, which saves the second that a new one takes to start."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # pytest keeps its own handlers.

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["tritone", *map(str, args)])
        capfd.readouterr()
        status = main()
        return Outcome(status, *capfd.readouterr())

    return run
