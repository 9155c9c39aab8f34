"""Tritone's own side of the comparison."""

from tritone import Client
from tritone_bench import memory

from .speaker import Chunks, Heard, time_chunks


class ServedTritone:
    """Tritone through Triton, as a `Speaker`."""

    def __init__(self, client: Client, server_pid: int) -> None:
        self._client = client
        self._server_pid = server_pid

    def listen(self, text: str, seed: int) -> Heard:
        return time_chunks(lambda: self._speak(text, seed))

    def peak_bytes(self) -> int:
        return memory.peak_bytes(self._server_pid)

    def proportional_bytes(self) -> int:
        return memory.proportional_bytes(self._server_pid)

    def resident_bytes(self) -> int:
        return memory.resident_bytes(self._server_pid)

    def _speak(self, text: str, seed: int) -> Chunks:
        for chunk in self._client.stream(text, seed=seed):
            yield chunk.audio, chunk.sample_rate
