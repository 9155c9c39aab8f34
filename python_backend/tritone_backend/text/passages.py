"""Gathers words into passages, for models that speak a few sentences from one start.

Where the text was split into fragments makes no difference.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .sentences import ends_clause, ends_sentence, is_initials
from .words import Turn, Word, Words, with_spaces

_WORDS_PER_READ = 16  # This bounds the time that one read can take from other streams.


@dataclass(frozen=True)
class Sizes:
    """The lengths at which a passage ends, in tokens.

    Attributes:
        least: The end of a sentence closes a passage that has this many.
        most: A passage is full at this many. Only a single word can be longer.
        clause: The end of a clause closes a passage that has this many. With None, a clause
            closes none, but a full passage is cut back to its last clause or sentence.
    """

    least: int
    most: int
    clause: int | None = None


class Passage:
    """The words of one generation, which grow until the passage is complete.

    `count` gives the number of tokens in a text. `before` is the segment's previous passage.
    """

    def __init__(self, sizes: Sizes, count: Callable[[str], int], before: "Passage | None") -> None:
        self.words: list[Word] = []
        self.complete = False
        self.last = False  # It is the last passage of its segment.

        self._sizes = sizes
        self._count_tokens = count
        # A full passage leaves the words that it has read and cannot hold to the next one.
        self._left_over: deque[Word] = before._left_over if before else deque()

    @property
    def text(self) -> str:
        return _join(self.words)

    def read(self, words: Words) -> bool:
        """Takes in a few words, and returns whether it should be called again."""
        for _ in range(_WORDS_PER_READ):
            if self.complete:
                return False

            word = self._next_word(words)
            if not isinstance(word, Word):
                self.complete = words.exhausted
                self.last = words.exhausted
                return False

            # Punctuation that stands alone is kept, except at the start.
            if word.spoken or (self.words and word.said):
                self._add(word)
        return True

    def _next_word(self, words: Words) -> Word | Turn | None:
        if self._left_over:
            return self._left_over.popleft()
        return words.pop()

    def _add(self, word: Word) -> None:
        tokens = self._count_tokens(_join([*self.words, word]))
        tokens = max(tokens, len(self.words))  # Words that make no token must fill it too.

        if self.words and tokens > self._sizes.most:
            self._close_before(word)
        else:
            self.words.append(word)
            self.complete = self._ends_with(word, tokens)

    def _ends_with(self, word: Word, tokens: int) -> bool:
        sizes = self._sizes
        if sizes.clause is not None and tokens >= sizes.clause and ends_clause(word.said):
            return True
        return tokens >= sizes.least and _is_a_good_end(word.said)

    def _close_before(self, word: Word) -> None:
        """Completes a passage that has no room for this word."""
        kept = len(self.words) if self._sizes.clause else self._words_to_last_pause()
        left_over = [*self.words[kept:], word]

        self._left_over.extendleft(reversed(left_over))
        self.words = self.words[:kept]
        self.complete = True

    def _words_to_last_pause(self) -> int:
        """Counts the words up to the last end of a clause or sentence. With none, it counts all."""
        for count in range(len(self.words), 0, -1):
            said = self.words[count - 1].said
            if _is_a_good_end(said) or ends_clause(said):
                return count
        return len(self.words)


def _is_a_good_end(said: str) -> bool:
    """A passage can wait for a later end, so it passes over one that could be a name's initial."""
    return ends_sentence(said) and not is_initials(said)


def _join(words: Iterable[Word]) -> str:
    return "".join(with_spaces(words))
