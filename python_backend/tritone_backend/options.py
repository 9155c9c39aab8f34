"""A stream's options, checked where they enter."""

import json
import reprlib
import secrets
from dataclasses import dataclass, field, fields
from typing import Any

from tritone import InvalidError
from tritone.wire import MAX_OPTIONS_BYTES

from .text.languages import language_code
from .text.words import MAX_WORD_CHARS, SURROGATE
from .voices.store import DEFAULT_VOICE, Voices

_VOICES = "voice", "second_voice"
_TEXTS = "language", "instruction"
_RANGES: dict[str, tuple[float, float]] = {"speed": (0.25, 4)}
_RANGES |= {
    "seed": (0, 2**64 - 1),
    "temperature": (0, 2),
    "max_hold_ms": (0, 3_600_000),
    "guidance": (1, 10),
}
_MAX_PRONUNCIATIONS, _MAX_PRONUNCIATION_CHARS = 1000, 200


@dataclass(frozen=True)
class Options:
    voice: str = DEFAULT_VOICE
    seed: int = field(default_factory=lambda: secrets.randbits(64))
    temperature: float | None = None  # None is the model's own
    max_hold_ms: float = 500  # text that stops coming for this long is flushed...
    flush_mid_sentence: bool = False  # ...if it ends a sentence, or if this is set
    guidance: float | None = None  # None is the model's own
    second_voice: str | None = None
    language: str | None = (
        None  # as a code, once it is checked. None is the model's own, or its guess
    )
    instruction: str | None = None  # how to speak, or what voice to make up
    whole_text: bool | None = (
        None  # each passage is read to its end before it is spoken. None is the model's choice
    )
    normalize: bool = True
    pronunciations: dict[str, str] = field(default_factory=dict)
    speed: float = 1

    @classmethod
    def check(cls, values: dict[str, Any], voices: Voices) -> "Options":
        """A value of None stands for the default."""
        known = [f.name for f in fields(cls)]
        for key, value in values.items():
            if key not in known:
                raise InvalidError(
                    f"unknown option {reprlib.repr(key)}; the options are {', '.join(known)}"
                )
            if value is not None and (problem := _problem(key, value)):
                raise InvalidError(problem)
        given = {key: value for key, value in values.items() if value is not None}
        for key in given.keys() & _VOICES:
            given[key] = voices.spelling(given[key])
            voices.key(given[key])
        given["language"] = language_code(given.get("language"))
        return cls(**given)

    def refuse(self, *names: str) -> None:
        """Raises InvalidError if one of these options is set."""
        for name in filter(vars(self).get, names):
            raise InvalidError(f"this model takes no {name}")


def parse_json(data: bytes) -> dict[str, Any]:
    if len(data) > MAX_OPTIONS_BYTES:
        raise InvalidError(f"OPTIONS is longer than the limit of {MAX_OPTIONS_BYTES:,} bytes")
    try:
        values = json.loads(data) if data.strip() else {}
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"OPTIONS is not JSON: {error}") from None
    if not isinstance(values, dict):
        raise InvalidError(f"OPTIONS must be a JSON object, not {reprlib.repr(values)}")
    return values


def pronunciations_problem(value: Any) -> str | None:
    if not isinstance(value, dict) or len(value) > _MAX_PRONUNCIATIONS:
        return f"pronunciations must map at most {_MAX_PRONUNCIATIONS:,} written words to how each is said"
    for written, said in value.items():
        shown = reprlib.repr(written)
        texts = (
            isinstance(written, str)
            and isinstance(said, str)
            and not SURROGATE.search(written + said)
        )
        if not texts or len(said) > _MAX_PRONUNCIATION_CHARS:
            return f"the pronunciation of {shown} must be text of up to {_MAX_PRONUNCIATION_CHARS} characters"
        if len(written.split()) != 1 or len(written) > MAX_WORD_CHARS:
            return f"a pronunciation is for one written word, not {shown}"
    return None


def _problem(key: str, value: Any) -> str | None:
    shown = reprlib.repr(value)
    if key in _VOICES:
        return None if isinstance(value, str) else f"unknown voice {shown}: give its name"
    if key in _TEXTS:
        return (
            None
            if isinstance(value, str) and not SURROGATE.search(value)
            else f"{key} must be text, not {shown}"
        )
    if key == "pronunciations":
        return pronunciations_problem(value)
    if key not in _RANGES:
        return None if isinstance(value, bool) else f"{key} must be true or false, not {shown}"
    (low, high), whole = _RANGES[key], key == "seed"
    if type(value) in ((int,) if whole else (int, float)) and low <= value <= high:
        return None
    return f"{key} must be {'a whole' if whole else 'a'} number from {low} to {high}, not {shown}"
