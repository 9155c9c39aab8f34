"""Fetches a file in parallel ranges, from the cluster cache while that works, and otherwise from the origin."""

import hashlib
import http.client
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tritone_backend.bundles.manifest import BundleError

from .layout import FILE, File
from .origin import TRIES, NoRangesError, Origin, UnreachableError, retried

RANGE_BYTES = (
    8 << 20
)  # the cluster cache keeps each range as it was asked for, so all pulls must ask alike
CONNECTIONS = 8
_CLUSTER_TRIES = 3
_CLUSTER_CONNECT_S = 3
_CLUSTER_READ_S = 30  # longer than nginx lets a reader wait for another's miss

_Blocks = Generator[Any, None, None]
_log = logging.getLogger(__name__)


class Downloader:
    def __init__(self, origin: Origin) -> None:
        self._origin, self._cluster = origin, os.environ.get("TRITONE_CLUSTER_CACHE", "")

    def fetch(self, file: File, part: Path) -> None:
        """Leaves the right content at `part`, going on from what is there, or raises."""
        if self._cluster:
            try:
                if link := self._origin.link(file):
                    read = partial(self._from_cluster, link)
                    if not _append(file, part, partial(_ranges, read, _CLUSTER_TRIES, file.size)):
                        raise BundleError(f"{file.sha256} came with another hash")
                    return
            except BundleError as error:
                _log.warning(
                    "the cluster cache %s failed, so this pull goes to the origin: %s",
                    self._cluster,
                    error,
                )
                self._cluster = ""
        # The first try may have gone on from bytes that were wrong.
        if not any(_append(file, part, partial(self._from_origin, file)) for _ in range(2)):
            where = f"{self._origin.root}/{FILE.format(file.sha256)}"
            raise BundleError(
                f"{where} is damaged: its SHA-256 is not its name. Delete it, and push again"
            )

    def _from_origin(self, file: File, offset: int) -> _Blocks:
        try:
            yield from _ranges(partial(self._origin.read, file), TRIES, file.size, offset)
        except NoRangesError:  # as from Python's own http.server
            for block in self._origin.stream(FILE.format(file.sha256)):
                yield block[offset:]
                offset = max(offset - len(block), 0)

    def _from_cluster(self, link: str, start: int, end: int) -> bytes:
        try:
            cluster, url = urlsplit(self._cluster), urlsplit(link)
            if cluster.scheme != "http" or not cluster.hostname:
                raise BundleError("TRITONE_CLUSTER_CACHE must be http://HOST:PORT")
            with closing(
                http.client.HTTPConnection(cluster.netloc, timeout=_CLUSTER_CONNECT_S)
            ) as connection:
                connection.request(
                    "GET", f"{url.path}?{url.query}", headers={"Range": f"bytes={start}-{end - 1}"}
                )
                connection.sock.settimeout(_CLUSTER_READ_S)
                response = connection.getresponse()
                if (
                    response.status != 206
                    or len(content := response.read(end - start)) != end - start
                ):
                    raise UnreachableError(
                        f"it answered {response.status}, without the bytes that were asked for"
                    )
                return content
        except (
            OSError,
            ValueError,
            http.client.HTTPException,
        ) as error:  # not to be taken for the disk's
            raise BundleError(str(error)) from error


def _ranges(read: Callable[[int, int], Any], tries: int, size: int, offset: int) -> _Blocks:
    """Reads ahead in parallel and yields in order, so a partial file's length is all that resuming needs."""
    ahead: deque[Future[Any]] = deque()
    given_up = threading.Event()

    def patiently(start: int, end: int) -> Any:
        return retried(lambda: None if given_up.is_set() else read(start, end), tries)

    with ThreadPoolExecutor(CONNECTIONS) as threads:
        try:
            while offset < size or ahead:
                while offset < size and len(ahead) < CONNECTIONS:
                    end = min(offset - offset % RANGE_BYTES + RANGE_BYTES, size)
                    ahead.append(threads.submit(patiently, offset, end))
                    offset = end
                yield ahead.popleft().result()
        finally:
            given_up.set()  # or Ctrl-C would wait for every retry


def _append(file: File, part: Path, blocks_from: Callable[[int], _Blocks]) -> bool:
    """Whether it ended with the right hash. A wrong file is removed."""
    with part.open("a+b") as out:
        out.seek(0)
        sha256 = hashlib.file_digest(out, "sha256")
        with closing(blocks_from(out.tell())) as blocks, ThreadPoolExecutor(1) as beside:
            for block in blocks:
                hashed = beside.submit(sha256.update, block)  # it takes as long as the write
                out.write(block)
                hashed.result()
                if out.tell() > file.size:
                    break
    if sha256.hexdigest() != file.sha256:
        part.unlink()
    return part.exists()
