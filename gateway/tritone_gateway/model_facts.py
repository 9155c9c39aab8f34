"""What the backend's status says of its model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class ModelFacts:
    """What a model can do, which other services' clients and the page ask about."""

    refused_options: Sequence[str]
    languages: Sequence[str]  # These are codes. It is empty if they are not known.
    presets: Mapping[str, str | None]  # Each has its language, if it has one of its own.
    can_clone: bool

    @classmethod
    def of(cls, status: dict[str, Any]) -> Self:
        """An older server's status has only the first of these."""
        return cls(
            refused_options=status["refuses"],
            languages=status.get("languages", []),
            presets=status.get("presets", {}),
            can_clone=status.get("can_clone", False),
        )

    def languages_of(self, voice: str) -> list[str]:
        """Every model speaks English, unless it says otherwise."""
        own_language = self.presets.get(voice)
        if own_language:
            return [own_language]
        return list(self.languages) or ["en"]
