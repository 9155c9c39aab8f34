"""Fetches a file in parallel ranges, from the cluster cache or else from the origin."""

import hashlib
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from tritone_backend.bundles.manifest import BundleError

from .layout import FILE, File
from .origin import TRIES, NoRangesError, Origin, retried

# The cluster cache keeps each range as it was asked for, so all pulls must ask for the same ones.
RANGE_BYTES = 8 << 20
CONNECTIONS = 8
_CLUSTER_TRIES = 3

_Blocks = Generator[Any, None, None]  # buffers of a file's bytes, in order
_ReadRange = Callable[[int, int], Any]

_log = logging.getLogger(__name__)


class Downloader:
    """The fetcher of one pull's files. Once the cluster cache has failed, it uses the origin."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._cluster_address = os.environ.get("TRITONE_CLUSTER_CACHE", "")

    def fetch(self, file: File, part: Path) -> None:
        """Leaves the file's content at `part`, going on from what is there, or raises."""
        if self._cluster_address:
            try:
                link = self._origin.link(file)
                if link:
                    self._fetch_from_cluster(file, part, link)
                    return
            except BundleError as error:
                _log.warning(
                    "the cluster cache %s failed, so this pull goes to the origin: %s",
                    self._cluster_address,
                    error,
                )
                self._cluster_address = ""
        self._fetch_from_origin(file, part)

    def _fetch_from_cluster(self, file: File, part: Path, link: str) -> None:
        from .cluster import ClusterCache  # httpx is slow to import, and nothing else here needs it

        with closing(ClusterCache(self._cluster_address)) as cluster:
            read = partial(cluster.read_range, link)
            blocks_from = partial(_read_in_ranges, read, _CLUSTER_TRIES, file.size)
            if not _complete(file, part, blocks_from):
                raise BundleError(f"{file.sha256} came with another hash")

    def _fetch_from_origin(self, file: File, part: Path) -> None:
        # There are two tries, because the first may have gone on from bytes that were wrong.
        for _ in range(2):
            if _complete(file, part, partial(self._origin_blocks, file)):
                return

        url = self._origin.url_of(FILE.format(file.sha256))
        raise BundleError(
            f"{url} is damaged: its SHA-256 is not its name. Delete it, and push again"
        )

    def _origin_blocks(self, file: File, offset: int) -> _Blocks:
        read = partial(self._origin.read_range, file)
        try:
            yield from _read_in_ranges(read, TRIES, file.size, offset)
        except NoRangesError:  # as from Python's own http.server
            to_skip = offset
            for block in self._origin.stream(FILE.format(file.sha256)):
                yield block[to_skip:]
                to_skip = max(to_skip - len(block), 0)


def _read_in_ranges(read: _ReadRange, tries: int, size: int, offset: int) -> _Blocks:
    """Reads ahead in parallel, and yields in order.

    So a partial file has no holes, and its length is all that is needed to resume it.
    """
    reads_ahead: deque[Future[Any]] = deque()
    given_up = threading.Event()

    def try_once(start: int, end: int) -> Any:
        if given_up.is_set():
            return None
        return read(start, end)

    with ThreadPoolExecutor(CONNECTIONS) as threads:
        try:
            for start, end in _ranges(offset, size):
                if len(reads_ahead) == CONNECTIONS:
                    yield reads_ahead.popleft().result()
                reads_ahead.append(threads.submit(retried, partial(try_once, start, end), tries))
            while reads_ahead:
                yield reads_ahead.popleft().result()
        finally:
            given_up.set()  # or Ctrl-C would wait for every retry


def _ranges(start: int, size: int) -> Iterator[tuple[int, int]]:
    """Each but the last ends on a multiple of RANGE_BYTES, wherever the first starts."""
    while start < size:
        next_multiple = (start // RANGE_BYTES + 1) * RANGE_BYTES
        end = min(next_multiple, size)
        yield start, end
        start = end


def _complete(file: File, part: Path, blocks_from: Callable[[int], _Blocks]) -> bool:
    """Appends the rest of the file to `part`, and returns whether the whole has the right hash.

    If it does not, `part` is removed.
    """
    with part.open("a+b") as out:
        out.seek(0)
        sha256 = hashlib.file_digest(out, "sha256")

        with closing(blocks_from(out.tell())) as blocks, ThreadPoolExecutor(1) as hasher:
            for block in blocks:
                # Hashing takes as long as writing, so the two run side by side.
                hashed = hasher.submit(sha256.update, block)
                out.write(block)
                hashed.result()
                if out.tell() > file.size:
                    break

    if sha256.hexdigest() == file.sha256:
        return True
    part.unlink()
    return False
