"""A real `tritone serve`, and what tests do with its gateway."""

import base64
import io
import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from socket import create_connection

import av
import numpy as np
import psutil
from websockets.sync.client import connect

from helpers.support import SEED, TRITONE

KEY = "test-key-1"
OTHER_KEY = "test-key-2"
TEXT = "Please stay on the line while I look that up for you."
LONG_TEXT = f"{TEXT} " * 500
FREE_PORTS = ["--grpc-port=0", "--http-port=0", "--metrics-port=0", "--gateway-port=0"]

# With --local there is no Triton, so the line gives only the gateway's address.
READY_LINE = re.compile(
    r"ready: (?:grpc (?P<grpc>\S+), http (?P<http>\S+), metrics (?P<metrics>\S+), )?"
    r"(?:wyoming (?P<wyoming>\S+), )?gateway (?P<url>\S+)"
)


@dataclass
class Gateway:
    """A running `tritone serve`, and its addresses."""

    url: str
    grpc: str | None
    process: subprocess.Popen
    metrics: str | None = None
    triton_http: str | None = None
    wyoming: str | None = None

    def socket(self, path, **settings):
        """Opens a WebSocket. It sends the key, unless it is given other headers."""
        settings.setdefault("additional_headers", {"authorization": f"Bearer {KEY}"})
        url = self.url.replace("http", "ws") + path
        return connect(url, proxy=None, max_size=None, **settings)


@contextmanager
def serving(*flags, keys=f"{KEY},{OTHER_KEY}", **settings):
    """Runs a server that admits by its slots alone, however busy the machine is.

    It has a seed, so that a test hears the same speech on every run.
    """
    command = [TRITONE, "serve", *FREE_PORTS, "--max-load=1000", f"--seed={SEED}", *map(str, flags)]
    environment = os.environ | {"TRITONE_API_KEYS": keys}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=environment, **settings
    ) as process:
        try:
            line = process.stdout.readline()
            ready = READY_LINE.search(line)
            assert ready, f"the server did not start, and printed {line!r}"
            yield Gateway(
                ready["url"],
                ready["grpc"],
                process,
                ready["metrics"],
                ready["http"],
                ready["wyoming"],
            )
        finally:
            process.send_signal(signal.SIGINT)


def log_entries(log):
    """The whole lines of a server's log file."""
    *whole_lines, _unfinished = log.read_text().split("\n")
    return [json.loads(line) for line in whole_lines]


def find_process(running, name):
    """The process of the gateway, of Triton itself, or of one of Triton's models."""
    telltales = {"gateway": "gateway_process", "triton": "--model-repository"}
    telltale = telltales.get(name, f"/models/{name}/")

    descendants = psutil.Process(running.process.pid).children(recursive=True)
    (found,) = [process for process in descendants if telltale in " ".join(process.cmdline())]
    return found


def connect_to_gateway(running):
    host, port = running.url.removeprefix("http://").split(":")
    return create_connection((host, port))


def send(socket, *messages):
    for message in messages:
        socket.send(json.dumps(message))


def until(socket, kind, count=1):
    """Reads messages until `count` of this type have come, and returns all that it read."""
    messages = []
    while count > 0:
        message = json.loads(socket.recv(30))
        messages.append(message)
        if message["type"] == kind:
            count -= 1
    return messages


def of_type(messages, kind):
    return [message for message in messages if message["type"] == kind]


def audio_of(messages):
    """Joins the base64 audio of those messages that have some."""
    parts = [message["audio"] for message in messages if "audio" in message]
    return b"".join(base64.b64decode(part) for part in parts)


def decoded(data, form=None, rate=8000):
    """Returns a file's samples and their rate. `form` and `rate` describe one with no header."""
    options = {"sample_rate": str(rate)} if form else {}
    to_int16 = av.AudioResampler("s16", "mono")
    parts = []
    with av.open(io.BytesIO(data), format=form, options=options) as container:
        stream = container.streams.audio[0]
        for frame in container.decode(stream):
            for part in to_int16.resample(frame):
                parts.append(part.to_ndarray()[0])
        return np.concatenate(parts), stream.rate


def assert_understood(recogniser, audio, rate):
    """Checks that samples, or the bytes of 16-bit PCM, say TEXT at this rate."""
    samples = np.frombuffer(audio, "<i2") if isinstance(audio, bytes) else audio
    duration_s = len(samples) / rate
    assert 2 < duration_s < 4.5, "it is not at the rate that the client assumes"

    transcript = recogniser.transcribe(samples, rate)
    assert recogniser.error_rate([TEXT], [transcript]) == 0, f"it was heard as {transcript!r}"


def stated_duration_s(data):
    """The length that a player would show for a file, before it has played it."""
    with av.open(io.BytesIO(data)) as container:
        return container.duration / av.time_base
