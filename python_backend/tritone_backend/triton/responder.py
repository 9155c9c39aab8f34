"""Sends the engine's outputs to callers, as Triton responses."""

import json
import logging
import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import triton_python_backend_utils as pb

from tritone import wire
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.sink import Output, Sink
from tritone_backend.logs import log

from .engine_metrics import EngineMetrics
from .requests import as_tritone_error
from .sequences import Exchange, Sequences

_FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
_HOUSEKEEPING_S = 0.05


class Responder:
    """A thread that sends responses in the order in which they were queued.

    Sending takes half a millisecond a chunk, which is too long to hold the engine's lock for.
    """

    def __init__(
        self,
        engine: Engine,
        sequences: Sequences,
        metrics: EngineMetrics,
        housekeeping: Callable[[], None],
    ) -> None:
        """The thread also calls `housekeeping` at intervals, between two responses."""
        self._engine = engine
        self._sequences = sequences
        self._metrics = metrics
        self._housekeeping = housekeeping
        self._sample_rate = np.array([engine.voices.bundle.sample_rate], np.int32)

        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._loop, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Sends what is queued, and stops."""
        self._jobs.put(None)
        self._thread.join(timeout=5)

    def sink(self, exchange: Exchange) -> Sink:
        def queue_output(output: Output) -> None:
            self._jobs.put(partial(self._send, exchange, output))

        return queue_output

    def move(self, exchange: Exchange, sender: Any, request_id: str) -> None:
        """Makes a later request carry the rest of an utterance's audio.

        Triton keeps all of a request's responses in memory until its last. So a long stream moves
        on to each `read` request in turn.
        """
        self._jobs.put(partial(self._move, exchange, sender, request_id))

    def _loop(self) -> None:
        housekept_at = 0.0
        while True:
            try:
                if time.monotonic() - housekept_at > _HOUSEKEEPING_S:
                    housekept_at = time.monotonic()
                    self._housekeeping()
                    housekept_at = time.monotonic()  # so that a slow one leaves time for sending

                job = self._jobs.get(timeout=_HOUSEKEEPING_S)
                if job is None:
                    return
                job()
            except queue.Empty:
                pass
            except Exception as error:
                log("a caller could not be reached", logging.ERROR, error)

    def _send(self, exchange: Exchange, output: Output) -> None:
        sender = exchange.sender
        if output.final:
            exchange.active_at = time.monotonic()
            exchange.sender = None
            if exchange.send_error:  # a stream that has lost a chunk must not end as complete
                output = Output(final=True, error=exchange.send_error)

        if not exchange.is_command:
            self._metrics.note_output(output, admitted=exchange.was_admitted)

        try:
            sender.send(self._response(output), flags=_FINAL if output.final else 0)
        except Exception as error:
            exchange.send_error = as_tritone_error(error)
            if exchange.stream:
                self._engine.finish(exchange.stream, exchange.send_error)
            raise
        finally:
            if output.final:
                self._sequences.speaking.discard(exchange)

    def _move(self, exchange: Exchange, sender: Any, request_id: str) -> None:
        old_sender = exchange.sender
        if old_sender is None:  # the utterance has ended meanwhile
            sender.send(flags=_FINAL)
            return

        exchange.sender = sender
        moved = Output(events=[{"type": wire.MOVED, "to": request_id}])
        old_sender.send(self._response(moved), flags=_FINAL)

    def _response(self, output: Output) -> Any:
        if output.error:
            return pb.InferenceResponse(error=pb.TritonError(str(output.error)))

        tensors = [
            pb.Tensor(wire.AUDIO, output.audio),
            pb.Tensor(wire.SAMPLE_RATE, self._sample_rate),
        ]
        if output.events:
            events = json.dumps(output.events).encode()
            tensors.append(pb.Tensor(wire.EVENTS, np.array([events], object)))
        return pb.InferenceResponse(tensors)
