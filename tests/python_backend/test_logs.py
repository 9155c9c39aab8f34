"""The server's log, in a process of its own."""

import json
import subprocess
import sys

from tritone_backend.logs import MAX_WAITING_LINES

PREAMBLE = """
import logging
from tritone_backend import logs
logs.log_as_json()
"""


def test_each_line_is_json_and_an_error_is_logged_without_its_message():
    program = """
try:
    raise KeyError("a caller's " + "secret")
except KeyError as error:
    logs.log("streams failed", logging.ERROR, error, streams=["a"])
logs.pass_on(b'{"time": "then", "event": "100%s ours"}\\n')
logs.pass_on(b"a line of Triton's \\xff\\n")
"""
    command = [sys.executable, "-c", PREAMBLE + program]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    failed, ours, tritons = map(json.loads, log.splitlines())

    assert "secret" not in log
    assert list(failed) == ["time", "level", "event", "streams", "error", "at"]
    assert failed["level"] == "error"
    assert failed["error"] == "KeyError"
    assert ours == {"time": "then", "event": "100%s ours"}
    assert tritons["message"] == "a line of Triton's \ufffd"


def test_a_log_that_nobody_reads_is_bounded_and_stops_neither_the_process_nor_its_exit():
    program = """
for _ in range(2 * logs.MAX_WAITING_LINES):
    logs.log("x" * 1000)
print(logs._waiting.qsize())
"""
    command = [sys.executable, "-c", PREAMBLE + program]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()
        assert int(process.stdout.read()) == MAX_WAITING_LINES
