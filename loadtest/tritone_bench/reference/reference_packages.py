"""Loads `pocket-tts` and `qwen-tts`, the reference packages of Pocket TTS and Qwen3-TTS.

They pin other versions of their libraries than we do. So they are installed in a folder apart, and
run in a `process` that looks in that folder first.
"""

import contextlib
import logging
import multiprocessing
import os
import shlex
import sys
import tempfile
import types
import warnings
from collections.abc import Set
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tritone_backend.launcher.install_hint import install_hint
from tritone_loadtest.errors import MeasurementError

FOLDER = Path(sys.prefix, "makers")

# `./run` installs the same versions.
_REQUIREMENTS = (
    "pocket-tts==4.0.1",
    "qwen-tts==0.1.1",
    "transformers==4.57.3",
    "accelerate==1.12.0",
    "huggingface-hub<1",
    "tokenizers<=0.23.0",
)

# `qwen-tts` imports these only for a codec that the 12Hz models do not use.
_UNUSED_BY_QWEN = "sox", "torchaudio", "torchaudio.compliance", "torchaudio.compliance.kaldi"


def require_installed() -> None:
    if (FOLDER / "qwen_tts").is_dir() and find_spec("librosa"):
        return

    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", str(FOLDER)]
    raise MeasurementError(
        "this needs the models' reference packages: "
        f"{install_hint('makers')} && {shlex.join([*pip, *_REQUIREMENTS])}"
    )


def process(cores: Set[int] = frozenset()) -> ProcessPoolExecutor:
    """A fresh process that can import the reference packages, held to `cores` if any are given."""
    require_installed()
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, spawn, initializer=_prepare_process, initargs=(cores,))


def _prepare_process(cores: Set[int]) -> None:
    if cores:
        os.sched_setaffinity(0, cores)
    sys.path.insert(0, str(FOLDER))
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


def import_qwen() -> Any:
    """Imports `qwen_tts`, with empty modules for what it does not use, and hides its advice."""
    # This goes first, or it would take the empty torchaudio for the real one.
    import transformers.audio_utils  # noqa: F401

    for name in _UNUSED_BY_QWEN:
        sys.modules.setdefault(name, types.ModuleType(name))
    with contextlib.redirect_stdout(None):
        import qwen_tts
    return qwen_tts


def load_pocket(config: Path | str, tokenizer: Path, weights: Path | None, **options: Any) -> Any:
    """Loads Pocket TTS from local files. `config` is as `pocket_config` takes it."""
    import yaml
    from pocket_tts import TTSModel

    settings = pocket_config(config)
    settings["weights_path"] = str(weights) if weights else None
    settings["weights_path_without_voice_cloning"] = None
    settings["flow_lm"]["lookup_table"]["tokenizer_path"] = str(tokenizer)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "config.yaml")
        path.write_text(yaml.safe_dump(settings), "utf-8")
        return TTSModel.load_model(config=path, **options)


def pocket_config(config: Path | str) -> dict[str, Any]:
    """`config` is the path of a YAML file, or the name of one of the package's own."""
    import yaml

    if isinstance(config, str):
        config = FOLDER / "pocket_tts" / "config" / f"{config}.yaml"
    return yaml.safe_load(config.read_bytes())
