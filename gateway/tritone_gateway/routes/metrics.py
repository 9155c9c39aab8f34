"""The route from which Prometheus reads the gateway's counters."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tritone_gateway.ledger import visit_of
from tritone_gateway.openapi import answers

router = APIRouter(tags=["Health"])


@router.get(
    "/metrics",
    summary="Requests, characters and errors, by dialect and by key",
    **answers("Prometheus's text", "text/plain"),
)
async def metrics(request: Request) -> Response:
    text = generate_latest(visit_of(request).metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)
