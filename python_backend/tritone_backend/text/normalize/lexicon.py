"""Pronunciations that an operator or a caller has given, which win over every rule."""

import re
from collections.abc import Mapping, Sequence

from tritone_backend.text.common_words import COMMON_WORDS

from .parts import NO_WORD, split_word
from .rules import Context

_POSSESSIVE = re.compile(r"(?P<owner>.+)'[sS]")
_JOINER = re.compile("[-/]")


class Lexicon:
    """Written words and phrases, each with what to say for it. Streams can share one."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        # For each key without case, the ways in which it was written and what each is said as.
        self.forms: dict[str, dict[str, str]] = {}
        # The first words of each phrase, so that only these make a stream wait for the next.
        self.beginnings: set[str] = set()

        for written, said in entries.items():
            key = _key(written)
            self.forms.setdefault(key.casefold(), {})[key] = " ".join(said.split())
            for space in re.finditer(" ", key):
                self.beginnings.add(key[: space.start()].casefold())


def _key(written: str) -> str:
    """A word or a phrase as it is looked up: without markup, or the punctuation around it."""
    phrase = " ".join("".join(split_word(word)) for word in written.split())
    return _plain(split_word(phrase).core or written.strip())


def _plain(text: str) -> str:
    return text.replace("’", "'")


class Pronunciations:
    """One stream's lexicons, of which the first wins.

    A key in lower case matches any case. One that has capitals does too, unless its other forms
    are other words: because they are everyday ones, as "us" is for "US", or because the text has
    already had the key as it is written.
    """

    def __init__(self, lexicons: Sequence[Lexicon]) -> None:
        self._lexicons = [lexicon for lexicon in lexicons if lexicon.forms]
        self._seen_as_written: set[str] = set()

    def say(self, written_word: str, context: Context) -> str | None:
        """Says the longest entry that starts with the context's word, if there is one."""
        if not self._lexicons:
            return None

        phrases = self._phrases(_plain(context.parts.core or written_word), context)
        for words_taken in reversed(range(len(phrases))):
            said = self._say_phrase(phrases[words_taken])
            if said is not None:
                context.words_taken = words_taken
                return said
        return self._say_compound(phrases[0], context)

    def _phrases(self, first: str, context: Context) -> list[str]:
        """The word, and each longer phrase from it that a lexicon might have."""
        phrases = [first]
        last = context.parts
        while self._begins_a_phrase(phrases[-1] + last.closing):
            following = context.ahead.parts_at(len(phrases))
            if following is NO_WORD:
                break
            added = _plain(following.opening + following.core)
            phrases.append(f"{phrases[-1]}{last.closing} {added}")
            last = following
        return phrases

    def _begins_a_phrase(self, words: str) -> bool:
        return any(words.casefold() in lexicon.beginnings for lexicon in self._lexicons)

    def _say_phrase(self, written: str) -> str | None:
        said = self._look_up(written)
        possessive = _POSSESSIVE.fullmatch(written)
        if said is None and possessive:
            owner = self._look_up(possessive["owner"])
            return f"{owner}'s" if owner else owner
        return said

    def _say_compound(self, written: str, context: Context) -> str | None:
        """As in "SQL-based"."""
        parts = _JOINER.split(written)
        if len(parts) == 1 or not all(part.isalnum() for part in parts):
            return None

        found = {part: self._look_up(part) for part in parts if not part.isdigit()}
        if not any(found.values()):
            return None
        return " ".join(found.get(part) or context.say_part(part) for part in parts)

    def _look_up(self, written: str) -> str | None:
        caseless = written.casefold()
        for lexicon in self._lexicons:
            forms = lexicon.forms.get(caseless, {})
            if written in forms:
                self._seen_as_written.add(written)
                return forms[written]

            for form, said in forms.items():
                is_another_word = caseless in COMMON_WORDS or form in self._seen_as_written
                if form == form.lower() or not is_another_word:
                    return said
        return None
