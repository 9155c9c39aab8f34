"""Streams of the engine in this process, which behave as the client's streams do."""

import queue
import threading
from collections.abc import Iterable
from typing import Any, Self

from tritone import FLUSH, Chunk, InvalidError, wire
from tritone._context import StreamContext
from tritone._speech import Fragment, count_marks, make_chunk
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.sink import Output
from tritone_backend.engine.stream import Stream


class LocalStream:
    """An iterator over an utterance's chunks. `cancel` may be called from any thread."""

    def __init__(self, engine: Engine, text: Iterable[Fragment], options: dict[str, Any]) -> None:
        self._engine = engine
        self._inbox: queue.SimpleQueue[Output | Exception] = queue.SimpleQueue()
        checked = engine.voice_loader.load(options)
        context = StreamContext(word_ends=True)
        self._stream = engine.open(checked, self._inbox.put, context=context, backpressure=True)
        self._done = False

        if isinstance(text, str):
            engine.write(self._stream, text, end=True)
        self._raise_if_refused()
        if not isinstance(text, str):
            threading.Thread(target=self._write_all, args=[text], daemon=True).start()

    def _raise_if_refused(self) -> None:
        """On a full engine this waits for room."""
        if not self._engine.wait_for_admission(self._stream):
            next(self)

    def _write_all(self, fragments: Iterable[Fragment]) -> None:
        """Runs in a thread of its own, since the caller's iterator may block."""
        try:
            for fragment in fragments:
                if self._done:
                    return
                write_fragment(self._engine, self._stream, fragment)
            self._engine.write(self._stream, "", end=True)
        except Exception as error:
            self._inbox.put(error)

    def cancel(self) -> None:
        if not self._done:
            self._done = True
            self._engine.finish(self._stream, wire.CANCELLED)

    close = cancel

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        if self._done:
            raise StopIteration

        output = self._inbox.get()
        if self._done:  # another thread cancelled it during the wait
            raise StopIteration
        if isinstance(output, Exception):
            self.cancel()
            raise output

        self._done = output.final
        return read_output(self._engine, self._stream, output)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


def write_fragment(engine: Engine, stream: Stream, fragment: Fragment) -> None:
    if fragment is FLUSH:
        engine.write(stream, "", flush=True)
    elif isinstance(fragment, str):
        engine.write(stream, fragment)
    else:
        raise InvalidError(f"a fragment must be a str or FLUSH, not {type(fragment).__name__}")


def read_output(engine: Engine, stream: Stream, output: Output) -> Chunk:
    """Makes an output into a chunk, or raises its error. Reading makes room for more audio."""
    if output.error:
        raise output.error

    for _ in range(count_marks(output.events)):
        engine.acknowledge_mark(stream)
    return make_chunk(output.audio, engine.voices.bundle.sample_rate, output.events)
