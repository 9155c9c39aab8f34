"""Cartesia's two POSTs, which each speak one whole text."""

import json
from functools import partial

from fastapi import APIRouter, Request, Response

from tritone_gateway.chunks import EncodedChunk
from tritone_gateway.ledger import visit_of
from tritone_gateway.openapi import answers
from tritone_gateway.responses import SpeechResponse, WholeResponse
from tritone_gateway.speaker import speaker_of
from tritone_gateway.turn import Turn

from .events import Events
from .request import GenerationRequest

router = APIRouter(tags=["Cartesia"])

_MEDIA_TYPES = ("audio/pcm", "audio/basic", "audio/x-alaw-basic", "audio/wav", "audio/mpeg")


@router.post(
    "/tts/bytes",
    summary="Speak a text. Raw audio streams, and wav and mp3 are finished files",
    **answers("The audio", *_MEDIA_TYPES),
)
async def as_bytes(body: GenerationRequest, request: Request) -> Response:
    options = body.options(speaker_of(request))
    turn = Turn(body.transcript, options, body.output_format.audio_format(), never_empty=True)
    if body.output_format.container == "raw":
        return SpeechResponse(turn)
    return WholeResponse(turn)


@router.post(
    "/tts/sse",
    summary="Speak a text, as server-sent events",
    **answers("The events", "text/event-stream"),
)
async def as_events(body: GenerationRequest, request: Request) -> Response:
    options = body.options(speaker_of(request))
    turn = Turn(body.transcript, options, body.output_format.raw_format(), never_empty=True)
    events = Events(body.context_id or visit_of(request).id, bool(body.add_timestamps))
    return SpeechResponse(turn, "text/event-stream", partial(_render, events=events))


def _render(chunk: EncodedChunk, events: Events) -> bytes:
    ready = events.of_chunk(chunk)
    if chunk.reason:
        ready.append(events.done())
    return "".join(
        f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in ready
    ).encode()
