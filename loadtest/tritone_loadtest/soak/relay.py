"""Lets a caller vanish from a server without closing its connection."""

import socket
import struct
import threading
from contextlib import suppress
from typing import Self

_READ_BYTES = 1 << 16
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # This is SO_LINGER, on and with no time to linger.


class Relay:
    """A TCP relay for one connection to `target`, which can stop carrying bytes.

    A caller connects to its `address`. Leaving the `with` block resets the server's connection.
    """

    def __init__(self, target: str) -> None:
        self._listening = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listening.getsockname()[1]}"

        host, _, port = target.rpartition(":")
        self._server = socket.create_connection((host, port))
        self._server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)

        self._sockets = [self._listening, self._server]
        self._frozen = False
        threading.Thread(target=self._accept, daemon=True).start()

    def freeze(self) -> None:
        """Stops carrying bytes. The server's end stays open, and hears nothing more."""
        self._frozen = True

    def _accept(self) -> None:
        with suppress(OSError):
            caller, _ = self._listening.accept()
            self._sockets.append(caller)
            threading.Thread(target=self._carry_from, args=[caller], daemon=True).start()
            self._carry(self._server, caller)

    def _carry_from(self, caller: socket.socket) -> None:
        self._carry(caller, self._server)
        if self._frozen:
            caller.close()  # Or the caller would wait for an answer when it closes its own end.

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(_READ_BYTES):
                if self._frozen:
                    return
                sink.sendall(data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._frozen = False
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RD)  # This wakes a thread that reads, and sends nothing.
            each.close()
