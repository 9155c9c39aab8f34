"""Where one speech goes: a file, standard output or the speakers."""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO

from tritone import Chunk, wire
from tritone._speech import wav_header

from .audio_files import check_format, format_of, save_audio
from .errors import UsageError, check_outputs

Output = Callable[[Iterable[Chunk]], None]
"""A function that writes or plays a whole speech."""

# Each of these commands plays a WAV stream from its standard input.
_PLAYERS = (
    ["aplay", "-q"],
    ["ffplay", "-nodisp", "-autoexit", "-loglevel", "error", "-"],
    ["play", "-q", "-t", "wav", "-"],
)
_USE_A_FILE = "write a file with -o hello.wav"


def choose_output(target: str | None, sample_rate: int | None = None) -> Output:
    """The output for `-o`. It raises for each failure that it can foresee, before any speech."""
    if target in (None, "-") and sample_rate is not None:
        raise UsageError(f"--sample-rate is for a file: {_USE_A_FILE}")

    if target is None:
        return _find_speakers()

    if target == "-":
        if sys.__stdout__ is None:
            raise UsageError(f"standard output is closed: redirect it, or {_USE_A_FILE}")
        if sys.stdout.isatty():
            raise UsageError(f"standard output is a terminal: redirect it, or {_USE_A_FILE}")
        return partial(_stream_wav, sys.stdout.buffer)

    path = Path(target)
    format_name = format_of(path.name) or "wav"
    check_format(format_name, sample_rate)
    check_outputs(path)
    return partial(save_audio, path, format_name, sample_rate)


def fail_if_cut_short(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        if chunk.reason not in (None, wire.COMPLETE):
            raise UsageError(f"the speech was cut short: {chunk.reason}")
        yield chunk


def _find_speakers() -> Output:
    if _sounddevice_has_speakers():
        return _play_with_sounddevice
    for command in _PLAYERS:
        if shutil.which(command[0]):
            return partial(_play_with_program, command)
    raise UsageError(
        f"found no speakers (through sounddevice, aplay, ffplay or play): {_USE_A_FILE}"
    )


def _sounddevice_has_speakers() -> bool:
    try:
        import sounddevice
    except (ImportError, OSError):  # On Linux it needs the system's PortAudio library.
        return False

    try:
        sounddevice.query_devices(kind="output")
    except (sounddevice.PortAudioError, OSError):
        return False
    return True


def _stream_wav(file: IO[bytes], chunks: Iterable[Chunk]) -> None:
    """Writes each chunk as it comes, after a header that gives no length."""
    for index, chunk in enumerate(chunks):
        if index == 0:
            file.write(wav_header(chunk.sample_rate, None))
        file.write(chunk.audio.astype("<i2").tobytes())
        file.flush()


def _play_with_program(command: list[str], chunks: Iterable[Chunk]) -> None:
    player = subprocess.Popen(command, stdin=subprocess.PIPE)
    with suppress(BrokenPipeError), player:
        assert player.stdin is not None
        _stream_wav(player.stdin, chunks)
    if player.wait() != 0:
        raise UsageError(f"{command[0]} could not play the speech: {_USE_A_FILE}")


def _play_with_sounddevice(chunks: Iterable[Chunk]) -> None:
    import sounddevice

    try:
        with ExitStack() as stack:
            speakers = None
            for chunk in chunks:
                if speakers is None:  # Only the first chunk tells us the sample rate.
                    stream = sounddevice.OutputStream(chunk.sample_rate, channels=1, dtype="int16")
                    speakers = stack.enter_context(stream)
                speakers.write(chunk.audio)
    except sounddevice.PortAudioError as error:
        raise UsageError(f"could not play the speech ({error}): {_USE_A_FILE}") from None
