"""The opening of a Qwen3-TTS prompt: the instruction, the language and the speaker."""

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tritone_backend.families.feed import Position
from tritone_backend.options import Options
from tritone_backend.stages import Arrays
from tritone_backend.text.languages import NAMES

from .config import DIALECT, SPEAKER, QwenConfig
from .tokenizer import limited_tokens

# A position has one of these in place of a code, where it has no audio or reads the speaker.
_NO_CODE = -1
_SPEAKER_CODE = -2


def opening_positions(
    config: QwenConfig, tokenizer: Tokenizer, options: Options, voice: Arrays
) -> list[Position]:
    """The prompt up to its text. Raises InvalidError for a bad instruction."""
    positions = []
    for token in _chat_tokens(config, tokenizer, options.instruction):
        positions.append(Position(token, first_code_only(config, _NO_CODE)))
    for code in _control_codes(config, options.language, voice):
        positions.append(Position(config.text_ids.pad, first_code_only(config, code)))

    positions.append(Position(config.text_ids.bos, first_code_only(config, config.code_ids.pad)))
    return positions


def first_code_only(config: QwenConfig, code: int) -> NDArray[np.int64]:
    """A frame that has this code in its first codebook, and nothing in the others."""
    return np.array([code] + [_NO_CODE] * (config.codebooks - 1))


def _chat_tokens(config: QwenConfig, tokenizer: Tokenizer, instruction: str | None) -> list[int]:
    """The user's turn, if there is an instruction, and the start of the assistant's turn."""
    ids = config.text_ids
    tokens = []

    instruction = (instruction or "").strip()
    if instruction:
        limited_tokens(tokenizer, "instruction", instruction)
        tokens += [ids.im_start, *tokenizer.encode(f"user\n{instruction}").ids]
        tokens += [ids.im_end, *tokenizer.encode("\n").ids]

    tokens += [ids.im_start, *tokenizer.encode("assistant\n").ids]
    return tokens


def _control_codes(config: QwenConfig, language: str | None, voice: Arrays) -> list[int]:
    """The codes that name the language and the speaker."""
    ids = config.code_ids
    language_id = _language_id(config, language, voice)
    if language_id is None:
        codes = [ids.nothink, ids.think_bos, ids.think_eos]
    else:
        codes = [ids.think, ids.think_bos, language_id, ids.think_eos]

    if SPEAKER in voice:
        codes.append(_SPEAKER_CODE)
    return codes


def _language_id(config: QwenConfig, language: str | None, voice: Arrays) -> int | None:
    """The model's id for a language's code, or None to let the model guess."""
    name = NAMES[language] if language else None
    if DIALECT in voice and name in (None, "chinese"):
        return voice[DIALECT].item()
    if name is None:
        return None
    return config.language_ids[name]
