"""ElevenLabs' four POSTs, which each speak one whole text, and its search for voices."""

import base64
import json
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import Field

from tritone.wire import MAX_TEXT_CHARS
from tritone_gateway.audio import MEDIA_TYPES
from tritone_gateway.chunks import EncodedChunk, WordSpan, WordSpans
from tritone_gateway.messages import Json, as_lines
from tritone_gateway.openapi import answers
from tritone_gateway.responses import SpeechResponse, WholeResponse
from tritone_gateway.routes import voices
from tritone_gateway.speaker import speaker_of
from tritone_gateway.turn import Turn

from .alignment import Character, characters_of, in_seconds
from .settings import DEFAULT_FORMAT, PATH, Settings, audio_format

router = APIRouter(tags=["ElevenLabs"])

_MAX_LINE_AUDIO_BYTES = 24_000  # Pipecat reads with aiohttp, which refuses a line of over 128 kB.


class ConvertRequest(Settings):
    """The body of a request for speech."""

    text: str = Field(max_length=MAX_TEXT_CHARS, examples=["Hello there."])


async def _requested_turn(
    request: Request,
    body: ConvertRequest,
    voice_id: Annotated[
        str, Path(description="A name. ElevenLabs' ids stand for the default", examples=["default"])
    ],
    output_format: Annotated[
        str, Query(description="Such as pcm_24000, ulaw_8000, opus_48000_64 or wav_24000")
    ] = DEFAULT_FORMAT,
) -> Turn:
    options = body.options(speaker_of(request), voice_id)
    return Turn(body.text, options, audio_format(output_format), never_empty=True)


RequestedTurn = Annotated[Turn, Depends(_requested_turn)]


@router.post(PATH, summary="Speak a text, as a finished file", **answers("The file", *MEDIA_TYPES))
async def convert(turn: RequestedTurn) -> Response:
    return WholeResponse(turn)


@router.post(
    f"{PATH}/stream", summary="Speak a text, as a stream", **answers("The audio", *MEDIA_TYPES)
)
async def stream(turn: RequestedTurn) -> Response:
    return SpeechResponse(turn)


@router.post(
    f"{PATH}/with-timestamps", summary="Speak a text, as a file in JSON with each character's time"
)
async def convert_with_timestamps(turn: RequestedTurn) -> Response:
    return WholeResponse(turn, _wrap)


@router.post(
    f"{PATH}/stream/with-timestamps",
    summary="Speak a text, as a stream of audio and characters' times",
    **answers("An object on each line", "application/x-ndjson"),
)
async def stream_with_timestamps(turn: RequestedTurn) -> Response:
    return SpeechResponse(turn, "application/x-ndjson", partial(_render_lines, spans=WordSpans()))


@router.get("/v2/voices", summary="List the voices whose names hold `search`")
async def search_voices(request: Request, search: str = "") -> Json:
    listing = await voices.voices(request)
    found = [voice for voice in listing.voices if search.casefold() in voice.name.casefold()]
    return {"voices": found, "has_more": False, "total_count": len(found)}


def _wrap(spans: list[WordSpan]) -> tuple[bytes, bytes]:
    without_last_space = characters_of(spans)[:-1]
    alignments = json.dumps(_alignments(without_last_space))
    before = alignments.removesuffix("}") + ', "audio_base64": "'
    return before.encode(), b'"}'


def _render_lines(chunk: EncodedChunk, spans: WordSpans) -> bytes:
    lines = []
    for start in range(0, len(chunk.data), _MAX_LINE_AUDIO_BYTES):
        audio = chunk.data[start : start + _MAX_LINE_AUDIO_BYTES]
        lines.append({"audio_base64": base64.b64encode(audio).decode(), **_alignments([])})

    characters = characters_of(spans.add(chunk))
    if characters:
        lines = lines or [{"audio_base64": ""}]
        lines[-1] |= _alignments(characters)
    return as_lines(lines)


def _alignments(characters: list[Character]) -> Json:
    alignment = in_seconds(characters)
    return {"alignment": alignment, "normalized_alignment": alignment}
