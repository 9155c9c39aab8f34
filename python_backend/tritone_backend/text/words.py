"""What a text becomes on its way to a model: words, and the directions between them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from .sentences import is_punctuation

MAX_WORD_CHARS = 48  # A longer run with no space is cut into several words.


class Word(NamedTuple):
    """A word as the caller wrote it, with its place in the text and its spoken form.

    A spoken form that is too long for one word goes on in further words, which have no text.
    """

    text: str
    offset: int  # It counts characters from the start of the stream.
    spoken_as: str | None = None
    phonemes: str = ""  # in IPA, if the caller gave them
    joined: bool = False  # No space came before it.
    may_go_on: bool = False  # The next word can follow with no space.
    open_ended: bool = False  # A tag or the layout may yet give it closing punctuation.

    @property
    def said(self) -> str:
        """What the model reads."""
        return self.text if self.spoken_as is None else self.spoken_as

    @property
    def spoken(self) -> bool:
        """Whether there is anything to pronounce, and not just punctuation."""
        return any(char.isalnum() for char in self.said)

    def said_as(self, spoken_as: str) -> "Word":
        return self._replace(spoken_as=spoken_as)


EMPTY_WORD = Word("", 0, "")
"""Stands for text that has nothing to say, so that no one call has to pass over much of it."""


@dataclass(frozen=True)
class Turn:
    """A change to the other speaker, written as `<turn/>`."""


@dataclass(frozen=True)
class Pause:
    """A silence. A `natural` one comes from the layout, and follows the speed of the speech."""

    seconds: float
    natural: bool = False


@dataclass(frozen=True)
class Rate:
    """From here on, the speech is this many times as fast as its stream's `speed`."""

    factor: float


Direction = Pause | Rate
"""The engine obeys these between two generations, so they work for every model."""


class Words(Protocol):
    """The text that a generation speaks. It ends with its segment, or at the next direction."""

    @property
    def exhausted(self) -> bool:
        """Whether `pop` returned None because the text has ended."""

    @property
    def came_at_once(self) -> bool:
        """Whether the whole segment came in one fragment."""

    def pop(self, tags: bool = False) -> Word | Turn | None:
        """The next word, or with `tags` the next word or turn.

        It is None at the end, and while another fragment could still change the next word.
        """


def with_spaces(words: Iterable[Word]) -> Iterator[str]:
    """Each spoken form, after a space if the text had one or a word is not said as written."""
    previous = None
    for word in words:
        if not word.said:
            continue
        if previous is None or _attaches(word, previous):
            yield word.said
        else:
            yield f" {word.said}"
        previous = word


def _attaches(word: Word, previous: Word) -> bool:
    if word.joined and is_punctuation(word.said) and previous.said[-1].isalnum():
        return True
    is_adjacent = word.offset == previous.offset + len(previous.text)
    return is_adjacent and previous.may_go_on and previous.said == previous.text
