"""Gives each written word of a stream its spoken form.

    fragments -> TextBuffer -> Scanner -> Reader -> Phrasing -> a generation

A word is held back only while one of those needs the text that follows it.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from tritone_backend.text.buffer import NeedsMoreTextError, TextBuffer
from tritone_backend.text.layout import Boundary
from tritone_backend.text.markup import ends_in_emoji
from tritone_backend.text.phrasing import Phrasing
from tritone_backend.text.scanner import Aside, Item, Scanner
from tritone_backend.text.sentences import (
    PUNCTUATION,
    ends_sentence,
    lacks_punctuation,
    may_have_stopped_inside,
)
from tritone_backend.text.words import EMPTY_WORD, Direction, Turn, Word, with_spaces

from .elements import Elements
from .parts import NO_WORD, Parts, split_word
from .reader import Conventions, History, Inside, Reader, Reading
from .rules import NothingAhead

_MAX_ITEMS_PER_POP = 8  # This bounds the time that one call can take from other streams.


def spoken_words(fragments: Iterable[str], conventions: Conventions) -> Iterator[Word]:
    """Normalises a text, and yields each word as soon as it is settled."""
    buffer = TextBuffer()
    words = SpokenWords(buffer, conventions)
    for fragment in fragments:
        buffer.append(fragment)
        yield from _settled(words)

    buffer.closed = True
    yield from _settled(words)


def spoken_text(text: str, conventions: Conventions) -> str:
    return "".join(with_spaces(spoken_words([text], conventions)))


def _settled(words: "SpokenWords") -> Iterator[Word]:
    while True:
        word = words.pop()
        if word is None and words.pop_direction() is None:
            return
        if isinstance(word, Word) and (word.text or word.said):
            yield word


class _LastWord(NamedTuple):
    """The last word that was read, what it was said as, and the history that it was read with."""

    word: Word
    said: str
    history: History


class _UnknownAhead(NothingAhead):
    """The `Lookahead` of the last word so far, in a text that has stopped coming."""

    def parts_at(self, distance: int) -> Parts:
        raise NeedsMoreTextError


class SpokenWords:
    """One stream's `Words`. It reads a segment at a time, and stops at each direction."""

    def __init__(self, buffer: TextBuffer, conventions: Conventions) -> None:
        self._conventions = conventions
        self._reader = Reader(conventions)
        elements = Elements(conventions.language, self._read_aloud)
        self._scanner = Scanner(buffer, elements if conventions.normalise else None)
        self._phrasing = Phrasing()

        self._written: deque[Item] = deque()  # These are cut from the text, and not yet settled.
        self._history = History()
        self._last = _LastWord(EMPTY_WORD, "", History())
        self._may_continue_last = False
        self._starved_at: int | None = None  # the text's length when `pop` last needed more
        self.exhausted = False

    @property
    def came_at_once(self) -> bool:
        return self._scanner.buffer.came_at_once

    def pop(self, tags: bool = False) -> Word | Turn | None:
        ready = self._phrasing.ready
        try:
            for _ in range(_MAX_ITEMS_PER_POP):
                if ready or not self._settle_next():
                    break
            else:
                return EMPTY_WORD
        except NeedsMoreTextError:
            self._starved_at = self._scanner.buffer.end_offset
            return None

        if not ready or isinstance(ready[0], Direction):
            self.exhausted = True
            return None

        item = ready.popleft()
        assert isinstance(item, Word | Turn)
        return item if tags or isinstance(item, Word) else EMPTY_WORD

    def pop_direction(self) -> Direction | None:
        """The direction at which the words were exhausted, if any. More words can then follow."""
        ready = self._phrasing.ready
        if not self.exhausted or not ready:
            return None

        direction = ready.popleft()
        assert isinstance(direction, Direction)
        self.exhausted = False
        return direction

    def continue_with(self, buffer: TextBuffer, seamlessly: bool) -> None:
        """Moves on to the next segment: as on a new line, or else as if there had been no flush."""
        self._scanner.continue_with(buffer, starts_line=not seamlessly)
        self._phrasing = Phrasing()
        self._may_continue_last = seamlessly
        self._starved_at = None
        self.exhausted = False
        if not seamlessly:
            self._history = History()

    # A text that has stopped coming

    @property
    def waits_at_sentence_end(self) -> bool:
        """Whether all the text has been asked for, and a flush could change none of its words."""
        if self._starved_at != self._scanner.buffer.end_offset:
            return False
        unfinished = self._scanner.unfinished_word
        if unfinished is None or may_have_stopped_inside(unfinished):
            return False

        waiting = [item.text for item in self._written if isinstance(item, Word)]
        if unfinished:
            waiting.append(unfinished)

        last_written = waiting[-1] if waiting else self._last.word.text
        if self._conventions.normalise and ends_in_emoji(last_written):
            return True
        if not waiting:
            return ends_sentence(self._phrasing.last_said)
        return self._would_end_sentence(waiting)

    def _would_end_sentence(self, waiting: list[str]) -> bool:
        """Whether the last of these words ends a sentence, whatever may follow it."""
        *earlier, last = waiting
        if lacks_punctuation("".join(split_word(last))):
            return False

        history = self._history.after([split_word(text) for text in earlier], "", Inside.NOTHING)
        try:
            reading = self._reader.read(Word(last, 0), history, _UnknownAhead())
        except NeedsMoreTextError:
            return False
        return ends_sentence(reading.said)

    # `Lookahead`

    def parts_at(self, distance: int) -> Parts:
        text = ""
        for index in range(1, distance + 1):
            item = self._item_at(index)
            if not isinstance(item, Word) or item.spoken_as is not None:
                return NO_WORD
            text = item.text
        return split_word(text)

    def glance(self) -> Parts:
        return self.parts_at(1)

    def _item_at(self, index: int) -> Item | None:
        """The unsettled item with this index, or None past the end of the segment."""
        while len(self._written) <= index:
            item = self._scanner.pop()
            if item is None:
                return None
            self._written.append(item)
        return self._written[index]

    # Settling

    def _settle_next(self) -> bool:
        """Returns False at the segment's end. If it needs more text, it can be run again."""
        item = self._item_at(0)
        if item is None:
            self._phrasing.release()
            return False

        if isinstance(item, Word) and item.spoken_as is None:
            self._settle_words(item, self._read(item))
            return True

        self._written.popleft()
        if isinstance(item, Word):
            self._phrasing.add_word(item)
            if item.said:
                self._history = self._history.after([split_word(item.text)], "", Inside.NOTHING)
        elif isinstance(item, Boundary):
            self._phrasing.add_boundary(item)
            self._history = self._history.past(item)
        elif isinstance(item, Aside):
            self._phrasing.add_aside()
        else:
            self._phrasing.add_direction(item)
        return True

    def _read(self, word: Word) -> Reading:
        if self._may_continue_last and word.joined:
            rest = self._read_as_rest_of_last(word)
            if rest:
                return rest
        return self._reader.read(word, self._history, ahead=self)

    def _read_as_rest_of_last(self, word: Word) -> Reading | None:
        """If "example." was flushed as a sentence's end, then "com" is said as "dot com"."""
        last = self._last
        whole = last.word._replace(text=last.word.text + word.text)
        reading = self._reader.read(whole, last.history, ahead=self)

        said_already = last.said.rstrip(PUNCTUATION)
        if not reading.said.startswith(said_already):
            return None
        rest = reading.said.removeprefix(said_already)
        return reading._replace(said=rest.lstrip(f"{PUNCTUATION} "))

    def _settle_words(self, first: Word, reading: Reading) -> None:
        """Shares a spoken form among the written words that it covers.

        Each word that was taken gets one of the last spoken words, and so a time of its own.
        """
        self._last = _LastWord(first, reading.said, self._history)
        self._may_continue_last = False
        self._history = reading.history

        words = [self._written.popleft() for _ in range(1 + reading.words_taken)]
        shares = reading.said.rsplit(" ", reading.words_taken)
        for word, share in zip_longest(words, shares, fillvalue=""):
            assert isinstance(word, Word)  # A rule takes nothing else.
            if share == ",":  # It stands for a dash or a slash, and closes the word before.
                word = word._replace(joined=True)
            self._phrasing.add_word(word.said_as(share))

    def _read_aloud(self, text: str) -> str:
        """The spoken form of a short text that a tag gives, such as an alias."""
        return spoken_text(text.replace("<", " < "), replace(self._conventions, lexicons=()))
