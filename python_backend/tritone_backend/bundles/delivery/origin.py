"""Reads and writes a pushed root through obstore, and turns obstore's errors into ours."""

import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import obstore
from obstore import exceptions, store

from tritone_backend.bundles.manifest import MAX_MANIFEST_BYTES, BundleError

from .layout import FILE, File

TRIES = 8
_FIRST_WAIT_S = 0.1
_STREAM_BLOCK_BYTES = 1 << 20
_UPLOAD_PART_BYTES = 16 << 20
_UPLOAD_CONNECTIONS = 4
_MAX_CAUSE_CHARACTERS = 300

_Result = TypeVar("_Result")


class UnreachableError(BundleError):
    """A failure to read or write, which another try may not meet."""


class MissingError(BundleError):
    """The origin's answer that it has no such file."""


class NoRangesError(BundleError):
    """The origin's refusal to serve a part of a file."""


def retried(read: Callable[[], _Result], tries: int = TRIES) -> _Result:
    """Calls `read` again after an UnreachableError. Each wait is about twice the last."""
    for attempt in range(tries - 1):
        with suppress(UnreachableError):
            return read()
        jitter = random.uniform(0.5, 1)
        time.sleep(_FIRST_WAIT_S * 2**attempt * jitter)
    return read()


class Origin:
    """The folder, bucket or web server that bundles were pushed to. Paths are within its root.

    Each read is one try. A caller wraps it in `retried`, which unlike obstore's own retries also
    covers a body that breaks off.
    """

    def __init__(self, root: str, *, writes: bool = False) -> None:
        self.root = root
        with self._translating_errors(""):
            self._store = _open_store(root, writes)

    def url_of(self, path: str) -> str:
        return f"{self.root}/{path}"

    def read_manifest(self, path: str) -> bytes:
        """Reads a JSON file, and stops once it has too much for a manifest."""
        content = b""
        for block in self.stream(path):
            content += block
            if len(content) > MAX_MANIFEST_BYTES:
                break
        return content

    def stream(self, path: str) -> Iterator[bytes]:
        with self._translating_errors(path):
            yield from obstore.get(self._store, path).stream(_STREAM_BLOCK_BYTES)

    def read_range(self, file: File, start: int, end: int) -> Any:
        """A buffer with the file's bytes from `start` to just before `end`."""
        path = FILE.format(file.sha256)
        with self._translating_errors(path):
            response = obstore.get(self._store, path, options={"range": (start, end)})
            size = response.meta["size"]
            if size != file.size:
                raise BundleError(
                    f"{self.url_of(path)} is damaged: it has {size} bytes, not {file.size}. "
                    "Push it again"
                )

            content = response.bytes()
            if len(content) != end - start:
                raise UnreachableError(f"{self.url_of(path)} broke off")
            return content

    def link(self, file: File) -> str | None:
        """A URL that reads the file with no other credentials. A folder has none."""
        path = FILE.format(file.sha256)
        if isinstance(self._store, store.LocalStore):
            return None
        if isinstance(self._store, store.HTTPStore):
            return self.url_of(path)
        with self._translating_errors(path):
            return obstore.sign(self._store, "GET", path, timedelta(hours=1))

    def has(self, file: File) -> bool:
        path = FILE.format(file.sha256)
        try:
            with self._translating_errors(path):
                return obstore.head(self._store, path)["size"] == file.size
        except MissingError:
            return False

    def put(self, path: str, content: Path | bytes) -> None:
        """Writes a file whole, or not at all."""
        with self._translating_errors(path):
            obstore.put(
                self._store,
                path,
                content,
                chunk_size=_UPLOAD_PART_BYTES,
                max_concurrency=_UPLOAD_CONNECTIONS,
            )

    @contextmanager
    def _translating_errors(self, path: str) -> Iterator[None]:
        url = self.url_of(path)
        try:
            yield
        except FileNotFoundError as error:
            raise MissingError(f"there is no {url}: check the URL, or push it") from error
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
            raise BundleError(
                f"access to {url} was refused: check the URL and the credentials"
            ) from error
        except exceptions.NotSupportedError as error:
            raise NoRangesError(f"cannot use {url}: {_cause(error)}") from error
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise UnreachableError(f"cannot use {url}: {_cause(error)}") from error


def _open_store(root: str, writes: bool) -> Any:
    if "://" not in root:
        if not writes and not Path(root).is_dir():
            raise MissingError(
                f"there is no folder {root}: give the folder or URL that a bundle was pushed to"
            )
        return store.LocalStore(root, mkdir=writes)

    client_options: Any = {
        "allow_http": True,  # an endpoint is plain HTTP only where its user wrote http://
        "connect_timeout": "5s",
        "read_timeout": "5m" if writes else "15s",  # it also runs while a part is being sent
        "timeout": "1h",
    }
    retry_config: Any = {"max_retries": TRIES - 1 if writes else 0}
    if root.lower().startswith(("http://", "https://")):
        # A proxy could otherwise answer with the manifest that a name used to have.
        client_options["default_headers"] = {"Cache-Control": "no-cache"}
        # For a cloud's own host name, `from_url` would pick a store that looks for credentials.
        return store.HTTPStore(root, client_options=client_options, retry_config=retry_config)

    return store.from_url(root, client_options=client_options, retry_config=retry_config)


def _cause(error: Exception) -> str:
    """obstore's message is one line, and then a dump that ends with the system's own words."""
    first_line, _, dump = str(error).partition("\n")
    cause = first_line[:_MAX_CAUSE_CHARACTERS].strip()

    inner_messages = re.findall(r'message: "(.*)"', dump)
    if inner_messages and inner_messages[-1] not in first_line:
        return f"{cause}: {inner_messages[-1]}"
    return cause
