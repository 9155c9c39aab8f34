"""A real `tritone serve`, and what the gateway's tests do with it."""

import io
import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import av
import numpy as np
from websockets.sync.client import connect

from helpers.support import TRITONE

KEY, OTHER_KEY = "test-key-1", "test-key-2"
TEXT = "Please stay on the line while I look that up for you."
FREE_PORTS = [f"--{protocol}-port=0" for protocol in ("grpc", "http", "metrics", "gateway")]


@dataclass
class Gateway:
    url: str
    grpc: str | None
    process: subprocess.Popen
    metrics: str | None = None

    def socket(self, path, **settings):
        settings.setdefault("additional_headers", {"authorization": f"Bearer {KEY}"})
        return connect(self.url.replace("http", "ws") + path, proxy=None, max_size=None, **settings)


@contextmanager
def serving(*flags, keys=f"{KEY},{OTHER_KEY}", **settings):
    """It admits by its slots alone, so that no test depends on how busy the machine is."""
    command = [TRITONE, "serve", *FREE_PORTS, "--max-load=1000", *map(str, flags)]
    environment = os.environ | {"TRITONE_API_KEYS": keys}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=environment, **settings
    ) as process:
        try:
            found = re.search(
                r"ready: (?:grpc (\S+),.*metrics (\S+), )?gateway (\S+)", process.stdout.readline()
            )
            yield Gateway(found[3], found[1], process, found[2])
        finally:
            process.send_signal(signal.SIGINT)


def send(socket, *messages):
    for message in messages:
        socket.send(json.dumps(message))


def until(socket, kind, count=1):
    """The messages up to the last of `count` of this type."""
    messages = []
    while sum(message["type"] == kind for message in messages) < count:
        messages.append(json.loads(socket.recv(30)))
    return messages


def decoded(data, form=None, rate=8000):
    """Samples and their rate. `form` is for a format with no header."""
    with av.open(
        io.BytesIO(data), format=form, options={"sample_rate": str(rate)} if form else {}
    ) as container:
        as_samples, stream = av.AudioResampler("s16", "mono"), container.streams.audio[0]
        parts = [
            part.to_ndarray()[0]
            for frame in container.decode(stream)
            for part in as_samples.resample(frame)
        ]
        return np.concatenate(parts), stream.rate


def assert_understood(recogniser, audio, rate):
    samples = np.frombuffer(audio, "<i2") if isinstance(audio, bytes) else audio
    assert 2 < len(samples) / rate < 4.5, "it is not at the rate that the client assumes"
    assert (
        recogniser.error_rate([TEXT], [recogniser.transcribe(samples, rate)]) <= 2 / 12
    )  # its seed is random
