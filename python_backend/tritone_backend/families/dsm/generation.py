"""One pass of a DSM model over a segment: which call it needs, and what each step changes."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tritone_backend.families.feed import Feed, Prefix
from tritone_backend.families.protocols import WordStart
from tritone_backend.stages import Call
from tritone_backend.text.words import Word, Words

from .config import DsmConfig
from .prompter import Prompter
from .timeline import Codes, Timeline
from .tokenizer import WordTokenizer
from .word_machine import NOTHING, Move, WordMachine

# A step within the audio delay makes no codes. The next few steps make only the first codebook,
# and later steps make all of them. The first two kinds can also come at the end of a prefill chunk.
TEXT_ONLY = Call("temporal", "step")
TEXT_ONLY_PREFILL = Call("temporal", "step", is_prompt=True)
FIRST_CODEBOOK = Call("frame", "first")
FIRST_CODEBOOK_PREFILL = Call("frame", "first", is_prompt=True)
FRAME = Call("frame", "step")

# This bounds the time that text with nothing to say can take from other streams.
_MAX_ITEMS_PER_READ = 4
_STEPS_PER_DRAW = 16

# Speech is a runaway once it has used up its allowance. Normal speech takes about 0.15 s a token.
_FIRST_ALLOWANCE_S = 3.0
_ALLOWANCE_PER_TOKEN_S = 0.6
_MAX_ALLOWANCE_S = 30.0


@dataclass(frozen=True)
class DsmModel:
    """What all the generations of one model share."""

    config: DsmConfig
    frame_s: float
    tokenizer: WordTokenizer
    has_first_codebook_graph: bool
    cached_prefixes: set[int]


class DsmGeneration:
    """A generation that speaks a whole segment, reading each word just before it is needed."""

    continues = False
    speaks_one_passage = False
    silent_frames = 0
    muted_frames = 0

    def __init__(
        self,
        model: DsmModel,
        timeline: Timeline,
        random: np.random.Generator,
        temperature: float,
    ) -> None:
        self.frames: list[Codes] = []
        self.starts: deque[WordStart] = deque()
        self.voices: list[int] | None = None
        self.done = False
        self.overran = False
        self.joins: tuple[Call, ...] = ()

        self.model = model
        self.timeline = timeline
        self.temperature = temperature
        self.step = 0  # The steps of a voice's clip are not counted.
        self.machine = WordMachine(model.config.pacing)
        self.reader = model.tokenizer.reader()
        phoneme_codes = model.config.phoneme_codes
        self._prompter = Prompter(phoneme_codes) if phoneme_codes else None

        # The step that takes the first word is the last that does not read it.
        steps_without_text = model.config.pacing.initial_padding + 1
        prefix = Prefix.of(min(steps_without_text, timeline.audio_delay))
        self.feed = Feed(model.cached_prefixes, prefix)
        self.feed.pending.append(timeline.position(timeline.start, NOTHING, None))

        self._draws = _uniform_draws(random, 1 + timeline.codebooks)
        # The next step's random numbers: one for the text, and then one for each codebook.
        self.uniform = next(self._draws)

        # For each word that waits in the machine, the written word that starts with it, if any.
        self._written_words: deque[Word | None] = deque()
        self._text_complete = False
        self._has_started = False  # The machine has taken a word.
        self._recent_codes: deque[Codes] = deque(maxlen=timeline.max_codebook_delay + 1)
        self._allowance_s = _FIRST_ALLOWANCE_S
        # This counts down once the words have run out.
        self._final_steps_left = timeline.audio_delay + model.config.final_padding

    def read(self, words: Words) -> bool:
        if self.step >= self.timeline.audio_delay:
            return self._read_words(words)

        self._read_words(words)
        self._run_ahead()

        # Taking a word makes room for the next one, which the step after the forced ones needs.
        read_again = self._read_words(words)
        ran_ahead = self._run_ahead()
        return read_again or ran_ahead

    def call(self) -> Call | None:
        if not self._can_step():
            return None

        timeline = self.timeline
        makes_all_codebooks = self.step >= timeline.audio_delay + timeline.first_codebook_steps
        if makes_all_codebooks and len(self.feed.pending) == 1:
            self.joins = ()
            return FRAME
        return self._early_call()

    def max_prefill_steps(self) -> int:
        """The most steps that one call can read now.

        A chunk of several steps, with its padding, must end before the KV cache's ring wraps.
        """
        config = self.model.config
        first_step = self.timeline.start + max(self.feed.fed, self.feed.prefix.length)
        if first_step + config.prefill_chunk > config.context:
            return 1
        return config.prefill_chunk

    def advance(self, wants_word: bool, codes: Codes | None) -> None:
        """Takes one step, given the model's decision and the codes that its call made.

        The step may have joined a call that made more codebooks than it needs.
        """
        timeline = self.timeline
        machine = self.machine

        text = machine.output(wants_word)
        started = machine.advance(wants_word)
        if started is not None:
            self._note_word(started)
        if machine.ended and self._prompter:
            self._prompter.end_frame = min(self._prompter.end_frame, self.step)

        if self.step < timeline.audio_delay:
            codes = None
        if codes is not None:
            if len(codes) == 1:
                codes = np.append(codes, [NOTHING] * (timeline.codebooks - 1))
            if self._prompter:
                codes = self._prompter.correct(codes)
                if self._prompter.has_paused_too_long:
                    machine.hurry()
            self._add_codes(codes)

        self.step += 1
        self.feed.pending.append(timeline.position(timeline.start + self.step, text, codes))
        self.uniform = next(self._draws)

        if machine.ended and not self._is_behind_its_text():
            self._final_steps_left -= 1
        self.overran = self._allowance_s < 0
        self.done = self.overran or self._final_steps_left == 0

    def _is_behind_its_text(self) -> bool:
        """Whether phonemes are still to be said, when only the closing silence should be left."""
        if self._final_steps_left > self.model.config.final_padding:
            return False
        return self._prompter is not None and self._prompter.has_more

    def _run_ahead(self) -> bool:
        """Takes the forced steps that come next. Returns whether there were any."""
        first_step = self.step
        while self.step < self.timeline.audio_delay and self._can_step():
            wants_word = self._known_decision()
            if wants_word is None:
                break
            self.advance(wants_word, codes=None)
        return self.step > first_step

    def _known_decision(self) -> bool | None:
        """The next step's decision, if the model need not be asked. A forced step ignores it."""
        return None if self.machine.move is Move.MODEL_DECIDES else False

    def _read_words(self, words: Words) -> bool:
        items_read = 0
        while not self._has_enough_words():
            if items_read == _MAX_ITEMS_PER_READ:
                return True
            if not self._read_item(words):
                self._text_complete = words.exhausted
                nothing_to_say = not self._has_started and not self._written_words
                self.done = words.exhausted and nothing_to_say
                return False
            items_read += 1
        return False

    def _read_item(self, words: Words) -> bool:
        """Gives the text's next item to the word machine. Returns False if none has come."""
        word = words.pop()
        if not isinstance(word, Word):
            return False

        revised, spoken_words = self.reader.read(word)
        if revised and self.machine.waiting:
            # The word before has at most been previewed. It could not start until this one came.
            self.machine.waiting[-1] = revised
        self._queue_word(word, spoken_words)
        return True

    def _queue_word(self, word: Word, spoken_words: list[list[int]]) -> None:
        """A written word can be several spoken words. Its start is reported with the first."""
        for index, tokens in enumerate(spoken_words):
            is_reported = index == 0 and word.text != ""
            self.machine.waiting.append(tokens)
            self._written_words.append(word if is_reported else None)

    def _has_enough_words(self) -> bool:
        """Whether the next word and its preview are known."""
        if self._text_complete:
            return True
        return len(self._written_words) > self.model.config.pacing.second_stream_ahead

    def _can_step(self) -> bool:
        """Padding while text is late would change the speech, so the generation waits instead.

        A step that must pad in any case needs no text.
        """
        if self.done:
            return False
        if self._has_enough_words():
            return True
        return self._has_started and self.machine.move is Move.MUST_PAD

    def _early_call(self) -> Call:
        """The cheapest call for a step that needs less than a whole frame. It also sets `joins`.

        A step can go in any call that makes at least the codebooks that it needs.
        """
        timeline = self.timeline
        can_make_first_alone = (
            self.model.has_first_codebook_graph and timeline.first_codebook_steps > 0
        )
        max_steps = self.max_prefill_steps() if can_make_first_alone else 1
        chunk = self.feed.peek(max_steps)
        needs_codes = self.step >= timeline.audio_delay and chunk.is_last

        # The calls are listed from the cheapest to the dearest.
        calls = []
        if not needs_codes:
            calls += [TEXT_ONLY, TEXT_ONLY_PREFILL]
        if can_make_first_alone:
            calls += [FIRST_CODEBOOK, FIRST_CODEBOOK_PREFILL]
        calls.append(FRAME)

        if max_steps == 1:
            calls = [call for call in calls if not call.is_prompt]
        self.joins = tuple(calls)

        is_prefill = len(chunk.positions) > 1
        fitting = [call for call in calls if call.is_prompt == is_prefill]
        return fitting[0]

    def _note_word(self, tokens: Sequence[int]) -> None:
        """A spoken word that has started earns time to be said in, and may start a written one."""
        self._has_started = True
        if self._prompter:
            self._prompter.add_word(self.model.tokenizer.decode(tokens), self.step)
        self._allowance_s += len(tokens) * _ALLOWANCE_PER_TOKEN_S
        word = self._written_words.popleft()
        if word is not None:
            self.starts.append(WordStart(self.step, word))

    def _add_codes(self, codes: Codes) -> None:
        """A frame is complete once its most delayed codebook has been made."""
        self._recent_codes.append(codes)
        if len(self._recent_codes) > self.timeline.max_codebook_delay:
            self.frames.append(self.timeline.frame(self._recent_codes))
            self._allowance_s = min(self._allowance_s, _MAX_ALLOWANCE_S) - self.model.frame_s


def _uniform_draws(random: np.random.Generator, width: int) -> Iterator[NDArray[np.float32]]:
    """A row of random numbers for each step. Drawing for several steps at once is cheaper."""
    while True:
        yield from random.random((_STEPS_PER_DRAW, width), np.float32)
