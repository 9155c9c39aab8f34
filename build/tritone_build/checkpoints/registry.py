"""The list of loaders, and the way from what a user calls a model to its checkpoint."""

import logging
import re
from functools import partial
from pathlib import Path

from tritone_backend.bundles.manifest import BundleError
from tritone_build import hub

from .dsm import BUILTIN, DsmCheckpoint
from .files import CONFIG, Download, no_download
from .kokoro import KokoroCheckpoint
from .kyutai import KyutaiCheckpoint
from .pocket import PocketCheckpoint
from .protocol import Checkpoint
from .qwen import QwenCheckpoint

LOADERS: list[type[Checkpoint]] = [
    KokoroCheckpoint,
    PocketCheckpoint,
    QwenCheckpoint,
    KyutaiCheckpoint,
    DsmCheckpoint,  # This one recognises any folder, so it stays last.
]
"""One loader for each family. A folder goes to the first that recognises it."""

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>[\w./-]+))?", re.ASCII)

_log = logging.getLogger(__name__)


def loader_of(family: str) -> type[Checkpoint]:
    for loader in LOADERS:
        if loader.family == family:
            return loader
    raise BundleError(f"this version cannot build a model of the family {family!r}")


def find_checkpoint(model: str, codebooks: int | None = None) -> Checkpoint:
    """Opens `builtin`, a folder, or a hub id with an optional @revision."""
    checkpoint = _find(model, codebooks)
    if codebooks is not None and not checkpoint.takes_codebooks:
        raise BundleError(
            "the number of codebooks can be chosen only for a model with the Mimi codec"
        )
    return checkpoint


def _find(model: str, codebooks: int | None) -> Checkpoint:
    if model == "builtin":
        return _open(BUILTIN, codebooks)
    if Path(model).is_dir():
        return _open(Path(model).resolve(), codebooks)

    for loader in LOADERS:
        checkpoint = loader.from_name(model)
        if checkpoint is not None:
            return checkpoint

    hub_id = _HUB_ID.fullmatch(model)
    if not hub_id:
        raise BundleError(
            f"unknown model {model!r}: give builtin, kokoro, a hub id, "
            "or the folder of a checkpoint or a bundle"
        )
    return _from_hub(hub_id["repo"], hub_id["revision"], codebooks)


def _from_hub(repo: str, revision: str | None, codebooks: int | None) -> Checkpoint:
    """With no revision, a known model comes from its checked commit, and any other from main."""
    checked_commit = _checked_commit(repo)
    if revision or not checked_commit:
        return _from_revision(repo, revision, codebooks)

    try:
        return _from_revision(repo, checked_commit, codebooks)
    except hub.DownloadError as error:
        cached_commit = hub.cached_commit(repo, CONFIG)
        if cached_commit in (None, checked_commit):
            raise
        _log.warning(
            "tritone: %s\ntritone: going on with commit %s, which is in the cache",
            error,
            cached_commit,
        )
        return _from_revision(repo, cached_commit, codebooks)


def _checked_commit(repo: str) -> str | None:
    repo = repo.lower()  # The hub ignores the case of an id.
    for loader in LOADERS:
        if repo in loader.checked_commits:
            return loader.checked_commits[repo]
    return None


def _from_revision(repo: str, revision: str | None, codebooks: int | None) -> Checkpoint:
    folder = hub.download(repo, CONFIG, revision).parent

    # The other files come from the config's commit, even if its branch moves meanwhile.
    commit = folder.name
    return _open(folder, codebooks, partial(hub.download, repo, revision=commit))


def _open(folder: Path, codebooks: int | None, download: Download = no_download) -> Checkpoint:
    for loader in LOADERS:
        if loader.recognises(folder):
            return loader.open(folder, codebooks, download)
    raise BundleError(f"{folder} is not a checkpoint of any family that Tritone runs")
