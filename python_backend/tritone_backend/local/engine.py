"""The engine and its stages in this process: no Triton, no torch on a CPU, and no network."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from tritone import Speech, Voice
from tritone._speech import Fragment, join_chunks
from tritone._voices import Clip, clip_bytes
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.profiles import policy
from tritone_backend.runtimes import load_stages
from tritone_backend.runtimes.hardware import choose
from tritone_backend.settings import Settings

from .streams import LocalStream


class LocalEngine:
    """A speech engine with the client's methods, for a built bundle or its folder.

    Any number of threads may use it. It runs on the CPU, unless the settings name a device or a
    runtime. The other of those is then chosen as `serve` chooses it, and a ValueError says why if
    they cannot be used here.
    """

    def __init__(
        self, bundle: Bundle | str | os.PathLike[str], settings: Settings | None = None
    ) -> None:
        if not isinstance(bundle, Bundle):
            bundle = Bundle.open(Path(bundle)).verify()

        settings = settings or Settings()
        if settings.device or settings.runtime:
            settings = choose(settings)

        stages = load_stages(bundle, settings)
        self._engine = Engine(bundle, stages, settings, policy(settings, bundle))
        self._engine.check({})  # loads pydantic now, so that the first stream does not wait for it
        self._engine.start()

    def stream(self, text: Iterable[Fragment], **options: Any) -> LocalStream:
        return LocalStream(self._engine, text, options)

    def speak(self, text: Iterable[Fragment], **options: Any) -> Speech:
        with self.stream(text, **options) as stream:
            return join_chunks(stream)

    def voices(self) -> list[Voice]:
        return self._engine.voices.listing()

    def add_voice(self, name: str, clip: Clip, *, transcript: str | None = None) -> None:
        # Most programs never clone a voice, and need not load the libraries for it.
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
