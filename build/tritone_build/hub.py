"""Files from the model hub, with errors that say what to do."""

import errno
import re
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from tritone_backend.bundles.manifest import BundleError, digest

_SHA256 = re.compile("[0-9a-f]{64}")
_OR_BY_HAND = "or download it elsewhere and give its path"


class DownloadError(BundleError):
    """A file is not in the cache, and the hub did not give it."""


def fetch(repo: str, file: str, sha256: str) -> Path:
    """The local path of a file with a pinned hash. A right copy in the cache needs no network."""
    cached = _cached_path(repo, file)
    if cached and digest(cached) == sha256:
        return cached

    path = download(repo, file, again=cached is not None)
    found = digest(path)
    if found != sha256:
        raise BundleError(f"{file} from {repo} has SHA-256 {found}, not the pinned {sha256}")
    return path


def download(repo: str, file: str, revision: str | None = None, *, again: bool = False) -> Path:
    """The file's path in the hub's cache, which also serves when the hub cannot be reached."""
    try:
        return Path(hf_hub_download(repo, file, revision=revision, force_download=again))
    except Exception as error:  # The hub's errors share no base class.
        raise DownloadError(
            f"could not download {file} from {repo} on the model hub: {_advice(error)}"
        ) from error


def download_if_there(repo: str, file: str, revision: str) -> Path | None:
    """Returns None if the hub has no such file. Its cache remembers that for the next time."""
    if _is_known_absent(repo, file, revision):
        return None
    try:
        return download(repo, file, revision)
    except DownloadError:
        if _is_known_absent(repo, file, revision):
            return None
        raise


def cached_commit(repo: str, file: str) -> str | None:
    """The commit of the main branch from which the cache has this top-level file, if it has it."""
    cached = _cached_path(repo, file)
    return cached.parent.name if cached else None


def checked_digest(path: Path) -> str:
    """The file's SHA-256, which is checked if the file lies in the hub's cache.

    That cache names a large file by its hash, but never checks it.
    """
    sha256 = digest(path)
    published = _published_sha256(path)
    if published and published != sha256:
        raise BundleError(
            f"{path} is damaged: delete {path.resolve()}, and it will be downloaded again"
        )
    return sha256


def _cached_path(repo: str, file: str) -> Path | None:
    cached = try_to_load_from_cache(repo, file)
    return Path(cached) if isinstance(cached, str) else None


def _is_known_absent(repo: str, file: str, revision: str) -> bool:
    """For such a file, the cache answers with a marker that is neither a path nor None."""
    cached = try_to_load_from_cache(repo, file, revision=revision)
    return not isinstance(cached, str | None)


def _published_sha256(path: Path) -> str | None:
    """Follows a snapshot's links, one at a time, as far as `blobs/SHA256`.

    With Xet that is a link too, to a file that is named by another kind of hash.
    """
    while True:
        if path.parent.name == "blobs" and _SHA256.fullmatch(path.name):
            return path.name
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()


def _advice(error: Exception) -> str:
    cause: BaseException | None = error
    if isinstance(error, errors.LocalEntryNotFoundError):
        cause = error.__cause__  # It says why the hub could not be asked.

    if isinstance(cause, errors.GatedRepoError):
        return "it is gated. Accept its terms on its page there, and set HF_TOKEN to your token"
    if isinstance(cause, errors.RepositoryNotFoundError):
        return (
            "there is no such model, and no such folder here. "
            "Check the name, or set HF_TOKEN if it is private"
        )
    if isinstance(cause, errors.RevisionNotFoundError):
        return "it has no such revision. Check what follows the @"
    if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return "the disk is full. Make room, or set HF_HOME to a folder on another"

    response = getattr(cause, "response", None)
    status = getattr(response, "status_code", None)
    if status == 404:
        return "it has no such file. Check the name"
    if status in (401, 403):
        return f"access was refused ({status}). Check HF_TOKEN and any proxy, {_OR_BY_HAND}"

    reason = str(cause or error).strip()
    return f"{reason}. Check the network, {_OR_BY_HAND}"
