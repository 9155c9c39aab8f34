"""Markdown's structure: paragraphs, headings, lists and tables.

It is recognised a word at a time, as a stream cannot wait for the end of a construct.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from .markup import without_invisibles
from .words import Word


class Boundary(NamedTuple):
    """The end of a part of the text: the punctuation that it needs, and the pause after it."""

    punctuation: str
    pause_s: float


CELL = Boundary(",", 0)
SENTENCE = Boundary(".", 0)
ITEM = Boundary(".", 0.45)
PARAGRAPH = Boundary(".", 0.7)


class _Block(Enum):
    """What a line belongs to."""

    PROSE = auto()
    HEADING = auto()
    LIST_ITEM = auto()
    TABLE_ROW = auto()


# Each of these matches a whole word at the start of a line.
_HEADING = re.compile(r"#{1,6}")
_BULLET = re.compile(r"[-*+•]")
_ITEM_NUMBER = re.compile(r"[0-9]{1,2}[.)]")
_HORIZONTAL_LINE = re.compile(r"[-=*_~]{3,}")
_PREFIX = re.compile(r">+|\[[xX ]?\]?|\]")  # A quote, or a tick box.
_LABEL = re.compile(r"[*_]*[A-Z]\w*[*_]*:[*_]*")  # as in "Total: $5"

_ALIGNMENT = re.compile(r":?[-—–]+:?")  # It is under a table's header, or in an empty cell.
_TICKS = {**dict.fromkeys("✅✔✓☑", "yes"), **dict.fromkeys("❌✖✗✘❎", "no")}


class Layout:
    """A tracker of which block each word is in. It silences the marks that make the blocks."""

    def __init__(self) -> None:
        self._block = _Block.PROSE
        self._at_line_start = True  # Nothing has been said on this line yet.

    @property
    def needs_stop(self) -> bool:
        """Whether the current line is a sentence of its own, even at the text's end."""
        return self._block is not _Block.PROSE

    def place(self, word: Word, line_breaks: int) -> list[Word | Boundary]:
        """The word, with any boundary beside it. `line_breaks` counts those just before it."""
        items: list[Word | Boundary] = []
        if line_breaks:
            self._at_line_start = True
            boundary = self._boundary_before(word.text, line_breaks)
            if boundary:
                self._block = _Block.PROSE
                items.append(boundary)

        if self._is_bar(word.text):
            self._block = _Block.TABLE_ROW
            self._at_line_start = False
            return [*items, word.said_as(""), CELL]

        if self._block is _Block.TABLE_ROW:
            word = _in_a_cell(word)
        elif self._at_line_start:
            word = self._at_the_start(word)
        return [*items, word]

    def _is_bar(self, text: str) -> bool:
        """In mid-line and outside a table, "||" is a programmer's "or"."""
        if text == "||":
            return self._at_line_start or self._block is _Block.TABLE_ROW
        return text.startswith("|")

    def _boundary_before(self, first_word: str, line_breaks: int) -> Boundary | None:
        """A single line break is no boundary if it only wraps prose, or a long item."""
        if self._block is _Block.HEADING:
            return PARAGRAPH
        if _BULLET.fullmatch(first_word) or _ITEM_NUMBER.fullmatch(first_word):
            return ITEM
        if line_breaks > 1 or _HEADING.fullmatch(first_word):
            return PARAGRAPH
        if self._block is _Block.TABLE_ROW or first_word.startswith("|"):
            return ITEM
        if _HORIZONTAL_LINE.fullmatch(first_word):
            return PARAGRAPH
        if self._block is _Block.LIST_ITEM and not first_word[0].islower():
            return ITEM
        if _LABEL.fullmatch(first_word):
            return SENTENCE
        return None

    def _at_the_start(self, word: Word) -> Word:
        text = word.text.removeprefix("\ufeff")
        if _HEADING.fullmatch(text):
            self._block = _Block.HEADING
            return word.said_as("")
        if _BULLET.fullmatch(text):
            self._block = _Block.LIST_ITEM
            return word.said_as("")
        if _PREFIX.fullmatch(text) or _HORIZONTAL_LINE.fullmatch(text):
            return word.said_as("")

        if _ITEM_NUMBER.fullmatch(text) and self._block is _Block.PROSE:
            self._block = _Block.LIST_ITEM
        self._at_line_start = False
        return word


def _in_a_cell(word: Word) -> Word:
    text = without_invisibles(word.text)
    if text in _TICKS:
        word = word.said_as(_TICKS[text])
    elif _ALIGNMENT.fullmatch(text):
        word = word.said_as("")
    return word._replace(open_ended=True)
