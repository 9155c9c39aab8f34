"""The settings that ElevenLabs' routes share."""

import re
import reprlib

from pydantic import Field

from tritone import InvalidError
from tritone_gateway.audio import AudioFormat
from tritone_gateway.messages import Json, Message
from tritone_gateway.speaker import Speaker

PATH = "/v1/text-to-speech/{voice_id}"
DEFAULT_FORMAT = "mp3_44100_128"

_FORMAT = re.compile(r"(?P<codec>[a-z0-9]+)_(?P<rate>[0-9]{1,6})(_(?P<kbps>[0-9]{1,4}))?")


def audio_format(output_format: str) -> AudioFormat:
    parts = _FORMAT.fullmatch(output_format)
    if parts is None:
        given = reprlib.repr(output_format)
        raise InvalidError(f"output_format must be like pcm_24000 or {DEFAULT_FORMAT}, not {given}")

    name = "mulaw" if parts["codec"] == "ulaw" else parts["codec"]
    bit_rate = 1000 * int(parts["kbps"]) if parts["kbps"] else None
    return AudioFormat.of(name, int(parts["rate"]), bit_rate)


class VoiceSettings(Message):
    """How the caller wants the voice to sound. Only its speed means anything here."""

    speed: float | None = None


class Settings(Message):
    """How a turn is spoken. A POST has these in its body, and a socket has most in its query."""

    voice_settings: VoiceSettings | None = Field(None, description="Only its `speed` is read")
    language_code: str | None = Field(None, description="It is only a hint")
    apply_text_normalization: str | None = Field(
        None, description="off reads the text as it is written"
    )
    seed: int | None = None

    def options(self, speaker: Speaker, voice_id: str) -> Json:
        return speaker.translate_options(
            voice_id,
            speed=self.voice_settings.speed if self.voice_settings else None,
            language=self.language_code,
            normalize=False if self.apply_text_normalization == "off" else None,
            seed=self.seed,
        )
