"""The constants of Pocket TTS, and the settings in its bundle that decide what it is fed."""

from dataclasses import dataclass
from typing import Any

# A position that is not text has one of these ids in place of a token.
FRAME = -1
START = -2
VOICE_FRAME = -3
VOICE_START = -4

CONTEXT = 768
"""The positions in the KV cache: enough for a voice of 30 s, the longest passage and its frames."""

LONGEST_VOICE = 400
"""The most positions that a voice may take."""


@dataclass(frozen=True)
class TextRules:
    """How a text is made to look like those that the model was trained on."""

    replace_characters: dict[str, str]
    remove_semicolons: bool
    capitalize_first_letter: bool
    append_terminal_punctuation: bool


@dataclass(frozen=True)
class PocketConfig:
    """The settings of one Pocket TTS model."""

    tokenizer_name: str
    language: str | None
    text_rules: TextRules
    latent_size: int
    frames_per_s: float
    temperature: float
    end_threshold: float  # The model says that it has ended with an `ending` above this.
    frames_after_end: int | None  # With None, the number depends on the length of the text.

    @classmethod
    def parse(cls, config: dict[str, Any]) -> "PocketConfig":
        mimi = config["mimi"]
        text_rules = TextRules(
            replace_characters=config["replace_characters"],
            remove_semicolons=config["remove_semicolons"],
            capitalize_first_letter=config["capitalize_first_letter"],
            append_terminal_punctuation=config["append_terminal_punctuation"],
        )
        return cls(
            tokenizer_name=config["tokenizer_name"],
            language=config.get("language"),
            text_rules=text_rules,
            latent_size=mimi["quantizer"]["dimension"],
            frames_per_s=mimi["frame_rate"],
            temperature=config["default_temperature"],
            end_threshold=config["default_eos_threshold"],
            frames_after_end=config["model_recommended_frames_after_eos"],
        )
