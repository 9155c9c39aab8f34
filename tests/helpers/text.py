"""Reads text as a stream does, with no model."""

from tritone_backend.engine.text_queue import TextQueue
from tritone_backend.options import Options
from tritone_backend.text.buffer import TextBuffer
from tritone_backend.text.normalize.lexicon import Lexicon
from tritone_backend.text.normalize.reader import Conventions
from tritone_backend.text.normalize.spoken import SpokenWords, spoken_words
from tritone_backend.text.words import Word, with_spaces


def conventions(language="en", *lexicons, normalise=True):
    lexicons = [Lexicon(entries) for entries in lexicons]
    return Conventions(language, lexicons, normalise, latin_only=language == "en")


def as_written():
    """A buffer, and the words that come of it with no normalising."""
    buffer = TextBuffer()
    return buffer, SpokenWords(buffer, conventions(None, normalise=False))


def joined(items):
    return "".join(with_spaces(item for item in items if isinstance(item, Word)))


def said(fragments, language="en", *lexicons):
    return joined(spoken_words(fragments, conventions(language, *lexicons)))


def assert_said_wherever_it_is_split(text, spoken, language="en", *lexicons):
    assert said([text], language, *lexicons) == spoken
    assert said(list(text), language, *lexicons) == spoken
    for cut in range(len(text)):
        assert said([text[:cut], text[cut:]], language, *lexicons) == spoken


class Reading:
    """A stream's text queue, which is read as far as it can be after every fragment.

    `items` has the words, turns and directions so far, and `flushes` counts the server's own.
    """

    def __init__(self, how=None):
        self.items = []
        self.flushes = 0
        self.queue = TextQueue(Options(), how or conventions())
        self._now = 0

    def write(self, fragment):
        self.queue.write(fragment, self._now, closes_segment=False)
        return self._read()

    def wait(self):
        """The writer goes quiet for a minute."""
        self._now += 60
        overdue = self.queue.overdue_flush(self._now)
        if overdue:
            self.flushes += 1
            self.queue.flush(overdue)
        return self._read()

    def flush(self, why):
        self.queue.flush(why)
        return self._read()

    def end(self):
        self.queue.end()
        self._read()
        assert not self.queue.segments, "its stream would wait for ever"
        return self

    @property
    def said(self):
        return joined(self.items)

    def _read(self):
        words = self.queue.words
        while self.queue.segments:
            item = words.pop(tags=True) or words.pop_direction()
            if item is None and not words.exhausted:
                break
            if item is None:
                self.queue.pop_segment()
            elif not isinstance(item, Word) or item.text or item.said:
                self.items.append(item)
        return self


def items_of(fragments, how=None):
    reading = Reading(how)
    for fragment in fragments:
        reading.write(fragment)
    return reading.end().items
