"""Works out how one word is said: its links and punctuation here, and its core by the rules."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from tritone_backend.text import markup
from tritone_backend.text.layout import CELL, PARAGRAPH, Boundary
from tritone_backend.text.scripts import romanised
from tritone_backend.text.sentences import ends_sentence
from tritone_backend.text.words import Word

from .english.addresses import is_address, spell_address
from .lexicon import Lexicon, Pronunciations
from .parts import Parts, split_word
from .rulebooks import RULEBOOKS
from .rules import Context, Lookahead, Rulebook

_REMEMBERED_WORDS = 8
_DIGIT = re.compile("[0-9]")
_WORD_CHAR = re.compile(r"\w")


@dataclass(frozen=True)
class Conventions:
    """How a stream's text is to be read.

    Attributes:
        language: A code. With None, or one that has no rules, only markup and emoji are taken out.
        lexicons: The pronunciations that were given, of which the first lexicon's win.
        normalise: If it is false, only the lexicons apply.
        latin_only: Whether the model can read no other script.
    """

    language: str | None
    lexicons: Sequence[Lexicon] = ()
    normalise: bool = True
    latin_only: bool = False


class Inside(Enum):
    """What a long run with no space is in the middle of, where it is cut into words."""

    NOTHING = auto()
    ADDRESS = auto()
    LINK_TARGET = auto()


class History(NamedTuple):
    """What a word must know of the words before it in its paragraph."""

    before: tuple[Parts, ...] = ()  # the last few of its own sentence
    in_quotes: bool = False
    inside: Inside = Inside.NOTHING

    def after(self, words: Sequence[Parts], said: str, inside: Inside) -> "History":
        """The history once these words have been said so."""
        in_quotes = self.in_quotes
        for parts in words:
            if parts.opening or parts.closing:
                is_opened = in_quotes or _has_double_quote(parts.opening)
                in_quotes = is_opened and not _has_double_quote(parts.closing)

        before = () if ends_sentence(said) else (*self.before, *words)
        return History(before[-_REMEMBERED_WORDS:], in_quotes, inside)

    def past(self, boundary: Boundary) -> "History":
        """A label still introduces the next cell of its row, or the paragraph after its colon."""
        if not self.before:
            return History()

        *earlier, last = self.before
        is_label = boundary is CELL or (boundary is PARAGRAPH and last.closing == ":")
        if not is_label:
            return History()
        return History((*earlier, last._replace(closing=":")))


class Reading(NamedTuple):
    """A word's spoken form, how many further words that covers, and the history after it."""

    said: str
    words_taken: int
    history: History


class Reader:
    """The normaliser of one stream's words."""

    def __init__(self, conventions: Conventions) -> None:
        language = conventions.language or ""
        self._conventions = conventions
        self._pronunciations = Pronunciations(conventions.lexicons)
        self._reads_addresses = language == "en"
        self._rulebook = Rulebook(language, rules=[])
        if conventions.normalise:
            self._rulebook = RULEBOOKS.get(language, self._rulebook)

    def read(self, word: Word, history: History, ahead: Lookahead) -> Reading:
        if not self._conventions.normalise:
            return self._read_as_written(word, ahead)

        inside = history.inside if word.joined else Inside.NOTHING
        text, inside = _without_link_target(word.text, inside)
        parts = split_word(text)
        if self._reads_addresses and inside is Inside.NOTHING and is_address(parts.core):
            inside = Inside.ADDRESS
        elif inside is Inside.ADDRESS:
            parts = Parts("", parts.opening + parts.core, parts.closing)

        in_quotes = history.in_quotes or _has_double_quote(parts.opening)
        context = Context(self._rulebook, history.before, parts, ahead, in_quotes)
        said = self._say(text, context, inside)
        if self._conventions.latin_only:
            said = romanised(said)

        taken = [ahead.parts_at(distance + 1) for distance in range(context.words_taken)]
        read = [parts._replace(closing=parts.closing.removeprefix(context.closing_said)), *taken]
        return Reading(said, context.words_taken, history.after(read, said, inside))

    def _read_as_written(self, word: Word, ahead: Lookahead) -> Reading:
        context = Context(self._rulebook, (), split_word(word.text), ahead)
        said = self._pronounce(word.text, context)
        return Reading(word.text if said is None else said, context.words_taken, History())

    def _pronounce(self, text: str, context: Context) -> str | None:
        """What a lexicon says for the word, with its punctuation."""
        said = self._pronunciations.say(text, context)
        if said is None or not context.parts.core:
            return said
        return context.parts.opening + said + context.closing()

    def _say(self, text: str, context: Context, inside: Inside) -> str:
        """The spoken form of the word's core, with the punctuation that stays around it."""
        pronounced = self._pronounce(text, context)
        if pronounced is not None:
            return markup.without_brackets(pronounced)

        opening, core, _ = context.parts
        if inside is Inside.ADDRESS:
            said = spell_address(core)
        else:
            said = self._rulebook.say(core, context) if core else ""

        # An area code is said with a comma in place of its brackets.
        if said.endswith(",") and _DIGIT.search(core):
            return said
        closing = context.closing().removeprefix(context.closing_said)
        return _without_layout(core, opening + said + closing)


def _has_double_quote(punctuation: str) -> bool:
    return '"' in punctuation or "“" in punctuation or "”" in punctuation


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
    """Takes out brackets. A dash that no rule has said becomes a comma, and an ornament nothing."""
    if not _WORD_CHAR.search(said):
        if markup.DASH.fullmatch(core):
            return ","
        if markup.ORNAMENT.fullmatch(core):
            return ""
    return markup.without_brackets(said)
