"""The settings in a DSM bundle's config that decide what the model is fed."""

from dataclasses import dataclass
from typing import Any

from .prompter import PhonemeCodes
from .word_machine import Pacing

# The names of the tensors in the file of one of Kyutai's voices.
EMBEDDING = "speaker_wavs"  # The 1.6B's voice is an embedding of shape [125, 512].
CLIP_CODES = "codes"  # The 0.75B's voice is a clip's codes, of shape [frames, codebooks].


@dataclass(frozen=True)
class DsmConfig:
    """The settings that every DSM model has."""

    tokenizer_name: str
    espeak_voice: str | None  # A model that has one reads phonemes, not letters.
    phoneme_codes: PhonemeCodes | None  # A model that has these is held to its phonemes.
    pacing: Pacing
    audio_delay_s: float  # The audio runs this far behind the text.
    final_padding: int  # The audio goes on for this many steps after the text's end is heard.
    audio_card: int  # The size of a codebook.
    codebook_delays: tuple[int, ...]  # Each codebook that is read has this many steps more delay.
    codebooks: int | None  # Only this many codebooks are made. None stands for all of them.
    branches: int  # Classifier-free guidance runs a second, unguided branch.
    context: int  # The KV cache is a ring of this many steps.
    prefill_chunk: int  # The built-in voice's graph reads one step, as do all in bundle format 1.
    temperature: float
    text_temperature: float

    @classmethod
    def parse(cls, config: dict[str, Any]) -> "DsmConfig":
        tts = config["tts_config"]
        sampling = config["lm_gen_config"]
        return cls(
            tokenizer_name=config["tokenizer_name"],
            espeak_voice=tts.get("espeak_voice"),
            phoneme_codes=PhonemeCodes(tts["phoneme_codes"]) if "phoneme_codes" in tts else None,
            pacing=Pacing.parse(config),
            audio_delay_s=tts["audio_delay"],
            final_padding=tts.get("final_padding", 4),
            audio_card=config["card"],
            # The first delay is that of the text stream.
            codebook_delays=tuple(config["delays"][1:]),
            codebooks=config.get("codebooks"),
            branches=config.get("branches", 1),
            context=config["context"],
            prefill_chunk=config.get("prefill_chunk") or 1,
            temperature=sampling["temp"],
            text_temperature=sampling["text_temp"],
        )


@dataclass(frozen=True)
class KyutaiConfig:
    """The further settings of Kyutai's models, which can be told a voice and a guidance."""

    # The 1.6B attends to its speakers' embeddings. The 0.75B carries on from a clip instead.
    attends_to_speakers: bool
    # The values that each of the model's conditions can have, in the order that it reads them.
    conditions: dict[str, list[str]]
    # A cloned voice keeps this many codebooks, however many its bundle makes.
    voice_codebooks: int

    @classmethod
    def parse(cls, config: dict[str, Any]) -> "KyutaiConfig":
        conditions = {}
        for name in config["fuser"]["sum"]:
            lookup_table = config["conditioners"][name]["lut"]
            conditions[name] = lookup_table["possible_values"]

        return cls(
            attends_to_speakers=config["cross_attention"],
            conditions=conditions,
            voice_codebooks=config["dep_q"],
        )
