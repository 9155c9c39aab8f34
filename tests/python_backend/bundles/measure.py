"""Measures delivery at full size, for docs/delivery.md. It needs nginx, weed and curl on PATH, and 16 GB of disk.

cd tests && python -m delivery.measure [speed] [herd] [faults]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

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
from tritone_backend.bundles.delivery.layout import FILE, File, Location
from tritone_backend.bundles.delivery.origin import Origin
from tritone_backend.bundles.delivery.push import push
from tritone_backend.bundles.manifest import Bundle

URL = f"s3://{BUCKET}/speech"
SIZES = 600_000_000, 250_000_000, 150_000_000
RUNS = 5


def herd(scratch, bundle, meter):
    push(
        other := random_bundle(scratch / "other", SIZES, (4, 5, 3)), Location.parse(f"{URL}#other")
    )
    shutil.rmtree(other.folder)
    with nginx(scratch / "nginx", meter.url) as cluster:
        meter.sent, started = 0, time.monotonic()
        pulls = [
            start_pull(URL, scratch / f"node{i % 10}", TRITONE_CLUSTER_CACHE=cluster)
            for i in range(50)
        ]
        folders = set(map(finish, pulls))
        print(
            f"50 pulls: {time.monotonic() - started:.0f} s; the origin sent {meter.sent / sum(SIZES):.4f}x"
        )
    assert [Bundle.open(folder).verify().sha256 for folder in folders] == [bundle.sha256] * 10
    meter.sent = 0
    assert (
        Bundle.open(finish(start_pull(f"{URL}#other", scratch / "node0"))).verify().sha256
        == other.sha256
    )
    print(
        f"a second model, in which {sum(SIZES[:2]) / 1e6:.0f} MB differ: the origin sent {meter.sent / 1e6:.1f} MB"
    )


def speed(scratch, bundle, meter):
    def plain():
        """One connection, and no hash."""
        for sha256 in bundle.files.values():
            link = Origin(URL).link(File(sha256, 0))
            subprocess.run(["curl", "-sSf", "--create-dirs", "-o", node / sha256, link], check=True)

    def pull(**variables):
        return finish(start_pull(URL, node, **variables))

    def empty():
        shutil.rmtree(node, ignore_errors=True)

    meter.bytes_a_second, node = 90e6, scratch / "node"
    with nginx(scratch / "nginx", meter.url) as cluster:
        pull(TRITONE_CLUSTER_CACHE=cluster)
        ways = {
            "one plain download": (empty, plain),
            "the origin": (empty, pull),
            "the cluster cache": (empty, lambda: pull(TRITONE_CLUSTER_CACHE=cluster)),
            "the node cache": (list, pull),
            "the node cache, hashed again": (
                lambda: next(node.rglob("stamps.json")).unlink(),
                pull,
            ),
        }
        times = {way: [] for way in ways}
        for _ in range(RUNS):  # in turns, so that a busy moment of the machine falls on all
            for way, (prepare, run) in ways.items():
                prepare()
                os.sync()
                started = time.monotonic()
                run()
                times[way].append(time.monotonic() - started)
    for way, runs in times.items():
        ratio = median(times["one plain download"]) / median(runs)
        print(f"{way}: {median(runs):.2f} s ({min(runs):.2f} to {max(runs):.2f}), {ratio:.1f}x")


def faults(scratch, bundle, meter):
    def report(what, process):
        out, err = process.communicate()
        right = (
            not process.returncode
            and Bundle.open(Path(out.strip())).verify().sha256 == bundle.sha256
        )
        print(
            f"{what}: {'the right bundle' if right else err.strip()}; the origin sent {meter.sent / sum(SIZES):.2f}x"
        )
        shutil.rmtree(node)
        meter.sent = 0

    meter.sent, node = 0, scratch / "node"
    process = start_pull(URL, node)
    while meter.sent < sum(SIZES) / 2 and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    process.communicate()
    report("killed halfway, and run again", start_pull(URL, node))

    meter.cut_every_bytes = 50e6
    report("a connection cut after every 50 MB", start_pull(URL, node))
    meter.cut_every_bytes = None

    path, weights = (
        FILE.format(bundle.files["depth.step.weights"]),
        bundle.folder / "depth.step.weights",
    )
    (damaged := bytearray(weights.read_bytes()))[len(damaged) // 2] ^= 1
    Origin(URL, writes=True).put(path, bytes(damaged))
    report("one bit flipped at the origin", start_pull(URL, node))
    Origin(URL, writes=True).put(path, weights)


def main():
    parts = {part.__name__: part for part in (speed, herd, faults)}
    for name in [
        name
        for name in os.environ
        if name.startswith(("AWS_", "TRITONE_")) or "_proxy" in name.lower()
    ]:
        del os.environ[name]
    with ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tritone-")))
        meter = stack.enter_context(serving(Meter(stack.enter_context(seaweed(top / "s3")))))
        os.environ |= KEYS | {"AWS_ENDPOINT_URL": meter.url, "TRITONE_HOME": str(top / "home")}
        push(bundle := random_bundle(top / "bundle", SIZES), Location.parse(URL))
        for name in sys.argv[1:] or parts:
            with tempfile.TemporaryDirectory(dir=top) as scratch:
                meter.bytes_a_second = None
                parts[name](Path(scratch), bundle, meter)
            print(f"load average after {name}: {os.getloadavg()[0]:.1f}", flush=True)


if __name__ == "__main__":
    main()
