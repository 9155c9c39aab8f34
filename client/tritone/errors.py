"""What can go wrong, grouped by what a caller would do about it."""


class TritoneError(Exception):
    """The base of every error that Tritone raises.

    Its message starts with its kind, as on the wire: "busy: all 4 slots are in use".
    """

    kind = "error"

    def __str__(self) -> str:
        return f"{self.kind}: {super().__str__()}"


class InvalidError(TritoneError):
    """The request is wrong, and would fail again."""

    kind = "invalid"


class BusyError(TritoneError):
    """The server is full. Nothing was spoken, so it is safe to try again."""

    kind = "busy"


class StreamTimeoutError(TritoneError):
    """The server waited too long for text, or the client for the server."""

    kind = "timeout"


class InternalError(TritoneError):
    """The server failed."""

    kind = "internal"


class UnavailableError(TritoneError):
    """The server could not be reached, turned the caller away, or went away."""

    kind = "unavailable"
