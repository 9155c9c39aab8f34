"""Kyutai's Delayed Streams Modeling: text and audio on one clock, the audio some steps behind."""

import re
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from itertools import count

import numpy as np
from sentencepiece import SentencePieceProcessor

from tritone import InvalidError
from tritone_backend.families.feed import Feed, Prefix, forgotten_rows, row_inputs
from tritone_backend.families.starts import PREFIX
from tritone_backend.options import Options
from tritone_backend.stages import Arrays, Call
from tritone_backend.text.words import Pause, Turn, Word, Words
from tritone_backend.voices.store import Voices

from .timeline import Codes, Position, Timeline, step_inputs, steps_a_call
from .word_machine import NOTHING, SPEAKERS, Pacing, WordMachine

_TEXT_ONLY, _TEXT_ONLY_RUN = Call("temporal", "step"), Call("temporal", "step", is_prompt=True)
_FIRST_CODEBOOK, _FIRST_CODEBOOK_RUN = (
    Call("frame", "first"),
    Call("frame", "first", is_prompt=True),
)
_FRAME = Call("frame", "step")
_CLICK_FRAMES = (
    2  # Kyutai's models start with these, before their first word. Its own package drops them
)
_WORDS_A_READ = 4  # bounds the time that text with nothing to say can take from other streams
_AS_KYUTAI_READS = str.maketrans("’:", "' ", "()")
_DRAWS_AT_ONCE = 16  # steps
_DISTILLED_GUIDANCE, _REAL_GUIDANCE = 2.0, 3.0  # the defaults, from Kyutai's model cards
# Speech is a runaway once it has used up its allowance. Normal speech takes about 0.15 s a token.
_ALLOWANCE_S, _ALLOWANCE_A_TOKEN_S, _MAX_ALLOWANCE_S = 3.0, 0.6, 30.0


class DsmDriver:
    def __init__(self, voices: Voices) -> None:
        self._voices, bundle = voices, voices.bundle
        config, settings = bundle.config, bundle.config["tts_config"]
        self.bundle, self.pacing = bundle, Pacing.parse(config)
        self.final_padding = settings.get("final_padding", 4)
        self.kyutai = bundle.family == "kyutai"  # its voices are files, and it reads tags
        self.speakers = self.kyutai and config["cross_attention"]
        self.has_first_codebook = "first" in bundle.stages["depth"]
        self.kept_prefixes: set[int] = set()
        self._branches, self._temperatures = config.get("branches", 1), config["lm_gen_config"]
        self._summed = {  # the values that each condition can take
            name: config["conditioners"][name]["lut"]["possible_values"]
            for name in (config["fuser"]["sum"] if self.kyutai else ())
        }
        clones = self.kyutai and not self.speakers
        self._timeline = lru_cache(256)(
            lambda key: Timeline(bundle, voices.tensors(key)[PREFIX] if clones else None)
        )
        # The built-in voice and the 0.75B speak English. The 1.6B also speaks French.
        self.language = (
            "en" if clones or settings.get("espeak_voice", "").startswith("en") else None
        )
        self._espeak_voice = settings.get("espeak_voice")
        self._tokenizer = SentencePieceProcessor(
            model_proto=(bundle.folder / config["tokenizer_name"]).read_bytes()
        )
        self.tokenize = lru_cache(8192)(self._tokenize)
        self.tokenize("ready")  # loads eSpeak

    def _tokenize(self, word: str) -> list[list[int]]:
        """The tokens of each word that is spoken for one written word, from its spoken form."""
        spoken: Sequence[str]
        if self._espeak_voice:
            from tritone_backend.text.phonemes import phonemize

            parts = word.split()
            if len(parts) > 1:  # a spoken form, in which an A is the letter
                parts = [re.sub(r"^A\b", "eigh", part) for part in parts]
            spoken = [sound for part in parts for sound in phonemize(part, self._espeak_voice)]
        else:
            spoken = word.translate(_AS_KYUTAI_READS).split() if self.kyutai else word.split()
        unknown = self._tokenizer.unk_id()
        encoded = (
            [token for token in self._tokenizer.encode(part) if token != unknown] for part in spoken
        )
        return [tokens for tokens in encoded if tokens]

    def check(self, options: Options) -> None:
        options.refuse("instruction", "whole_text")
        if options.second_voice is not None and not self.speakers:
            raise InvalidError("this model has one speaker at a time, so it takes no second_voice")
        if options.guidance is None or self._branches == 2:
            return
        if "cfg" not in self._summed:
            options.refuse("guidance")
        if options.guidance not in map(float, self._summed["cfg"]):
            raise InvalidError(
                f"guidance must be one of {', '.join(self._summed['cfg'])} for this model"
            )

    def begin(
        self, options: Options, random: np.random.Generator, before: "DsmTake | None" = None
    ) -> "DsmTake":
        names = options.voice, options.second_voice
        voices = (before and before.voices) or [
            self._voices.key(name) if name else -1 for name in names
        ]
        take = DsmTake(self, self._timeline(voices[0]), random)
        take.voices, take.speaker = voices if self.kyutai else None, before.speaker if before else 0
        take.temperature = (
            self._temperatures["temp"] if options.temperature is None else options.temperature
        )
        take.guidance = options.guidance or (
            _REAL_GUIDANCE if self._branches == 2 else _DISTILLED_GUIDANCE
        )
        take.conditions = [
            [*map(float, values)].index(take.guidance) if name == "cfg" else 0
            for name, values in self._summed.items()
        ]
        if self.kyutai:
            take.silent_frames = take.muted_frames = _CLICK_FRAMES
            # The step that takes the first word is the last that does not read it.
            steps = min(self.pacing.initial_padding + 1, take.timeline.delay)
            take.feed.prefix = Prefix.of(steps, voices, take.conditions)
        return take

    def inputs(self, call: Call, takes: Sequence["DsmTake"], slots: list[int]) -> Arrays:
        feeds = [take.feed for take in takes]
        if call.is_prompt:
            pieces = [take.feed.send(take.room) for take in takes]
        else:
            pieces = [feed.send(1) for feed in feeds]
        uniform = np.array([take.uniform for take in takes])
        temperature = np.array([take.temperature for take in takes], np.float32)[:, None]
        arrays: Arrays = {
            **row_inputs(feeds, pieces, slots),
            **step_inputs(self.bundle, pieces),
            "text_choices": np.array([take.machine.outputs() for take in takes]),
            "text_temperature": np.minimum(
                temperature, np.float32(self._temperatures["text_temp"])
            ),
            "text_uniform": uniform[:, :1],
        }
        if self.kyutai:
            arrays["voices"] = np.array([take.voices for take in takes])
        if self._summed:
            arrays["conditions"] = np.array([take.conditions for take in takes])
        if call.stage == "frame":
            arrays |= {
                "temperature": temperature,
                "uniform": uniform[:, 1:] if call == _FRAME else uniform[:, 1:2],
            }
            if self._branches == 2:
                arrays["guidance"] = np.array([[take.guidance] for take in takes], np.float32)
        return arrays

    def advance(self, takes: Sequence["DsmTake"], outputs: Arrays) -> None:
        codes = outputs.get("codes", [None] * len(takes))
        words, forgotten = outputs["word"][:, 0].tolist(), forgotten_rows(outputs, len(takes))
        for take, word, row, was_forgotten in zip(takes, words, codes, forgotten, strict=True):
            if take.feed.acknowledge(bool(was_forgotten)):
                take.advance(bool(word), row)


class DsmTake:
    """Within the delay, a step whose outcome is forced needs no answer from the model.

    So the word machine runs ahead through such steps, and the model then reads them all in one call.
    """

    voices: list[int] | None
    speaker: int  # whose turn it is in the text that has been read
    temperature: float
    guidance: float
    conditions: list[int]
    continues = False
    silent_frames = muted_frames = 0
    joins: tuple[Call, ...] = ()

    def __init__(self, family: DsmDriver, timeline: Timeline, random: np.random.Generator) -> None:
        self.frames: list[Codes] = []
        self.starts: deque[tuple[int, Word]] = deque()
        self.tokens = self.step = 0  # the steps of a voice's prefix are not counted
        self.done = self.overran = False
        self._allowance_s = _ALLOWANCE_S
        self.timeline, shape = timeline, (_DRAWS_AT_ONCE, 1 + len(timeline.delays))
        self._draws = (row for _ in count() for row in random.random(shape, np.float32))
        self.uniform = next(self._draws)  # for this step
        self.machine = WordMachine(family.pacing)
        self.feed: Feed[Position] = Feed(family.kept_prefixes)
        self.feed.pending.append(timeline.fed(timeline.start, NOTHING, None))
        self._family = family
        self._written: deque[Word | None] = (
            deque()
        )  # for each waiting word, the written word that it starts
        self._announced: int | None = None  # the last speaker that the model was told of
        self._text_complete = False
        self._steps_left = (
            timeline.delay + family.final_padding
        )  # counts down once the words have run out
        self._recent: deque[Codes] = deque(maxlen=timeline.longest + 1)

    @property
    def _has_words(self) -> bool:
        """Whether the next word and the lookahead are known, or a pause comes first."""
        enough = self._text_complete or len(self._written) > self._family.pacing.second_stream_ahead
        return enough or (self.machine.pause_is_next and self.tokens > 0)

    @property
    def _can_step(self) -> bool:
        """Padding while text is late would change the speech, so the stream freezes. Forced pads need no text."""
        return not self.done and (
            self._has_words or (self.tokens > 0 and self.machine.forced is False)
        )

    @property
    def room(self) -> int:
        """The most steps that one call can read now. Several, and their padding, must end before the ring does."""
        most = steps_a_call(self._family.bundle)
        first = self.timeline.start + max(self.feed.fed, self.feed.prefix.length)
        return most if first + most <= self._family.bundle.config["context"] else 1

    def read(self, words: Words) -> bool:
        if self.step >= self.timeline.delay or not self._family.kyutai:
            return self._read_words(words)
        # Taking a word makes room for the next, without which the step after the run could not be made.
        self._read_words(words)
        self._run_ahead()
        again = self._read_words(words)
        return self._run_ahead() or again

    def _run_ahead(self) -> bool:
        """Takes the forced steps that come next. Returns whether there were any."""
        before = self.step
        while (
            self.step < self.timeline.delay and self._can_step and self.machine.forced is not None
        ):
            self.advance(self.machine.forced, None)
        return self.step > before

    def _read_words(self, words: Words) -> bool:
        for _ in range(_WORDS_A_READ):
            if self._has_words:
                return False
            match words.pop(tags=self._family.kyutai):
                case None:
                    self._text_complete = words.exhausted
                    self.done = words.exhausted and not self.tokens and not self._written
                    return False
                case Pause(seconds):
                    self.machine.waiting.append(round(seconds / self._family.bundle.frame_s))
                case Turn():
                    if self.voices and self.voices[1] < 0:
                        raise InvalidError(
                            "<turn/> needs the option second_voice, on a model that has two speakers"
                        )
                    self.speaker = 1 - self.speaker
                case Word() as word:
                    self._add(word)
        return not self._has_words

    def _add(self, word: Word) -> None:
        for i, tokens in enumerate(self._family.tokenize(word.said)):
            if self._family.speakers and self._announced != self.speaker:
                tokens, self._announced = [SPEAKERS[self.speaker], *tokens], self.speaker
            self.machine.waiting.append(tokens)
            self._written.append(None if i or not word.text else word)

    def call(self) -> Call | None:
        if not self._can_step:
            return None
        timeline = self.timeline
        if self.step >= timeline.delay + timeline.first_alone and len(self.feed.pending) == 1:
            self.joins = ()
            return _FRAME

        # A step can go in any call that makes at least the codebooks that it needs. The cheapest come first.
        suited = [_FRAME]
        room = 1
        if self._family.has_first_codebook and timeline.first_alone:
            suited = [_FIRST_CODEBOOK, _FIRST_CODEBOOK_RUN, *suited]
            room = self.room
        piece = self.feed.peek(room)
        if self.step < timeline.delay or not piece.is_last:
            suited = [_TEXT_ONLY, _TEXT_ONLY_RUN, *suited]
        self.joins = tuple(call for call in suited if room > 1 or not call.is_prompt)
        is_a_run = len(piece.positions) > 1
        return next(call for call in self.joins if call.is_prompt == is_a_run)

    def advance(self, wants_word: bool, codes: Codes | None) -> None:
        """`codes` are those that the step's call made, which may be more or fewer than a frame's."""
        timeline, machine = self.timeline, self.machine
        if self.step < timeline.delay:
            codes = None
        elif codes is not None and len(codes) == 1:
            codes = np.append(codes, [NOTHING] * (len(timeline.delays) - 1))
        text, entry = machine.output(wants_word), machine.advance(wants_word)
        if isinstance(entry, int):
            self._allowance_s += entry * self._family.bundle.frame_s
        elif entry:
            self.tokens += len(entry)
            self._allowance_s += len(entry) * _ALLOWANCE_A_TOKEN_S
            if word := self._written.popleft():
                self.starts.append((self.step, word))

        if codes is not None:
            self._recent.append(codes)
            if (
                len(self._recent) > timeline.longest
            ):  # the slowest codebook of a frame has just been made
                self.frames.append(timeline.frame(self._recent))
                self._allowance_s = (
                    min(self._allowance_s, _MAX_ALLOWANCE_S) - self._family.bundle.frame_s
                )
        self.step += 1
        self.feed.pending.append(timeline.fed(timeline.start + self.step, text, codes))
        self.uniform = next(self._draws)
        self._steps_left -= machine.ended
        self.overran = self._allowance_s < 0
        self.done = self.overran or not self._steps_left
