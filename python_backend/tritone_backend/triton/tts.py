"""The `tts` model: each Triton sequence is one utterance, and one stream of the engine."""

import gc
import time
from functools import partial
from typing import Any

from tritone import InvalidError, TritoneError, wire
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.probe import Probe
from tritone_backend.engine.profiles import policy
from tritone_backend.engine.sink import Output
from tritone_backend.logs import flush, log_as_json
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings
from tritone_backend.stages import Stage, Stages

from .commands import Commands
from .engine_metrics import EngineMetrics
from .loading import load
from .metrics import timed
from .opener import Opener
from .requests import as_tritone_error
from .responder import Responder
from .sequences import Exchange, Sequences
from .stage import remote_stages
from .tts_request import RequestKind, TtsRequest


class TtsModel:
    """The adapter between Triton and the engine. Triton calls its three public methods."""

    def initialize(self, args: dict[str, str]) -> None:
        bundle, settings, prefix = load(args)
        log_as_json()
        self._metrics = EngineMetrics(args["model_name"], bundle, settings)

        if settings.inline:
            stages = self._load_inline_stages(bundle, settings)
        else:
            stages = remote_stages(bundle, prefix)
        self._engine = Engine(bundle, stages, settings, policy(settings, bundle))
        self._engine.check({})  # loads pydantic now, so that the first caller does not wait for it

        self._probe = Probe(self._engine)
        self._sequences = Sequences(args["model_name"])
        self._commands = Commands(self._engine, self._probe, self._sequences)
        self._responder = Responder(self._engine, self._sequences, self._metrics, self._housekeep)
        self._opener = Opener(self._engine, self._responder, self._metrics)

        # Otherwise each full garbage collection walks every imported module, while streams wait.
        gc.freeze()
        self._responder.start()
        self._engine.start()

    def execute(self, requests: list[Any]) -> None:
        for request in map(TtsRequest, requests):
            match request.kind:
                case RequestKind.START:
                    self._on_start(request)
                case RequestKind.FRAGMENT:
                    self._on_fragment(request)
                case RequestKind.CANCEL:
                    self._on_cancel(request)
                case RequestKind.READ:
                    self._on_read(request)
                case RequestKind.COMMAND:
                    self._on_command(request)
            self._sequences.note_flags(request)

    def finalize(self) -> None:
        self._opener.close()
        self._engine.close()
        self._responder.close()
        self._metrics.close()
        flush()

    def _load_inline_stages(self, bundle: Bundle, settings: Settings) -> Stages:
        def with_metrics(name: str, stage: Any) -> Stage:
            self._metrics.set_graph_counts(name, stage.graph_counts())
            return timed(stage, self._metrics.stage_timer(name))

        return load_stages(bundle, settings, with_metrics, side_by_side=True)

    def _on_start(self, request: TtsRequest) -> None:
        """Opens a stream. The request stays open too, because the audio comes as its responses."""
        previous = self._sequences.open.get(request.sequence)
        if previous:
            why = "a second START came on this sequence before its END"
            self._finish(previous, InvalidError(why))
        self._opener.open(self._sequences.begin(request), request)

    def _on_fragment(self, request: TtsRequest) -> None:
        exchange = self._sequences.open.get(request.sequence)
        if exchange:
            exchange.active_at = time.monotonic()
            self._write(exchange, request)
        request.close()

    def _write(self, exchange: Exchange, request: TtsRequest) -> None:
        try:
            if request.options():
                raise InvalidError("OPTIONS belongs on a sequence's first request only")
            text, flush, end = request.fragment(exchange.decoder)
        except Exception as error:
            self._finish(exchange, as_tritone_error(error))
            return
        exchange.when_open(partial(self._engine.write, text=text, flush=flush, end=end))

    def _finish(self, exchange: Exchange, outcome: str | TritoneError) -> None:
        exchange.when_open(partial(self._engine.finish, outcome=outcome))

    def _on_cancel(self, request: TtsRequest) -> None:
        for exchange in self._sequences.speaking_on(request.sequence):
            self._finish(exchange, wire.CANCELLED)
        request.close()

    def _on_read(self, request: TtsRequest) -> None:
        """Acknowledges a mark. If the request has an id, the audio moves on to its responses."""
        for exchange in self._sequences.speaking_on(request.sequence):
            if exchange.stream and exchange.stream.flow.unread_marks:
                self._engine.acknowledge_mark(exchange.stream)
                if request.id:
                    self._responder.move(exchange, request.sender, request.id)
                    return
                break
        request.close()

    def _on_command(self, request: TtsRequest) -> None:
        sink = self._responder.sink(Exchange(request.sequence, request.sender, is_command=True))
        try:
            self._commands.run(request.control, key=request.text_bytes(), sink=sink)
        except Exception as error:
            sink(Output(final=True, error=as_tritone_error(error)))

    def _housekeep(self) -> None:
        """Runs on the responder's thread, many times a second."""
        self._metrics.publish(self._engine.load(), ready=self._probe.problem is None)
        for stream in self._sequences.poll_for_cancels():
            self._engine.finish(stream, wire.CANCELLED)
        self._sequences.release_abandoned()
