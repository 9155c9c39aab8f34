"""`tritone bench --gateway`: first audio by each way in."""

import statistics
import time
from argparse import Namespace
from contextlib import ExitStack

from tritone.wire import MODEL
from tritone_loadtest.errors import MeasurementError
from tritone_loadtest.gateway_client import client_for
from tritone_loadtest.listener import listen
from tritone_loadtest.prompts import SENTENCES
from tritone_loadtest.traffic import Plan

from .own_server import own_server


def median_ms(args: Namespace) -> dict[str, float]:
    """The ways in take turns on the same sentences and seeds, on a server that is otherwise idle."""
    with own_server(args) as (served, _), ExitStack() as stack:
        urls = {
            "gRPC": served.grpc,
            "HTTP": f"http://{served.gateway}",
            "WebSocket": f"ws://{served.gateway}",
        }
        clients = {way: stack.enter_context(client_for(url, MODEL)) for way, url in urls.items()}
        times: dict[str, list[float]] = {way: [] for way in urls}
        for seed, text in enumerate(SENTENCES[: 8 * args.runs + 1]):
            for way, client in clients.items():
                heard = listen(client, Plan(0, text, seed), time.monotonic(), 0)[0]
                if heard.audible_s is None:
                    raise MeasurementError(f"a request by {way} failed: {heard.outcome}")
                times[way].append(1000 * heard.audible_s)
    return {way: statistics.median(values[1:]) for way, values in times.items()}
