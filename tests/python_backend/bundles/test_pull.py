import http.client
import random
import resource
import shutil
import subprocess
import sys
import threading
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from helpers.support import free_ports, tritone, wait_until
from python_backend.bundles.servers import (
    BUCKET,
    KEYS,
    Meter,
    finish,
    nginx,
    random_bundle,
    seaweed,
    serving,
    start_pull,
)
from tritone_backend.bundles.delivery import node
from tritone_backend.bundles.delivery.download import CONNECTIONS, RANGE_BYTES
from tritone_backend.bundles.delivery.layout import File, Location, encode
from tritone_backend.bundles.delivery.origin import TRIES
from tritone_backend.bundles.delivery.pull import pull
from tritone_backend.bundles.delivery.push import push
from tritone_backend.bundles.manifest import Bundle, BundleError
from tritone_build.bundler import build

WEIGHTS = "temporal.step.weights"
URL = f"s3://{BUCKET}/speech"
needs_nginx = pytest.mark.skipif(not shutil.which("nginx"), reason="needs nginx on PATH")


@pytest.fixture(scope="module", autouse=True)
def s3_port(request, tmp_path_factory):
    """SeaweedFS stores nothing in its first 15 s, so it starts before the first test and serves the last."""
    if shutil.which("weed") and any("meter" in item.fixturenames for item in request.session.items):
        with seaweed(tmp_path_factory.mktemp("s3")) as port:
            yield port
    else:
        yield None


@pytest.fixture
def meter(s3_port, monkeypatch, here):
    if not s3_port:
        pytest.skip("needs SeaweedFS's weed on PATH")
    with serving(Meter(s3_port)) as relay:
        for name, value in (KEYS | {"AWS_ENDPOINT_URL": relay.url}).items():
            monkeypatch.setenv(name, value)
        yield relay


def ask(url, target, method="GET"):
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=10)) as connection:
        connection.request(method, target)
        response = connection.getresponse()
        return response.status, response.read()


def flip(path):
    with path.open("r+b") as file:
        first = file.read(1)[0]
        file.seek(0)
        file.write(bytes([first ^ 1]))


def open_paths(process):
    with suppress(FileNotFoundError):  # it closed one meanwhile
        return [str(link.readlink()) for link in Path(f"/proc/{process.pid}/fd").iterdir()]
    return []


def fetched(web):
    return {sha256 for sha256, _, _ in web.asked}


def test_ranges_are_read_side_by_side_and_only_once(original, web):
    together = threading.Barrier(3, timeout=10)

    def meet(path, _start, *answer):
        if path.name == original.files[WEIGHTS]:
            together.wait()
        return answer

    web.fault = meet
    assert pull(web.url).verify().sha256 == pull(web.url + "/").sha256 == original.sha256
    assert sum(end - start for _, start, end in web.asked) == 21_000_000 + len("temporaldepthcodec")


def test_a_second_model_fetches_only_what_differs(original, root, web, tmp_path):
    push(
        other := random_bundle(tmp_path / "other", (5, 0, 1_000_000)),
        Location.parse(f"{root}#other"),
    )
    pull(web.url)
    web.asked.clear()
    assert pull(f"{web.url}#other").verify().sha256 == other.sha256
    assert fetched(web) == {other.files[WEIGHTS]}


def test_what_was_built_here_is_not_fetched(original, web, here):
    flip(shutil.copytree(original.folder, here / "bundles" / "built") / WEIGHTS)
    pull(web.url).verify()
    assert fetched(web) == {original.files[WEIGHTS]}


def test_a_holder_that_is_killed_is_replaced_by_one_that_goes_on_from_there(original, web, here):
    killed, sha256 = threading.Event(), original.files[WEIGHTS]
    web.fault = lambda _path, start, *answer: (start and killed.wait(60), answer)[1]
    holder, part = start_pull(web.url, here), node.entry(original.sha256) / "parts" / sha256
    wait_until(lambda: part.exists() and part.stat().st_size == RANGE_BYTES)
    waiters = [start_pull(web.url, here) for _ in range(2)]
    wait_until(lambda: all(str(part.parents[1]) in open_paths(waiter) for waiter in waiters))
    holder.kill()
    holder.communicate()
    assert not (part.parents[1] / "bundle" / "manifest.json").exists()
    killed.set()
    (folder,) = set(map(finish, waiters))
    assert Bundle.open(folder).verify().sha256 == original.sha256 and not part.parent.exists()
    starts = Counter(start for name, start, _ in web.asked if name == sha256)
    assert starts == {0: 1, RANGE_BYTES: 2, 2 * RANGE_BYTES: 2}


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("left", ["right", "wrong", "too long"])
def test_any_unfinished_file_ends_right_with_or_without_ranges(original, web, left, ranges):
    content, web.ranges = (original.folder / WEIGHTS).read_bytes(), ranges
    (parts := node.entry(original.sha256) / "parts").mkdir(parents=True)
    kinds = {"right": content[:1_234_567], "wrong": bytes(1_234_567), "too long": content + b"more"}
    (parts / original.files[WEIGHTS]).write_bytes(kinds[left])
    assert pull(web.url).verify().sha256 == original.sha256


@pytest.mark.parametrize("seed", range(4))
def test_an_origin_that_often_fails_or_breaks_off_still_delivers(original, web, seed):
    tries = Counter()

    def flaky(path, start, status, body):
        tries[path.name, start] += 1
        kind = random.Random(f"{seed} {path.name} {start} {tries[path.name, start]}").randrange(6)
        return {0: (503, b""), 1: (status, body[: len(body) // 2])}.get(kind, (status, body))

    web.fault = flaky
    assert pull(web.url).verify().sha256 == original.sha256 and max(tries.values()) > 1


def test_an_origin_that_always_fails_is_given_up_on(web):
    web.fault = lambda path, _start, *answer: (500, b"") if path.parent.name == "files" else answer
    with pytest.raises(BundleError, match=r"cannot use .*/files/.* 500"):
        pull(web.url)
    assert TRIES <= len(web.asked) <= TRIES * CONNECTIONS


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (flip, "is damaged: its SHA"),
        (lambda path: path.write_bytes(b"short"), "has 5 bytes"),
        (None, "there is no"),
    ],
)
def test_a_damaged_file_at_the_origin_is_named(original, root, damage, cause):
    path = root / "files" / original.files[WEIGHTS]
    damage(path) if damage else path.unlink()
    with pytest.raises(BundleError, match=cause) as raised:
        pull(str(root))
    assert str(path) in str(raised.value) and not list(
        node.entry(original.sha256).rglob("manifest.json")
    )
    path.unlink(missing_ok=True)
    push(original, Location.parse(str(root)))
    pull(str(root)).verify()


def test_a_pin_refuses_another_bundle(original, root):
    (root / "bundles" / f"{original.sha256}.json").rename(root / "bundles" / f"{'0' * 64}.json")
    with pytest.raises(BundleError, match=f"it holds the bundle {original.sha256}"):
        pull(f"{root}@{'0' * 64}")


def test_a_file_that_is_damaged_on_the_node_is_named_and_fetched_again(original, web, warnings):
    folder = pull(web.url).folder
    web.asked.clear()
    flip(folder / WEIGHTS)
    (folder / "manifest.json").write_text("{")
    pull(web.url)
    assert Bundle.open(folder).verify() and fetched(web) == {original.files[WEIGHTS]}
    assert warnings == [f"{folder / WEIGHTS} is damaged, so it is fetched again"]


def test_unchanged_files_are_hashed_once_a_boot(original, root, monkeypatch):
    digest, hashed = node.digest, []
    monkeypatch.setattr(node, "digest", lambda path: hashed.append(path.name) or digest(path))
    for boot, expected in (
        ("one", []),
        ("one", []),
        ("two", sorted(original.files)),
        ("two", sorted(original.files)),
    ):
        monkeypatch.setattr(node, "_boot", lambda boot=boot: boot)
        pull(str(root))
        assert sorted(hashed) == expected


def test_without_the_origin_the_last_bundle_is_served_but_not_against_its_word(
    original, web, warnings
):
    pull(web.url)
    for status, cause in ((404, "there is no"), (403, "was refused")):
        web.fault = lambda *_, status=status: (status, b"")
        with pytest.raises(BundleError, match=cause):
            pull(web.url)
    web.shutdown()
    web.server_close()
    assert pull(f"{web.url}@{original.sha256}").sha256 == original.sha256 and not warnings
    assert build(web.url).verify().sha256 == original.sha256
    assert warnings[0].startswith(f"using the bundle that was last pulled, {original.sha256}")
    with pytest.raises(BundleError, match=r"names/other\.json: .*Connection refused$"):
        pull(f"{web.url}#other")


@pytest.mark.parametrize("trouble", ["down", "bad bytes", "errors", "no scheme"])
def test_a_pull_goes_round_a_cluster_cache_that_fails(
    original, web, monkeypatch, warnings, trouble
):
    def lie(path, _start, status, body):
        if warnings or path.name != original.files[WEIGHTS]:
            return status, body
        return (status, body[::-1]) if trouble == "bad bytes" else (502, b"")

    addresses = {
        "down": f"http://127.0.0.1:{free_ports(1)[0]}",
        "no scheme": web.url.removeprefix("http://"),
    }
    monkeypatch.setenv("TRITONE_CLUSTER_CACHE", addresses.get(trouble, web.url))
    web.fault = lie
    assert pull(web.url).verify().sha256 == original.sha256
    assert len(warnings) == 1 and "so this pull goes to the origin" in warnings[0]


def test_the_least_recently_used_is_evicted_but_never_one_in_use(tmp_path, here, monkeypatch):
    def pulled(name):
        subprocess.run(
            [sys.executable, "-c", take, f"{root}#{name}"],
            input=b"\n",
            check=True,
            capture_output=True,
        )
        return "".join(
            name for name, bundle in bundles.items() if node.entry(bundle.sha256).exists()
        )

    take = "import sys; from tritone_backend.bundles.delivery.pull import pull; print(pull(sys.argv[1]).folder); input()"
    root, bundles = tmp_path / "root", {}
    for seed, name in enumerate("abcd"):  # each has 1 MB of its own, and all share 2 MB
        bundles[name] = random_bundle(tmp_path / name, (10**6, 0, 2 * 10**6), (10 + seed, 0, 0))
        push(bundles[name], Location.parse(f"{root}#{name}"))
    (voice := here / "voices" / "ada").parent.mkdir(parents=True)
    voice.write_bytes(bytes(10**7))
    monkeypatch.setenv("TRITONE_CACHE_GB", "0.0045")
    assert [pulled(name) for name in "abac"] == ["a", "ab", "ab", "ac"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", take, f"{root}#a"], **pipes) as replica:
        replica.stdout.readline()
        by_folder = build(str(node.entry(bundles["c"].sha256) / "bundle"))
        assert pulled("b") == "abc"
        replica.kill()
    assert pulled("d") == "cd" and by_folder.verify() and voice.exists()


def test_a_folder_that_is_not_there_is_named(tmp_path):
    with pytest.raises(BundleError, match=f"there is no folder {tmp_path}/no such"):
        build((tmp_path / "no such").as_uri())


def test_a_limit_that_is_no_number_is_named(root, monkeypatch):
    monkeypatch.setenv("TRITONE_CACHE_GB", "50Gi")
    with pytest.raises(BundleError, match=r"TRITONE_CACHE_GB must be a number .* not '50Gi'"):
        pull(str(root))


def test_a_full_disk_is_named_and_the_next_pull_goes_on(original, web):
    full = tritone(
        "pull",
        web.url,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, [10**7] * 2),
    )
    assert (
        full.returncode == 1
        and full.stderr.startswith("tritone: the disk is full")
        and WEIGHTS in full.stderr
    )
    web.asked.clear()
    pull(web.url).verify()
    assert min(start for _, start, _ in web.asked) == 10**7


def test_a_bundle_that_can_never_fit_evicts_nothing(original, root, here):
    kept = finish(start_pull(str(root), here))
    huge = replace(original, files=original.files | {WEIGHTS: "0" * 64})
    files = {
        name: File(sha256, 10**12 if name == WEIGHTS else 0) for name, sha256 in huge.files.items()
    }
    (root / "names" / "huge.json").write_bytes(encode(files, huge))
    if shutil.disk_usage(here).free > 9e11:
        pytest.skip("this disk has room for the largest file")
    with pytest.raises(BundleError, match=r"the disk is full: .* needs 1,000,000 MB"):
        pull(f"{root}#huge")
    Bundle.open(kept).verify()


@needs_nginx
def test_replicas_on_several_nodes_cost_the_origin_one_download(
    original, meter, tmp_path, monkeypatch
):
    push(original, Location.parse(URL))
    push(
        other := random_bundle(tmp_path / "other", (2_000_000, 0, 1_000_000)),
        Location.parse(f"{URL}#other"),
    )
    with nginx(tmp_path / "nginx", meter.url) as cluster:
        monkeypatch.setenv("TRITONE_CLUSTER_CACHE", cluster)
        assert (
            ask(cluster, f"/{BUCKET}/speech/files/{original.files['codec.step.weights']}")[0] == 403
        )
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


@needs_nginx
def test_the_cache_passes_on_only_reads_of_files_and_only_to_its_origin(original, web, tmp_path):
    file = f"/files/{original.files['codec.step.onnx']}"
    with nginx(tmp_path / "nginx", web.url) as cluster:
        assert ask(cluster, "/names/default.json")[0] == 404
        assert ask(cluster, file, "PUT")[0] == 403
        with serving(Meter(web.server_port)) as elsewhere:
            assert ask(cluster, elsewhere.url + file) == (200, b"codec")
        assert elsewhere.sent == 0 and len(web.asked) == 1
