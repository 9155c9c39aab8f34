"""Cuts a stream's text into words, and acts on its markup. Where it was split makes no difference.

The text is cut only as it is read, so a long text starts as soon as a short one.
"""

import re
from collections import deque
from dataclasses import dataclass
from typing import Protocol

from . import layout, spans, ssml
from .buffer import NeedsMoreTextError, TextBuffer
from .layout import Boundary, Layout
from .ssml import Tag
from .words import EMPTY_WORD, MAX_WORD_CHARS, Pause, Rate, Turn, Word

# Chinese and Japanese put no space after punctuation, so a word ends with it and any closing quote.
_WIDE_PUNCTUATION = "，。！？；：、"
_WIDE_WORD = rf"[^\s{_WIDE_PUNCTUATION}]{{0,39}}[{_WIDE_PUNCTUATION}]"
_WIDE_CLOSING = rf"[{_WIDE_PUNCTUATION}”’」』）]{{0,8}}"
_WORD = re.compile(rf"(?P<wide>{_WIDE_WORD}{_WIDE_CLOSING})|\S{{1,{MAX_WORD_CHARS}}}")
_UP_TO_LAST_SEPARATOR = re.compile(r".*[^\W_](?=[\W_])")
_SPACE = re.compile(r"\s+")
_BARS = re.compile(rf"\|{{1,{MAX_WORD_CHARS}}}")

# Markup can start at each of these, even inside a word. A tag in backquotes is being talked about.
_MARKUP_START = re.compile(r"(?<!`)<|\||(?<![\w$])\$|\\")
_MAX_SKIPPED_IN_A_ROW = 8

_BOUNDARIES = {
    **dict.fromkeys(["s", "sentence", "br"], layout.SENTENCE),
    "li": layout.ITEM,
    **dict.fromkeys(["p", "paragraph", "div", "hr"], layout.PARAGRAPH),
    **dict.fromkeys(["h1", "h2", "h3", "h4", "h5", "h6"], layout.PARAGRAPH),
}


@dataclass(frozen=True)
class Aside:
    """The start of a block that is not spoken, and that may take long to arrive."""


Item = Word | Boundary | Aside | Turn | Pause | Rate


class Interpreter(Protocol):
    """The speaker of what is not read a word at a time. With None, it is read as usual."""

    reads_formulas: bool

    def element(self, tag: Tag, content: Word) -> Word | None:
        """The content of a tag such as `<say-as>`, with its spoken form."""

    def formula(self, latex: str) -> str:
        """A formula's spoken form."""


class Scanner:
    """The first reader of a stream's text. An open block or `<prosody>` outlasts a flush.

    With no `interpreter`, the text is taken as it is written, but for `<break/>` and `<turn/>`.
    """

    def __init__(self, buffer: TextBuffer, interpreter: Interpreter | None) -> None:
        self.buffer = buffer
        self._interpreter = interpreter
        self._items: deque[Item] = deque()
        self._layout = Layout()
        self._rates = [1.0]  # It has one more for each open <prosody>.
        self._hidden_until: re.Pattern[str] | None = None

        self._has_begun = False
        self._has_ended = False  # the current segment
        self._skipped_in_a_row = 0

        # What has been passed over since the last word. A line can end in either character or both.
        self._saw_space = True
        self._line_feeds = 0
        self._carriage_returns = 0

    def continue_with(self, buffer: TextBuffer, starts_line: bool) -> None:
        """Moves on to the next segment."""
        self.buffer = buffer
        self._has_ended = False
        if starts_line:
            self._layout = Layout()
            self._saw_space = True

    @property
    def unfinished_word(self) -> str | None:
        """The text that it waits with, once `pop` has raised. It is None if that is no word."""
        unread = self.buffer.unread
        is_markup = "<" in unread or any(char.isspace() for char in unread)
        if self._hidden_until or is_markup or len(unread) > MAX_WORD_CHARS:
            return None
        return unread

    def pop(self) -> Item | None:
        """The next item, or None at the segment's end. It may raise NeedsMoreTextError."""
        while not self._items and not self._has_ended:
            self._scan()
            self._skipped_in_a_row += 1
            if self._skipped_in_a_row > _MAX_SKIPPED_IN_A_ROW:
                self._items.append(EMPTY_WORD)

        self._skipped_in_a_row = 0
        return self._items.popleft() if self._items else None

    def _scan(self) -> None:
        """Reads one word, or one piece of markup."""
        buffer = self.buffer
        if self._hidden_until:
            self._skip_hidden(self._hidden_until)
        self._skip_space()

        word = _WORD.match(buffer.text, buffer.position)
        if word is None:
            buffer.wait_if_last(buffer.position)
            self._end_segment()
        elif not self._read_block_start():
            self._read_word_or_markup(word)
        self._has_begun = True

    def _end_segment(self) -> None:
        self._has_ended = True
        if self._layout.needs_stop:
            self._items.append(layout.SENTENCE)

    # Words

    def _skip_space(self) -> None:
        space = _SPACE.match(self.buffer.text, self.buffer.position)
        if space:
            self.buffer.position = space.end()
            self._saw_space = True
            self._line_feeds += space[0].count("\n")
            self._carriage_returns += space[0].count("\r")

    def _read_word_or_markup(self, word: re.Match[str]) -> None:
        text = self.buffer.text
        start, end = word.span()

        for candidate in _MARKUP_START.finditer(word[0]):
            markup = self._markup_at(start + candidate.start())
            if markup and markup.start() == start:
                self._read_markup(markup)
                return
            if markup:
                self._add_word(self._word(start, markup.start()))
                return

        self.buffer.wait_if_last(end)
        is_too_long = not word["wide"] and end < len(text) and not text[end].isspace()
        if is_too_long:
            # A long address is cut where it has a dot or a slash, and not inside one of its words.
            to_separator = _UP_TO_LAST_SEPARATOR.match(text, start, end + 1)
            end = to_separator.end() if to_separator else end
        self._add_word(self._word(start, end, may_go_on=is_too_long or bool(word["wide"])))

    def _word(self, start: int, end: int, may_go_on: bool = False) -> Word:
        buffer = self.buffer
        return Word(
            buffer.text[start:end],
            buffer.offset + start,
            joined=not self._saw_space,
            may_go_on=may_go_on,
            open_ended=not may_go_on and not buffer.text.startswith(" ", end),
        )

    def _add_word(self, word: Word, read_to: int | None = None) -> None:
        if self._interpreter:
            line_breaks = max(self._line_feeds, self._carriage_returns)
            self._items += self._layout.place(word, line_breaks)
        else:
            self._items.append(word)

        self.buffer.position = read_to or self.buffer.position + len(word.text)
        self._saw_space = False
        self._line_feeds = 0
        self._carriage_returns = 0

    def _add_span(self, word: Word, end: int) -> None:
        """Adds a word that closing markup ends. What follows that has yet to be seen."""
        self._add_word(word._replace(open_ended=True), read_to=end)

    # Markup

    def _markup_at(self, index: int) -> re.Match[str] | None:
        buffer = self.buffer
        first = buffer.text[index]
        if self._interpreter is None:
            tag = buffer.match(ssml.TAG, index) if first == "<" else None
            return tag if tag and tag["name"].lower() in ("break", "turn") else None

        if first == "<":
            return buffer.match(ssml.TAG, index) or buffer.match(spans.COMMENT, index)
        if first == "|":
            return _BARS.match(buffer.text, index)
        if self._interpreter.reads_formulas:
            formula = spans.DOLLAR_FORMULA if first == "$" else spans.BRACKET_FORMULA
            return buffer.match(formula, index)
        return None

    def _read_markup(self, markup: re.Match[str]) -> None:
        if markup.re is ssml.TAG.whole:
            self._read_tag(Tag.parse(markup), markup.end())
        elif markup.re is spans.COMMENT.whole:
            self.buffer.position = markup.end()
            self._hide_until(spans.COMMENT_END)
        elif markup.re is _BARS:
            self.buffer.wait_if_last(markup.end())
            self._add_word(self._word(*markup.span()))
        else:
            assert self._interpreter
            said = self._interpreter.formula(markup["inline"] or markup["display"])
            self._add_span(self._word(*markup.span()).said_as(said), markup.end())

    def _read_tag(self, tag: Tag, end: int) -> None:
        if tag.opens and tag.name in ssml.READ_WHOLE and self._read_element(tag, end):
            return

        self.buffer.position = end
        if tag.name in _BOUNDARIES:
            self._items.append(_BOUNDARIES[tag.name])
        elif tag.name == "prosody":
            self._change_rate(tag)
        elif tag.name in ssml.REASONING and tag.opens:
            self._hide_until(tag.closing_tag())
        elif tag.name == "turn" and not tag.closes:
            self._items.append(Turn())
        elif tag.name == "break" and not tag.closes:
            seconds = ssml.pause_s(tag)
            if seconds:
                self._items.append(Pause(seconds))

    def _read_element(self, tag: Tag, start: int) -> bool:
        """Reads a tag's content as one word. Returns False if it is to be read as usual."""
        assert self._interpreter
        element = self.buffer.match(tag.content(), start)
        if element is None or not element["content"]:
            return False

        word = self._interpreter.element(tag, self._word(*element.span("content")))
        if word is None:
            return False
        self._add_span(word, element.end())
        return True

    def _change_rate(self, tag: Tag) -> None:
        rate_before = self._rates[-1]
        if tag.opens:
            self._rates.append(ssml.rate_inside(tag, rate_before))
        elif tag.closes and len(self._rates) > 1:
            self._rates.pop()

        if self._rates[-1] != rate_before:
            self._items.append(Rate(self._rates[-1]))

    # Blocks that are not spoken

    def _read_block_start(self) -> bool:
        """Passes over front matter, or the fence that opens some code. Returns whether it did."""
        if self._interpreter is None:
            return False

        buffer = self.buffer
        if not self._has_begun:
            front_matter = buffer.match(spans.FRONT_MATTER, buffer.position)
            if front_matter:
                buffer.position = front_matter.end()
                return True

        if buffer.text.startswith(("```", "~~~"), buffer.position):
            opening = buffer.match(spans.CODE_FENCE, buffer.position)
            if opening:
                buffer.position = opening.end()
                self._items.append(layout.PARAGRAPH)
                self._hide_until(re.compile(opening["fence"]))
                return True
        return False

    def _hide_until(self, closing_marker: re.Pattern[str]) -> None:
        self._items.append(Aside())
        self._hidden_until = closing_marker
        self._saw_space = True

    def _skip_hidden(self, closing_marker: re.Pattern[str]) -> None:
        """It keeps only as much of the block as could be the start of its closing marker."""
        buffer = self.buffer
        found = closing_marker.search(buffer.text, buffer.position)
        if found:
            buffer.position = found.end()
            self._hidden_until = None
        elif buffer.closed:
            buffer.position = len(buffer.text)
        else:
            last_chars = len(buffer.text) - spans.MAX_CLOSING_MARKER_CHARS
            buffer.position = max(buffer.position, last_chars)
            raise NeedsMoreTextError
