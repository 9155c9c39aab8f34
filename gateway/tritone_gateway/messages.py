"""Reading the messages that callers send on a WebSocket."""

import json
import reprlib
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator
from pydantic_core import ErrorDetails, PydanticUseDefault

from tritone import InvalidError

MAX_ID_CHARS = 256

Json = dict[str, Any]

Id = Annotated[str | None, Field(max_length=MAX_ID_CHARS)]
"""A name that a caller chooses, such as a turn's."""

CheckedLater = Any
"""A value that the engine or `AudioFormat.of` checks, as only they can say what is allowed."""

# These replace pydantic's wording for the commonest mistakes, by its name for each.
_PROBLEMS = {
    "missing": "must be given",
    "string_type": "must be a string",
    "string_too_long": "must be a string of up to {max_length} characters",
}


def _default_if_invalid(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise PydanticUseDefault from None


DEFAULT_IF_INVALID = WrapValidator(_default_if_invalid)
"""An annotation for a field whose bad value is ignored, so that its message still takes effect."""


class Message(BaseModel):
    """The base of a dialect's incoming messages.

    Values are not converted between types. Unknown fields are ignored, because other services'
    clients send many that mean nothing here.
    """

    model_config = ConfigDict(strict=True, extra="ignore")

    @classmethod
    def read(cls, fields: Json) -> Self:
        """Returns the message, or raises an `InvalidError` that names the first bad field."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise InvalidError(_describe(error.errors()[0])) from None


def parse_object(frame: str | bytes) -> Json:
    """Returns the fields of a frame."""
    try:
        fields = json.loads(frame)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"a message is not JSON: {error}") from None

    if not isinstance(fields, dict):
        raise InvalidError("a message must be a JSON object")
    return fields


def parse_json(frame: str | bytes) -> Json:
    """Returns the fields of a frame, which are sure to have a string as their `type`."""
    fields = parse_object(frame)
    if not isinstance(fields.get("type"), str):
        raise InvalidError("a message must be a JSON object with a type")
    return fields


def as_lines(messages: Iterable[Json]) -> bytes:
    """Writes messages as a body of JSON Lines."""
    return "".join(f"{json.dumps(message)}\n" for message in messages).encode()


def unexpected(fields: Json) -> InvalidError:
    """The error for a message of an unknown type, or for one that comes out of order."""
    kind = reprlib.repr(fields["type"])
    return InvalidError(f"a message of the type {kind} is not expected here")


def _describe(problem: ErrorDetails) -> str:
    field = _field_path(problem["loc"]) or "a message"
    if problem["type"] in _PROBLEMS:
        wording = _PROBLEMS[problem["type"]].format_map(problem.get("ctx", {}))
        return f"{field} {wording}"
    return f"{field} is not valid: {problem['msg']}"


def _field_path(location: tuple[int | str, ...]) -> str:
    """Writes pydantic's location as a caller would: `response.input[0].text`."""
    path = ""
    for step in location:
        path += f"[{step}]" if isinstance(step, int) else f".{step}"
    return path.removeprefix(".")
