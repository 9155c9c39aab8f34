"""What a rule is, and what it may know of a word's neighbours.

A rule has a pattern for a word's core, and a function that gets the match and the word's context.
The function returns the spoken form, or None to leave the word to the rules after it:

    @rule(r"(?P<figure>[0-9]+)K")
    def thousands(match: re.Match[str], context: Context) -> str | None:
        return f"{spell(match['figure'])} thousand"

A pattern only ever sees one word of a bounded length, so the work stays linear in the text.
"""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tritone_backend.text.sentences import starts_sentence

from .parts import NO_WORD, Parts


class Lookahead(Protocol):
    """The text after a word. Each call raises if the text that it needs has not come yet."""

    def parts_at(self, distance: int) -> Parts:
        """The word that many places further on, or NO_WORD past the end of the paragraph."""

    def glance(self) -> Parts:
        """The next word, for a decision that is not worth keeping a stopped text from its flush."""


class NothingAhead:
    """The `Lookahead` of a word that stands alone."""

    def parts_at(self, distance: int) -> Parts:
        return NO_WORD

    def glance(self) -> Parts:
        return NO_WORD


@dataclass(slots=True)
class Context:
    """A word's surroundings, and what a rule has decided about them.

    Looking ahead holds the word back until the next one has come, which delays the speech. So a
    rule tests everything else first.

    Attributes:
        rulebook: The rules of the text's language.
        before: The last few words of the sentence, with the nearest last.
        parts: The word itself.
        ahead: The words after it.
        in_quotes: Whether a quotation is open, which a double quote would close.
        words_taken: Set by a rule that has said this many of the following words too.
        closing_said: Set by a rule to the start of the closing punctuation, if that belongs to the
            word. An abbreviation's full stop does, and so does the mark for inches.
    """

    rulebook: "Rulebook"
    before: tuple[Parts, ...]
    parts: Parts
    ahead: Lookahead
    in_quotes: bool = False
    words_taken: int = 0
    closing_said: str = ""

    @property
    def language(self) -> str:
        return self.rulebook.language

    @property
    def previous(self) -> str:
        """The previous word's core, or nothing if punctuation followed it."""
        if not self.before or self.before[-1].closing:
            return ""
        return self.before[-1].core

    @property
    def follows_number(self) -> bool:
        return self.previous[-1:].isnumeric()

    @property
    def has_full_stop(self) -> bool:
        return self.parts.closing.startswith(".")

    def earlier_words(self) -> list[str]:
        """The cores of the words before, in lower case and with the nearest first."""
        return [parts.core.lower() for parts in reversed(self.before)]

    def comes_after(self, cues: Container[str]) -> bool:
        """Whether one of these lower-case words is among the last few."""
        return any(word in cues for word in self.earlier_words())

    def closing(self) -> str:
        """The punctuation after the word, or after the last of the words that were taken."""
        if self.words_taken:
            return self.ahead.parts_at(self.words_taken).closing
        return self.parts.closing

    def next_word(self) -> str:
        """The next word's core, whatever punctuation lies between."""
        return self.ahead.parts_at(1).core

    def adjacent_word(self) -> str:
        """The core of the first word not yet taken, or nothing if punctuation lies between."""
        if self.closing():
            return ""
        following = self.ahead.parts_at(self.words_taken + 1)
        return "" if following.opening else following.core

    def take_word(self) -> str:
        """Returns the adjacent word, which the rule must then say as part of its answer."""
        word = self.adjacent_word()
        self.words_taken += 1
        return word

    def drop_stop(self) -> None:
        """Says that the full stop after the word, if there is one, ends no sentence."""
        self.closing_said = "."

    def drop_stop_unless_sentence_ends(self) -> None:
        """Decides about the full stop of an abbreviation that can be a sentence's last word."""
        ends_sentence = self.parts.closing == "." and starts_sentence(self.ahead.glance().core)
        if not ends_sentence:
            self.drop_stop()

    def say_part(self, text: str, previous: str | None = None) -> str:
        """Says a part of the word, such as one end of a range, as if nothing followed it."""
        before = self.before if previous is None else (Parts("", previous, ""),)
        alone = Context(self.rulebook, before, Parts("", text, ""), NothingAhead())
        return self.rulebook.say(text, alone)

    def say_last_part(self, text: str) -> str:
        """Says the end of the word, whose reading can depend on the words that follow."""
        return self.rulebook.say(text, self)


Say = Callable[[re.Match[str], Context], str | None]


@dataclass(frozen=True)
class Rule:
    """A pattern that must match a word's whole core, and the function that says such a word."""

    pattern: re.Pattern[str]
    say: Say


def rule(pattern: str) -> Callable[[Say], Rule]:
    """Makes a rule of a function. It has no effect until a rulebook lists it."""
    return lambda say: Rule(re.compile(pattern), say)


def any_of(words: Iterable[str]) -> str:
    """A pattern that matches any one of these words."""
    return "|".join(re.escape(word) for word in words)


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


@dataclass(frozen=True)
class Rulebook:
    """One language's rules, in order. The first that has an answer gives it.

    `typography` is a table for `str.translate`, which is applied before any rule.
    """

    language: str
    rules: Sequence[Rule]
    typography: Mapping[int, str] = field(default_factory=dict)

    def say(self, core: str, context: Context) -> str:
        core = core.translate(self.typography)
        for each in self.rules:
            match = each.pattern.fullmatch(core)
            if match is None:
                continue

            said = each.say(match, context)
            if said is not None:
                return said
            context.words_taken = 0  # A rule with no answer has said none of them.
        return core
