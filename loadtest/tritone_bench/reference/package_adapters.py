"""The reference packages' side of `bench --model`. These run in a `reference_packages.process`."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from .reference_packages import import_qwen, load_pocket
from .speech_timing import Speak


@cache
def pocket(config: Path | str, tokenizer: Path, weights: Path, voice: Path, int8: bool) -> Speak:
    model = load_pocket(config, tokenizer, weights, quantize=int8)
    voice_state = model.get_state_for_audio_prompt(voice)

    def speak(text: str) -> Iterator[Any]:
        return model.generate_audio_stream(voice_state, text)

    return speak


@cache
def qwen(checkpoint: str, speaker: str) -> Speak:
    """The package does not stream, so a text's speech is one chunk."""
    model = import_qwen().Qwen3TTSModel.from_pretrained(checkpoint)

    def speak(text: str) -> Iterator[Any]:
        waveforms, _sample_rate = model.generate_custom_voice(text, speaker)
        return iter(waveforms)

    return speak
