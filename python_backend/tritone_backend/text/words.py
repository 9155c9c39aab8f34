"""Cuts text that arrives in fragments into words. Where it was split makes no difference."""

import re
from dataclasses import dataclass, field

from tritone import InvalidError

MAX_WORD_CHARS = 48  # a longer run with no space is spoken in pieces
MAX_PAUSE_S = 10
SURROGATE = re.compile("[\ud800-\udfff]")  # what Python makes of bad bytes in a command's arguments
_WIDE_MARKS = (
    "，。！？；：、"  # no space follows these, so a word ends with them and their closing quotes
)
_WORD = re.compile(
    rf"[^\s{_WIDE_MARKS}]{{0,39}}[{_WIDE_MARKS}][{_WIDE_MARKS}”’」』）]{{0,8}}|\S{{1,{MAX_WORD_CHARS}}}"
)
_SPACE = re.compile(r"\s+")
SENTENCE_END = re.compile(r"[.?!…。？！][\"'”’»」』）)\]*_]*$")
_TAG = re.compile(
    r"""<(?:turn|break\s{1,4}time=["'](\d{1,6}(?:\.\d{0,6})?|\.\d{1,6})(s|ms)["'])\s{0,4}/?>"""
)
_TAG_NAMES, _LONGEST_TAG = ("<turn", "<break"), 40


@dataclass(frozen=True)
class Word:
    text: str
    offset: int  # in characters, from the start of the stream
    spoken_as: str | None = None  # a long spoken form goes on in further words, which have no text
    starts_line: bool = field(default=False, compare=False)
    joined: bool = field(default=False, compare=False)  # no space came before it

    @property
    def said(self) -> str:
        """What the model reads."""
        return self.text if self.spoken_as is None else self.spoken_as

    def said_as(self, spoken_as: str) -> "Word":
        return Word(self.text, self.offset, spoken_as, self.starts_line, self.joined)

    @property
    def spoken(self) -> bool:
        return any(char.isalnum() for char in self.said)

    @property
    def may_go_on(self) -> bool:
        """Whether the next word can follow with no space."""
        return len(self.text) == MAX_WORD_CHARS or any(mark in self.text for mark in _WIDE_MARKS)


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Turn:
    """The other speaker goes on from here."""


Item = Word | Pause | Turn


class Words:
    """One segment's text. It is cut as it is read, so a long text starts as soon as a short one."""

    def __init__(self, offset: int) -> None:
        self.closed = False  # no more text will come
        self.came_at_once = False  # in one fragment, which closed it
        self._text, self._offset, self._read = "", offset, 0
        self._ending = ""
        self._line_broke, self._spaced = True, True  # since the last word

    def append(self, fragment: str) -> None:
        self._text = self._text[self._read :] + fragment
        self._offset, self._read = self._offset + self._read, 0
        joined = self._ending + fragment
        body = joined.rstrip()
        self._ending = (
            body[-3 * _LONGEST_TAG :] + joined[len(body) :][:1]
        )  # a space can be part of a tag

    def pop(self, tags: bool = False) -> Item | None:
        """The next word, or with `tags` the next tag. The last is held back while another fragment could change it."""
        self._skip_space()
        if not (match := _WORD.match(self._text, self._read)):
            return None
        start, end = match.span()
        for bracket in (i for i in range(start, end) if self._text[i] == "<") if tags else ():
            if tag := _TAG.match(self._text, bracket):
                if bracket > start:
                    end = bracket
                    break
                self._read = tag.end()
                return _pause(tag) if tag[1] else Turn()
            if not self.closed and _could_open_a_tag(self._text[bracket : bracket + _LONGEST_TAG]):
                return None
        if end == len(self._text) and not self.closed:
            return None
        word = Word(
            self._text[start:end], self._offset + start, None, self._line_broke, not self._spaced
        )
        self._read, self._line_broke, self._spaced = end, False, False
        return word

    def line_ends(self) -> bool | None:
        """Whether the last word was the last of its line. None until that is known."""
        self._skip_space()
        if self._line_broke or self._read < len(self._text):
            return self._line_broke
        return self.closed or None

    def _skip_space(self) -> None:
        if space := _SPACE.match(self._text, self._read):
            self._read, self._spaced = space.end(), True
            self._line_broke |= "\n" in space[0] or "\r" in space[0]

    @property
    def exhausted(self) -> bool:
        return self.closed and self._read == len(self._text)

    @property
    def blank(self) -> bool:
        return not self._ending.strip()

    @property
    def ends_sentence(self) -> bool:
        return SENTENCE_END.search(_TAG.sub("", self._ending).rstrip()) is not None


def _could_open_a_tag(text: str) -> bool:
    named = any(name.startswith(text[: len(name)]) for name in _TAG_NAMES)
    return named and len(text) < _LONGEST_TAG and ">" not in text


def _pause(tag: re.Match[str]) -> Pause:
    seconds = float(tag[1]) / (1000 if tag[2] == "ms" else 1)
    if seconds > MAX_PAUSE_S:
        raise InvalidError(f"{tag[0]} is longer than the limit of {MAX_PAUSE_S} s")
    return Pause(seconds)
