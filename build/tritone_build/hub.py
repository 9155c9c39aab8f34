"""Files from the model hub, with errors that say what to do."""

import errno
import re
from functools import partial
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from tritone_backend.bundles.manifest import BundleError, digest


class DownloadError(BundleError):
    """A file is not in the cache, and the hub did not give it."""


def fetch(repo: str, file: str, sha256: str) -> Path:
    """The file's local path. A copy that is already there and right needs no network."""
    cached = try_to_load_from_cache(repo, file)
    if isinstance(cached, str) and digest(Path(cached)) == sha256:
        return Path(cached)
    path = download(repo, file, again=isinstance(cached, str))
    if (found := digest(path)) != sha256:
        raise BundleError(f"{file} from {repo} has SHA-256 {found}, not the pinned {sha256}")
    return path


def download(repo: str, file: str, revision: str | None = None, *, again: bool = False) -> Path:
    """The file's path in the hub's cache, which is also used when the hub cannot be reached."""
    try:
        return Path(hf_hub_download(repo, file, revision=revision, force_download=again))
    except Exception as error:  # the hub's errors share no base class
        raise DownloadError(
            f"could not download {file} from {repo} on the model hub: {_advice(error)}"
        ) from error


def download_if_there(repo: str, file: str, revision: str) -> Path | None:
    """None if the hub has no such file, which its cache remembers."""
    cached = partial(try_to_load_from_cache, repo, file, revision=revision)
    try:
        return download(repo, file, revision) if isinstance(cached(), str | None) else None
    except BundleError:
        if isinstance(cached(), str | None):
            raise
        return None


def cached_commit(repo: str, file: str) -> str | None:
    """The commit of the main branch from which the cache has this top-level file, if it has."""
    cached = try_to_load_from_cache(repo, file)
    return Path(cached).parent.name if isinstance(cached, str) else None


def checked_digest(path: Path) -> str:
    """The file's SHA-256. The hub's cache names a large file by that, but never checks it, so this does."""
    sha256 = digest(path)
    if _published_sha256(path) not in (None, sha256):
        raise BundleError(
            f"{path} is damaged: delete {path.resolve()}, and it will be downloaded again"
        )
    return sha256


def _published_sha256(path: Path) -> str | None:
    """A snapshot's file links to `blobs/SHA256`. With Xet that is a link too, to a file named by another hash."""
    while True:
        if path.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", path.name):
            return path.name
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()


def _advice(error: Exception) -> str:
    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if isinstance(cause, errors.GatedRepoError):
        return "it is gated. Accept its terms on its page there, and set HF_TOKEN to your token"
    if isinstance(cause, errors.RepositoryNotFoundError):
        return "there is no such model, and no such folder here. Check the name, or set HF_TOKEN if it is private"
    if isinstance(cause, errors.RevisionNotFoundError):
        return "it has no such revision. Check what follows the @"
    if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return "the disk is full. Make room, or set HF_HOME to a folder on another"
    if status == 404:
        return "it has no such file. Check the name"
    if status in (401, 403):
        return f"access was refused ({status}). Check HF_TOKEN and any proxy, or download it elsewhere and give its path"
    return f"{str(cause or error).strip()}. Check the network, or download it elsewhere and give its path"
