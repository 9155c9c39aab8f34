"""`tritone bench --gateway`: first audio by each way in."""

import os
import re
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

from tritone._wire import MODEL
from tritone_loadtest.errors import MeasurementError
from tritone_loadtest.gateway_client import client_for
from tritone_loadtest.listener import listen
from tritone_loadtest.prompts import SENTENCES
from tritone_loadtest.traffic import Plan


def median_ms(profile: str, runs: int) -> dict[str, float]:
    """The ways in take turns on the same sentences and seeds, on a server that is otherwise idle."""
    ports = [f"--{protocol}-port=0" for protocol in ("grpc", "http", "metrics", "gateway")]
    command = [sys.executable, "-m", "tritone_cli", "serve", *ports, f"--profile={profile}"]
    environment = os.environ | {"TRITONE_API_KEYS": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as serve, ExitStack() as stack:
        stack.callback(serve.terminate)
        if not (serve.stdout and (found := re.search(r"grpc (\S+),.* http://(\S+)", serve.stdout.readline()))):
            raise MeasurementError("the server did not start")
        urls = {"gRPC": found[1], "HTTP": f"http://{found[2]}", "WebSocket": f"ws://{found[2]}"}
        clients = {way: stack.enter_context(client_for(url, MODEL)) for way, url in urls.items()}
        times: dict[str, list[float]] = {way: [] for way in urls}
        for seed, text in enumerate(SENTENCES[: 8 * runs + 1]):
            for way, client in clients.items():
                heard = listen(client, Plan(0, text, seed), time.monotonic(), 0)[0]
                if heard.audible_s is None:
                    raise MeasurementError(f"a request by {way} failed: {heard.outcome}")
                times[way].append(1000 * heard.audible_s)
    return {way: statistics.median(values[1:]) for way, values in times.items()}
