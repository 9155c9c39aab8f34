"""Other engines to measure beside Tritone, each in a process of its own."""

import json
import multiprocessing
import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
import time
import wave
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import psutil
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from piper import PiperVoice
from piper.phonemize_espeak import EspeakPhonemizer

from tritone_loadtest.errors import MeasurementError
from tritone_loadtest.playback import Arrival

Speak = Callable[[str], Iterator[tuple[NDArray[np.int16], int]]]
"""From a text to chunks, each with its sample rate."""
Heard = tuple[list[Arrival], int]

KOKORO_NOTE = "Kokoro has a style vector of zeros in place of a voice: enough to time it, so it is not scored."
_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
_COMMAND_TIMEOUT_S = 1800


@cache
def piper(model: Path, settings: Path, threads: int = 0) -> Speak:
    voice = PiperVoice.load(model, settings)
    if threads:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        voice.session = onnxruntime.InferenceSession(model, options)
    return lambda text: (
        (chunk.audio_int16_array, chunk.sample_rate) for chunk in voice.synthesize(text)
    )


@cache
def kokoro() -> Speak:
    """A sentence at a time, as Piper."""
    model, espeak = (
        onnxruntime.InferenceSession(hf_hub_download(_KOKORO, "onnx/model.onnx")),
        EspeakPhonemizer(),
    )
    ids = json.loads(Path(hf_hub_download(_KOKORO, "tokenizer.json")).read_bytes())["model"][
        "vocab"
    ]
    voice = {"style": np.zeros((1, 256), np.float32), "speed": np.ones(1, np.float32)}

    def speak(text: str) -> Iterator[tuple[NDArray[np.int16], int]]:
        for phonemes in espeak.phonemize("en-us", text):
            tokens = np.array([[0, *(ids[p] for p in phonemes if p in ids), 0]])
            yield (
                (model.run(None, voice | {"input_ids": tokens})[0][0].clip(-1, 1) * 32767).astype(
                    np.int16
                ),
                24_000,
            )

    return speak


def timed(chunks: Callable[[], Iterator[tuple[NDArray[np.int16], int]]]) -> Heard:
    started = time.perf_counter()
    heard = [(time.perf_counter() - started, audio, rate) for audio, rate in chunks()]
    return [(at, audio) for at, audio, _ in heard], heard[0][2] if heard else 1


def peak_bytes(pid: int) -> int:
    """The sum of the largest resident sets of a process and its children."""
    total = 0
    with suppress(psutil.Error, OSError):
        for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
            total += 1024 * sum(
                map(
                    int,
                    re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()),
                )
            )
    return total


class Adapted:
    """One of the adapters above. It is timed inside its process."""

    def __init__(self, adapter: Callable[..., Speak], *args: Any) -> None:
        self._process, self._adapter = (
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")),
            (adapter, args),
        )

    def start(self, text: str) -> Future[Heard]:
        return self._process.submit(_listen, *self._adapter, text)

    def listen(self, text: str, seed: int) -> Heard:
        try:
            return self.start(text).result()
        except Exception as error:
            raise MeasurementError(f"{self._adapter[0].__name__} failed: {error}") from error

    def peak_bytes(self) -> int:
        return peak_bytes(self._process.submit(os.getpid).result())

    def close(self) -> None:
        self._process.shutdown(cancel_futures=True)


def _listen(adapter: Callable[..., Speak], args: tuple[Any, ...], text: str) -> Heard:
    speak = adapter(*args)
    return timed(lambda: speak(text))


class Command:
    """A program that reads a text on standard input and writes 16-bit mono WAV. Its start is timed too."""

    def __init__(self, command: str) -> None:
        self._command, self._peak = command, 0

    def listen(self, text: str, seed: int) -> Heard:
        try:
            return timed(lambda: self._speak(text))
        except (OSError, ValueError, EOFError, wave.Error) as error:
            why = str(error) or "its output ended early"
            raise MeasurementError(
                f"{self._command} did not write 16-bit mono WAV to standard output: {why}"
            ) from None

    def peak_bytes(self) -> int:
        return self._peak

    def close(self) -> None:
        """Each run has ended already."""

    def _speak(self, text: str) -> Iterator[tuple[NDArray[np.int16], int]]:
        with tempfile.TemporaryFile() as source:
            source.write(f"{text}\n".encode())
            source.seek(0)
            process = subprocess.Popen(
                shlex.split(self._command), -1, None, source, subprocess.PIPE, process_group=0
            )
        limit = threading.Timer(_COMMAND_TIMEOUT_S, os.killpg, [process.pid, signal.SIGKILL])
        limit.start()
        try:
            output: Any = process.stdout
            with wave.open(output) as header:
                if (header.getnchannels(), header.getsampwidth()) != (1, 2):
                    raise ValueError("it has another sample format")
                while data := output.read1(1 << 20):
                    yield (
                        np.frombuffer(data + output.read(len(data) % 2), "<i2"),
                        header.getframerate(),
                    )
                    self._peak = max(self._peak, peak_bytes(process.pid))
            if process.wait():
                raise ValueError(f"it stopped with status {process.returncode}")
        finally:
            limit.cancel()
            with suppress(ProcessLookupError), process:
                os.killpg(process.pid, signal.SIGKILL)
