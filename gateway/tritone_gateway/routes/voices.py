"""The routes that list, add and remove voices, and that say what their model can do."""

from dataclasses import asdict

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from tritone_gateway.messages import Json
from tritone_gateway.openapi import audio_body
from tritone_gateway.speaker import speaker_of

router = APIRouter(tags=["Voices"])


class ListedVoice(BaseModel):
    """A voice. Its last two fields are for ElevenLabs' clients, which ask the same route."""

    name: str
    preset: bool = Field(description="Whether it is the model's own, and so cannot be removed")
    licence: str | None
    voice_id: str = Field(description="The name again")
    category: str = Field(description="premade for a preset, and otherwise cloned")


class Listing(BaseModel):
    """All of the voices as they stand after the request, with the default first."""

    voices: list[ListedVoice]


@router.get("/v1/voices", summary="List the voices. The default comes first")
async def voices(request: Request) -> Listing:
    listed = []
    for voice in await speaker_of(request).backend.voices():
        category = "premade" if voice.preset else "cloned"
        listed.append(ListedVoice(**asdict(voice), voice_id=voice.name, category=category))
    return Listing(voices=listed)


@router.put(
    "/v1/voices/{name}",
    status_code=201,
    summary="Clone a voice from the body: about 10 s of speech in a file",
    **audio_body("The clip"),
)
async def add_voice(name: str, request: Request, transcript: str | None = None) -> Listing:
    clip = await request.body()
    await speaker_of(request).backend.add_voice(name, clip, transcript=transcript)
    return await voices(request)


@router.delete("/v1/voices/{name}", summary="Remove a stored voice")
async def remove_voice(name: str, request: Request) -> Listing:
    await speaker_of(request).backend.remove_voice(name)
    return await voices(request)


@router.get(
    "/v1/model", summary="The model's name, its languages and its presets', and whether it clones"
)
async def model(request: Request) -> Json:
    speaker = speaker_of(request)
    facts = await speaker.facts()
    return {
        "name": speaker.model,
        "languages": facts.languages,
        "presets": facts.presets,
        "can_clone": facts.can_clone,
    }
