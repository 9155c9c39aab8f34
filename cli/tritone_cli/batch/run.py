"""Speaks a batch's texts side by side, and reports each file as it is finished."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from tritone import BusyError, Chunk, TritoneError, UnavailableError
from tritone_cli.audio_files import check_format, format_of, save_audio
from tritone_cli.audio_out import fail_if_cut_short
from tritone_cli.errors import UsageError
from tritone_cli.subtitles import Subtitles

from .entries import Entry
from .folder import Folder, digest_of

Speak = Callable[..., AbstractContextManager[Iterable[Chunk]]]
"""A client's `stream`, with the batch's options."""

_BUSY_RETRY_S = 0.5
_BUSY_PATIENCE_S = 600


@dataclass(frozen=True)
class BatchSettings:
    """What is the same for each text of a batch."""

    extension: str  # It is for the names that have none.
    sample_rate: int | None
    subtitles: str | None  # srt or vtt
    speech: Any  # This is whatever else changes the files, such as the model and the options.


class _Job(NamedTuple):
    """One entry, and the files to make of it."""

    entry: Entry
    audio_name: str
    format_name: str
    subtitles_name: str | None
    digest: str


class _StoppedError(Exception):
    """The batch has been interrupted."""


class Batch:
    """The jobs of a batch that its folder does not hold yet."""

    def __init__(self, entries: list[Entry], folder: Folder, settings: BatchSettings) -> None:
        self._folder = folder
        self._settings = settings
        self._total = len(entries)
        self._stopped = threading.Event()

        jobs = [self._job(entry) for entry in entries]
        self._jobs = [job for job in jobs if not self._is_done(job)]
        for format_name in {job.format_name for job in self._jobs}:
            check_format(format_name, settings.sample_rate)

        done = self._total - len(self._jobs)
        if done:
            _report(f"{done} of {self._total} files are done already")

    @property
    def is_done(self) -> bool:
        return not self._jobs

    def run(self, speak: Speak, at_once: int) -> None:
        """A text that fails does not stop the others, unless the server has gone."""
        finished = self._total - len(self._jobs)
        failures = 0
        pool = ThreadPoolExecutor(at_once)
        try:
            jobs = {pool.submit(self._speak_patiently, speak, job): job for job in self._jobs}
            for outcome in as_completed(jobs):
                job = jobs[outcome]
                finished += 1
                progress = f"[{finished}/{self._total}] {job.audio_name}"
                try:
                    outcome.result()
                except UnavailableError:
                    raise
                except (TritoneError, UsageError) as error:
                    failures += 1
                    _report(f"{progress}, from line {job.entry.line}, failed: {error}")
                else:
                    _report(progress)
        finally:
            self._stopped.set()
            pool.shutdown(cancel_futures=True)

        if failures:
            raise UsageError(f"{failures} of {self._total} texts failed: run it again for those")

    def _job(self, entry: Entry) -> _Job:
        settings = self._settings
        audio_name = entry.name if format_of(entry.name) else f"{entry.name}.{settings.extension}"
        return _Job(
            entry=entry,
            audio_name=audio_name,
            format_name=format_of(audio_name) or "wav",
            subtitles_name=f"{entry.stem}.{settings.subtitles}" if settings.subtitles else None,
            digest=digest_of([entry.text, entry.voice, settings.sample_rate, settings.speech]),
        )

    def _is_done(self, job: _Job) -> bool:
        names = filter(None, [job.audio_name, job.subtitles_name])
        return all(self._folder.has(name, job.digest) for name in names)

    def _speak_patiently(self, speak: Speak, job: _Job) -> None:
        """A server that is full of live callers refuses a batch, which then waits its turn."""
        gives_up_at = time.monotonic() + _BUSY_PATIENCE_S
        while True:
            try:
                return self._speak(speak, job)
            except BusyError:
                if self._stopped.wait(_BUSY_RETRY_S) or time.monotonic() > gives_up_at:
                    raise

    def _speak(self, speak: Speak, job: _Job) -> None:
        own_options = {"voice": job.entry.voice} if job.entry.voice else {}
        subtitles = Subtitles(self._settings.subtitles or "srt")
        with (
            speak(job.entry.text, **own_options) as stream,
            self._folder.writing(job.audio_name) as path,
        ):
            chunks = subtitles.follow(fail_if_cut_short(self._until_stopped(stream)))
            save_audio(path, job.format_name, self._settings.sample_rate, chunks)
        self._folder.note(job.audio_name, job.digest)

        if job.subtitles_name:
            with self._folder.writing(job.subtitles_name) as path:
                path.write_text(subtitles.render(), "utf-8")
            self._folder.note(job.subtitles_name, job.digest)

    def _until_stopped(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            if self._stopped.is_set():
                raise _StoppedError
            yield chunk


def _report(line: str) -> None:
    print(f"tritone: {line}", file=sys.stderr)
