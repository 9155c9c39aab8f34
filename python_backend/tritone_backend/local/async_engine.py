"""The engine in this process as the gateway's backend, for machines where Triton cannot run."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from typing import Any

from tritone import Chunk, Speech, Voice, wire
from tritone._context import StreamContext
from tritone._speech import Fragment, join_chunks
from tritone_backend.engine.probe import Probe
from tritone_backend.engine.sink import Output
from tritone_backend.engine.stream import Stream
from tritone_backend.options import Options

from .engine import LocalEngine
from .streams import read_output, write_fragment


class AsyncLocalEngine:
    """A `LocalEngine` with the methods of `AsyncClient`."""

    def __init__(self, local: LocalEngine) -> None:
        self._local = local
        self._engine = local._engine
        self.probe = Probe(self._engine)

    def stream(
        self, text: str | AsyncIterable[Fragment], **options: Any
    ) -> AbstractAsyncContextManager[AsyncIterator[Chunk]]:
        return self.relay(text, options, StreamContext())

    @asynccontextmanager
    async def relay(
        self, text: str | AsyncIterable[Fragment], options: dict[str, Any], context: StreamContext
    ) -> AsyncIterator[AsyncIterator[Chunk]]:
        loop = asyncio.get_running_loop()
        inbox = asyncio.Queue[Output]()

        def sink(output: Output) -> None:
            loop.call_soon_threadsafe(inbox.put_nowait, output)

        checked = await self._load(options, context)
        context = replace(context, word_ends=True)
        stream = self._engine.open(checked, sink, context=context, backpressure=True)
        writing = asyncio.create_task(self._write_all(stream, text))
        try:
            yield self._read_all(stream, inbox)
        finally:
            writing.cancel()
            self._engine.finish(stream, wire.CANCELLED)

    async def _load(self, values: dict[str, Any], context: StreamContext) -> Options:
        loader = self._engine.voice_loader
        hints = context.voice_if_known, context.language_if_spoken
        if loader.needs_disk(values, context.voice_if_known):
            return await asyncio.to_thread(loader.load, values, *hints)
        return loader.load(values, *hints)

    async def _write_all(self, stream: Stream, text: str | AsyncIterable[Fragment]) -> None:
        if isinstance(text, str):
            self._engine.write(stream, text, end=True)
            return

        async for fragment in text:
            write_fragment(self._engine, stream, fragment)
        self._engine.write(stream, "", end=True)

    async def _read_all(self, stream: Stream, inbox: asyncio.Queue[Output]) -> AsyncIterator[Chunk]:
        while True:
            output = await inbox.get()
            yield read_output(self._engine, stream, output)
            if output.final:
                return

    async def speak(self, text: str, **options: Any) -> Speech:
        async with self.stream(text, **options) as chunks:
            return join_chunks([chunk async for chunk in chunks])

    async def voices(self) -> list[Voice]:
        return await asyncio.to_thread(self._local.voices)

    async def add_voice(self, name: str, clip: bytes, *, transcript: str | None = None) -> None:
        await asyncio.to_thread(self._local.add_voice, name, clip, transcript=transcript)

    async def remove_voice(self, name: str) -> None:
        await asyncio.to_thread(self._local.remove_voice, name)

    async def status(self) -> dict[str, Any]:
        """What is served. Raises the reason if the engine is not ready."""
        self.probe.refresh()
        problem = self.probe.problem
        if problem:
            raise problem
        return self.probe.facts

    async def close(self) -> None:
        self._local.close()
