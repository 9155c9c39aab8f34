"""Measures delivery at full size, for docs/delivery.md.

It needs nginx, weed and curl on PATH, and 16 GB of disk. From the repository's root:

    PYTHONPATH=tests .venv/bin/python -m python_backend.bundles.measure [speed] [herd] [faults]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

from python_backend.bundles.pulling import (
    finish_pull,
    forget_the_users_settings,
    random_bundle,
    start_pull,
    verified_sha256,
)
from python_backend.bundles.servers import BUCKET, KEYS, Meter, nginx, seaweed, serving
from tritone_backend.bundles.delivery.layout import FILE, File, Location
from tritone_backend.bundles.delivery.origin import Origin
from tritone_backend.bundles.delivery.push import push

URL = f"s3://{BUCKET}/speech"
SIZES = (600_000_000, 250_000_000, 150_000_000)
BUNDLE_BYTES = sum(SIZES)
RUNS = 5
PLAIN_DOWNLOAD = "one plain download"


class Way(NamedTuple):
    """A way of getting the bundle. Only `run` is timed."""

    prepare: Callable
    run: Callable


def speed(scratch, bundle, meter):
    """Times a pull from each source, with the origin held to 90 MB/s a connection."""
    node = scratch / "node"
    meter.bytes_per_s = 90e6

    def download_plainly():
        """With one connection, and no hash."""
        for sha256 in bundle.files.values():
            link = Origin(URL).link(File(sha256, 0))
            subprocess.run(["curl", "-sSf", "--create-dirs", "-o", node / sha256, link], check=True)

    def pull():
        finish_pull(start_pull(URL, node))

    def pull_through_cluster():
        finish_pull(start_pull(URL, node, TRITONE_CLUSTER_CACHE=cluster))

    def empty_the_node():
        shutil.rmtree(node, ignore_errors=True)

    def remove_stamps():
        for stamps in node.rglob("stamps.json"):
            stamps.unlink()

    ways = {
        PLAIN_DOWNLOAD: Way(empty_the_node, download_plainly),
        "the origin": Way(empty_the_node, pull),
        "the cluster cache": Way(empty_the_node, pull_through_cluster),
        "the node cache": Way(lambda: None, pull),
        "the node cache, hashed again": Way(remove_stamps, pull),
    }
    with nginx(scratch / "nginx", meter.url) as cluster:
        pull_through_cluster()  # which warms it
        seconds = _time_in_turns(ways)

    for name, runs in seconds.items():
        sooner = median(seconds[PLAIN_DOWNLOAD]) / median(runs)
        print(f"{name}: {median(runs):.2f} s ({min(runs):.2f} to {max(runs):.2f}), {sooner:.1f}x")


def _time_in_turns(ways):
    """The ways take turns, so that a busy moment of the machine falls on all of them."""
    seconds = {name: [] for name in ways}
    for _ in range(RUNS):
        for name, way in ways.items():
            way.prepare()
            os.sync()
            started = time.monotonic()
            way.run()
            seconds[name].append(time.monotonic() - started)
    return seconds


def herd(scratch, bundle, meter):
    """Counts what the origin sends for 50 pulls on 10 nodes, and then for a second model."""
    other = random_bundle(scratch / "other", SIZES, seeds=(4, 5, 3))  # it has the same codec
    push(other, Location.parse(f"{URL}#other"))
    shutil.rmtree(other.folder)

    with nginx(scratch / "nginx", meter.url) as cluster:
        meter.sent_bytes = 0
        started = time.monotonic()
        nodes = [scratch / f"node{number % 10}" for number in range(50)]
        pulls = [start_pull(URL, node, TRITONE_CLUSTER_CACHE=cluster) for node in nodes]
        folders = {finish_pull(process) for process in pulls}
        elapsed_s = time.monotonic() - started
    print(f"50 pulls: {elapsed_s:.0f} s; the origin sent {meter.sent_bytes / BUNDLE_BYTES:.4f}x")
    assert [verified_sha256(folder) for folder in folders] == [bundle.sha256] * 10

    meter.sent_bytes = 0
    folder = finish_pull(start_pull(f"{URL}#other", scratch / "node0"))
    assert verified_sha256(folder) == other.sha256
    print(
        f"a second model, in which {sum(SIZES[:2]) / 1e6:.0f} MB differ: "
        f"the origin sent {meter.sent_bytes / 1e6:.1f} MB"
    )


def faults(scratch, bundle, meter):
    """Shows how a pull ends after a kill, after cut connections, and with a damaged origin."""
    node = scratch / "node"

    def pull_and_report(what):
        process = start_pull(URL, node)
        out, err = process.communicate()
        is_right = process.returncode == 0 and verified_sha256(Path(out.strip())) == bundle.sha256
        outcome = "the right bundle" if is_right else err.strip()
        print(f"{what}: {outcome}; the origin sent {meter.sent_bytes / BUNDLE_BYTES:.2f}x")
        shutil.rmtree(node)
        meter.sent_bytes = 0

    meter.sent_bytes = 0
    killed = start_pull(URL, node)
    while meter.sent_bytes < BUNDLE_BYTES / 2 and killed.poll() is None:
        time.sleep(0.005)
    killed.kill()
    killed.communicate()
    pull_and_report("killed halfway, and run again")

    meter.cut_every_bytes = 50e6
    pull_and_report("a connection cut after every 50 MB")
    meter.cut_every_bytes = None

    weights = bundle.folder / "depth.step.weights"
    pushed_path = FILE.format(bundle.files[weights.name])
    damaged = bytearray(weights.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    Origin(URL, writes=True).put(pushed_path, bytes(damaged))
    pull_and_report("one bit flipped at the origin")
    Origin(URL, writes=True).put(pushed_path, weights)


def main():
    parts = {"speed": speed, "herd": herd, "faults": faults}
    forget_the_users_settings(os.environ.pop)

    with ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tritone-")))
        s3 = stack.enter_context(seaweed(top / "s3"))
        meter = stack.enter_context(serving(Meter(s3.port)))
        os.environ.update(KEYS, AWS_ENDPOINT_URL=meter.url, TRITONE_HOME=str(top / "home"))

        bundle = random_bundle(top / "bundle", SIZES)
        s3.wait_until_ready()
        push(bundle, Location.parse(URL))

        for name in sys.argv[1:] or parts:
            meter.bytes_per_s = None
            with tempfile.TemporaryDirectory(dir=top) as scratch:
                parts[name](Path(scratch), bundle, meter)
            print(f"load average after {name}: {os.getloadavg()[0]:.1f}", flush=True)


if __name__ == "__main__":
    main()
