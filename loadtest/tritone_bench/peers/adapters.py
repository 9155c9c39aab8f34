"""Piper and Kokoro, which run as libraries, each in a process of its own."""

import json
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from piper import PiperVoice
from piper.phonemize_espeak import EspeakPhonemizer

from tritone_bench import memory
from tritone_loadtest.errors import MeasurementError

from .speaker import Chunks, Heard, time_chunks

Speak = Callable[[str], Chunks]
Adapter = Callable[..., Speak]
"""Loads an engine. It is cached, so that a process loads its engine once."""

_KOKORO_STYLE = 256
_KOKORO_SAMPLE_RATE = 24_000


@cache
def piper(model: Path, settings: Path, threads: int = 0) -> Speak:
    """With 0 threads, Piper chooses how many to use."""
    voice = PiperVoice.load(model, settings)
    if threads:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        voice.session = onnxruntime.InferenceSession(model, options)

    def speak(text: str) -> Chunks:
        for chunk in voice.synthesize(text):
            yield chunk.audio_int16_array, chunk.sample_rate

    return speak


@cache
def kokoro(model: str) -> Speak:
    """The published graph in its default voice. It speaks a sentence at a time, as Piper does."""
    from tritone_build.checkpoints.kokoro import GRAPH, KokoroCheckpoint
    from tritone_build.checkpoints.kokoro_voices import NAMES, read_styles
    from tritone_build.checkpoints.registry import find_checkpoint

    checkpoint = find_checkpoint(model)
    if not isinstance(checkpoint, KokoroCheckpoint):
        raise MeasurementError(f"{model} is not Kokoro")
    styles = read_styles(checkpoint.voice_file(NAMES[0]))
    graph = onnxruntime.InferenceSession(checkpoint.folder / GRAPH)
    vocabulary = json.loads(checkpoint.tokenizer())["model"]["vocab"]
    espeak = EspeakPhonemizer()
    speed = np.ones(1, np.float32)

    def speak(text: str) -> Chunks:
        for sentence in espeak.phonemize("en-us", text):
            ids = [vocabulary[phoneme] for phoneme in sentence if phoneme in vocabulary]
            style = styles[len(ids) - 1].reshape(1, -1)
            inputs = {"input_ids": np.array([[0, *ids, 0]]), "style": style, "speed": speed}
            yield _to_int16(graph.run(None, inputs)[0][0]), _KOKORO_SAMPLE_RATE

    return speak


@cache
def kokoro_onnx(graph: Path, styles: bytes) -> Speak:
    """The package of that name, with its defaults. `styles` are the bytes of a voice's file."""
    from kokoro_onnx import Kokoro

    voice = np.frombuffer(styles, np.float32).reshape(-1, 1, _KOKORO_STYLE)
    with tempfile.NamedTemporaryFile(suffix=".npz") as voices:
        np.savez(voices.name, only=voice)
        package = Kokoro(str(graph), voices.name)

    def speak(text: str) -> Chunks:
        wave, sample_rate = package.create(text, voice)
        yield _to_int16(wave), sample_rate

    return speak


def _to_int16(wave: NDArray[np.float32]) -> NDArray[np.int16]:
    return (wave.clip(-1, 1) * 32767).astype(np.int16)


class LibraryPeer:
    """A `Speaker` that runs one of the adapters above in another process, and times it there."""

    def __init__(self, adapter: Adapter, *arguments: Any) -> None:
        self._adapter = adapter
        self._arguments = arguments
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def listen(self, text: str, seed: int) -> Heard:
        try:
            return self._process.submit(_listen, self._adapter, self._arguments, text).result()
        except Exception as error:
            raise MeasurementError(f"{self._adapter.__name__} failed: {error}") from error

    def peak_bytes(self) -> int:
        return memory.peak_bytes(self._process.submit(os.getpid).result())

    def proportional_bytes(self) -> int:
        return memory.proportional_bytes(self._process.submit(os.getpid).result())

    def close(self) -> None:
        self._process.shutdown(cancel_futures=True)


def _listen(adapter: Adapter, arguments: tuple[Any, ...], text: str) -> Heard:
    speak = adapter(*arguments)
    return time_chunks(lambda: speak(text))
