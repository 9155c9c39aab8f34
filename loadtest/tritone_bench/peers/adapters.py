"""Piper and Kokoro, which run as libraries, each in a process of its own."""

import json
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from piper import PiperVoice
from piper.phonemize_espeak import EspeakPhonemizer

from tritone_bench import memory
from tritone_loadtest.errors import MeasurementError

from .speaker import Chunks, Heard, time_chunks

Speak = Callable[[str], Chunks]
Adapter = Callable[..., Speak]
"""Loads an engine. It is cached, so that a process loads its engine once."""

_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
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
def kokoro() -> Speak:
    """It speaks a sentence at a time, as Piper does, with zeros in place of a voice."""
    model = onnxruntime.InferenceSession(hf_hub_download(_KOKORO, "onnx/model.onnx"))
    tokenizer = json.loads(Path(hf_hub_download(_KOKORO, "tokenizer.json")).read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    espeak = EspeakPhonemizer()
    style = np.zeros((1, 256), np.float32)
    speed = np.ones(1, np.float32)

    def speak(text: str) -> Chunks:
        for sentence in espeak.phonemize("en-us", text):
            ids = [vocabulary[phoneme] for phoneme in sentence if phoneme in vocabulary]
            inputs = {"input_ids": np.array([[0, *ids, 0]]), "style": style, "speed": speed}
            waveform = model.run(None, inputs)[0][0]
            yield (waveform.clip(-1, 1) * 32767).astype(np.int16), _KOKORO_SAMPLE_RATE

    return speak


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
        pid = self._process.submit(os.getpid).result()
        return memory.peak_bytes(pid)

    def close(self) -> None:
        self._process.shutdown(cancel_futures=True)


def _listen(adapter: Adapter, arguments: tuple[Any, ...], text: str) -> Heard:
    speak = adapter(*arguments)
    return time_chunks(lambda: speak(text))
