"""The family of Kokoro."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from tritone import InvalidError
from tritone_backend.families.family import Family
from tritone_backend.families.protocols import Driver
from tritone_backend.options import Options
from tritone_backend.stages import Int8Plan
from tritone_backend.text.languages import NAMES
from tritone_backend.voices.blends import Share, parse_blend
from tritone_backend.voices.catalog import Voices
from tritone_backend.voices.names import DEFAULT_VOICE, find_name

from .accents import Accent, accent_of


class KokoroFamily(Family):
    """Kokoro 82M. Each of its voices speaks one language, and voices can be blended."""

    stages = ("temporal", "codec")
    own_speeds = (0.5, 2)
    # The durations and the pitch stay in float32, so they are the same as in the exact mode.
    int8_plans: ClassVar[Mapping[str, Int8Plan]] = {
        "temporal": Int8Plan("convolutions", "decoder.", operations=("step",)),
        "codec": Int8Plan("unit convolutions", ".conv."),
    }

    def driver(self, voices: Voices) -> Driver:
        from .driver import KokoroDriver

        return KokoroDriver(self, voices)

    @property
    def languages(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(accent_of(voice).language for voice in self.bundle.voices))

    def blend(self, voice: str) -> list[Share]:
        if find_name(voice, self.bundle.voices):  # A bundle can be built with a blend.
            return [Share(voice, 1)]

        shares = []
        for name, weight in parse_blend(voice):
            accent_of(name)  # A voice that no bundle can hold is refused with the reason.
            shares.append(Share(find_name(name, self.bundle.voices) or name, weight))
        return shares

    def accent(self, voice: str) -> Accent:
        """A blend speaks as its first voice does."""
        first = self.blend(voice)[0].voice
        return accent_of(self.bundle.voices[0] if first.lower() == DEFAULT_VOICE else first)

    def voice_language(self, voice: str) -> str:
        return self.accent(voice).language

    def settle(self, options: Options) -> Options:
        spoken = self.voice_language(options.voice)
        if options.language in (None, spoken):
            return options

        speakers = [v for v in self.bundle.voices if self.voice_language(v) == options.language]
        if options.voice == DEFAULT_VOICE:
            return replace(options, voice=speakers[0])
        raise InvalidError(
            f"the voice {options.voice} speaks {NAMES[spoken]}: "
            f"for {NAMES[options.language]}, choose one such as {speakers[0]}"
        )
