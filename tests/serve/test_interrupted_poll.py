"""Ctrl-C can come at any line, the standard library's included."""

import signal

import pytest

from tritone_backend.launcher.process_group import process_group


def test_a_child_can_be_waited_for_after_ctrl_c_has_interrupted_a_poll():
    with pytest.raises(KeyboardInterrupt), process_group(["sleep", "60"]) as child:
        child._waitpid_lock.acquire()  # `poll` does this just before its `try`.
        raise KeyboardInterrupt

    assert child.returncode == -signal.SIGKILL
