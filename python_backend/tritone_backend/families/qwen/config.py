"""The constants of Qwen3-TTS, and the settings in its bundle that decide what it is fed."""

from dataclasses import dataclass
from typing import Any

CONTEXT = 1024
"""The positions in the KV cache. The longest prompt leaves over 15 s, a usual one over a minute."""

# The names of the tensors that a voice's file can have.
SPEAKER = "speaker"  # The speaker's embedding.
DIALECT = "dialect"  # The id of the dialect of Chinese that a preset speaks.
TRANSCRIPT = "transcript"  # The tokens of the words in a clip.
CLIP_CODES = "codes"  # That clip's codes, of shape [frames, codebooks].


@dataclass(frozen=True)
class TextIds:
    """The special ids on the text side of a position."""

    im_start: int
    im_end: int
    pad: int
    bos: int
    eos: int

    @classmethod
    def parse(cls, config: dict[str, Any]) -> "TextIds":
        return cls(
            im_start=config["im_start_token_id"],
            im_end=config["im_end_token_id"],
            pad=config["tts_pad_token_id"],
            bos=config["tts_bos_token_id"],
            eos=config["tts_eos_token_id"],
        )


@dataclass(frozen=True)
class CodeIds:
    """The special ids in the first codebook of a position."""

    think: int
    nothink: int
    think_bos: int
    think_eos: int
    pad: int
    bos: int
    eos: int

    @classmethod
    def parse(cls, talker: dict[str, Any]) -> "CodeIds":
        return cls(
            think=talker["codec_think_id"],
            nothink=talker["codec_nothink_id"],
            think_bos=talker["codec_think_bos_id"],
            think_eos=talker["codec_think_eos_id"],
            pad=talker["codec_pad_id"],
            bos=talker["codec_bos_id"],
            eos=talker["codec_eos_token_id"],
        )


@dataclass(frozen=True)
class QwenConfig:
    """The settings of one Qwen3-TTS model."""

    is_base: bool  # Base clones voices. The other kinds are CustomVoice and VoiceDesign.
    follows_instructions: bool
    text_ids: TextIds
    code_ids: CodeIds
    language_ids: dict[str, int]  # The keys are the languages' names in English, in lower case.
    codebooks: int
    first_codebook_size: int
    speaker_size: int
    temperature: float
    depth_temperature: float
    repetition_penalty: float
    max_frames: int
    muted_frames: int

    @classmethod
    def parse(cls, config: dict[str, Any]) -> "QwenConfig":
        talker = config["talker_config"]
        sampling = config["generation"]
        is_base = config["tts_model_type"] == "base"

        # A dialect comes with a preset voice, and a caller cannot ask for it.
        all_language_ids = talker["codec_language_id"].items()
        language_ids = {name: code for name, code in all_language_ids if "dialect" not in name}

        return cls(
            is_base=is_base,
            follows_instructions=not is_base and config["tts_model_size"] != "0b6",
            text_ids=TextIds.parse(config),
            code_ids=CodeIds.parse(talker),
            language_ids=language_ids,
            codebooks=talker["num_code_groups"],
            first_codebook_size=talker["vocab_size"],
            speaker_size=talker["hidden_size"],
            temperature=sampling["temperature"],
            depth_temperature=sampling["subtalker_temperature"],
            repetition_penalty=sampling["repetition_penalty"],
            max_frames=sampling["max_new_tokens"] - 1,
            muted_frames=config.get("muted_frames", 0),
        )
