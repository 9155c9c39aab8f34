"""The routes for an orchestrator's liveness and readiness checks. Their paths are Nari's."""

from fastapi import APIRouter, HTTPException, Request

from tritone import TritoneError
from tritone_gateway.errors import cause
from tritone_gateway.messages import Json
from tritone_gateway.speaker import speaker_of

router = APIRouter(tags=["Health"])


@router.get("/health", summary="Whether the gateway is up")
async def health() -> Json:
    return {"status": "ok"}


@router.get("/ready", summary="Whether speech can be made now, and the hash of the bundle")
async def ready(request: Request) -> Json:
    try:
        status = await speaker_of(request).status()
    except TritoneError as error:
        raise HTTPException(503, cause(error)) from None
    return {"status": "ready", "bundle": status["bundle"]}
