"""From what a user calls a model to its checkpoint, of whichever family."""

import json
import logging
import re
from collections.abc import Callable
from pathlib import Path

from tritone_backend.bundles.manifest import BundleError
from tritone_build.hub import DownloadError, cached_commit, download

from . import pocket
from .dsm import BUILTIN, Checkpoint
from .pocket import PocketCheckpoint
from .qwen import QwenCheckpoint

AnyCheckpoint = Checkpoint | PocketCheckpoint | QwenCheckpoint
"""Each has a family, a config, files with the main weights last, a tokenizer, each stage's weights, and presets."""

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?", re.ASCII)
# The commits whose configs and lists of tensors the loaders were checked against. The hub ignores an id's case.
_CHECKED_COMMITS = {
    "kyutai/tts-0.75b-en-public": "816a8498066d454249a08d10ed614bda5276be0e",
    "kyutai/tts-1.6b-en_fr": "f65439609986c392cb12df63938abcc550c3fb15",
    "qwen/qwen3-tts-12hz-0.6b-base": "5d83992436eae1d760afd27aff78a71d676296fc",
    "qwen/qwen3-tts-12hz-0.6b-customvoice": "85e237c12c027371202489a0ec509ded67b5e4b5",
    "qwen/qwen3-tts-12hz-1.7b-base": "fd4b254389122332181a7c3db7f27e918eec64e3",
    "qwen/qwen3-tts-12hz-1.7b-customvoice": "0c0e3051f131929182e2c023b9537f8b1c68adfe",
    "qwen/qwen3-tts-12hz-1.7b-voicedesign": "5ecdb67327fd37bb2e042aab12ff7391903235d3",
}
_log = logging.getLogger(__name__)


def find_checkpoint(model: str, codebooks: int | None = None) -> AnyCheckpoint:
    """`builtin`, a folder, or a hub id with an optional @revision."""
    found: AnyCheckpoint
    if model == "builtin" or Path(model).is_dir():
        found = _open(
            BUILTIN if model == "builtin" else Path(model).resolve(), codebooks, lambda name: None
        )
    elif hub_id := pocket.HUB_ID.fullmatch(model):
        found = PocketCheckpoint.from_hub(*hub_id.groups())
    elif hub_id := _HUB_ID.fullmatch(model):
        found = _from_hub(hub_id[1], hub_id[2], codebooks)
    else:
        raise BundleError(
            f"unknown model {model!r}: give builtin, a hub id, or the folder of a checkpoint or a bundle"
        )
    if codebooks is not None and found.family != "kyutai":
        raise BundleError(
            "the number of codebooks can be chosen only for a model with the Mimi codec"
        )
    return found


def _from_hub(repo: str, revision: str | None, codebooks: int | None) -> AnyCheckpoint:
    """With no revision, a model that we know comes from its checked commit, and any other from its main branch."""
    checked = _CHECKED_COMMITS.get(repo.lower())
    if revision or not checked:
        return _from_revision(repo, revision, codebooks)
    try:
        return _from_revision(repo, checked, codebooks)
    except DownloadError as error:
        cached = cached_commit(repo, "config.json")
        if cached in (None, checked):
            raise
        _log.warning(
            "tritone: %s\ntritone: going on with commit %s, which is in the cache", error, cached
        )
        return _from_revision(repo, cached, codebooks)


def _from_revision(repo: str, revision: str | None, codebooks: int | None) -> AnyCheckpoint:
    folder = download(repo, "config.json", revision).parent
    commit = folder.name  # so that all files come from one, even if a branch moves meanwhile
    return _open(folder, codebooks, lambda name: download(repo, name, commit))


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
