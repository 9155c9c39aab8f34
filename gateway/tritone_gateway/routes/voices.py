"""The routes that list, add and remove voices. Each answers with the list as it then stands."""

from fastapi import APIRouter, Request

from tritone import Voice
from tritone_gateway.speaker import speaker_of

router = APIRouter(tags=["Voices"])

Listing = dict[str, list[Voice]]


@router.get("/v1/voices", summary="List the voices. The default comes first")
async def voices(request: Request) -> Listing:
    return {"voices": await speaker_of(request).backend.voices()}


@router.put(
    "/v1/voices/{name}",
    status_code=201,
    summary="Clone a voice from the body: about 10 s of speech in a file",
)
async def add_voice(name: str, request: Request, transcript: str | None = None) -> Listing:
    clip = await request.body()
    await speaker_of(request).backend.add_voice(name, clip, transcript=transcript)
    return await voices(request)


@router.delete("/v1/voices/{name}", summary="Remove a stored voice")
async def remove_voice(name: str, request: Request) -> Listing:
    await speaker_of(request).backend.remove_voice(name)
    return await voices(request)
