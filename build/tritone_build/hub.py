"""Files from the model hub, pinned by hash."""

from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from tritone_backend.bundle import BundleError, digest


def fetch(repo: str, file: str, sha256: str) -> Path:
    """The file's local path. A copy that is already there and right needs no network."""
    cached = try_to_load_from_cache(repo, file)
    if isinstance(cached, str) and digest(Path(cached)) == sha256:
        return Path(cached)
    try:
        path = hf_hub_download(repo, file, force_download=isinstance(cached, str))
    except Exception as error:  # the hub's errors share no base class
        raise BundleError(f"could not download {file} from {repo} on the model hub: {error}") from error
    if (found := digest(Path(path))) != sha256:
        raise BundleError(f"{file} from {repo} has SHA-256 {found}, not the pinned {sha256}")
    return Path(path)
