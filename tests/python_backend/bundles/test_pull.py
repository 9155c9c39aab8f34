"""Pulls from a folder, a web server and an S3 bucket: sound ones, and ones that fail."""

import random
import resource
import shutil
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path

import httpx
import pytest

from helpers.support import free_ports, tritone, wait_until
from python_backend.bundles.pulling import finish_pull, random_bundle, start_pull, verified_sha256
from python_backend.bundles.servers import BUCKET, KEYS, Answer, Meter, nginx, seaweed, serving
from tritone_backend.bundles.delivery import node, stamps
from tritone_backend.bundles.delivery.download import CONNECTIONS, RANGE_BYTES
from tritone_backend.bundles.delivery.layout import File, Location, encode_bundle
from tritone_backend.bundles.delivery.origin import TRIES
from tritone_backend.bundles.delivery.pull import pull
from tritone_backend.bundles.delivery.push import push
from tritone_backend.bundles.manifest import Bundle, BundleError, digest
from tritone_build.bundler import build

WEIGHTS = "temporal.step.weights"
S3_URL = f"s3://{BUCKET}/speech"

# A replica that prints its bundle's folder, and then lives until it is given a line.
REPLICA = """
import sys
from tritone_backend.bundles.delivery.pull import pull
print(pull(sys.argv[1]).folder, flush=True)
input()
"""


@pytest.fixture(scope="module", autouse=True)
def s3(request, tmp_path_factory):
    """SeaweedFS needs 15 s to start. So it starts before the first test, and serves the last."""
    is_needed = any("meter" in item.fixturenames for item in request.session.items)
    if is_needed and shutil.which("weed"):
        with seaweed(tmp_path_factory.mktemp("s3")) as server:
            yield server
    else:
        yield None


@pytest.fixture
def meter(s3, monkeypatch, node_home):
    """Sends all requests for S3 through a meter."""
    if s3 is None:
        pytest.skip("needs SeaweedFS's weed on PATH")
    s3.wait_until_ready()

    with serving(Meter(s3.port)) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        for name, value in KEYS.items():
            monkeypatch.setenv(name, value)
        yield relay


def ask(server_url, target, method="GET"):
    """Sends a request whose target is exactly this, even if that is a whole URL."""
    with httpx.Client(trust_env=False, timeout=10) as client:
        return client.request(method, server_url, extensions={"target": target.encode()})


def flip_a_bit(path):
    with path.open("r+b") as file:
        first_byte = file.read(1)[0]
        file.seek(0)
        file.write(bytes([first_byte ^ 1]))


def cut_short(path):
    path.write_bytes(b"short")


def has_open(process, path):
    try:
        return any(link.readlink() == path for link in Path(f"/proc/{process.pid}/fd").iterdir())
    except FileNotFoundError:  # it closed a file meanwhile
        return False


def test_ranges_are_read_side_by_side_and_only_once(original, web):
    all_three_ranges = threading.Barrier(3, timeout=10)

    def answer_only_all_together(request, answer):
        if request.path.name == original.files[WEIGHTS]:
            all_three_ranges.wait()
        return answer

    web.fault = answer_only_all_together
    assert pull(web.url).verify().sha256 == original.sha256
    assert pull(web.url + "/").sha256 == original.sha256

    requested_bytes = sum(request.end - request.start for request in web.file_requests)
    assert requested_bytes == 21_000_000 + len("temporaldepthcodec")


def test_a_second_model_fetches_only_what_differs(original, root, web, tmp_path):
    other = random_bundle(tmp_path / "other", sizes=(5, 0, 1_000_000))
    push(other, Location.parse(f"{root}#other"))
    pull(web.url)
    web.file_requests.clear()

    assert pull(f"{web.url}#other").verify().sha256 == other.sha256
    assert web.fetched_hashes() == {other.files[WEIGHTS]}


def test_what_was_built_here_is_not_fetched_unless_it_is_damaged(original, web, node_home):
    built = shutil.copytree(original.folder, node_home / "bundles" / "built")
    flip_a_bit(built / WEIGHTS)

    pull(web.url).verify()
    assert web.fetched_hashes() == {original.files[WEIGHTS]}


def test_when_the_downloading_process_is_killed_a_waiting_one_goes_on_from_there(
    original, web, node_home
):
    entry = node.entry(original.sha256)
    part = entry / "parts" / original.files[WEIGHTS]
    killed = threading.Event()

    def hold_back_later_ranges(request, answer):
        if request.start > 0:
            killed.wait(60)
        return answer

    web.fault = hold_back_later_ranges
    downloader = start_pull(web.url, node_home)
    wait_until(lambda: part.exists() and part.stat().st_size == RANGE_BYTES)
    waiters = [start_pull(web.url, node_home) for _ in range(2)]
    wait_until(lambda: all(has_open(waiter, entry) for waiter in waiters))

    downloader.kill()
    downloader.communicate()
    assert not (entry / "bundle" / "manifest.json").exists()
    killed.set()

    (folder,) = {finish_pull(waiter) for waiter in waiters}
    assert verified_sha256(folder) == original.sha256
    assert not part.parent.exists()
    starts = [request.start for request in web.file_requests if request.path.name == part.name]
    assert Counter(starts) == {0: 1, RANGE_BYTES: 2, 2 * RANGE_BYTES: 2}


@pytest.mark.parametrize("serves_ranges", [True, False])
@pytest.mark.parametrize("left", ["right", "wrong", "too long"])
def test_any_unfinished_file_ends_right_with_or_without_ranges(original, web, left, serves_ranges):
    content = (original.folder / WEIGHTS).read_bytes()
    leftovers = {
        "right": content[:1_234_567],
        "wrong": bytes(1_234_567),
        "too long": content + b"more",
    }
    parts = node.entry(original.sha256) / "parts"
    parts.mkdir(parents=True)
    (parts / original.files[WEIGHTS]).write_bytes(leftovers[left])

    web.serves_ranges = serves_ranges
    assert pull(web.url).verify().sha256 == original.sha256


@pytest.mark.parametrize("seed", range(4))
def test_an_origin_that_often_fails_or_breaks_off_still_delivers(original, web, seed):
    tries = Counter()

    def fail_one_in_three(request, answer):
        name = request.path.name
        tries[name, request.start] += 1
        die = random.Random(f"{seed} {name} {request.start} {tries[name, request.start]}")
        throw = die.randrange(6)
        if throw == 0:
            return Answer(503)
        if throw == 1:
            return Answer(answer.status, answer.body[: len(answer.body) // 2])
        return answer

    web.fault = fail_one_in_three
    assert pull(web.url).verify().sha256 == original.sha256
    assert max(tries.values()) > 1


def test_an_origin_that_always_fails_is_given_up_on(web):
    def fail_for_files(request, answer):
        return Answer(500) if request.path.parent.name == "files" else answer

    web.fault = fail_for_files
    with pytest.raises(BundleError, match=r"cannot use .*/files/.* 500"):
        pull(web.url)
    assert TRIES <= len(web.file_requests) <= TRIES * CONNECTIONS


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (flip_a_bit, "is damaged: its SHA"),
        (cut_short, "has 5 bytes"),
        (Path.unlink, "there is no"),
    ],
)
def test_a_damaged_file_at_the_origin_is_named(original, root, damage, cause):
    path = root / "files" / original.files[WEIGHTS]
    damage(path)
    with pytest.raises(BundleError, match=cause) as raised:
        pull(str(root))
    assert str(path) in str(raised.value)
    assert not list(node.entry(original.sha256).rglob("manifest.json"))

    # The remedy that the error gives must work.
    path.unlink(missing_ok=True)
    push(original, Location.parse(str(root)))
    pull(str(root)).verify()


def test_a_pin_refuses_another_bundle(original, root):
    other_hash = "0" * 64
    manifest = root / "bundles" / f"{original.sha256}.json"
    manifest.rename(manifest.with_stem(other_hash))

    with pytest.raises(BundleError, match=f"it holds the bundle {original.sha256}"):
        pull(f"{root}@{other_hash}")


def test_a_file_that_is_damaged_on_the_node_is_named_and_fetched_again(original, web, warnings):
    folder = pull(web.url).folder
    web.file_requests.clear()
    flip_a_bit(folder / WEIGHTS)
    (folder / "manifest.json").write_text("{")

    pull(web.url)
    assert verified_sha256(folder) == original.sha256
    assert web.fetched_hashes() == {original.files[WEIGHTS]}
    assert warnings == [f"{folder / WEIGHTS} is damaged, so it is fetched again"]


def test_unchanged_files_are_hashed_once_a_boot(original, root, monkeypatch):
    def files_hashed_by_a_pull(boot_id):
        hashed = []

        def noting_digest(path):
            hashed.append(path.name)
            return digest(path)

        monkeypatch.setattr(node, "digest", noting_digest)
        monkeypatch.setattr(stamps, "boot_id", lambda: boot_id)
        pull(str(root))
        return sorted(hashed)

    assert files_hashed_by_a_pull("one") == []  # they were hashed as they arrived
    assert files_hashed_by_a_pull("one") == []
    assert files_hashed_by_a_pull("two") == sorted(original.files)
    assert files_hashed_by_a_pull("two") == []


@pytest.mark.parametrize(("status", "cause"), [(404, "there is no"), (403, "was refused")])
def test_the_last_bundle_is_not_served_when_the_origin_denies_it(web, warnings, status, cause):
    pull(web.url)
    web.fault = lambda request, answer: Answer(status)
    with pytest.raises(BundleError, match=cause):
        pull(web.url)
    assert not warnings


def test_the_last_bundle_is_served_when_the_origin_cannot_be_reached(original, web, warnings):
    pull(web.url)
    web.shutdown()
    web.server_close()

    assert pull(f"{web.url}@{original.sha256}").sha256 == original.sha256
    assert not warnings

    assert build(web.url).verify().sha256 == original.sha256
    assert warnings[0].startswith(f"using the bundle that was last pulled, {original.sha256}")

    with pytest.raises(BundleError, match=r"names/other\.json: .*Connection refused$"):
        pull(f"{web.url}#other")


@pytest.mark.parametrize("trouble", ["down", "bad bytes", "errors", "breaks off", "no scheme"])
def test_a_pull_goes_round_a_cluster_cache_that_fails(
    original, web, monkeypatch, warnings, trouble
):
    """The web server plays the cluster cache too, until the pull warns that it has left that."""

    def fail_as_the_cache(request, answer):
        if warnings or request.path.name != original.files[WEIGHTS]:
            return answer
        if trouble == "bad bytes":
            return Answer(answer.status, answer.body[::-1])
        if trouble == "breaks off":
            return Answer(answer.status, answer.body[:1000])
        return Answer(502)

    address = web.url
    if trouble == "down":
        address = f"http://127.0.0.1:{free_ports(1)[0]}"
    elif trouble == "no scheme":
        address = web.url.removeprefix("http://")
    monkeypatch.setenv("TRITONE_CLUSTER_CACHE", address)
    web.fault = fail_as_the_cache

    assert pull(web.url).verify().sha256 == original.sha256
    assert len(warnings) == 1
    assert "so this pull goes to the origin" in warnings[0]


def test_the_cluster_cache_is_reached_without_the_proxy(original, web, monkeypatch, warnings):
    """The origin's name for this machine is exempt from the proxy, and the cache's is not."""
    with serving(Meter(web.server_port)) as proxy, serving(Meter(web.server_port)) as cluster:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "localhost")
        monkeypatch.setenv("TRITONE_CLUSTER_CACHE", cluster.url)
        assert pull(f"http://localhost:{web.server_port}").verify().sha256 == original.sha256

    assert not warnings
    assert proxy.sent_bytes == 0
    assert cluster.sent_bytes > 21_000_000


def test_the_least_recently_used_is_evicted_but_never_one_in_use(tmp_path, node_home, monkeypatch):
    root = tmp_path / "root"
    bundles = {}
    for index, name in enumerate("abcd"):  # each has 1 MB of its own, and all share 2 MB
        bundles[name] = random_bundle(tmp_path / name, (10**6, 0, 2 * 10**6), (10 + index, 0, 0))
        push(bundles[name], Location.parse(f"{root}#{name}"))

    voice = node_home / "voices" / "ada"
    voice.parent.mkdir(parents=True)
    voice.write_bytes(bytes(10**7))
    monkeypatch.setenv("TRITONE_CACHE_GB", "0.0045")

    def replica_command(name):
        return [sys.executable, "-c", REPLICA, f"{root}#{name}"]

    def cached_after_a_pull_of(name):
        subprocess.run(replica_command(name), input=b"\n", check=True, capture_output=True)
        cached = [name for name, bundle in bundles.items() if node.entry(bundle.sha256).exists()]
        return "".join(cached)

    assert [cached_after_a_pull_of(name) for name in "abac"] == ["a", "ab", "ab", "ac"]

    # A replica uses a by its URL, and this process uses c by its folder.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(replica_command("a"), **pipes) as replica:
        replica.stdout.readline()
        opened_by_folder = build(str(node.entry(bundles["c"].sha256) / "bundle"))
        assert cached_after_a_pull_of("b") == "abc"
        replica.kill()

    assert cached_after_a_pull_of("d") == "cd"
    opened_by_folder.verify()
    assert voice.exists()


def test_a_folder_that_is_not_there_is_named(tmp_path):
    with pytest.raises(BundleError, match=f"there is no folder {tmp_path}/no such"):
        build((tmp_path / "no such").as_uri())


def test_a_limit_that_is_no_number_is_named(root, monkeypatch):
    monkeypatch.setenv("TRITONE_CACHE_GB", "50Gi")
    with pytest.raises(BundleError, match=r"TRITONE_CACHE_GB must be a number .* not '50Gi'"):
        pull(str(root))


def test_a_full_disk_is_named_and_the_next_pull_goes_on(web):
    room_bytes = 10**7

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, room_bytes))

    full = tritone("pull", web.url, text=True, preexec_fn=limit_file_size)
    assert full.returncode == 1
    assert full.stderr.startswith("tritone: the disk is full")
    assert WEIGHTS in full.stderr

    web.file_requests.clear()
    pull(web.url).verify()
    assert min(request.start for request in web.file_requests) == room_bytes


def test_a_bundle_that_can_never_fit_evicts_nothing(original, root, node_home):
    kept = finish_pull(start_pull(str(root), node_home))
    if shutil.disk_usage(node_home).free > 9e11:
        pytest.skip("this disk has room for the largest file")

    huge = replace(original, files=original.files | {WEIGHTS: "0" * 64})
    files = {name: File(sha256, size=0) for name, sha256 in huge.files.items()}
    files[WEIGHTS] = File(huge.files[WEIGHTS], size=10**12)
    (root / "names" / "huge.json").write_bytes(encode_bundle(huge, files))

    with pytest.raises(BundleError, match=r"the disk is full: .* needs 1,000,000 MB"):
        pull(f"{root}#huge")
    Bundle.open(kept).verify()


def test_the_cluster_cache_passes_on_only_reads_of_files_and_only_to_its_origin(
    original, web, tmp_path
):
    file = f"/files/{original.files['codec.step.onnx']}"
    with nginx(tmp_path / "nginx", web.url) as cluster:
        assert ask(cluster, "/names/default.json").status_code == 404
        assert ask(cluster, file, "PUT").status_code == 403
        with serving(Meter(web.server_port)) as elsewhere:
            response = ask(cluster, elsewhere.url + file)

    assert response.status_code == 200
    assert response.content == b"codec"
    assert elsewhere.sent_bytes == 0
    assert len(web.file_requests) == 1


def test_replicas_on_several_nodes_cost_the_origin_one_download(
    original, meter, tmp_path, monkeypatch
):
    other = random_bundle(tmp_path / "other", sizes=(2_000_000, 0, 1_000_000))
    push(original, Location.parse(S3_URL))
    push(other, Location.parse(f"{S3_URL}#other"))

    with nginx(tmp_path / "nginx", meter.url) as cluster:
        monkeypatch.setenv("TRITONE_CLUSTER_CACHE", cluster)
        unsigned = ask(cluster, f"/{BUCKET}/speech/files/{original.files['codec.step.weights']}")
        assert unsigned.status_code == 403

        meter.sent_bytes = 0
        meter.bytes_per_s = 8e6  # slow enough that the misses overlap
        pulls = [start_pull(S3_URL, tmp_path / f"node{number % 3}") for number in range(6)]
        folders = {finish_pull(process) for process in pulls}
        assert [verified_sha256(folder) for folder in folders] == [original.sha256] * 3
        assert 1 <= meter.sent_bytes / 21e6 <= 1.05

        # This node has nothing, so the cluster cache must supply what the two models share.
        meter.sent_bytes = 0
        assert pull(f"{S3_URL}#other").verify().sha256 == other.sha256
        assert 1 <= meter.sent_bytes / 2e6 <= 1.05

    assert "Signature" not in (tmp_path / "nginx" / "nginx.log").read_text()


def test_wrong_credentials_are_named(meter, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(BundleError, match=f"access to {S3_URL}/names/default.json was refused"):
        pull(S3_URL)
