"""Gives each written word its spoken form, on a stream. A word is held back only while a rule needs what follows it."""

import re
import textwrap
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain

from tritone_backend.text.words import MAX_WORD_CHARS, Item, Word, Words

from . import english, numbers
from .amounts import amount
from .place import Parts, Place, ends_in_emoji, parts

_BULLET = re.compile(r"#{1,6}|[-*+•|]")  # starts a line that is said as a sentence of its own
_NUMBERED = re.compile(r"[0-9]{1,2}[.)]")
_UNSAID_AT_A_START = re.compile(r">+|```.*|~~~.*|\[[xX ]?\]?")
_PAUSE = re.compile("[|—–]|--?")  # a table's bar, or a dash
_RULE = re.compile("[-=#|:~]{2,}|[*•]")
_NOTHING = Parts("", "", "")


def by_core(pronunciations: Mapping[str, str]) -> dict[str, str]:
    """Keyed as words are looked up: whatever their case, and the punctuation around them."""
    return {
        parts(written).core.casefold(): said
        for written, said in pronunciations.items()
        if parts(written).core
    }


def spoken_words(
    fragments: Iterable[str], language: str | None, pronunciations: Mapping[str, str]
) -> Iterator[Word]:
    """Each as soon as it is settled."""
    words = SpokenWords(0, language, by_core(pronunciations), normalise=True)
    for fragment in chain(fragments, [None]):
        words.append(fragment or "")
        words.closed = fragment is None
        yield from (word for word in iter(words.pop, None) if isinstance(word, Word))


class _NotYetError(Exception):
    """More text must come first."""


@dataclass(frozen=True)
class _Past:
    before: str = ""
    in_a_list: bool = False  # or a heading, or a table's row
    at_a_start: bool = True  # nothing has been said on this line
    running: str = ""  # "address" or "link", where the last word was cut from a longer one


class SpokenWords(Words):
    """`language` is a code. With None, or one that has no rules, only markup and emoji are taken out.

    `pronunciations` come from `by_core`.
    """

    def __init__(
        self, offset: int, language: str | None, pronunciations: Mapping[str, str], normalise: bool
    ) -> None:
        super().__init__(offset)
        self._language, self._normalise = language, normalise
        self._pronunciations = pronunciations
        self._written: deque[Item] = deque()  # popped, and not yet said
        self._ready: deque[Item] = deque()
        self._past, self._tags = _Past(), False

    @property
    def exhausted(self) -> bool:
        return super().exhausted and not self._written and not self._ready

    @property
    def ends_sentence(self) -> bool:
        return super().ends_sentence or (self._normalise and ends_in_emoji(self._ending))

    def pop(self, tags: bool = False) -> Item | None:
        self._tags = tags
        if not self._ready:
            try:
                self._advance()
            except _NotYetError:
                return None
        return self._ready.popleft() if self._ready else None

    def _item(self, index: int) -> Item | None:
        """None past the end."""
        while len(self._written) <= index:
            if (item := super().pop(self._tags or self._normalise)) is None:
                if super().exhausted:
                    return None
                raise _NotYetError
            self._written.append(item)
        return self._written[index]

    def _look(self, index: int) -> Parts:
        item = self._item(index)
        return parts(item.text) if isinstance(item, Word) and not item.starts_line else _NOTHING

    def _ends_line(self, index: int) -> bool:
        """Needs only the white space after the word, not the next word."""
        if len(self._written) > index + 1:
            return isinstance(item := self._written[index + 1], Word) and item.starts_line
        if (ends := self.line_ends()) is None:
            raise _NotYetError
        return ends

    def _advance(self) -> None:
        """Changes nothing until all that it needs is there."""
        if not isinstance(word := self._item(0), Word):
            if word and self._written.popleft():  # a model that reads no tags skips them
                self._ready.append(word if self._tags else Word("", 0))
            return
        said, takes, self._past = self._say(word, _Past() if word.starts_line else self._past)
        words = [self._written.popleft() for _ in range(1 + takes)]
        # Words that were said with this one each get one of the last spoken words, and so a time of their own.
        for written, share in zip(words, said.rsplit(" ", takes) + [""] * takes, strict=False):
            if isinstance(written, Word):
                first, *more = _wrapped(share)
                self._ready += [
                    written.said_as(first),
                    *(Word("", written.offset, part) for part in more),
                ]

    def _say(self, word: Word, past: _Past) -> tuple[str, int, _Past]:
        """The spoken form, how many further words it covers, and what the next word needs to know."""
        text, running = word.text, past.running if word.joined else ""
        if not self._normalise:
            opening, core, closing = parts(text)
            own = self._pronunciations.get(core.casefold())
            return text if own is None else opening + own + closing, 0, past
        if past.at_a_start and (_BULLET.fullmatch(text) or _UNSAID_AT_A_START.fullmatch(text)):
            return "", 0, replace(past, in_a_list=past.in_a_list or bool(_BULLET.fullmatch(text)))
        in_a_list = past.in_a_list or (past.at_a_start and bool(_NUMBERED.fullmatch(text)))
        if running == "link" or "](" in text:  # a link's target is not said
            label, _, target = ("", "", text) if running == "link" else text.partition("](")
            text, running = label + target.partition(")")[2], "" if ")" in target else "link"
        place = Place(past.before, parts(text), self._look)
        opening, core, closing = place.parts
        if self._language == "en" and english.is_address(core):
            running = running or "address"
        said = self._form(core, place, running == "address")
        closing = (self._look(place.takes).closing if place.takes else closing).removeprefix(
            "." * place.abbreviated
        )
        if (
            running == "address" and len(word.text) == MAX_WORD_CHARS and closing
        ):  # it was cut at one of its marks
            said, closing = f"{said} {english.address(closing)}", ""
        if re.search(r"[0-9]", core) and said.endswith(","):  # an area code, without its brackets
            opening = closing = ""
        if in_a_list and not re.search("[.!?…:;,]", closing) and (said or running == "link"):
            closing += "." if self._ends_line(place.takes) else ""
        said = re.sub(r"[\[\]{}]", "", opening + said + closing)
        if _PAUSE.fullmatch(core):
            said = ","
        elif _RULE.fullmatch(core) and not re.search(r"\w", said):
            said = ""
        before = core if not closing else ""
        return said, place.takes, _Past(before, in_a_list, past.at_a_start and not said, running)

    def _form(self, core: str, place: Place, in_an_address: bool) -> str:
        if (own := self._pronunciations.get(core.casefold())) is not None:
            return own
        if not core or self._language not in numbers.LANGUAGES:
            return core
        if self._language == "en":
            return english.address(core) if in_an_address else english.say(core, place)
        if (said := amount(core, place, self._language)) is None:
            place.takes = 0
        return said or core


def _wrapped(said: str) -> list[str]:
    """In pieces that are each short enough for one word."""
    if said.isalpha() and len(said) <= MAX_WORD_CHARS:  # most words, which need not pay for `wrap`
        return [said]
    return textwrap.wrap(said, MAX_WORD_CHARS, break_on_hyphens=False) or [""]
