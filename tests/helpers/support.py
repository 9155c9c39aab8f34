"""Helpers that several test files share."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import wave
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

from tritone import FLUSH, BusyError
from tritone_backend.bundles.manifest import BundleError
from tritone_backend.launcher.binary import find_triton
from tritone_build.bundler import build
from tritone_build.checkpoints.tensors import Stored

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared" / "checkpoints"
SENTENCE = "Please stay on the line while I look that up for you."
SEED = 0  # of the servers that the tests start
TRITONE = str(Path(sys.executable).with_name("tritone"))


def tritone(*args, **settings):
    return subprocess.run([TRITONE, *map(str, args)], capture_output=True, check=False, **settings)


def free_ports(count):
    with ExitStack() as held:
        ports = []
        for _ in range(count):
            listener = held.enter_context(socket.create_server(("127.0.0.1", 0)))
            ports.append(listener.getsockname()[1])
        return ports


@contextmanager
def stock_triton(scratch, repository, *flags, **variables):
    """Yields a `tritonserver` that our launcher did not start, and its address.

    Its log is the file `log` in `scratch`.
    """
    (port,) = free_ports(1)
    command, environment = find_triton(scratch)
    command += [
        f"--model-repository={repository}",
        "--allow-http=false",
        "--allow-metrics=false",
        *flags,
    ]
    command += ["--grpc-address=127.0.0.1", f"--grpc-port={port}"]
    with (scratch / "log").open("wb") as log:
        triton = subprocess.Popen(
            command, env=environment | variables, stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield triton, f"127.0.0.1:{port}"
    finally:
        triton.terminate()
        with suppress(subprocess.TimeoutExpired):
            triton.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(triton.pid, signal.SIGKILL)


def decibels(reference, other):
    """The signal-to-error ratio."""
    assert reference.shape == other.shape
    reference = np.asarray(reference, float)
    signal_energy = np.square(reference).sum()
    error_energy = np.square(reference - other).sum()
    return 10 * np.log10(signal_energy / max(error_energy, 1e-20))


def same_speech(a, b):
    """Samples need not be equal: the sizes of chunks and batches change how they are rounded."""
    return a.words == b.words and len(a.audio) > 0 and decibels(a.audio, b.audio) > 40


def same_frames(a, b):
    """Compares two callers. A batch's size can change the last bits of a latent."""
    return len(a.frames) == len(b.frames) > 0 and np.allclose(a.frames, b.frames, rtol=0, atol=1e-3)


def listed_tensors(name):
    tensors = json.loads((SHARED / "tensors" / f"{name}.json").read_bytes())["tensors"]
    return {name: Stored(tensor["shape"], lambda: np.ones(1)) for name, tensor in tensors.items()}


def assert_refused_with(file, content, checkpoint, cause):
    """Building must fail once `file` holds `content`, or is missing if there is no content."""
    file.unlink()
    if content:
        file.write_text(content)
    with pytest.raises(BundleError, match=cause):
        build(str(checkpoint))


def clip_samples(path, seconds, seed=0, rate=24_000, quiet_s=0):
    """Writes a WAV of noise that swells and fades, so that its frames differ.

    Its last `quiet_s` are nearly silent. Returns the samples.
    """
    times_s = np.arange(round(seconds * rate)) / rate
    noise = np.random.default_rng(seed).normal(0, 0.2, len(times_s))
    samples = noise * np.sin(7 * times_s + seed) * np.sin(900 * times_s)
    samples[times_s >= seconds - quiet_s] /= 500
    pcm = (samples.clip(-1, 1) * 32767).astype("<i2")

    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    return pcm / np.float32(32768)


def wait_until(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def hold_slot(client, stack):
    """A stream that has been admitted, and that stays open until `stack` closes."""
    closing = threading.Event()

    def text():
        yield FLUSH
        while not closing.wait(0.2):
            yield ""

    stack.callback(closing.set)
    stream = stack.enter_context(client.stream(text()))
    assert next(stream).flushed
    return stream


def has_free_slots(client, count):
    """Opens that many streams at once, and ends each before it returns."""
    ending = threading.Event()

    def text():
        yield FLUSH
        ending.wait()

    with ExitStack() as stack:
        streams = [stack.enter_context(client.stream(text())) for _ in range(count)]
        try:
            admitted = [stream for stream in streams if _is_admitted(stream)]
        finally:
            ending.set()
        return [list(stream)[-1].reason for stream in admitted] == ["complete"] * count


def _is_admitted(stream):
    try:
        return next(stream).flushed
    except BusyError:
        return False


def make_certificate(folder):
    """Returns the paths of a self-signed certificate for this machine, and of its private key."""
    certificate = folder / "certificate.pem"
    private_key = folder / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-subj", "/CN=tritone", "-addext", "subjectAltName=IP:127.0.0.1"]
    command += ["-keyout", private_key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, private_key
