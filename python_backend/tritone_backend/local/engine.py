"""The engine and its stages in this process: no Triton, no torch on a CPU, and no network."""

import os
import queue
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from tritone import FLUSH, Chunk, InvalidError, Speech, Voice, wire
from tritone._speech import Fragment, count_marks, join_chunks, make_chunk
from tritone._voices import Clip, clip_bytes
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.profiles import policy
from tritone_backend.engine.stream import Output, Stream
from tritone_backend.runtimes import load_stages
from tritone_backend.runtimes.hardware import choose
from tritone_backend.settings import Settings


class LocalEngine:
    """The client's methods, for the folder of a built bundle. Any number of threads may use it.

    It runs on the CPU unless the settings name a device or a runtime. The other is then chosen as `serve` chooses it,
    and ValueError says why if they cannot be used here.
    """

    def __init__(
        self, bundle: Bundle | str | os.PathLike[str], settings: Settings | None = None
    ) -> None:
        bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(Path(bundle)).verify()
        settings = settings or Settings()
        if settings.device or settings.runtime:
            settings = choose(settings)
        self._engine = Engine(bundle, load_stages(bundle, settings), settings, policy(settings))
        self._engine.start()

    def stream(self, text: Iterable[Fragment], **options: Any) -> "LocalStream":
        return LocalStream(self._engine, text, options)

    def speak(self, text: Iterable[Fragment], **options: Any) -> Speech:
        with self.stream(text, **options) as stream:
            return join_chunks(stream)

    def voices(self) -> list[Voice]:
        return self._engine.voices.listing()

    def add_voice(self, name: str, clip: Clip, *, transcript: str | None = None) -> None:
        from tritone_backend.voices.cloning import add_voice

        add_voice(self._engine.voices, name, clip_bytes(clip), transcript)

    def remove_voice(self, name: str) -> None:
        self._engine.voices.remove(name)

    def close(self) -> None:
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LocalStream:
    """As the client's: iterate over it for chunks. `cancel` may be called from any thread."""

    def __init__(self, engine: Engine, text: Iterable[Fragment], options: dict[str, Any]) -> None:
        self._inbox: queue.SimpleQueue[Output | Exception] = queue.SimpleQueue()
        self._engine, self._stream = (
            engine,
            engine.open(engine.check(options), self._inbox.put, marks=True),
        )
        self._done = False
        if isinstance(text, str):
            engine.write(self._stream, text, end=True)
        else:
            threading.Thread(target=self._write, args=[text], daemon=True).start()

    def _write(self, text: Iterable[Fragment]) -> None:
        try:
            for fragment in text:
                if self._done:
                    return
                if not isinstance(fragment, str) and fragment is not FLUSH:
                    raise InvalidError(
                        f"a fragment must be a str or FLUSH, not {type(fragment).__name__}"
                    )
                self._engine.write(
                    self._stream, "" if fragment is FLUSH else fragment, flush=fragment is FLUSH
                )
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
        output = None if self._done else self._inbox.get()
        if output is None or self._done:
            raise StopIteration
        if isinstance(output, Exception):
            self.cancel()
            raise output
        self._done = output.final
        return taken(self._engine, self._stream, output)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


def taken(engine: Engine, stream: Stream, output: Output) -> Chunk:
    """An output as its reader gets it, which makes room for more."""
    if output.error:
        raise output.error
    for _ in range(count_marks(output.events)):
        engine.read(stream)
    return make_chunk(output.audio, engine.voices.bundle.sample_rate, output.events)
