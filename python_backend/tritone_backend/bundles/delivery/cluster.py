"""Reads from the cluster cache: an nginx that turns many nodes' reads into one of the origin."""

from urllib.parse import urlsplit

import httpx

from tritone_backend.bundles.manifest import BundleError

from .origin import UnreachableError

# A read may take longer than nginx lets one reader wait for another's miss.
_TIMEOUT = httpx.Timeout(30, connect=3)


class ClusterCache:
    """A client of the cluster cache. Several threads may read through it at once."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._client = httpx.Client(
            timeout=_TIMEOUT,
            trust_env=False,  # the cache is inside the cluster, so no proxy is on the way to it
            headers={"Accept-Encoding": "identity"},
        )

    def close(self) -> None:
        self._client.close()

    def read_range(self, link: str, start: int, end: int) -> bytes:
        """One try for the bytes from `start` to just before `end`, of the file at this link."""
        headers = {"Range": f"bytes={start}-{end - 1}"}
        try:
            with self._client.stream("GET", self._url_for(link), headers=headers) as response:
                is_a_range = response.status_code == httpx.codes.PARTIAL_CONTENT
                content = _read_at_most(response, end - start) if is_a_range else b""
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise BundleError(str(error)) from error

        if len(content) != end - start:
            raise UnreachableError(
                f"it answered {response.status_code}, without the bytes that were asked for"
            )
        return content

    def _url_for(self, link: str) -> str:
        """The cache has no credentials, so it is given the link's signature to pass on."""
        cache = urlsplit(self._address)
        if cache.scheme != "http" or not cache.hostname:
            raise BundleError("TRITONE_CLUSTER_CACHE must be http://HOST:PORT")
        return urlsplit(link)._replace(scheme=cache.scheme, netloc=cache.netloc).geturl()


def _read_at_most(response: httpx.Response, limit_bytes: int) -> bytes:
    """A body that breaks off gives what came of it."""
    blocks = []
    size = 0
    try:
        for block in response.iter_raw():
            blocks.append(block)
            size += len(block)
            if size > limit_bytes:
                break
    except httpx.RemoteProtocolError:
        pass
    return b"".join(blocks)[:limit_bytes]
