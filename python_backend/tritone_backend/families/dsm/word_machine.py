"""DSM's word machine, which lays words out on the text streams at the model's own pace.

At each step the model says only whether it wants the next word. The machine then emits two ids:

- The main stream spells the current word, a token a step, and then pads until the next word.
- The second stream has NEW_WORD where a word starts, and then previews the tokens of a later word.

The machine overrules the model when it asks for a word too soon, or fails to ask for too long.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import Enum, auto
from typing import Any

# The ids on the text streams that are not a word's tokens.
NOTHING = -1
NEW_WORD = 0
SPEAKERS = (1, 2)
PAD = 3


class Move(Enum):
    """What the machine can do on its next step."""

    MUST_PAD = auto()
    MUST_TAKE_WORD = auto()
    MODEL_DECIDES = auto()


Tokens = Sequence[int]
"""One spoken word."""


@dataclass(frozen=True)
class Pacing:
    """A checkpoint's settings for the word machine. The defaults are those of Kyutai's models."""

    text_card: int  # The size of the text vocabulary.
    second_stream_ahead: int = 2  # The second stream previews the word that is this far ahead.
    initial_padding: int = 2  # The first word comes after this many steps.
    max_padding: int = 8  # The next word is forced after this many steps.
    padding_between: int = 1  # At least this many steps follow a word's last token.

    @classmethod
    def parse(cls, config: dict[str, Any]) -> "Pacing":
        """Reads a checkpoint's config."""
        names = {field.name for field in fields(cls)}
        settings = {name: value for name, value in config["tts_config"].items() if name in names}
        settings["text_card"] = config["text_card"]
        return cls(**settings)


class WordMachine:
    """The state of one generation's text streams. Each step either pads or takes the next word.

    Append words to `waiting` as the text arrives.
    """

    def __init__(self, pacing: Pacing) -> None:
        self.waiting: deque[Tokens] = deque()
        self.ended = False  # A word was asked for, and none was left.

        self._pacing = pacing
        self._ids_per_stream = pacing.text_card + 1  # The vocabulary, and the start id.
        self._queued_tokens: deque[int] = deque()  # The rest of the current word.
        self._preview_tokens: deque[int] = deque()
        self._forced_pads = pacing.initial_padding  # No word may start for this many steps.
        self._pads_left = pacing.initial_padding  # A word must start after this many steps.
        self.move = self._next_move()

    def output(self, wants_word: bool) -> int:
        """The text id that the next step emits, if this is what the model decides."""
        if self._takes_word(wants_word):
            return self._output_on_taking()
        return self._output_on_padding()

    def outputs(self) -> tuple[int, int]:
        """The next step's text id if the model pads, and its id if the model wants a word."""
        if self.move is Move.MUST_PAD:
            padding = self._output_on_padding()
            return padding, padding

        taking = self._output_on_taking()
        if self.move is Move.MUST_TAKE_WORD:
            return taking, taking
        return self._output_on_padding(), taking

    def advance(self, wants_word: bool) -> Tokens | None:
        """Takes one step. Returns the word that starts on it, if one does."""
        word = None
        if self._takes_word(wants_word):
            word = self._take_word()
        else:
            self._pad()
        self.move = self._next_move()
        return word

    def hurry(self) -> None:
        """Has the next word taken as soon as it may be, whatever the model wants."""
        self._pads_left = 0
        self.move = self._next_move()

    def _next_move(self) -> Move:
        if self._queued_tokens or self._forced_pads or self.ended:
            return Move.MUST_PAD
        if self._pads_left == 0:
            return Move.MUST_TAKE_WORD
        return Move.MODEL_DECIDES

    def _takes_word(self, wants_word: bool) -> bool:
        if self.move is Move.MODEL_DECIDES:
            return wants_word
        return self.move is Move.MUST_TAKE_WORD

    def _output_on_padding(self) -> int:
        main = self._queued_tokens[0] if self._queued_tokens else PAD
        second = self._preview_tokens[0] if self._preview_tokens else NOTHING
        return self._pack(main, second)

    def _output_on_taking(self) -> int:
        if not self.waiting:
            # The end of the text is announced as a word that has no tokens.
            return self._pack(PAD, NEW_WORD)

        return self._pack(self.waiting[0][0], NEW_WORD)

    def _pack(self, main: int, second: int) -> int:
        """The model reads both streams from one id."""
        return (second + 1) * self._ids_per_stream + main

    def _take_word(self) -> Tokens | None:
        if not self.waiting:
            self.ended = True
            return None

        word = self.waiting.popleft()
        self._start_word(word)
        return word

    def _start_word(self, tokens: Tokens) -> None:
        """This step emits the word's first token, and the steps after it emit the others."""
        pacing = self._pacing
        later_tokens = tokens[1:]
        self._queued_tokens.extend(later_tokens)
        self._preview_tokens.extend(self._word_to_preview())

        self._pads_left = pacing.max_padding
        if pacing.padding_between:
            self._forced_pads = len(later_tokens) + pacing.padding_between

    def _word_to_preview(self) -> Tokens:
        """The tokens of the word that is `second_stream_ahead` after the current one, if any is."""
        ahead = self._pacing.second_stream_ahead
        return self.waiting[ahead - 1] if 0 < ahead <= len(self.waiting) else ()

    def _pad(self) -> None:
        if self._forced_pads > 0:
            self._forced_pads -= 1
        if self._pads_left > 0:
            self._pads_left -= 1
        if self._queued_tokens:
            self._queued_tokens.popleft()
        if self._preview_tokens:
            self._preview_tokens.popleft()
