"""`tritone serve` starts, restarts and stops, whatever its callers are doing."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest

from helpers.serving import find_process, log_entries, serving
from helpers.support import free_ports, wait_until
from tritone import FLUSH, Client, TritoneError


@contextmanager
def callers_that_retry(port):
    """Two callers that try every 50 ms. Once one is in, it keeps the slot until the server dies."""
    stopping = threading.Event()
    admissions = []

    def text():
        yield FLUSH
        while not stopping.wait(0.2):
            yield ""

    def keep_calling():
        while not stopping.wait(0.05):
            # A channel of its own connects at once, where a shared one would back off.
            client = Client(f"127.0.0.1:{port}", retries=0)
            client._channel_options.append(("grpc.use_local_subchannel_pool", 1))
            with client, suppress(TritoneError), client.stream(text()) as stream:
                admissions.append(next(stream))
                list(stream)

    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(keep_calling) for _ in range(2)]
        try:
            yield admissions
        finally:
            stopping.set()
        for caller in callers:
            caller.result()


def count(log, event):
    return sum(entry["event"] == event for entry in log_entries(log))


@pytest.mark.timeout(1800)
def test_it_starts_and_restarts_while_callers_fight_for_its_only_slot(bundle, tmp_path, size):
    log = tmp_path / "log"
    for _ in range(size(1, 20)):
        (port,) = free_ports(1)
        with (
            callers_that_retry(port) as admissions,
            log.open("wb") as file,
            serving("--slots=1", f"--grpc-port={port}", stderr=file) as running,
        ):
            wait_until(lambda: admissions)
            admissions.clear()
            find_process(running, "triton").kill()

            wait_until(lambda: count(log, "part restarted") and admissions, 90)
            assert count(log, "part did not start") == 0


def test_sigterm_does_not_wait_for_a_triton_that_is_loading(bundle):
    with serving("--inline-stages", "--drain-timeout=5") as running:
        first = find_process(running, "triton")
        first.kill()

        def freeze_the_next():
            with suppress(ValueError, psutil.Error):
                triton = find_process(running, "triton")
                if triton != first:
                    triton.suspend()
                    return True

        wait_until(freeze_the_next)
        running.process.send_signal(signal.SIGTERM)

        assert running.process.wait(30) == 0
