"""A generation of the built-in voice, which can skip the step that reads its first token.

That step depends on the token alone, and replies begin with few different tokens. So the stage
keeps its state, and the model's decision is remembered here. With the audio two steps behind the
text, a newcomer's first call then makes its first frame.
"""

import numpy as np

from tritone_backend.families.feed import NO_PREFIX, Prefix

from .generation import DsmGeneration, DsmModel
from .timeline import Codes, Timeline
from .word_machine import Move


class BuiltinGeneration(DsmGeneration):
    """Its *opening* is its prefix and the step after that, which reads its first token."""

    def __init__(
        self,
        model: DsmModel,
        timeline: Timeline,
        random: np.random.Generator,
        temperature: float,
        opening_decisions: dict[Prefix, bool],
    ) -> None:
        """`opening_decisions` says after which openings the model wants a word. It is shared."""
        super().__init__(model, timeline, random, temperature)
        self._opening_decisions = opening_decisions
        self._opening = NO_PREFIX

        self._first_token_step: int | None = self.feed.prefix.length
        makes_codes = self.feed.prefix.length >= timeline.audio_delay
        if makes_codes or model.config.text_temperature > 0:
            self._first_token_step = None  # That step draws at random, so it cannot be shared.

    def advance(self, wants_word: bool, codes: Codes | None) -> None:
        if self.step == self._first_token_step and self.machine.move is Move.MODEL_DECIDES:
            self._opening_decisions[self._opening] = wants_word
        super().advance(wants_word, codes)

        if self.step == self._first_token_step:
            self._opening = Prefix.of(self.step + 1, self.feed.pending[-1].text)
            self.feed.longer_prefix = self._opening

    def _known_decision(self) -> bool | None:
        forced = super()._known_decision()
        if forced is None and self.step == self._first_token_step:
            return self._opening_decisions.get(self._opening)
        return forced
