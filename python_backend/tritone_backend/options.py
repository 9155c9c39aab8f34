"""A stream's options. `option_checks.py` has the values that each may take.

This module must import without pydantic, because the GPU check builds `Options` where that is not
installed.
"""

import json
import reprlib
import secrets
from dataclasses import dataclass, field, fields
from typing import Any

from tritone import InvalidError
from tritone.wire import MAX_OPTIONS_BYTES

from .settings import RANDOM_SEED
from .text.languages import language_code
from .voices.catalog import Voices
from .voices.names import DEFAULT_VOICE


@dataclass(frozen=True)
class Options:
    """How a caller wants one stream spoken. Where an option is None, the model chooses."""

    voice: str = DEFAULT_VOICE
    seed: int = field(default_factory=lambda: secrets.randbits(64))
    temperature: float | None = None

    # Text that stops coming for `max_hold_ms` is flushed if it ends a sentence. With
    # `flush_mid_sentence`, it is flushed wherever it stopped.
    max_hold_ms: float = 500
    flush_mid_sentence: bool = False

    guidance: float | None = None
    second_voice: str | None = None
    language: str | None = None  # a code such as "en", once it has been checked
    instruction: str | None = None  # how to speak, or what voice to make up
    whole_text: bool | None = None  # whether a passage is read to its end before it is spoken
    normalize: bool = True
    pronunciations: dict[str, str] = field(default_factory=dict)
    speed: float = 1
    volume: float = 1
    exact: bool = False  # whether Kokoro decodes each passage whole, and not as a stream

    @classmethod
    def check(
        cls, values: dict[str, Any], voices: Voices, default_seed: int = RANDOM_SEED
    ) -> "Options":
        """Builds options from a caller's values, or raises InvalidError. None means the default.

        The first call imports pydantic, so a server makes one as it starts.
        """
        from .families.registry import family_of
        from .option_checks import check_option

        known = [option.name for option in fields(cls)]
        given = {}
        for name, value in values.items():
            if name not in known:
                shown = reprlib.repr(name)
                raise InvalidError(f"unknown option {shown}; the options are {', '.join(known)}")
            if value is not None:
                given[name] = check_option(name, value)

        if default_seed != RANDOM_SEED:
            given.setdefault("seed", default_seed)

        family = family_of(voices.bundle)
        for name in ("voice", "second_voice"):
            if name in given:
                given[name] = voices.spelling(given[name])
                for share in family.blend(given[name]):
                    voices.key(share.voice)  # raises for a voice that does not exist

        given["language"] = language_code(given.get("language"))
        family.check_language(given["language"])
        return family.settle(cls(**given))

    def refuse(self, *names: str) -> None:
        """Raises InvalidError if one of these options is set."""
        for name in names:
            if getattr(self, name):
                raise InvalidError(f"this model takes no {name}")


def parse_json(data: bytes) -> dict[str, Any]:
    """The values in a request's OPTIONS tensor, which have yet to be checked."""
    if len(data) > MAX_OPTIONS_BYTES:
        raise InvalidError(f"OPTIONS is longer than the limit of {MAX_OPTIONS_BYTES:,} bytes")
    if not data.strip():
        return {}

    try:
        values = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"OPTIONS is not JSON: {error}") from None

    if not isinstance(values, dict):
        raise InvalidError(f"OPTIONS must be a JSON object, not {reprlib.repr(values)}")
    return values
