"""Works out how one word is said: its markup and punctuation here, and its core by the rules."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple, Protocol

from tritone_backend.text import markup
from tritone_backend.text.sentences import lacks_punctuation
from tritone_backend.text.words import MAX_WORD_CHARS, Word

from .english.addresses import is_address, spell_address
from .parts import Parts, split_word
from .rulebooks import RULEBOOKS
from .rules import Context, Rulebook

_DIGIT = re.compile("[0-9]")
_WORD_CHAR = re.compile(r"\w")


class Inside(Enum):
    """What a long run with no space is in the middle of, where it is cut into words."""

    NOTHING = auto()
    ADDRESS = auto()
    LINK_TARGET = auto()


class LineState(NamedTuple):
    """What a word must know of the words before it on its line."""

    previous: str = ""  # The last word's core, unless punctuation followed it.
    at_start: bool = True  # Nothing has been said on this line yet.
    in_item: bool = False  # The line is a list's item, a heading or a table's row.
    inside: Inside = Inside.NOTHING


class Reading(NamedTuple):
    """A word's spoken form, how many further words that covers, and the line's state after it."""

    said: str
    words_taken: int
    state: LineState


class Lookahead(Protocol):
    """The text after a word. Each call raises if the text that it needs has not come yet."""

    def parts_at(self, distance: int) -> Parts:
        """The word that many places further on, or NO_WORD past the end of the line."""

    def line_ends_at(self, distance: int) -> bool:
        """Whether the word that many places further on is the last of its line."""


class Reader:
    """The normaliser for one language and one caller's pronunciations. It keeps no state."""

    def __init__(self, language: str | None, pronunciations: Mapping[str, str]) -> None:
        language = language or ""
        self._rulebook = RULEBOOKS.get(language) or Rulebook(language, rules=[])
        self._reads_addresses = language == "en"
        self._pronunciations = pronunciations

    def pronounce(self, word: Word) -> str:
        """Applies the caller's pronunciations, and nothing else."""
        opening, core, closing = split_word(word.text)
        said = self._pronunciations.get(core.casefold())
        if said is None:
            return word.text
        return opening + said + closing

    def read(self, word: Word, state: LineState, ahead: Lookahead) -> Reading:
        if state.at_start:
            if markup.BULLET.fullmatch(word.text):
                return Reading("", 0, state._replace(in_item=True))
            if markup.LINE_PREFIX.fullmatch(word.text):
                return Reading("", 0, state)
            if markup.ITEM_NUMBER.fullmatch(word.text):
                state = state._replace(in_item=True)

        inside = state.inside if word.joined else Inside.NOTHING
        text, inside = _without_link_target(word.text, inside)
        parts = split_word(text)
        if self._reads_addresses and inside is Inside.NOTHING and is_address(parts.core):
            inside = Inside.ADDRESS

        context = Context(self._rulebook, state.previous, parts, ahead.parts_at)
        opening, said, closing = self._say(word, context, inside)

        # An item is said as a sentence of its own, so its last word gets a full stop.
        may_end_item = state.in_item and (said or inside is Inside.LINK_TARGET)
        needs_stop = may_end_item and lacks_punctuation(parts.core + closing)
        if needs_stop and ahead.line_ends_at(context.words_taken):
            closing += "."

        said = _without_layout(parts.core, opening + said + closing)
        previous = "" if closing else parts.core
        at_start = state.at_start and not said
        next_state = LineState(previous, at_start, state.in_item, inside)
        return Reading(said, context.words_taken, next_state)

    def _say(self, word: Word, context: Context, inside: Inside) -> Parts:
        """The spoken form of the word's core, with the punctuation that stays around it."""
        opening, core, _ = context.parts
        said = self._say_core(core, context, inside)

        closing = context.closing()
        if context.drops_full_stop:
            closing = closing.removeprefix(".")

        # A long address can be cut just after a dot or a colon, which is then part of it.
        if closing and inside is Inside.ADDRESS and len(word.text) == MAX_WORD_CHARS:
            said = f"{said} {spell_address(closing)}"
            closing = ""

        # An area code is said with a comma in place of its brackets.
        if said.endswith(",") and _DIGIT.search(core):
            return Parts("", said, "")
        return Parts(opening, said, closing)

    def _say_core(self, core: str, context: Context, inside: Inside) -> str:
        pronunciation = self._pronunciations.get(core.casefold())
        if pronunciation is not None:
            return pronunciation
        if inside is Inside.ADDRESS:
            return spell_address(core)
        if not core:
            return ""
        return self._rulebook.say(core, context)


def _without_link_target(text: str, inside: Inside) -> tuple[str, Inside]:
    """Takes out what belongs to a link's target, and says whether the target goes on."""
    if inside is Inside.LINK_TARGET:
        label = ""
        rest = text
    elif markup.LINK_MIDDLE in text:
        label, _, rest = text.partition(markup.LINK_MIDDLE)
    else:
        return text, inside

    _target, link_end, after_link = rest.partition(markup.LINK_END)
    if link_end:
        return label + after_link, Inside.NOTHING
    return label, Inside.LINK_TARGET


def _without_layout(core: str, said: str) -> str:
    """Turns a dash or a table's bar into a pause, and takes out ornaments and brackets."""
    if markup.SEPARATOR.fullmatch(core):
        return ","
    if markup.ORNAMENT.fullmatch(core) and not _WORD_CHAR.search(said):
        return ""
    return markup.without_brackets(said)
