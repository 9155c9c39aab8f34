"""A peer that the user gives as a command line."""

import os
import shlex
import signal
import subprocess
import tempfile
import threading
import wave
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tritone_bench import memory
from tritone_loadtest.errors import MeasurementError

from .speaker import Chunks, Heard, time_chunks

_TIMEOUT_S = 1800
_MAX_READ_BYTES = 1 << 20
_SAMPLE_BYTES = 2


class Command:
    """A `Speaker` that is a program from text on standard input to 16-bit mono WAV on its output.

    The program is started for each request, so its times include its start.
    """

    def __init__(self, command_line: str) -> None:
        self._command_line = command_line
        self._peak_bytes = 0

    def listen(self, text: str, seed: int) -> Heard:
        try:
            return time_chunks(lambda: self._speak(text))
        except (OSError, ValueError, EOFError, wave.Error) as error:
            why = str(error) or "its output ended early"
            raise MeasurementError(
                f"{self._command_line} did not write 16-bit mono WAV to standard output: {why}"
            ) from None

    def peak_bytes(self) -> int:
        return self._peak_bytes

    def _speak(self, text: str) -> Chunks:
        with self._started(text) as process:
            for chunk in _read_wav(process.stdout):
                yield chunk
                self._peak_bytes = max(self._peak_bytes, memory.peak_bytes(process.pid))

            if process.wait():
                raise ValueError(f"it stopped with status {process.returncode}")

    @contextmanager
    def _started(self, text: str) -> Iterator[subprocess.Popen[bytes]]:
        """The program and its children are killed at the timeout, or when the block ends."""
        with tempfile.TemporaryFile() as text_file:
            text_file.write(f"{text}\n".encode())
            text_file.seek(0)
            process = subprocess.Popen(
                shlex.split(self._command_line),
                stdin=text_file,
                stdout=subprocess.PIPE,
                process_group=0,
            )

        def kill() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        timeout = threading.Timer(_TIMEOUT_S, kill)
        timeout.start()
        with process:
            try:
                yield process
            finally:
                timeout.cancel()
                kill()


def _read_wav(pipe: Any) -> Chunks:
    """Yields samples as they come. It ignores the header's length, which a stream cannot know."""
    with wave.open(pipe) as header:
        if header.getnchannels() != 1 or header.getsampwidth() != _SAMPLE_BYTES:
            raise ValueError("it has another sample format")

        while data := pipe.read1(_MAX_READ_BYTES):
            rest_of_last_sample = pipe.read(len(data) % _SAMPLE_BYTES)
            yield np.frombuffer(data + rest_of_last_sample, "<i2"), header.getframerate()
