"""The text of one segment, which arrives in fragments and is read from its start."""

import re
from typing import NamedTuple

# Python makes these of bad bytes in a command's arguments.
SURROGATE = re.compile("[\ud800-\udfff]")


class NeedsMoreTextError(Exception):
    """What comes next cannot be settled until another fragment has come."""


class Span(NamedTuple):
    """A kind of stretch of text, such as a tag, that can be recognised on a stream.

    Attributes:
        whole: Matches one that is complete. It must end in a character that closes it.
        begun: Matches every beginning of one, and so says when to wait.
        max_chars: A longer one is ordinary text. This bounds the wait, and the work.
    """

    whole: re.Pattern[str]
    begun: re.Pattern[str]
    max_chars: int


class TextBuffer:
    """A segment's text. What has been read is forgotten when the next fragment comes."""

    def __init__(self, offset: int = 0) -> None:
        self.text = ""
        self.offset = offset  # Where `text` starts in the stream.
        self.position = 0  # How much of `text` has been read.

        self.closed = False  # No more text will come.
        self.came_at_once = False  # The text came in one fragment, which closed it.
        self.blank = True  # Nothing but white space has come.

    @property
    def end_offset(self) -> int:
        return self.offset + len(self.text)

    @property
    def unread(self) -> str:
        return self.text[self.position :]

    def append(self, fragment: str) -> None:
        self.text = self.unread + fragment
        self.offset += self.position
        self.position = 0
        if fragment.strip():
            self.blank = False

    def wait_if_last(self, index: int) -> None:
        """Raises NeedsMoreTextError if the character at this index has yet to come."""
        if index == len(self.text) and not self.closed:
            raise NeedsMoreTextError

    def match(self, span: Span, start: int) -> re.Match[str] | None:
        """The span that starts at this index, if one does. It raises while one still could."""
        limit = start + span.max_chars
        found = span.whole.match(self.text, start, limit)

        may_grow = found is None and not self.closed and len(self.text) < limit
        if may_grow and span.begun.fullmatch(self.text, start):
            raise NeedsMoreTextError
        return found
