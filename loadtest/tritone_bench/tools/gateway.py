"""`tritone bench --gateway`: first audio by gRPC, and through the gateway by HTTP and WebSocket."""

import statistics
import time
from contextlib import ExitStack
from typing import Any

from tritone.wire import MODEL
from tritone_bench.own_server import ServeFlags, own_server
from tritone_loadtest.errors import MeasurementError
from tritone_loadtest.gateway_client import client_for
from tritone_loadtest.listener import listen
from tritone_loadtest.prompts import SENTENCES
from tritone_loadtest.traffic import Plan

_SENTENCES_A_RUN = 8
_WARM_UP_SENTENCES = 1


def run(flags: ServeFlags, device: str, runs: int) -> dict[str, Any]:
    texts = SENTENCES[: _WARM_UP_SENTENCES + runs * _SENTENCES_A_RUN]
    with own_server(flags, f"--device={device}") as server:
        urls = {
            "gRPC": server.served.grpc,
            "HTTP": f"http://{server.served.gateway}",
            "WebSocket": f"ws://{server.served.gateway}",
        }
        first_audio_ms = _time_in_turns(urls, texts)

    medians_ms = {}
    for protocol, times_ms in first_audio_ms.items():
        medians_ms[protocol] = statistics.median(times_ms[_WARM_UP_SENTENCES:])

    for protocol, median_ms in medians_ms.items():
        added_ms = median_ms - medians_ms["gRPC"]
        print(f"{protocol:10} median first audible audio {median_ms:5.1f} ms ({added_ms:+.1f})")
    return {"first_audio_median_ms": medians_ms}


def _time_in_turns(urls: dict[str, str], texts: list[str]) -> dict[str, list[float]]:
    """The protocols take turns on the same texts and seeds, on a server that is otherwise idle."""
    first_audio_ms: dict[str, list[float]] = {protocol: [] for protocol in urls}

    with ExitStack() as stack:
        clients = {}
        for protocol, url in urls.items():
            clients[protocol] = stack.enter_context(client_for(url, MODEL))

        for seed, text in enumerate(texts):
            for protocol, client in clients.items():
                record, _ = listen(client, Plan(0, text, seed), time.monotonic(), words_a_second=0)
                if record.audible_s is None:
                    raise MeasurementError(f"a request by {protocol} failed: {record.outcome}")
                first_audio_ms[protocol].append(1000 * record.audible_s)

    return first_audio_ms
