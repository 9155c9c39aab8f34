"""From what a user calls a model to its checkpoint, of whichever family."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from tritone_backend.bundle import BundleError

from . import pocket
from .checkpoint import BUILTIN, Checkpoint
from .hub import download
from .pocket import PocketCheckpoint
from .qwen import QwenCheckpoint

AnyCheckpoint = Checkpoint | PocketCheckpoint | QwenCheckpoint
"""Each has a family, a config, files with the main weights last, a tokenizer, each stage's weights, and presets."""

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?", re.ASCII)


def find_checkpoint(model: str, codebooks: int | None = None) -> AnyCheckpoint:
    """`builtin`, a folder, or a hub id with an optional @revision."""
    found: AnyCheckpoint
    if model == "builtin" or Path(model).is_dir():
        found = _open(BUILTIN if model == "builtin" else Path(model).resolve(), codebooks, lambda name: None)
    elif hub_id := pocket.HUB_ID.fullmatch(model):
        found = PocketCheckpoint.from_hub(*hub_id.groups())
    elif hub_id := _HUB_ID.fullmatch(model):
        repo, folder = hub_id[1], download(hub_id[1], "config.json", hub_id[2]).parent  # named after its commit
        found = _open(folder, codebooks, lambda name: download(repo, name, folder.name))
    else:
        raise BundleError(f"unknown model {model!r}: give builtin, a hub id, or the folder of a checkpoint or a bundle")
    if codebooks is not None and found.family != "kyutai":
        raise BundleError("the number of codebooks can be chosen only for a model with the Mimi codec")
    return found


def _open(folder: Path, codebooks: int | None, get: Callable[[str], object]) -> AnyCheckpoint:
    path = folder / "config.json"
    if not path.exists() and ((folder / pocket.WEIGHTS).exists() or any(folder.glob("*.y*ml"))):
        return PocketCheckpoint.open(folder)
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BundleError(f"cannot read {path}: {error}") from error
    if isinstance(config, dict) and config.get("model_type") == "qwen3_tts":
        return QwenCheckpoint.open(folder, config, get)
    return Checkpoint.open(folder, codebooks, get)
