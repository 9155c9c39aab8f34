"""The engine and its stages in this process, for where Triton cannot run or is not wanted."""

import queue
import threading
from collections.abc import Generator, Iterable
from typing import Any, Self

from tritone import FLUSH, Chunk
from tritone import _wire as wire
from tritone._speech import Fragment, make_chunk

from .bundle import Bundle
from .engine import Engine
from .profiles import policy
from .runtimes import load_stages
from .settings import Settings
from .stream import Output, Stream


class LocalEngine:
    def __init__(self, bundle: Bundle, settings: Settings) -> None:
        self._sample_rate = bundle.sample_rate
        self._engine = Engine(bundle, load_stages(bundle, settings), settings, policy(settings))
        self._engine.start()

    def stream(self, text: Iterable[Fragment], **options: Any) -> Generator[Chunk, None, None]:
        """As the client's. Closing the generator cancels."""
        inbox: queue.SimpleQueue[Output | Exception] = queue.SimpleQueue()
        stream = self._engine.open(options, inbox.put)
        if isinstance(text, str):
            self._engine.write(stream, text, end=True)
        else:
            threading.Thread(target=self._write, args=(stream, text, inbox), daemon=True).start()
        try:
            while True:
                if isinstance(output := inbox.get(), Exception):
                    raise output
                if output.error:
                    raise output.error
                yield make_chunk(output.audio, self._sample_rate, output.events)
                if output.final:
                    return
        finally:
            self._engine.finish(stream, wire.CANCELLED)

    def _write(self, stream: Stream, text: Iterable[Fragment], inbox: queue.SimpleQueue[Output | Exception]) -> None:
        try:
            for fragment in text:
                self._engine.write(stream, "" if fragment is FLUSH else fragment, flush=fragment is FLUSH)
            self._engine.write(stream, "", end=True)
        except Exception as error:
            inbox.put(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.close()
