"""DSM's word machine: lays words out on the text streams, at the pace that the model asks for."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any

NEW_WORD, PAD, NOTHING = 0, 3, -1
SPEAKERS = 1, 2

Entry = Sequence[int] | int
"""A word's tokens, or the steps of a pause."""


@dataclass(frozen=True)
class Pacing:
    """A checkpoint's settings. The defaults are those of Kyutai's published models."""

    text_card: int
    second_stream_ahead: int = 2  # the second stream previews the word this far on
    initial_padding: int = 2  # steps before the first word
    max_padding: int = 8  # steps after which the next word is forced
    padding_between: int = 1  # least steps between a word's last token and the next word

    @classmethod
    def parse(cls, config: dict[str, Any]) -> "Pacing":
        settings = config["tts_config"] | {"text_card": config["text_card"]}
        return cls(**{f.name: settings[f.name] for f in fields(cls) if f.name in settings})


class WordMachine:
    """Each step either pads or takes the next entry. Append them to `waiting`."""

    def __init__(self, pacing: Pacing) -> None:
        self.waiting: deque[Entry] = deque()
        self.ended = False  # a word was asked for, and none was left
        self._pacing = pacing
        self._main: deque[int] = deque()
        self._ahead: deque[int] = deque()
        self._hold = self._budget = pacing.initial_padding
        self.forced: (
            bool | None
        ) = not self._hold  # whether this step must take a word or pad; None leaves it open

    @property
    def pause_is_next(self) -> bool:
        return bool(self.waiting) and isinstance(self.waiting[0], int)

    def output(self, wants_word: bool) -> int:
        """The text id that `advance` would emit, with both streams packed into it."""
        takes = wants_word if self.forced is None else self.forced
        if takes and not isinstance(entry := self.waiting[0] if self.waiting else (PAD,), int):
            main, second = entry[0], NEW_WORD
        else:
            main, second = (
                self._main[0] if self._main else PAD,
                self._ahead[0] if self._ahead else NOTHING,
            )
        return (second + 1) * (self._pacing.text_card + 1) + main

    def outputs(self) -> tuple[int, int]:
        """If the model pads, and if it wants a word."""
        padding = self.output(False)
        return padding, self.output(True) if self.forced is None else padding

    def advance(self, wants_word: bool) -> Entry | None:
        """Takes one step. Returns the entry that starts on it."""
        entry = None
        if wants_word if self.forced is None else self.forced:
            entry = self._take()
        else:
            self._pad()
        self.forced = (
            False if self._main or self._hold or self.ended else None if self._budget else True
        )
        return entry

    def _take(self) -> Entry | None:
        if not self.waiting:
            self.ended = True
            return None
        pacing, entry = self._pacing, self.waiting.popleft()
        if isinstance(entry, int):
            self._hold = entry
            self._pad()
            return entry
        self._main.extend(entry[1:])
        words = (tokens for tokens in self.waiting if not isinstance(tokens, int))
        self._ahead.extend(next(islice(words, pacing.second_stream_ahead - 1, None), ()))
        self._hold = pacing.padding_between + len(entry) - 1 if pacing.padding_between else 0
        self._budget = pacing.max_padding
        return entry

    def _pad(self) -> None:
        self._hold -= self._hold > 0
        self._budget -= self._budget > 0
        if self._main:
            self._main.popleft()
        if self._ahead:
            self._ahead.popleft()
