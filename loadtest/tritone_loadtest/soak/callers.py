"""The soak's callers, who come by every protocol. Some cancel, and some vanish."""

import random
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

from tritone import BusyError, TritoneError
from tritone.wire import CANCELLED, COMPLETE
from tritone_loadtest.gateway_client import client_for
from tritone_loadtest.listener import REFUSED
from tritone_loadtest.playback import play
from tritone_loadtest.prompts import SENTENCES

from .relay import Relay

# The server is given this idle timeout, so that silent callers do not take most of its slots.
IDLE_TIMEOUT_S = 3
SILENCE_S = 2 * IDLE_TIMEOUT_S

VANISHED = "vanished"
RAN_DRY = "ran dry"  # The speech was complete, but a chunk came too late to play with no gap.

_VANISHING_SHARE = 0.05
_CANCELLING_SHARE = 0.1
_MAX_CHUNKS_BEFORE_CANCEL = 8

# These are the schemes of the callers' URLs. Half of the callers come by gRPC.
_GRPC = ""
_WEBSOCKET = "ws://"
_HTTP = "http://"
_SCHEMES = (_GRPC, _GRPC, _WEBSOCKET, _HTTP)


@dataclass(frozen=True)
class Served:
    """A running `tritone serve`: its process, and its addresses as HOST:PORT."""

    pid: int
    grpc: str
    gateway: str
    metrics: str

    def address(self, scheme: str) -> str:
        return self.grpc if scheme == _GRPC else self.gateway


class Callers:
    """A client for each protocol, through which any thread can make calls."""

    def __init__(self, served: Served) -> None:
        self._served = served
        self._stack = ExitStack()
        self._clients = {}
        for scheme in set(_SCHEMES):
            client = client_for(scheme + served.address(scheme), "tts")
            self._clients[scheme] = self._stack.enter_context(client)

    def call(self, chance: random.Random, rude: bool = True) -> str:
        """Makes one call, and returns its outcome. Only a rude caller may cancel or vanish.

        It does either only after a chunk has come, so that the server has surely counted it.
        """
        scheme = chance.choice(_SCHEMES)
        text = chance.choice(SENTENCES)
        fate = chance.random() if rude else 1
        chunks_before_cancel = chance.randint(1, _MAX_CHUNKS_BEFORE_CANCEL)

        try:
            if fate < _VANISHING_SHARE:
                return self._vanish(scheme, text, silence_s=chance.choice([0, SILENCE_S]))

            client = self._clients[scheme]
            fragments = _words(text) if chance.random() < 0.5 else text
            if fate < _VANISHING_SHARE + _CANCELLING_SHARE:
                return _cancel(client, fragments, chunks_before_cancel)
            return _hear_out(client, fragments)
        except BusyError:
            return REFUSED
        except TritoneError as error:
            return str(error)

    def _vanish(self, scheme: str, text: str, silence_s: float) -> str:
        """Goes silent after the first chunk, and resets its connection `silence_s` later."""
        gone = threading.Event()

        def unfinished_text() -> Iterator[str]:
            yield from _words(text)
            if scheme != _HTTP:  # An HTTP request is not sent until its text has ended.
                gone.wait()

        with Relay(self._served.address(scheme)) as relay, ExitStack() as stack:
            stack.callback(time.sleep, silence_s)
            client = stack.enter_context(client_for(scheme + relay.address, "tts"))
            stack.callback(gone.set)

            with client.stream(unfinished_text()) as stream:
                chunks = iter(stream)  # It is kept, as an HTTP stream hangs up once it is dropped.
                next(chunks)
                relay.freeze()
        return VANISHED

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _words(text: str) -> Iterator[str]:
    for word in text.split():
        yield f"{word} "


def _cancel(client: Any, text: Iterable[str], after_chunks: int) -> str:
    with client.stream(text) as stream:
        for count, _ in enumerate(stream, 1):
            if count == after_chunks:
                break
    return CANCELLED


def _hear_out(client: Any, text: Iterable[str]) -> str:
    arrivals = []
    with client.stream(text) as stream:
        for chunk in stream:
            arrivals.append((time.monotonic(), chunk.audio))

    if chunk.reason == COMPLETE and play(arrivals, chunk.sample_rate).underruns:
        return RAN_DRY
    return chunk.reason or "ended with no reason"
