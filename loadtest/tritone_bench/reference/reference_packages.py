"""Runs `pocket-tts` and `qwen-tts`, in another process because they pin other versions than ours."""

import contextlib
import logging
import multiprocessing
import os
import re
import sys
import tempfile
import time
import types
import warnings
from collections.abc import Callable, Iterator, Set
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tritone_loadtest.errors import MeasurementError

FOLDER = Path(sys.prefix, "makers")
_PACKAGES = "pocket-tts==4.0.1 qwen-tts==0.1.1 transformers==4.57.3 accelerate==1.12.0"
_PACKAGES += " 'huggingface-hub<1' 'tokenizers<=0.23.0'"
_RATE = 24_000

Speak = Callable[[str], Iterator[Any]]
"""From a text to chunks of samples at 24 kHz."""


def process(cores: Set[int] = frozenset(), *, makers: bool = True) -> ProcessPoolExecutor:
    """A fresh process, held to these cores if any are given."""
    if makers and not ((FOLDER / "qwen_tts").is_dir() and find_spec("librosa")):
        install = (
            f"pip install 'tritone[makers]' && pip install --no-deps --target {FOLDER} {_PACKAGES}"
        )
        raise MeasurementError(f"this needs the makers' own packages: {install}")
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare, (cores, makers))


def _prepare(cores: Set[int], makers: bool) -> None:
    if cores:
        os.sched_setaffinity(0, cores)
    if makers:
        sys.path.insert(0, str(FOLDER))
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)


def time_speech(adapter: tuple[Any, ...], text: str) -> dict[str, float]:
    """`adapter` is a cached function that gives a `Speak`, and its arguments. Memory is this process's."""
    speak, started = adapter[0](*adapter[1:]), time.perf_counter()
    chunks = [(time.perf_counter() - started, len(chunk)) for chunk in speak(text) if len(chunk)]
    audio_s, status = (
        sum(samples for _, samples in chunks) / _RATE,
        Path("/proc/self/status").read_text(),
    )
    peak, held = (
        int(kilobytes) * 1024 / 1e6 for kilobytes in re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status)
    )
    times = {
        "audio_s": audio_s,
        "speed": audio_s / chunks[-1][0],
        "first_audio_ms": 1000 * chunks[0][0],
    }
    return times | {"memory_mb": held, "peak_mb": peak}


def import_qwen() -> Any:
    """It imports sox and torchaudio only for a codec that the 12Hz models do not use, and prints advice."""
    import transformers.audio_utils  # noqa: F401 (before it could take the empty torchaudio for the real one)

    for name in ("sox", "torchaudio", "torchaudio.compliance", "torchaudio.compliance.kaldi"):
        sys.modules.setdefault(name, types.ModuleType(name))
    with contextlib.redirect_stdout(None):
        import qwen_tts
    return qwen_tts


def load_pocket(config: Path | str, tokenizer: Path, weights: Path | None, **options: Any) -> Any:
    """`config` is a YAML file, or the name of one of the package's own."""
    import yaml
    from pocket_tts import TTSModel

    settings: Any = pocket_config(config) | {
        "weights_path": weights and str(weights),
        "weights_path_without_voice_cloning": None,
    }
    settings["flow_lm"]["lookup_table"]["tokenizer_path"] = str(tokenizer)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "config.yaml")).write_text(yaml.safe_dump(settings), "utf-8")
        return TTSModel.load_model(config=path, **options)


def pocket_config(config: Path | str) -> dict[str, Any]:
    import yaml

    return yaml.safe_load(
        (
            config if isinstance(config, Path) else FOLDER / f"pocket_tts/config/{config}.yaml"
        ).read_bytes()
    )


@cache
def pocket(config: Path | str, tokenizer: Path, weights: Path, voice: Path, int8: bool) -> Speak:
    model = load_pocket(config, tokenizer, weights, quantize=int8)
    state = model.get_state_for_audio_prompt(voice)
    return lambda text: model.generate_audio_stream(state, text)


@cache
def qwen(model: str, speaker: str) -> Speak:
    """The package gives a text's speech in one piece."""
    loaded = import_qwen().Qwen3TTSModel.from_pretrained(model)
    return lambda text: iter(loaded.generate_custom_voice(text, speaker)[0])
