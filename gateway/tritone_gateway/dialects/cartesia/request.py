"""What a caller of Cartesia's routes asks for."""

from pydantic import Field

from tritone import InvalidError
from tritone.wire import MAX_TEXT_CHARS
from tritone_gateway.audio import ENCODINGS, AudioFormat
from tritone_gateway.messages import Id, Json, Message
from tritone_gateway.speaker import Speaker

# Our name for each container and encoding.
_FORMATS = {
    "raw": {"pcm_s16le": "pcm", "pcm_f32le": "float", "pcm_mulaw": "mulaw", "pcm_alaw": "alaw"},
    "wav": {
        "pcm_s16le": "wav",
        "pcm_f32le": "float wav",
        "pcm_mulaw": "mulaw wav",
        "pcm_alaw": "alaw wav",
    },
}


class CartesiaVoice(Message):
    """A voice, by its id."""

    id: str | None = None
    mode: str = "id"


class OutputFormat(Message):
    """How the caller wants the audio."""

    container: str = "raw"
    encoding: str | None = None
    sample_rate: int | None = None
    bit_rate: int | None = None

    def audio_format(self) -> AudioFormat:
        if self.container == "mp3":
            return AudioFormat.of("mp3", self.sample_rate, self.bit_rate)
        if self.container not in _FORMATS:
            raise InvalidError("output_format.container must be raw, wav or mp3")

        names = _FORMATS[self.container]
        name = names.get(self.encoding or "pcm_s16le")
        if name is None:
            raise InvalidError(f"output_format.encoding must be one of {', '.join(names)}")
        return AudioFormat.of(name, self.sample_rate, among=ENCODINGS)

    def raw_format(self) -> AudioFormat:
        if self.container != "raw":
            raise InvalidError("output_format.container must be raw here: /tts/bytes gives files")
        return self.audio_format()


class GenerationConfig(Message):
    """How the caller wants the speech to sound."""

    speed: float | None = None
    volume: float | None = None


class GenerationRequest(Message):
    """A text, and the settings of its context."""

    transcript: str = Field(max_length=MAX_TEXT_CHARS, examples=["Hello there."])
    voice: str | CartesiaVoice | None = Field(
        None, description="A name, alone or as an `id`. Cartesia's ids stand for the default"
    )
    output_format: OutputFormat = Field(
        OutputFormat(),
        description="`container`, `encoding`, `sample_rate`, and for mp3 `bit_rate`",
        examples=[{"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24_000}],
    )
    language: str | None = Field(None, description="A code. It is only a hint")
    generation_config: GenerationConfig | None = Field(None, description="`speed` and `volume`")
    normalization: str | None = Field(None, description="off reads the text as it is written")
    add_timestamps: bool | None = Field(None, description="Whether events give the words' times")
    context_id: Id = None

    def options(self, speaker: Speaker) -> Json:
        config = self.generation_config or GenerationConfig()
        return speaker.translate_options(
            self._voice_name(),
            language=self.language,
            speed=config.speed,
            volume=config.volume,
            normalize=False if self.normalization == "off" else None,
        )

    def _voice_name(self) -> str | None:
        if not isinstance(self.voice, CartesiaVoice):
            return self.voice
        if self.voice.mode != "id":
            raise InvalidError("voice.mode must be id. Add a voice of your own, and give its name")
        return self.voice.id
