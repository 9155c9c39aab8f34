"""Opens an engine's stream for each utterance, and never makes Triton's thread wait for a disk."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tritone_backend.engine.admission import RefusedError
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.sink import Output
from tritone_backend.engine.stream import log_names
from tritone_backend.logs import log

from .engine_metrics import EngineMetrics
from .requests import as_tritone_error
from .responder import Responder
from .sequences import Exchange
from .tts_request import Start, TtsRequest

_MAX_STREAM_NAME_CHARS = 64
_MAX_READERS = 32


class Opener:
    """The handler of an utterance's first request."""

    def __init__(self, engine: Engine, responder: Responder, metrics: EngineMetrics) -> None:
        self._engine = engine
        self._responder = responder
        self._metrics = metrics
        self._readers = ThreadPoolExecutor(_MAX_READERS, "opener")

    def open(self, exchange: Exchange, request: TtsRequest) -> None:
        try:
            start = request.start(exchange.decoder)
        except Exception as error:
            self._refuse(exchange, request, error)
            return

        voice_if_known = request.context.voice_if_known
        if self._engine.voice_loader.needs_disk(start.values, voice_if_known):
            self._readers.submit(self._load_and_open, exchange, request, start)
        else:
            self._load_and_open(exchange, request, start)

    def close(self) -> None:
        self._readers.shutdown(wait=False, cancel_futures=True)

    def _load_and_open(self, exchange: Exchange, request: TtsRequest, start: Start) -> None:
        engine = self._engine
        try:
            context = request.context
            options = engine.voice_loader.load(
                start.values, context.voice_if_known, context.language_if_spoken
            )
            stream = engine.open(
                options,
                self._responder.sink(exchange),
                name=_stream_name(request.sequence),
                context=context,
                on_admitted=lambda: self._note_admission(exchange),
                backpressure=start.asks_for_marks,
            )
        except Exception as error:
            self._refuse(exchange, request, error)
            return

        fragment = start.fragment
        engine.write(stream, fragment.text, flush=fragment.flush, end=fragment.end)
        exchange.opened(stream)

    def _note_admission(self, exchange: Exchange) -> None:
        exchange.was_admitted = True
        self._metrics.note_admission()

    def _refuse(self, exchange: Exchange, request: TtsRequest, error: Exception) -> None:
        refusal = as_tritone_error(error)
        if not isinstance(refusal, RefusedError):  # the engine has logged those
            names = log_names(_stream_name(request.sequence), request.context)
            log("stream refused", **names, reason=refusal.kind)
        self._responder.sink(exchange)(Output(final=True, error=refusal))
        exchange.opened(None)


def _stream_name(sequence: Any) -> str:
    return str(sequence)[:_MAX_STREAM_NAME_CHARS]
