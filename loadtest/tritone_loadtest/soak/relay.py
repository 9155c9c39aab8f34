"""A TCP relay that can stop carrying bytes, so that a caller vanishes with no goodbye."""

import socket
import struct
import threading
from contextlib import suppress
from typing import Self


class Relay:
    """For one connection to `target`. Leaving the block resets it."""

    def __init__(self, target: str) -> None:
        host, _, port = target.rpartition(":")
        self._listening, self._server = (
            socket.create_server(("127.0.0.1", 0)),
            socket.create_connection((host, port)),
        )
        self._server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._sockets, self._frozen = [self._listening, self._server], False
        self.address = f"127.0.0.1:{self._listening.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def freeze(self) -> None:
        """The server's end stays open, and hears nothing more."""
        self._frozen = True

    def _accept(self) -> None:
        with suppress(OSError):
            self._sockets.append(caller := self._listening.accept()[0])
            threading.Thread(target=self._carry, args=[caller, self._server], daemon=True).start()
            self._carry(self._server, caller)

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not self._frozen:
                sink.sendall(data)
        if self._frozen and source is not self._server:
            source.close()  # so that the caller's own goodbye does not wait for an answer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._frozen = False
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RD)  # wakes a thread that reads it, and sends nothing
            each.close()
