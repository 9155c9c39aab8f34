"""Starts the peers that `--peers` names."""

from collections.abc import Container, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

from tritone_build.checkpoints import piper
from tritone_loadtest.errors import MeasurementError

from . import adapters
from .adapters import LibraryPeer
from .command import Command
from .speaker import Speaker

_LIBRARY_PEERS = "piper", "kokoro"


class Peers(NamedTuple):
    """The peers that could speak, by name, and what the report must say about them."""

    speakers: dict[str, Speaker]
    notes: list[str]


def start_peers(asked: Sequence[str] | None, stack: ExitStack, kokoro: str = "kokoro") -> Peers:
    """Has each peer speak once. They run until `stack` closes.

    With None, these are Piper and Kokoro, and one that cannot speak is left out. A peer that was
    asked for must speak. `kokoro` names that model, as `--model` would.
    """
    peers = Peers({}, [])

    for entry in _LIBRARY_PEERS if asked is None else asked:
        name, command_line = _parse(entry, taken_names=peers.speakers)
        speaker = _start(name, command_line, stack, kokoro)
        try:
            speaker.listen("Hello.", seed=0)
        except MeasurementError as error:
            if asked:
                raise
            peers.notes.append(f"Left out: {error}")
            continue

        peers.speakers[name] = speaker
        if command_line:
            peers.notes.append(f"{name}'s times include its start.")

    return peers


def start_piper(threads: int = 0) -> LibraryPeer:
    """Piper, with the voice that the built-in voice was distilled from."""
    files = piper.voice(piper.LJ_SPEECH), piper.settings(piper.LJ_SPEECH)
    return LibraryPeer(adapters.piper, *files, threads)


def _parse(entry: str, taken_names: Container[str]) -> tuple[str, str]:
    """Returns a peer's name and its command line, which is empty for a library."""
    name, equals, command_line = entry.partition("=")
    name_is_free = name not in ("", "tritone") and name not in taken_names
    if equals:
        can_start = bool(command_line.strip())
    else:
        can_start = name in _LIBRARY_PEERS

    if not (name_is_free and can_start):
        raise MeasurementError(
            f"a peer is piper, kokoro or NAME=COMMAND, each with a name of its own: not {name!r}"
        )
    return name, command_line


def _start(name: str, command_line: str, stack: ExitStack, kokoro: str) -> Speaker:
    if command_line:
        return Command(command_line)

    peer = start_piper() if name == "piper" else LibraryPeer(adapters.kokoro, kokoro)
    return stack.enter_context(closing(peer))
