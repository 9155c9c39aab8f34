"""A peer that is slow is kept, and one that has gone or never finishes is dropped.

These waits are long, so they all run side by side.
"""

import ctypes
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers.serving import (
    audio_of,
    connect_to_gateway,
    log_entries,
    of_type,
    send,
    serving,
    until,
)
from helpers.support import SENTENCE, wait_until
from tritone_loadtest.soak.relay import Relay

pytestmark = pytest.mark.slow

REQUEST = b"POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\n"
HALF_OPEN = {
    "no bytes": [],
    "half a header": [REQUEST],
    "half a body": [REQUEST + b"Content-Length: 100\r\n\r\n{"],
    "half a second header": [b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n", REQUEST],
}
SENTENCES = 12
UNREAD_S = 45  # A ping is due after 20 s, and its answer 20 s later.


def seconds_until_closed(gateway, parts):
    with connect_to_gateway(gateway) as connection:
        began_at = time.monotonic()
        connection.settimeout(UNREAD_S)
        for part in parts:
            connection.sendall(part)
            time.sleep(1)
        while connection.recv(4096):
            pass
        return time.monotonic() - began_at


def read_late(gateway):
    """It reads nothing for a long time, so it answers no ping either."""
    with gateway.socket("/v1/stream", ping_interval=None, max_queue=1) as late:
        text = f"{SENTENCE} " * SENTENCES
        send(late, {"type": "start"}, {"type": "text", "text": text}, {"type": "end"})
        time.sleep(UNREAD_S)
        messages = until(late, "done")

        send(late, {"type": "start"}, {"type": "text", "text": "Hi."}, {"type": "end"})
        return messages + until(late, "done")


def vanish(connection):
    """Has the kernel drop all that reaches this socket, so that it acknowledges nothing."""
    attach_filter = 26
    return_nothing = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
    program = struct.pack("HL", 1, ctypes.addressof(return_nothing))
    connection.setsockopt(socket.SOL_SOCKET, attach_filter, program)


def vanish_in_a_turn(bundle, log):
    """Returns the gateway's line for the turn, which only the loss of its socket can end."""
    flags = "--local", "--read-timeout=2", "--idle-timeout=3600"
    with (
        log.open("wb") as file,
        serving(*flags, keys="", stderr=file) as gateway,
        gateway.socket("/v1/stream", ping_interval=None, close_timeout=0) as gone,
    ):
        send(gone, {"type": "start"}, {"type": "flush"})
        until(gone, "flushed")
        vanish(gone.socket)
        wait_until(lambda: "turn ended" in log.read_text(), UNREAD_S)
    return next(entry for entry in log_entries(log) if entry["event"] == "turn ended")


def speak_through_a_balancer_that_vanishes():
    with serving("--inline-stages", keys="") as replica, Relay(replica.grpc) as balancer:
        flags = "--inline-stages", f"--balancer={balancer.address}"
        with serving(*flags, keys="") as gateway, gateway.socket("/v1/stream") as caller:
            send(caller, {"type": "start"}, {"type": "flush"})
            until(caller, "flushed")
            vanish(balancer._sockets[-1])  # This is its end of the gateway's connection.

            return until(caller, "error")[-1]


@pytest.fixture(scope="module")
def outcomes(bundle, tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "log"
    with serving("--inline-stages", keys="") as gateway, ThreadPoolExecutor(8) as threads:
        futures = {
            name: threads.submit(seconds_until_closed, gateway, parts)
            for name, parts in HALF_OPEN.items()
        }
        futures["late"] = threads.submit(read_late, gateway)
        futures["gone"] = threads.submit(vanish_in_a_turn, bundle, log)
        futures["balancer"] = threads.submit(speak_through_a_balancer_that_vanishes)
        yield futures


@pytest.mark.parametrize("name", HALF_OPEN)
def test_a_half_open_request_is_closed_after_the_stated_time(outcomes, name):
    assert outcomes[name].result() >= 20


def test_a_socket_that_is_left_unread_for_a_while_loses_nothing(outcomes):
    messages = outcomes["late"].result()

    assert [done["reason"] for done in of_type(messages, "done")] == ["complete"] * 2
    assert len(audio_of(messages)) > SENTENCES * 2 * 48_000


def test_a_peer_that_has_really_gone_is_dropped_and_not_logged_as_complete(outcomes):
    assert outcomes["gone"].result()["reason"] == "cancelled"


def test_a_gateway_leaves_a_balancer_that_has_vanished(outcomes):
    assert outcomes["balancer"].result()["kind"] == "unavailable"
