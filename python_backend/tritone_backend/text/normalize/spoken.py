"""Gives each written word of a stream its spoken form.

A word is held back only while a rule needs the text that follows it.
"""

import textwrap
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest

from tritone_backend.text.markup import ends_in_emoji
from tritone_backend.text.words import MAX_WORD_CHARS, Item, Word, Words

from .parts import NO_WORD, Parts, split_word
from .reader import LineState, Reader, Reading


def by_core(pronunciations: Mapping[str, str]) -> dict[str, str]:
    """Keys pronunciations as words are looked up: without case or the punctuation around them."""
    keyed = {}
    for written, said in pronunciations.items():
        core = split_word(written).core
        if core:
            keyed[core.casefold()] = said
    return keyed


def spoken_words(
    fragments: Iterable[str], language: str | None, pronunciations: Mapping[str, str]
) -> Iterator[Word]:
    """Normalises a text, and yields each word as soon as it is settled."""
    words = SpokenWords(0, language, by_core(pronunciations), normalise=True)
    for fragment in fragments:
        words.append(fragment)
        yield from _settled(words)

    words.closed = True
    yield from _settled(words)


def _settled(words: Words) -> Iterator[Word]:
    for item in iter(words.pop, None):
        if isinstance(item, Word):
            yield item


class _NeedsMoreTextError(Exception):
    """A word cannot be settled until more text has come."""


class SpokenWords(Words):
    """A queue of words that gives each one out with its spoken form.

    Args:
        offset: Where this text starts in the stream, in characters.
        language: A code. With None, or one that has no rules, only markup and emoji are taken out.
        pronunciations: The caller's own, from `by_core`.
        normalise: If it is false, only the pronunciations apply.
    """

    def __init__(
        self, offset: int, language: str | None, pronunciations: Mapping[str, str], normalise: bool
    ) -> None:
        super().__init__(offset)
        self._reader = Reader(language, pronunciations)
        self._normalise = normalise
        self._model_reads_tags = False
        self._state = LineState()

        self._written: deque[Item] = deque()  # These are cut from the text, and not yet settled.
        self._settled: deque[Item] = deque()

    @property
    def exhausted(self) -> bool:
        return super().exhausted and not self._written and not self._settled

    @property
    def ends_sentence(self) -> bool:
        return super().ends_sentence or (self._normalise and ends_in_emoji(self._tail))

    def pop(self, tags: bool = False) -> Item | None:
        self._model_reads_tags = tags
        if not self._settled:
            try:
                self._settle_next()
            except _NeedsMoreTextError:
                return None
        return self._settled.popleft() if self._settled else None

    def parts_at(self, distance: int) -> Parts:
        """Implements `Lookahead`."""
        item = self._item_at(distance)
        if isinstance(item, Word) and not item.starts_line:
            return split_word(item.text)
        return NO_WORD

    def line_ends_at(self, distance: int) -> bool:
        """Implements `Lookahead`. It needs the white space after the word, but not the next."""
        if distance + 1 < len(self._written):
            following = self._written[distance + 1]
            return isinstance(following, Word) and following.starts_line

        line_ends = self.line_ends()
        if line_ends is None:
            raise _NeedsMoreTextError
        return line_ends

    def _item_at(self, index: int) -> Item | None:
        """The unsettled word or tag with this index, or None past the end of the text."""
        while len(self._written) <= index:
            item = super().pop(tags=self._model_reads_tags or self._normalise)
            if item is not None:
                self._written.append(item)
            elif super().exhausted:
                return None
            else:
                raise _NeedsMoreTextError
        return self._written[index]

    def _settle_next(self) -> None:
        """Settles the next word or tag. If that needs more text, it raises and can be run again."""
        item = self._item_at(0)
        if item is None:
            return

        if isinstance(item, Word):
            reading = self._read(item)
            self._state = reading.state
            self._settle_words(reading)
            return

        # A model that reads no tags gets an empty word, as None would mean that it must wait.
        self._written.popleft()
        self._settled.append(item if self._model_reads_tags else Word("", 0))

    def _read(self, word: Word) -> Reading:
        state = LineState() if word.starts_line else self._state
        if self._normalise:
            return self._reader.read(word, state, ahead=self)
        return Reading(self._reader.pronounce(word), 0, state)

    def _settle_words(self, reading: Reading) -> None:
        """Shares a spoken form among the written words that it covers.

        Each word that was taken gets one of the last spoken words, and so a time of its own.
        """
        words = [self._written.popleft() for _ in range(1 + reading.words_taken)]
        shares = reading.said.rsplit(" ", reading.words_taken)

        for word, share in zip_longest(words, shares, fillvalue=""):
            assert isinstance(word, Word)  # A rule never takes a tag.
            first, *overflow = _wrap(share)
            self._settled.append(word.said_as(first))
            for said in overflow:
                self._settled.append(Word("", word.offset, said))


def _wrap(said: str) -> list[str]:
    """Cuts a spoken form into one or more parts that are each short enough for a word."""
    if said.isalpha() and len(said) <= MAX_WORD_CHARS:  # Most words need not pay for `textwrap`.
        return [said]
    return textwrap.wrap(said, MAX_WORD_CHARS, break_on_hyphens=False) or [""]
