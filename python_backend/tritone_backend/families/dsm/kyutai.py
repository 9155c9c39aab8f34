"""What Kyutai's models add to a DSM generation: voices, guidance, turns, and prefill."""

from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

import numpy as np

from tritone import InvalidError
from tritone_backend.families.feed import Prefix
from tritone_backend.options import Options
from tritone_backend.stages import Arrays, Call
from tritone_backend.text.words import Turn, Word, Words
from tritone_backend.voices.catalog import NO_VOICE, Voices

from .config import CLIP_CODES
from .driver import DsmDriver
from .family import KyutaiFamily
from .generation import DsmGeneration, DsmModel
from .timeline import Timeline
from .word_machine import SPEAKERS

# Kyutai's models start with a click, before their first word. Kyutai's own package drops it too.
_CLICK_FRAMES = 2
_CACHED_TIMELINES = 256

# A model is guided either by running a second branch, or by a condition that was distilled into it.
# The default strengths are those on Kyutai's model cards.
_TWO_BRANCH_GUIDANCE = 3.0
_DISTILLED_GUIDANCE = 2.0
_GUIDANCE_CONDITION = "cfg"


class KyutaiGeneration(DsmGeneration):
    """A DSM generation that has voices and a guidance, and that reads turns.

    Within the audio delay, a step whose move is forced needs no answer from the model. So the word
    machine runs ahead through such steps, and the model then reads them all in one prefill chunk.
    """

    silent_frames = _CLICK_FRAMES
    muted_frames = _CLICK_FRAMES

    def __init__(
        self,
        model: DsmModel,
        timeline: Timeline,
        random: np.random.Generator,
        temperature: float,
        *,
        voice_keys: list[int],
        guidance: float,
        conditions: list[int],
        speaker: int,
        announces_speakers: bool,
    ) -> None:
        super().__init__(model, timeline, random, temperature)
        self.voices = voice_keys
        self.voice_keys = voice_keys
        self.guidance = guidance
        self.conditions = conditions
        self.speaker = speaker  # It is this speaker's turn, in the text that has been read.
        self._announces_speakers = announces_speakers
        self._announced_speaker: int | None = None
        self.feed.prefix = Prefix.of(self.feed.prefix.length, voice_keys, conditions)

    def _read_item(self, words: Words) -> bool:
        item = words.pop(tags=True)
        match item:
            case None:
                return False
            case Turn():
                self._change_speaker()
            case Word():
                spoken_words = self.reader.read(item).words
                self._queue_word(item, self._with_speaker_token(spoken_words))
        return True

    def _change_speaker(self) -> None:
        if self.voice_keys[1] == NO_VOICE:
            raise InvalidError(
                "<turn/> needs the option second_voice, on a model that has two speakers"
            )
        self.speaker = 1 - self.speaker

    def _with_speaker_token(self, spoken_words: list[list[int]]) -> list[list[int]]:
        """Puts the speaker's token before the first word of a turn."""
        starts_turn = self._announces_speakers and self._announced_speaker != self.speaker
        if not starts_turn or not spoken_words:
            return spoken_words

        self._announced_speaker = self.speaker
        first_word = [SPEAKERS[self.speaker], *spoken_words[0]]
        return [first_word, *spoken_words[1:]]


class KyutaiDriver(DsmDriver):
    """The driver of Kyutai's 1.6B and 0.75B models."""

    replacements: ClassVar[dict[str, str]] = {"’": "'", ":": " ", "(": "", ")": ""}

    def __init__(self, family: KyutaiFamily, voices: Voices) -> None:
        super().__init__(family)
        self._kyutai = family.kyutai
        self._voices = voices
        self._has_two_branches = self.config.branches == 2
        self._timeline = lru_cache(_CACHED_TIMELINES)(self._load_timeline)

    def check(self, options: Options) -> None:
        super().check(options)
        self._timeline(self._voices.checked_key(options.voice))

    def begin(
        self, options: Options, random: np.random.Generator, before: KyutaiGeneration | None = None
    ) -> KyutaiGeneration:
        if before is None:
            voice_keys = self._voice_keys(options)
            speaker = 0
        else:
            voice_keys = before.voice_keys
            speaker = before.speaker

        guidance = self._guidance(options)
        return KyutaiGeneration(
            self.model,
            self._timeline(voice_keys[0]),
            random,
            self._temperature(options),
            voice_keys=voice_keys,
            guidance=guidance,
            conditions=self._conditions(guidance),
            speaker=speaker,
            announces_speakers=self._kyutai.attends_to_speakers,
        )

    def inputs(
        self, call: Call, generations: Sequence[KyutaiGeneration], slots: list[int]
    ) -> Arrays:
        arrays = super().inputs(call, generations, slots)
        arrays["voices"] = np.array([generation.voices for generation in generations])
        if self._kyutai.conditions:
            arrays["conditions"] = np.array([generation.conditions for generation in generations])
        if self._has_two_branches and call.stage == "frame":
            guidances = [[generation.guidance] for generation in generations]
            arrays["guidance"] = np.array(guidances, np.float32)
        return arrays

    def _check_second_voice(self) -> None:
        if not self._kyutai.attends_to_speakers:
            super()._check_second_voice()

    def _check_guidance(self, guidance: float) -> None:
        if self._has_two_branches:
            return

        values = self._kyutai.conditions.get(_GUIDANCE_CONDITION)
        if values is None:
            super()._check_guidance(guidance)
        elif guidance not in map(float, values):
            raise InvalidError(f"guidance must be one of {', '.join(values)} for this model")

    def _voice_keys(self, options: Options) -> list[int]:
        names = [options.voice, options.second_voice]
        return [self._voices.checked_key(name) if name else NO_VOICE for name in names]

    def _guidance(self, options: Options) -> float:
        if options.guidance is not None:
            return options.guidance
        return _TWO_BRANCH_GUIDANCE if self._has_two_branches else _DISTILLED_GUIDANCE

    def _conditions(self, guidance: float) -> list[int]:
        """The index of each condition's value. All but the guidance have their first value."""
        indices = []
        for name, values in self._kyutai.conditions.items():
            if name == _GUIDANCE_CONDITION:
                strengths = [float(value) for value in values]
                indices.append(strengths.index(guidance))
            else:
                indices.append(0)
        return indices

    def _load_timeline(self, voice_key: int) -> Timeline:
        if self._kyutai.attends_to_speakers:
            return self._timeline_without_clip
        clip = self._voices.tensors(voice_key)[CLIP_CODES]
        return Timeline(self.config, self.model.frame_s, clip)
