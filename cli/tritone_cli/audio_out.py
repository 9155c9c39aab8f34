"""Where speech goes: a file, standard output or the speakers."""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from tritone import Chunk
from tritone._speech import join_chunks, wav_header

from .errors import UsageError

# Each plays a WAV stream from its standard input.
_PLAYERS = (
    ["aplay", "-q"],
    ["ffplay", "-nodisp", "-autoexit", "-loglevel", "error", "-"],
    ["play", "-q", "-t", "wav", "-"],
)
_OTHER_FORMATS = (".mp3", ".flac", ".ogg", ".opus", ".m4a", ".aac")
_USE_A_FILE = "write a file with -o hello.wav"


def choose_output(target: str | None) -> Callable[[Iterable[Chunk]], None]:
    """Raises now for what it can foresee, before any speech is made."""
    if target == "-":
        if sys.stdout.isatty():
            raise UsageError(f"standard output is a terminal: redirect it, or {_USE_A_FILE}")
        return partial(_pipe, sys.stdout.buffer)
    if target is None:
        return _speakers()
    path = Path(target)
    if path.suffix.lower() in _OTHER_FORMATS:
        raise UsageError(f"cannot write {path.suffix}: the output is WAV")
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(
            f"cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}"
        )
    return lambda chunks: join_chunks(chunks).save(path)


def _speakers() -> Callable[[Iterable[Chunk]], None]:
    with suppress(ImportError, OSError):  # on Linux it needs the system's PortAudio
        import sounddevice

        with suppress(sounddevice.PortAudioError):
            sounddevice.query_devices(kind="output")
            return partial(_port_audio, sounddevice)
    for command in _PLAYERS:
        if shutil.which(command[0]):
            return partial(_player, command)
    raise UsageError(
        f"found no speakers (through sounddevice, aplay, ffplay or play): {_USE_A_FILE}"
    )


def _pipe(file: IO[bytes], chunks: Iterable[Chunk]) -> None:
    for i, chunk in enumerate(chunks):
        file.write(
            (b"" if i else wav_header(chunk.sample_rate, None))
            + chunk.audio.astype("<i2").tobytes()
        )
        file.flush()


def _player(command: list[str], chunks: Iterable[Chunk]) -> None:
    player = subprocess.Popen(command, stdin=subprocess.PIPE)
    with suppress(BrokenPipeError), player:
        assert player.stdin is not None
        _pipe(player.stdin, chunks)
    if player.wait():
        raise UsageError(f"{command[0]} could not play the speech: {_USE_A_FILE}")


def _port_audio(sounddevice: Any, chunks: Iterable[Chunk]) -> None:
    try:
        with ExitStack() as stack:
            for i, chunk in enumerate(chunks):
                if not i:
                    device = stack.enter_context(
                        sounddevice.OutputStream(chunk.sample_rate, channels=1, dtype="int16")
                    )
                device.write(chunk.audio)
    except sounddevice.PortAudioError as error:
        raise UsageError(f"could not play the speech ({error}): {_USE_A_FILE}") from None
