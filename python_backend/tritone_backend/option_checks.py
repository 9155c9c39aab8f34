"""The values that each of a stream's options may take, checked by pydantic."""

import reprlib
from typing import Annotated, Any

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from tritone import InvalidError

from .settings import MAX_SEED
from .text.buffer import SURROGATE
from .text.lexicon_file import MAX_SAID_CHARS, PHRASE_LIMITS, is_phrase

_MAX_PRONUNCIATIONS = 1000


class _Rule:
    """A type that a value must have, and what to tell a caller whose value does not."""

    def __init__(self, annotation: Any, complaint: str) -> None:
        """`complaint` may have the fields {name} and {value}."""
        self._adapter = TypeAdapter(annotation)
        self._complaint = complaint

    def check(self, name: str, value: Any) -> Any:
        try:
            # Strict, so that neither true nor "1" is taken for a number.
            return self._adapter.validate_python(value, strict=True)
        except ValidationError:
            message = self._complaint.format(name=name, value=reprlib.repr(value))
            raise InvalidError(message) from None


def _number(low: float, high: float) -> _Rule:
    return _Rule(
        Annotated[float, Field(ge=low, le=high, allow_inf_nan=False)],
        f"{{name}} must be a number from {low} to {high}, not {{value}}",
    )


def _whole_number(low: int, high: int) -> _Rule:
    return _Rule(
        Annotated[int, Field(ge=low, le=high)],
        f"{{name}} must be a whole number from {low} to {high}, not {{value}}",
    )


def _without_surrogates(text: str) -> str:
    if SURROGATE.search(text):
        raise ValueError("it cannot be encoded as UTF-8")
    return text


def _a_phrase(text: str) -> str:
    if not is_phrase(text):
        raise ValueError("it is too long, or empty")
    return text


_Text = Annotated[str, AfterValidator(_without_surrogates)]

_VOICE = _Rule(str, "unknown voice {value}: give its name")
_TEXT = _Rule(_Text, "{name} must be text, not {value}")
_SWITCH = _Rule(bool, "{name} must be true or false, not {value}")

_PRONUNCIATIONS = _Rule(
    Annotated[dict, Field(max_length=_MAX_PRONUNCIATIONS)],
    f"pronunciations must map at most {_MAX_PRONUNCIATIONS:,} written words to how each is said",
)
_WRITTEN_FORM = _Rule(
    Annotated[_Text, AfterValidator(_a_phrase)],
    f"a pronunciation is for {PHRASE_LIMITS}, not {{value}}",
)
_SPOKEN_FORM = _Rule(
    Annotated[_Text, Field(max_length=MAX_SAID_CHARS)],
    f"the pronunciation of {{name}} must be text of up to {MAX_SAID_CHARS} characters",
)

_RULES = {
    "voice": _VOICE,
    "seed": _whole_number(0, MAX_SEED),
    "temperature": _number(0, 2),
    "max_hold_ms": _number(0, 3_600_000),
    "flush_mid_sentence": _SWITCH,
    "guidance": _number(1, 10),
    "second_voice": _VOICE,
    "language": _TEXT,
    "instruction": _TEXT,
    "whole_text": _SWITCH,
    "normalize": _SWITCH,
    "pronunciations": _PRONUNCIATIONS,
    "speed": _number(0.25, 4),
    "volume": _number(0, 2),
    "exact": _SWITCH,
}


def check_option(name: str, value: Any) -> Any:
    """Returns the value, or raises an InvalidError that names the option and what it allows."""
    checked = _RULES[name].check(name, value)

    if name == "pronunciations":
        for written, said in checked.items():
            _SPOKEN_FORM.check(reprlib.repr(written), said)
            _WRITTEN_FORM.check(name, written)
    return checked
