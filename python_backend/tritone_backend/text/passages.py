"""Gathers words into passages, for models that speak a few sentences from one start. Fragments make no difference."""

import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .words import SENTENCE_END, Word, Words

_CLAUSE_END = re.compile(r"[,;:—–，；：、][\"'”’»)\]*_]*$")
_ABBREVIATION = re.compile(r"\W*(Mr|Mrs|Ms|Dr|Prof|St|Mme|Sr|Sra|vs|[^\W\d_](\.[^\W\d_])*)\.")
_WORDS_A_READ = 16  # bounds the time that a read can take from other streams


@dataclass(frozen=True)
class Sizes:
    """In tokens."""

    least: int  # a sentence's end closes a passage that has this many
    most: int  # only a single word can pass this
    clause: int | None = (
        None  # so does a clause's end at this many. With None, a full passage is cut back to its last
    )


class Passage:
    def __init__(self, sizes: Sizes, count: Callable[[str], int], before: "Passage | None") -> None:
        self.words: list[Word] = []
        self.complete = False
        self.last = False  # of its segment
        self._sizes, self._count = sizes, count
        self._rest: deque[Word] = (
            before._rest if before else deque()
        )  # read, and left for the next passage

    @property
    def text(self) -> str:
        return _joined(self.words)

    def read(self, words: Words) -> bool:
        """Takes in a few words. True if it should be asked again."""
        for _ in range(_WORDS_A_READ):
            if self.complete:
                return False
            if not isinstance(word := self._rest.popleft() if self._rest else words.pop(), Word):
                self.complete = self.last = words.exhausted
                return False
            if word.spoken or (self.words and word.said):
                self._add(word)
        return True

    def _add(self, word: Word) -> None:
        sizes, words = self._sizes, self.words
        tokens = max(self._count(_joined([*words, word])), len(words))  # some words make no token
        if words and tokens > sizes.most:
            pauses = (
                i
                for i in range(len(words), 0, -1)
                if _ends_sentence(words[i - 1]) or _ends_clause(words[i - 1])
            )
            kept = len(words) if sizes.clause else next(pauses, len(words))
            self._rest.extendleft([word, *reversed(words[kept:])])
            self.words, self.complete = words[:kept], True
            return
        words.append(word)
        at_a_clause = sizes.clause is not None and tokens >= sizes.clause and _ends_clause(word)
        self.complete = at_a_clause or (tokens >= sizes.least and _ends_sentence(word))


def _ends_sentence(word: Word) -> bool:
    return bool(SENTENCE_END.search(word.said)) and not _ABBREVIATION.fullmatch(word.said)


def _ends_clause(word: Word) -> bool:
    return bool(_CLAUSE_END.search(word.said))


def _joined(words: Iterable[Word]) -> str:
    """With one space wherever there was any, and after each word that is not said as it is written."""
    parts, end = [], None
    for word in words:
        parts.append(word.said if end == word.offset else f" {word.said}")
        end = word.offset + len(word.text) if word.said == word.text else None
    return "".join(parts)[1:]
