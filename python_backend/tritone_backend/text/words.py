"""Cuts text that arrives in fragments into words. Where it was split makes no difference."""

import re
from dataclasses import dataclass

MAX_WORD_CHARS = 48  # a longer run with no space is spoken in pieces
_WORD = re.compile(rf"\S{{1,{MAX_WORD_CHARS}}}")
_SENTENCE_END = re.compile(r"[.?!…。？！][\"'”’»)\]*_]*$")


@dataclass(frozen=True)
class Word:
    text: str
    offset: int  # in characters, from the start of the stream


class Words:
    """One segment's text. It is cut as it is read, so a long text starts as soon as a short one."""

    def __init__(self, offset: int) -> None:
        self.closed = False  # no more text will come
        self._text, self._offset, self._read = "", offset, 0
        self._ending = ""

    def append(self, fragment: str) -> None:
        self._text = self._text[self._read :] + fragment
        self._offset, self._read = self._offset + self._read, 0
        self._ending = (self._ending + fragment.rstrip())[-8:]

    def pop(self) -> Word | None:
        """The next word. The last is held back while another fragment could lengthen it."""
        match = _WORD.search(self._text, self._read)
        if match is None:
            self._read = len(self._text)
            return None
        if match.end() == len(self._text) and not self.closed:
            return None
        self._read = match.end()
        return Word(match[0], self._offset + match.start())

    @property
    def exhausted(self) -> bool:
        return self.closed and self._read == len(self._text)

    @property
    def blank(self) -> bool:
        return not self._ending

    @property
    def ends_sentence(self) -> bool:
        return _SENTENCE_END.search(self._ending) is not None
