"""`AsyncClient`'s methods on the engine in this process, for the gateway where Triton cannot run."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from tritone import FLUSH, Chunk, Speech, Voice, wire
from tritone._speech import Fragment, join_chunks
from tritone_backend.engine.probe import Probe
from tritone_backend.engine.stream import Output

from .engine import LocalEngine, taken


class AsyncLocalEngine:
    def __init__(self, local: LocalEngine) -> None:
        self._local, self._engine = local, local._engine
        self.probe = Probe(self._engine)

    @asynccontextmanager
    async def stream(
        self, text: str | AsyncIterable[Fragment], **options: Any
    ) -> AsyncIterator[AsyncIterator[Chunk]]:
        engine, inbox = self._engine, asyncio.Queue[Output]()
        post: Any = asyncio.get_running_loop().call_soon_threadsafe
        stream = engine.open(engine.check(options), partial(post, inbox.put_nowait), marks=True)

        async def write() -> None:
            if not isinstance(text, str):
                async for fragment in text:
                    engine.write(
                        stream, "" if fragment is FLUSH else fragment, flush=fragment is FLUSH
                    )
            engine.write(stream, text if isinstance(text, str) else "", end=True)

        async def read() -> AsyncIterator[Chunk]:
            while True:
                yield taken(engine, stream, output := await inbox.get())
                if output.final:
                    return

        writing = asyncio.create_task(write())
        try:
            yield read()
        finally:
            writing.cancel()
            engine.finish(stream, wire.CANCELLED)

    async def speak(self, text: str, **options: Any) -> Speech:
        async with self.stream(text, **options) as chunks:
            return join_chunks([chunk async for chunk in chunks])

    async def voices(self) -> list[Voice]:
        return await asyncio.to_thread(self._local.voices)

    async def add_voice(self, name: str, clip: bytes, *, transcript: str | None = None) -> None:
        await asyncio.to_thread(self._local.add_voice, name, clip, transcript=transcript)

    async def remove_voice(self, name: str) -> None:
        await asyncio.to_thread(self._local.remove_voice, name)

    async def _command(self, command: str) -> dict[str, Any]:
        """Only the status."""
        self.probe.refresh()
        if problem := self.probe.problem:
            raise problem
        return self.probe.facts

    async def close(self) -> None:
        self._local.close()
