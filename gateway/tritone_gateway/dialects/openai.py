"""OpenAI's Speech API over HTTP, with the extra fields that Nari's server adds to it."""

import json
from functools import partial
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from tritone.wire import MAX_TEXT_CHARS
from tritone_gateway.access import came_without_key
from tritone_gateway.audio import FORMATS, MEDIA_TYPES, AudioFormat
from tritone_gateway.chunks import EncodedChunk
from tritone_gateway.messages import Json
from tritone_gateway.openapi import answers
from tritone_gateway.responses import SpeechResponse, WholeResponse
from tritone_gateway.speaker import speaker_of
from tritone_gateway.turn import Turn

router = APIRouter(tags=["OpenAI"])


class SpeechRequest(BaseModel):
    """The body of a request for speech."""

    input: str = Field(max_length=MAX_TEXT_CHARS, description="The text", examples=["Hello there."])
    model: str | None = Field(None, description="Ignored: a server has one")
    voice: str | dict[str, str] | None = Field(
        None, description="A name. OpenAI's names stand for the default"
    )
    response_format: str | None = Field(
        None,
        description=f"{', '.join(FORMATS)}. mp3, or wav if `stream` is given",
        examples=["mp3"],
    )
    sample_rate: int | None = Field(None, description="24000, or 8000 for mulaw and alaw")
    stream_format: Literal["audio", "sse"] = Field("audio", description="audio, or sse for events")
    speed: float | None = Field(None, description="0.25 to 4")
    instructions: str | None = Field(None, description="For a model that takes them")
    volume: float | None = Field(None, description="0 to 2")
    exact: bool | None = Field(None, description="For Kokoro: decode each sentence whole")
    language: str | None = Field(
        None, description="A name or a code. With `model` or `stream`, it is only a hint"
    )
    seed: int | None = None
    temperature: float | None = Field(None, description="0 to 2")
    normalize: bool | None = Field(None, description="false reads the text as it is written")
    pronunciations: dict[str, str] | None = Field(
        None, description="Written words, and how each is said"
    )
    stream: bool | None = Field(
        None,
        description="false gives a finished file with true lengths, as is the default for flac",
    )
    non_streaming_mode: bool | None = Field(
        None, description="Nari's, for Qwen3-TTS: the option whole_text"
    )

    def voice_name(self) -> str | None:
        if isinstance(self.voice, dict):
            return self.voice.get("id")
        return self.voice

    def is_from_another_services_client(self) -> bool:
        """OpenAI's clients always name a model, and Nari's send its own fields."""
        return (self.model, self.stream, self.non_streaming_mode) != (None, None, None)

    def audio_format(self) -> AudioFormat:
        # Only Nari's clients send `stream`, and they expect WAV where OpenAI's expect MP3.
        default = "mp3" if self.stream is None else "wav"
        return AudioFormat.of(self.response_format or default, self.sample_rate)

    def wants_finished_file(self) -> bool:
        """Many readers cannot open a FLAC file that does not state its length."""
        if self.stream is None:
            return self.response_format == "flac"
        return not self.stream


@router.post(
    "/v1/audio/speech",
    summary="Speak a text. By default the audio streams as it is made",
    **answers("The audio, or events that hold it", *MEDIA_TYPES, "text/event-stream"),
)
async def speech(body: SpeechRequest, request: Request) -> Response:
    audio_format = body.audio_format()
    options = speaker_of(request).translate_options(
        body.voice_name(),
        speed=body.speed,
        volume=body.volume,
        exact=body.exact,
        language=body.language,
        seed=body.seed,
        temperature=body.temperature,
        normalize=body.normalize,
        pronunciations=body.pronunciations,
        instruction=body.instructions,
        whole_text=body.non_streaming_mode,
    )
    if body.language and not body.is_from_another_services_client():
        options["language"] = body.language
    turn = Turn(body.input, options, audio_format, never_empty=True)

    if body.stream_format == "sse":
        render = partial(_render_events, input_chars=len(body.input))
        return SpeechResponse(turn, "text/event-stream", render)
    if body.wants_finished_file():
        return WholeResponse(turn)
    return SpeechResponse(turn)


@router.get("/v1/models", summary="The one model that this server speaks with")
async def models(request: Request) -> Json | list[Json]:
    name = speaker_of(request).model
    if "xi-api-key" in request.headers:  # ElevenLabs has the same route, with another answer.
        return [{"model_id": name, "name": name, "can_do_text_to_speech": True}]

    model = {"id": name, "object": "model", "created": 0, "owned_by": "tritone"}
    return {"object": "list", "data": [model]}


@router.get("/v1/audio/models", summary="The model, as Open WebUI asks for it")
async def audio_models(request: Request) -> Json:
    name = speaker_of(request).model
    return {"models": [{"id": name, "name": name}]}


@router.get(
    "/v1/audio/voices",
    summary="The voices, as Open WebUI asks for them. A caller with no key gets only the presets",
)
async def audio_voices(request: Request) -> Json:
    speaker = speaker_of(request)
    if came_without_key(request):
        names = list((await speaker.facts()).presets)
    else:
        names = [voice.name for voice in await speaker.backend.voices()]
    return {"voices": [{"id": name, "name": name} for name in names]}


def _render_events(chunk: EncodedChunk, input_chars: int) -> bytes:
    """Writes a chunk as server-sent events."""
    events: list[Json] = []
    if chunk.data:
        events.append({"type": "speech.audio.delta", "audio": chunk.base64})
    if chunk.reason:
        events.append({"type": "speech.audio.done", "usage": _usage(input_chars, chunk.stop_s)})
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def _usage(input_chars: int, duration_s: float) -> Json:
    """OpenAI counts tokens. Here a token is a character in, or a hundredth of a second out."""
    output_tokens = round(100 * duration_s)
    return {
        "input_tokens": input_chars,
        "output_tokens": output_tokens,
        "total_tokens": input_chars + output_tokens,
    }
