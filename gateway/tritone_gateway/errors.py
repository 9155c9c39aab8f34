"""HTTP errors, in one shape that OpenAI's clients and Nari's can both read."""

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response

from tritone import TritoneError

from .ledger import visit_of

_STATUS_BY_KIND = {
    "invalid": 400,
    "timeout": 408,
    "busy": 429,
    "internal": 500,
    "unavailable": 503,
}
_KIND_BY_STATUS = {
    401: "key",
    403: "origin",
    **{status: kind for kind, status in _STATUS_BY_KIND.items()},
}
_OPENAI_TYPE_BY_STATUS = {
    401: "authentication_error",
    429: "rate_limit_error",
    500: "server_error",
    503: "server_error",
}
_WORTH_RETRYING = (429, 503)
_MAX_FIELD_CHARS = 200  # A field's path can hold a key of the caller's, of any length.


def cause(error: TritoneError) -> str:
    """The error's message, without the kind that `str` puts in front of it."""
    return error.args[0]


def error_response(status: int, message: str) -> Response:
    # The message may quote a lone surrogate of the caller's, which UTF-8 cannot hold.
    message = message.encode(errors="backslashreplace").decode()
    body = {
        "error": {
            "message": message,
            "type": _OPENAI_TYPE_BY_STATUS.get(status, "invalid_request_error"),
            "param": None,
            "code": None,
        },
        "detail": message,
    }

    headers = {}
    if status in _WORTH_RETRYING:
        headers["retry-after"] = "1"
    if status == _STATUS_BY_KIND["timeout"]:
        headers["connection"] = "close"
    return JSONResponse(body, status, headers)


def status_of(error: TritoneError) -> int:
    return _STATUS_BY_KIND[error.kind]


def tritone_error_response(error: TritoneError) -> Response:
    return error_response(status_of(error), cause(error))


def refusal(connection: HTTPConnection, status: int, message: str) -> Response:
    """The answer to a request that never became a turn. It is logged and counted."""
    note_refusal(connection, status)
    return error_response(status, message)


def note_refusal(connection: HTTPConnection, status: int) -> None:
    visit_of(connection).note_refusal(_KIND_BY_STATUS.get(status, "invalid"), status)


async def on_tritone_error(request: Request, error: TritoneError) -> Response:
    return refusal(request, status_of(error), cause(error))


async def on_http_error(request: Request, error: HTTPException) -> Response:
    return refusal(request, error.status_code, error.detail)


async def on_invalid_request(request: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return refusal(request, 400, f"the body must be JSON: {first['ctx']['error']}")

    field = ".".join(str(step) for step in first["loc"])
    return refusal(request, 400, f"{field[:_MAX_FIELD_CHARS]}: {first['msg']}")
