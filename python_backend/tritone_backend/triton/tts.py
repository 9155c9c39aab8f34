"""The `tts` model: turns a Triton sequence into an engine stream, and its outputs into responses."""

import codecs
import gc
import json
import logging
import queue
import reprlib
import threading
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import triton_python_backend_utils as pb

from tritone import InvalidError, TritoneError, wire
from tritone_backend.engine.engine import Engine, RefusedError
from tritone_backend.engine.profiles import policy
from tritone_backend.engine.stream import Output, Sink, Stream
from tritone_backend.logs import flush, log, log_as_json
from tritone_backend.options import parse_json
from tritone_backend.runtimes import load_stages
from tritone_backend.stages import Stage, Stages

from .commands import Commands
from .loading import load
from .metrics import EngineMetrics, timed
from .requests import as_ours, read_input
from .stage import remote_stage

_START, _END = 1, 2  # a request's flags
_FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
_WATCH_S = 0.05  # how often to look for callers that have gone
_GRACE_S = 5.0  # a stream that ended early takes its caller's late fragments quietly for this long


@dataclass(eq=False)
class _Utterance:
    sequence: int | str
    sender: Any  # of the request that carries its audio; None once the final flag has gone
    stream: Stream | None = None  # None if it was refused
    speaks: bool = True  # or it is an operator's command
    lost: TritoneError | None = None  # why one of its chunks could not be sent
    heard_at: float = field(default_factory=time.monotonic)
    decoder: codecs.IncrementalDecoder = field(
        default_factory=codecs.getincrementaldecoder("utf-8")
    )


class _Move(NamedTuple):
    """Triton keeps a request's responses until its last. So a long stream moves on to each `read` in turn."""

    sender: Any
    request_id: str


class TtsModel:
    def initialize(self, args: dict[str, str]) -> None:
        bundle, settings, prefix = load(args)
        log_as_json()
        self._metrics = EngineMetrics(args["model_name"], bundle, settings)
        if settings.inline:
            stages = load_stages(bundle, settings, self._measured, side_by_side=True)
        else:
            stages = Stages(
                *(remote_stage(prefix + name) for name in ("temporal", "frame", "codec"))
            )
        self._name = args["model_name"]
        self._sample_rate = np.array([bundle.sample_rate], np.int32)
        self._engine = Engine(bundle, stages, settings, policy(settings))
        self._commands = Commands(self._engine, lambda: len(self._speaking))
        self._writing: dict[int | str, _Utterance] = {}  # sequences that Triton has seen no END of
        self._speaking: set[_Utterance] = set()  # those that owe a final flag
        self._outbox: queue.SimpleQueue[tuple[_Utterance, Output | _Move] | None] = (
            queue.SimpleQueue()
        )
        self._sending = threading.Thread(target=self._send_loop, daemon=True)
        self._sending.start()
        gc.freeze()  # or each full collection walks every imported module, while all streams wait
        self._engine.start()

    def _measured(self, name: str, stage: Any) -> Stage:
        self._metrics.graphs(name, stage.graph_counts())
        return timed(stage, self._metrics.later(name))

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            sequence, flags, sender = (
                request.correlation_id(),
                request.flags(),
                request.get_response_sender(),
            )
            if (control := _control(request)) in (wire.CANCEL, wire.READ):
                reader = self._signal(sequence, control)
                if reader and request.request_id():
                    self._outbox.put((reader, _Move(sender, request.request_id())))
                    sender = None
            elif control in wire.COMMANDS and flags == _START | _END:
                self._command(request, control, _Utterance(sequence, sender, speaks=False))
                sender = None
            elif flags & _START:
                self._begin(request, _Utterance(sequence, sender))
                sender = None  # all audio answers this request
            elif utterance := self._writing.get(sequence):
                self._continue(request, utterance)
            if not flags & _END:
                self._writing.setdefault(
                    sequence, _Utterance(sequence, None)
                )  # it will need releasing
            elif (
                control != wire.READ or not flags & _START
            ):  # that may overtake its utterance's last fragments
                self._writing.pop(sequence, None)
            if sender:
                sender.send(flags=_FINAL)

    def finalize(self) -> None:
        self._engine.close()
        self._outbox.put(None)
        self._sending.join(5)
        self._metrics.close()
        flush()

    def _begin(self, request: Any, utterance: _Utterance) -> None:
        if (previous := self._writing.get(utterance.sequence)) and previous.stream:
            self._engine.finish(
                previous.stream, InvalidError("a second START came on this sequence before its END")
            )
        self._writing[utterance.sequence] = utterance
        self._speaking.add(utterance)
        name, sink = str(utterance.sequence)[:64], self._sink(utterance)
        try:
            options = parse_json(read_input(request, wire.OPTIONS))
            text, flushes, end = _fragment(request, utterance)
            marks = json.loads(request.parameters()).get(wire.MARKS) is True
            utterance.stream = self._engine.open(
                self._engine.check(options), sink, name=name, marks=marks
            )
        except Exception as error:
            if not isinstance(error, RefusedError):
                log("stream refused", stream=name, reason=as_ours(error).kind)
            sink(Output(final=True, error=as_ours(error)))
        else:
            self._metrics.admitted()
            self._engine.write(utterance.stream, text, flush=flushes, end=end)

    def _continue(self, request: Any, utterance: _Utterance) -> None:
        utterance.heard_at = time.monotonic()
        if utterance.stream is None:
            return
        try:
            if parse_json(read_input(request, wire.OPTIONS)):
                raise InvalidError("OPTIONS belongs on a sequence's first request only")
            text, flushes, end = _fragment(request, utterance)
            self._engine.write(utterance.stream, text, flush=flushes, end=end)
        except Exception as error:
            self._engine.finish(utterance.stream, as_ours(error))

    def _signal(self, sequence: int | str, control: str) -> _Utterance | None:
        """Returns the utterance whose mark it answers, if it does."""
        for utterance in self._speaking.copy():
            if utterance.sequence == sequence and (stream := utterance.stream):
                if control == wire.CANCEL:
                    self._engine.finish(stream, wire.CANCELLED)
                elif stream.marks:
                    self._engine.read(stream)
                    return utterance
        return None

    def _command(self, request: Any, command: str, utterance: _Utterance) -> None:
        try:
            self._commands.run(command, read_input(request, wire.TEXT), self._sink(utterance))
        except Exception as error:
            self._sink(utterance)(Output(final=True, error=as_ours(error)))

    def _sink(self, utterance: _Utterance) -> Sink:
        return lambda output: self._outbox.put((utterance, output))

    def _send_loop(self) -> None:
        """Sending takes half a millisecond a chunk, so it has a thread of its own."""
        watched_at = 0.0
        while True:
            try:
                if time.monotonic() - watched_at > _WATCH_S:
                    watched_at = time.monotonic()
                    self._watch()
                if (item := self._outbox.get(timeout=_WATCH_S)) is None:
                    return
                utterance, news = item
                self._move(utterance, news) if isinstance(news, _Move) else self._send(
                    utterance, news
                )
            except queue.Empty:
                pass
            except Exception as error:
                log("a caller could not be reached", logging.ERROR, error)

    def _move(self, utterance: _Utterance, move: _Move) -> None:
        if utterance.sender is None:
            move.sender.send(flags=_FINAL)
        else:
            last, utterance.sender = utterance.sender, move.sender
            last.send(
                self._response(Output(events=[{"type": wire.MOVED, "to": move.request_id}])),
                flags=_FINAL,
            )

    def _response(self, output: Output) -> Any:
        if output.error:
            return pb.InferenceResponse(error=pb.TritonError(str(output.error)))
        tensors = [
            pb.Tensor(wire.AUDIO, output.audio),
            pb.Tensor(wire.SAMPLE_RATE, self._sample_rate),
        ]
        if output.events:
            tensors.append(
                pb.Tensor(wire.EVENTS, np.array([json.dumps(output.events).encode()], object))
            )
        return pb.InferenceResponse(tensors)

    def _send(self, utterance: _Utterance, output: Output) -> None:
        sender = utterance.sender
        if output.final:
            utterance.sender, utterance.heard_at = None, time.monotonic()
            output = Output(final=True, error=utterance.lost) if utterance.lost else output
        if utterance.speaks:
            self._metrics.sent(output, admitted=utterance.stream is not None)
        try:
            sender.send(self._response(output), flags=_FINAL if output.final else 0)
        except Exception as error:  # what follows a lost chunk must not end as complete
            utterance.lost = as_ours(error)
            if utterance.stream:
                self._engine.finish(utterance.stream, utterance.lost)
            raise
        finally:
            if output.final:
                self._speaking.discard(utterance)

    def _watch(self) -> None:
        """Ends streams whose caller has gone, and sequences whose stream has ended.

        Triton tells a model of neither, and would keep such a sequence's place until its own timeout.
        """
        self._metrics.publish(self._engine.load(), ready=self._commands.probe.problem is None)
        for utterance in self._speaking.copy():
            if utterance.stream and utterance.sender.is_cancelled():
                self._engine.finish(utterance.stream, wire.CANCELLED)
        for sequence, utterance in self._writing.copy().items():
            if utterance.sender is None and time.monotonic() - utterance.heard_at > _GRACE_S:
                self._writing.pop(sequence, None)
                inputs = [pb.Tensor(wire.TEXT, np.array([[b""]], object))]
                end = pb.InferenceRequest(
                    model_name=self._name,
                    requested_output_names=[],
                    inputs=inputs,
                    correlation_id=sequence,
                    flags=_END,
                )
                list(end.exec(decoupled=True))


def _control(request: Any) -> str:
    """Empty where it is malformed: `_fragment` names that."""
    try:
        return read_input(request, wire.CONTROL)[:100].decode(errors="replace")
    except TritoneError:
        return ""


def _fragment(request: Any, utterance: _Utterance) -> tuple[str, bool, bool]:
    """A request's text, and whether it flushes and ends it. A fragment may stop inside a character."""
    control, end = read_input(request, wire.CONTROL), bool(request.flags() & _END)
    if control not in (b"", wire.FLUSH.encode()):
        shown = reprlib.repr(control[:100].decode(errors="replace"))
        raise InvalidError(f"CONTROL must be {wire.FLUSH} or {wire.CANCEL}, not {shown}")
    if len(data := read_input(request, wire.TEXT)) > 4 * wire.MAX_TEXT_CHARS:
        raise InvalidError(wire.TOO_LONG)
    try:
        return utterance.decoder.decode(data, end), bool(control), end
    except UnicodeDecodeError as error:
        raise InvalidError(
            f"TEXT is not valid UTF-8: {error.reason} at byte {error.start} of a fragment"
        ) from None
