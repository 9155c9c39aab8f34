"""Cuts text that arrives in fragments into words. Where it was split makes no difference."""

import re
from dataclasses import dataclass, field

from . import markup, sentences
from .markup import Pause, Turn

MAX_WORD_CHARS = 48  # A longer run with no space is cut into several words.

# Python makes these of bad bytes in a command's arguments.
SURROGATE = re.compile("[\ud800-\udfff]")

# Chinese and Japanese put no space after punctuation, so a word ends with it and any closing quote.
_WIDE_PUNCTUATION = "，。！？；：、"
_WIDE_WORD = rf"[^\s{_WIDE_PUNCTUATION}]{{0,39}}[{_WIDE_PUNCTUATION}]"
_WIDE_CLOSING = rf"[{_WIDE_PUNCTUATION}”’」』）]{{0,8}}"
_WORD = re.compile(rf"{_WIDE_WORD}{_WIDE_CLOSING}|\S{{1,{MAX_WORD_CHARS}}}")
_SPACE = re.compile(r"\s+")

_TAIL_CHARS = 3 * markup.MAX_TAG_CHARS  # A sentence's end is still seen behind a few tags.


@dataclass(frozen=True)
class Word:
    """A word as the caller wrote it, with its place in the text and its spoken form.

    A spoken form that is too long for one word goes on in further words, which have no text.
    """

    text: str
    offset: int  # It counts characters from the start of the stream.
    spoken_as: str | None = None
    starts_line: bool = field(default=False, compare=False)
    joined: bool = field(default=False, compare=False)  # No space came before it.

    @property
    def said(self) -> str:
        """What the model reads."""
        return self.text if self.spoken_as is None else self.spoken_as

    @property
    def spoken(self) -> bool:
        """Whether there is anything to pronounce, and not just punctuation."""
        return any(char.isalnum() for char in self.said)

    @property
    def may_go_on(self) -> bool:
        """Whether the next word can follow with no space."""
        was_cut = len(self.text) == MAX_WORD_CHARS
        return was_cut or any(char in self.text for char in _WIDE_PUNCTUATION)

    def said_as(self, spoken_as: str) -> "Word":
        return Word(self.text, self.offset, spoken_as, self.starts_line, self.joined)


Item = Word | Pause | Turn


class Words:
    """A queue of one segment's text, which takes fragments in and gives whole words out.

    The text is cut only as it is read, so a long text starts as soon as a short one.
    """

    def __init__(self, offset: int) -> None:
        self.closed = False  # No more text will come.
        self.came_at_once = False  # The text came in one fragment, which closed it.

        self._text = ""
        self._offset = offset  # Where `_text` starts in the stream.
        self._position = 0  # How much of `_text` has been read.
        self._tail = ""  # The end of all the text so far, read or not.

        # What has been passed over since the last word.
        self._saw_space = True
        self._saw_line_break = True

    @property
    def exhausted(self) -> bool:
        return self.closed and self._position == len(self._text)

    @property
    def blank(self) -> bool:
        """Whether nothing but white space has come."""
        return not self._tail.strip()

    @property
    def ends_sentence(self) -> bool:
        """Whether the text so far could be whole sentences."""
        return sentences.may_end_sentence(markup.without_tags(self._tail).rstrip())

    def append(self, fragment: str) -> None:
        self._text = self._text[self._position :] + fragment
        self._offset += self._position
        self._position = 0

        tail = self._tail + fragment
        body = tail.rstrip()
        first_space = tail[len(body) : len(body) + 1]  # It is kept, as it can be part of a tag.
        self._tail = body[-_TAIL_CHARS:] + first_space

    def pop(self, tags: bool = False) -> Item | None:
        """The next word, or with `tags` the next word or tag.

        It is None while there is none, or while another fragment could still change it.
        """
        self._skip_space()
        match = _WORD.match(self._text, self._position)
        if match is None:
            return None
        start, end = match.span()

        bracket = self._text.find("<", start, end) if tags else -1
        while bracket != -1:
            tag = markup.TAG.match(self._text, bracket)
            if tag and bracket == start:
                self._position = tag.end()
                return markup.parse_tag(tag)
            if tag:
                return self._pop_word(end=bracket)
            if not self.closed and markup.may_become_tag(self._text, bracket):
                return None
            bracket = self._text.find("<", bracket + 1, end)

        if end == len(self._text) and not self.closed:
            return None
        return self._pop_word(end)

    def line_ends(self) -> bool | None:
        """Whether the last word was the last of its line. It is None until that is known."""
        self._skip_space()
        if self._saw_line_break:
            return True
        if self._position < len(self._text):
            return False
        return True if self.closed else None

    def _pop_word(self, end: int) -> Word:
        word = Word(
            self._text[self._position : end],
            self._offset + self._position,
            starts_line=self._saw_line_break,
            joined=not self._saw_space,
        )
        self._position = end
        self._saw_space = False
        self._saw_line_break = False
        return word

    def _skip_space(self) -> None:
        space = _SPACE.match(self._text, self._position)
        if space is None:
            return

        self._position = space.end()
        self._saw_space = True
        if "\n" in space[0] or "\r" in space[0]:
            self._saw_line_break = True
