"""Through a real nginx with our configuration, in front of a private bucket on a real S3 server."""

import http.client
import shutil
from contextlib import closing

import pytest

from delivery.servers import BUCKET, KEYS, Meter, finish, nginx, random_bundle, seaweed, serving, start_pull
from tritone_backend.bundle import Bundle, BundleError
from tritone_backend.delivery.layout import Location
from tritone_backend.delivery.pull import pull
from tritone_backend.delivery.push import push

pytestmark = pytest.mark.skipif(not shutil.which("nginx"), reason="needs nginx on PATH")
URL = f"s3://{BUCKET}/speech"


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on PATH")
    with seaweed(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def meter(s3_port, monkeypatch, here):
    with serving(Meter(s3_port)) as relay:
        for name, value in (KEYS | {"AWS_ENDPOINT_URL": relay.url}).items():
            monkeypatch.setenv(name, value)
        yield relay


def ask(url, target, method="GET"):
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=10)) as connection:
        connection.request(method, target)
        response = connection.getresponse()
        return response.status, response.read()


def test_replicas_on_several_nodes_cost_the_origin_one_download(original, meter, tmp_path, monkeypatch):
    push(original, Location.parse(URL))
    push(other := random_bundle(tmp_path / "other", (2_000_000, 0, 1_000_000)), Location.parse(f"{URL}#other"))
    with nginx(tmp_path / "nginx", meter.url) as cluster:
        monkeypatch.setenv("TRITONE_CLUSTER_CACHE", cluster)
        assert ask(cluster, f"/{BUCKET}/speech/files/{original.files['codec.step.weights']}")[0] == 403
        meter.sent, meter.bytes_a_second = 0, 8e6  # slow enough that the misses overlap
        pulls = [start_pull(URL, tmp_path / f"node{i % 3}") for i in range(6)]
        folders = set(map(finish, pulls))
        assert [Bundle.open(folder).verify().sha256 for folder in folders] == [original.sha256] * 3
        assert 1 <= meter.sent / 21e6 <= 1.05

        meter.sent = 0
        assert pull(f"{URL}#other").verify().sha256 == other.sha256  # on a node that has nothing
        assert 1 <= meter.sent / 2e6 <= 1.05
    assert "Signature" not in (tmp_path / "nginx" / "log").read_text()


def test_wrong_credentials_are_named(meter, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(BundleError, match=f"access to {URL}/names/default.json was refused"):
        pull(URL)


def test_the_cache_passes_on_only_reads_of_files_and_only_to_its_origin(original, web, tmp_path):
    file = f"/files/{original.files['codec.step.onnx']}"
    with nginx(tmp_path / "nginx", web.url) as cluster:
        assert ask(cluster, "/names/default.json")[0] == 404
        assert ask(cluster, file, "PUT")[0] == 403
        with serving(Meter(web.server_port)) as elsewhere:
            assert ask(cluster, elsewhere.url + file) == (200, b"codec")
        assert elsewhere.sent == 0 and len(web.asked) == 1
