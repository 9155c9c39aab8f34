"""Makes `/openapi.json` say what the gateway does, where FastAPI would guess wrongly."""

from typing import Any

from fastapi import FastAPI, Response

from .access import needs_key
from .messages import Json

DESCRIPTION = (
    "Send each POST's body as JSON. If the server has API keys, send one in the header "
    "`Authorization: Bearer KEY`. A request that is refused gets JSON, whose `detail` says why."
)

_BINARY = {"type": "string", "format": "binary"}
_TEXT = {"type": "string"}
_ERROR = {
    "type": "object",
    "required": ["error", "detail"],
    "properties": {
        "detail": {"type": "string", "description": "The cause"},
        "error": {"type": "object", "description": "The same, as OpenAI's clients read it"},
    },
}

_INVALID = {"400": "The request is wrong"}
_BODY_REFUSALS = {"408": "The body came too slowly", "413": "The body is too large"}
_KEY_REFUSALS = {
    "401": "The API key is missing or wrong",
    "403": "Pages of this origin may not call",
    "429": "The server is full, or the key is past its limit",
}
_FAILURES = {"500": "The server failed", "503": "The server cannot speak now"}


def answers(description: str, *media_types: str) -> dict[str, Any]:
    """The arguments of a route whose answer is not one JSON object."""
    content = {}
    for media_type in media_types:
        content[media_type] = {"schema": _BINARY if media_type.startswith("audio/") else _TEXT}
    return {
        "response_class": Response,  # It has no media type of its own to add.
        "responses": {200: {"description": description, "content": content}},
    }


def audio_body(description: str) -> dict[str, Any]:
    """The arguments of a route that reads an audio file from its body."""
    body = {
        "required": True,
        "description": description,
        "content": {"audio/*": {"schema": _BINARY}},
    }
    return {"openapi_extra": {"requestBody": body}}


def correct(app: FastAPI) -> None:
    generate = app.openapi

    def corrected() -> Json:
        if app.openapi_schema is None:
            _correct(generate())  # FastAPI keeps the document that it returns.
        return generate()

    app.openapi = corrected  # type: ignore[method-assign]


def _correct(document: Json) -> None:
    components = document["components"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    components["schemas"]["Error"] = _ERROR
    del components["schemas"]["HTTPValidationError"]
    del components["schemas"]["ValidationError"]

    for path, operations in document["paths"].items():
        for operation in operations.values():
            _describe_refusals(path, operation)


def _describe_refusals(path: str, operation: Json) -> None:
    responses = operation["responses"]
    refusals: dict[str, str] = {}
    if responses.pop("422", None):
        refusals |= _INVALID
    if "requestBody" in operation:
        refusals |= _BODY_REFUSALS
    if needs_key(path):
        refusals |= _KEY_REFUSALS | _FAILURES
        operation["security"] = [{"key": []}]

    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    for status, description in sorted(refusals.items()):
        responses[status] = {"description": description, "content": content}
