"""A pushed root, through obstore. Its errors become ours here."""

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
_T = TypeVar("_T")


class UnreachableError(BundleError):
    """Trying again may help."""


class MissingError(BundleError):
    pass


class NoRangesError(BundleError):
    pass


def retried(read: Callable[[], _T], tries: int = TRIES) -> _T:
    for attempt in range(tries - 1):
        with suppress(UnreachableError):
            return read()
        time.sleep(_FIRST_WAIT_S * 2**attempt * random.uniform(0.5, 1))
    return read()


class Origin:
    def __init__(self, root: str, *, writes: bool = False) -> None:
        self.root = root
        # An endpoint is plain HTTP only where its user wrote http://.
        client: Any = {"allow_http": True, "connect_timeout": "5s", "timeout": "1h"}
        client |= {
            "read_timeout": "5m" if writes else "15s"
        }  # it also runs while a part is being sent
        if root.startswith("http"):
            client["default_headers"] = {
                "Cache-Control": "no-cache"
            }  # or a proxy may keep an old name
        retry: Any = {
            "max_retries": TRIES - 1 if writes else 0
        }  # `retried` also covers a body that breaks off
        with self._errors(""):
            if "://" in root:
                self._store: Any = store.from_url(root, client_options=client, retry_config=retry)
            elif writes or Path(root).is_dir():
                self._store = store.LocalStore(root, mkdir=writes)
            else:
                raise MissingError(
                    f"there is no folder {root}: give the folder or URL that a bundle was pushed to"
                )

    def manifest(self, path: str) -> bytes:
        """One try. It stops reading once it has too much to be a manifest."""
        content = b""
        for block in self.stream(path):
            if len(content := content + block) > MAX_MANIFEST_BYTES:
                break
        return content

    def stream(self, path: str) -> Iterator[bytes]:
        with self._errors(path):
            yield from obstore.get(self._store, path).stream(1 << 20)

    def read(self, file: File, start: int, end: int) -> Any:
        """One try. Gives a buffer."""
        with self._errors(path := FILE.format(file.sha256)):
            result = obstore.get(self._store, path, options={"range": (start, end)})
            if (size := result.meta["size"]) != file.size:
                raise BundleError(
                    f"{self.root}/{path} is damaged: it has {size} bytes, not {file.size}. Push it again"
                )
            if len(content := result.bytes()) != end - start:
                raise UnreachableError(f"{self.root}/{path} broke off")
            return content

    def link(self, file: File) -> str | None:
        """A URL that reads the file with no other credentials. A folder has none."""
        path = FILE.format(file.sha256)
        if isinstance(self._store, store.LocalStore):
            return None
        if isinstance(self._store, store.HTTPStore):
            return f"{self.root}/{path}"
        with self._errors(path):
            return obstore.sign(self._store, "GET", path, timedelta(hours=1))

    def has(self, file: File) -> bool:
        with suppress(MissingError), self._errors(path := FILE.format(file.sha256)):
            return obstore.head(self._store, path)["size"] == file.size
        return False

    def put(self, path: str, content: Path | bytes) -> None:
        """Whole or not at all."""
        with self._errors(path):
            obstore.put(self._store, path, content, chunk_size=16 << 20, max_concurrency=4)

    @contextmanager
    def _errors(self, path: str) -> Iterator[None]:
        where = f"{self.root}/{path}"
        try:
            yield
        except FileNotFoundError as error:
            raise MissingError(f"there is no {where}: check the URL, or push it") from error
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
            raise BundleError(
                f"access to {where} was refused: check the URL and the credentials"
            ) from error
        except exceptions.NotSupportedError as error:
            raise NoRangesError(f"cannot use {where}: {_cause(error)}") from error
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise UnreachableError(f"cannot use {where}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    """obstore's message is a line, and then a dump that ends with the system's own words."""
    line, _, dump = str(error).partition("\n")
    return ": ".join(
        [
            line[:300].strip(),
            *(m for m in re.findall(r'message: "(.*)"', dump)[-1:] if m not in line),
        ]
    )
