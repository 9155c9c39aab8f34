"""The routes for an orchestrator's liveness and readiness checks. Their paths are Nari's."""

from fastapi import APIRouter, Request
from starlette.responses import JSONResponse, Response

from tritone import TritoneError
from tritone_gateway.errors import cause, error_response
from tritone_gateway.messages import Json
from tritone_gateway.speaker import speaker_of

router = APIRouter(tags=["Health"])


@router.get("/health", summary="Whether the gateway is up")
async def health() -> Json:
    return {"status": "ok"}


@router.get(
    "/ready",
    summary="Whether speech can be made now, and the hash of the bundle",
    responses={503: {"description": "It cannot, for the reason in `detail`"}},
)
async def ready(request: Request) -> Response:
    try:
        status = await speaker_of(request).status()
    except TritoneError as error:
        return error_response(503, cause(error))  # It is asked too often to be logged.
    return JSONResponse({"status": "ready", "bundle": status["bundle"]})
