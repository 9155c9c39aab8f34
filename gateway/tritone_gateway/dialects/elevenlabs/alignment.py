"""ElevenLabs times each character, so a word's time is shared out among its characters."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tritone_gateway.chunks import WordSpan
from tritone_gateway.messages import Json


class Character(NamedTuple):
    """A character, and its time from the start of its turn."""

    text: str
    start_ms: int
    stop_ms: int


def characters_of(spans: Iterable[WordSpan]) -> list[Character]:
    """Every word ends with a space, because Pipecat reports a word only at one."""
    characters: list[Character] = []
    for span in spans:
        text = f"{span.text} "
        start_ms = round(1000 * span.start_s)
        length_ms = round(1000 * span.stop_s) - start_ms
        edges_ms = [start_ms + length_ms * index // len(text) for index in range(len(text) + 1)]
        characters += map(Character, text, edges_ms, edges_ms[1:])
    return characters


def in_milliseconds(characters: Sequence[Character], since_ms: int) -> Json | None:
    """A socket's alignment, whose times count from `since_ms`."""
    if not characters:
        return None
    return {
        "chars": [each.text for each in characters],
        "charStartTimesMs": [max(each.start_ms - since_ms, 0) for each in characters],
        "charDurationsMs": [each.stop_ms - each.start_ms for each in characters],
    }


def in_seconds(characters: Sequence[Character]) -> Json | None:
    """A POST's alignment, whose times count from the start of the request."""
    if not characters:
        return None
    return {
        "characters": [each.text for each in characters],
        "character_start_times_seconds": [each.start_ms / 1000 for each in characters],
        "character_end_times_seconds": [each.stop_ms / 1000 for each in characters],
    }
