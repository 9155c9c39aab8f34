"""What a rule is, and what it may know of a word's neighbours.

A rule has a pattern for a word's core, and a function that gets the match and the word's context.
The function returns the spoken form, or None to leave the word to the rules after it:

    @rule(r"(?P<figure>[0-9]+)K")
    def thousands(match: re.Match[str], context: Context) -> str | None:
        return f"{spell(match['figure'])} thousand"

A pattern only ever sees one word of a bounded length, so the work stays linear in the text.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tritone_backend.text.sentences import starts_sentence

from .parts import NO_WORD, Parts


@dataclass
class Context:
    """A word's surroundings, and what a rule has decided about them.

    Looking ahead holds the word back until the next one has come, which delays the speech. So a
    rule tests everything else first.

    Attributes:
        rulebook: The rules of the text's language.
        previous: The previous word's core, or nothing if punctuation followed it.
        parts: The word itself.
        look_ahead: Gives the word that many places further on, or NO_WORD past the line's end.
        words_taken: Set by a rule that has said this many of the following words too.
        drops_full_stop: Set by a rule when the full stop after the word ends no sentence.
    """

    rulebook: "Rulebook"
    previous: str
    parts: Parts
    look_ahead: Callable[[int], Parts]
    words_taken: int = 0
    drops_full_stop: bool = False

    @property
    def language(self) -> str:
        return self.rulebook.language

    @property
    def follows_number(self) -> bool:
        return self.previous[-1:].isdigit()

    @property
    def has_full_stop(self) -> bool:
        return self.parts.closing.startswith(".")

    def closing(self) -> str:
        """The punctuation after the word, or after the last of the words that were taken."""
        if self.words_taken:
            return self.look_ahead(self.words_taken).closing
        return self.parts.closing

    def next_word(self) -> str:
        """The next word's core, whatever punctuation lies between."""
        return self.look_ahead(1).core

    def adjacent_word(self) -> str:
        """The core of the first word not yet taken, or nothing if punctuation lies between."""
        if self.closing():
            return ""
        following = self.look_ahead(self.words_taken + 1)
        return "" if following.opening else following.core

    def take_word(self) -> str:
        """Returns the adjacent word, which the rule must then say as part of its answer."""
        word = self.adjacent_word()
        self.words_taken += 1
        return word

    def drop_stop_unless_sentence_ends(self) -> None:
        """Decides about the full stop of an abbreviation that can be a sentence's last word."""
        ends_sentence = self.parts.closing == "." and starts_sentence(self.next_word())
        self.drops_full_stop = not ends_sentence

    def say_part(self, text: str, previous: str | None = None) -> str:
        """Says a part of the word, such as one end of a range, as if nothing followed it."""
        if previous is None:
            previous = self.previous
        alone = Context(self.rulebook, previous, Parts("", text, ""), lambda _: NO_WORD)
        return self.rulebook.say(text, alone)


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
