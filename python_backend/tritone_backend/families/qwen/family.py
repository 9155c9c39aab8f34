"""Qwen3-TTS: a prompt that names the language and the speaker, then a token of text with each frame."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from tritone import InvalidError
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.families.feed import Feed, Prefix
from tritone_backend.families.prompted import Position, PromptedFamily, PromptedTake
from tritone_backend.options import Options
from tritone_backend.stages import Arrays
from tritone_backend.text.languages import NAMES
from tritone_backend.text.passages import Passage, Sizes
from tritone_backend.text.words import Words
from tritone_backend.voices.store import Voices

CONTEXT = 1024  # positions: the longest prompt leaves over 15 s, and a usual one over a minute
MAX_TOKENS = {"instruction": 300, "transcript": 200}
_NOTHING, _SPEAKER = -1, -2  # in place of a code
_SIZES = Sizes(least=60, most=100, clause=80)
# After a transcript, the first frame needs about as much text as a passage holds. So those are single sentences.
_SIZES_AFTER_A_TRANSCRIPT = replace(_SIZES, least=6)
_LEAST_FRAMES = 2
_SILENT_FRAMES = 1  # unless it carries on from a clip
_ALLOWANCE_S, _ALLOWANCE_A_TOKEN_S = 2.0, 0.8  # normal speech takes about 0.3 s a token


def tokenizer(bundle: Bundle) -> Tokenizer:
    """It has no special tokens, so a caller's text cannot make one."""
    return Tokenizer.from_file(str(bundle.folder / bundle.config["tokenizer_name"]))


def limited_tokens(tokenizer: Tokenizer, what: str, text: str) -> list[int]:
    most = MAX_TOKENS[what]
    if len(text) > 20 * most or len(tokens := tokenizer.encode(text).ids) > most:
        raise InvalidError(
            f"the {what} is longer than the limit of {most} tokens, about {most * 3 // 4} words"
        )
    return tokens


class QwenDriver(PromptedFamily["QwenTake"]):
    names = "text", "last_codes"
    language: str | None = None

    def __init__(self, voices: Voices) -> None:
        self.bundle, self.config, self._voices = voices.bundle, voices.bundle.config, voices
        self.talker, self.tokenizer = self.config["talker_config"], tokenizer(self.bundle)
        self.kept_prefixes: set[int] = set()
        self._tensors = lru_cache(256)(voices.tensors)
        self._languages = [
            name for name in self.talker["codec_language_id"] if "dialect" not in name
        ]

    def check(self, options: Options) -> None:
        options.refuse("second_voice", "guidance")
        if self.config["tts_model_type"] == "base" or self.config["tts_model_size"] == "0b6":
            options.refuse("instruction")
        self._opening(options, {})

    def begin(
        self, options: Options, random: np.random.Generator, before: "QwenTake | None" = None
    ) -> "QwenTake":
        key = before.voices[0] if before and before.voices else self._voices.key(options.voice)
        voice = self._tensors(key)
        sizes = (
            _SIZES_AFTER_A_TRANSCRIPT
            if "transcript" in voice and not options.whole_text
            else _SIZES
        )
        passage = Passage(
            sizes, lambda text: len(self.tokens(text)), before.passage if before else None
        )
        return QwenTake(self, passage, key, voice, self._opening(options, voice), options, random)

    def tokens(self, text: str) -> list[int]:
        return self.tokenizer.encode(text).ids

    def frame(self, code: int) -> Any:
        """One that holds only a first code."""
        return np.array([code] + [_NOTHING] * (self.talker["num_code_groups"] - 1))

    def _opening(self, options: Options, voice: Arrays) -> list[Position]:
        """The prompt up to the text."""
        config, talker, text = self.config, self.talker, []
        if instruction := (options.instruction or "").strip():
            limited_tokens(self.tokenizer, "instruction", instruction)
            text = [
                config["im_start_token_id"],
                *self.tokens(f"user\n{instruction}"),
                config["im_end_token_id"],
            ]
            text += self.tokens("\n")
        text += [config["im_start_token_id"], *self.tokens("assistant\n")]
        language = self._language(options, voice)
        codes = [
            talker["codec_think_id" if language else "codec_nothink_id"],
            talker["codec_think_bos_id"],
            *language,
        ]
        codes += [talker["codec_think_eos_id"], *[_SPEAKER] * ("speaker" in voice)]
        pairs = [
            *((token, _NOTHING) for token in text),
            *((config["tts_pad_token_id"], code) for code in codes),
        ]
        pairs.append((config["tts_bos_token_id"], talker["codec_pad_id"]))
        return [(token, self.frame(code)) for token, code in pairs]

    def _language(self, options: Options, voice: Arrays) -> list[int]:
        """Its id, or none for the model's own guess."""
        name = NAMES[options.language] if options.language else "auto"
        if name not in ("auto", *self._languages):
            known = ", ".join(self._languages)
            raise InvalidError(f"this model does not speak {name}: it has auto, {known}")
        if name in ("auto", "chinese") and "dialect" in voice:
            return voice["dialect"].tolist()
        return [] if name == "auto" else [self.talker["codec_language_id"][name]]


class QwenTake(PromptedTake):
    def __init__(
        self,
        family: QwenDriver,
        passage: Passage,
        key: int,
        voice: Arrays,
        opening: list[Position],
        options: Options,
        random: np.random.Generator,
    ) -> None:
        super().__init__(passage, key, Feed(family.kept_prefixes))
        talker, sampling = family.talker, family.config["generation"]
        self._family, self._opening, self._random = family, opening, random
        self._voice_key = key
        self._asked_whole = options.whole_text
        self._whole = False  # the passage's text is all read before its first frame
        self._uniform = random.random(talker["num_code_groups"], np.float32)  # for its next frame
        self.silent_frames = 0 if "transcript" in voice else _SILENT_FRAMES
        self.muted_frames = family.config.get("muted_frames", 0)
        self._transcript = voice["transcript"].tolist() if "transcript" in voice else []
        self._speaker = voice.get("speaker", np.zeros(talker["hidden_size"], np.float32))[None]
        self._heard = [
            family.frame(talker["codec_bos_id"]),
            *voice.get("codes", ()),
        ]  # frames that wait for their text
        self._text: list[int] = []  # that no further word can change
        self._text_fed, self._text_known = 0, (0, False)
        self._penalty = np.ones(talker["vocab_size"], np.float32)
        usual = [sampling["temperature"], sampling["subtalker_temperature"]]
        self._temperature = np.array(
            usual if options.temperature is None else [options.temperature] * 2, np.float32
        )

    def read(self, words: Words) -> bool:
        """Unless the caller chose, text that came all at once is read whole by the models whose maker does so."""
        if self._asked_whole is None:
            self._whole = words.came_at_once and self._family.config["tts_model_type"] != "base"
        else:
            self._whole = self._asked_whole
        return super().read(words)

    def queue(self) -> None:
        """Padding belongs only after the text's end, so without its token a frame waits."""
        family, complete = self._family, self.passage.complete
        self._settle_text()
        waiting = self._text[self._text_fed :]
        if not complete and (
            self._whole or len(waiting) < len(self._heard) or not self.passage.words
        ):
            return
        positions = []
        if self._whole:
            positions += [(token, family.frame(family.talker["codec_pad_id"])) for token in waiting]
            self._text_fed, waiting = len(self._text), []
        waiting += [family.config["tts_pad_token_id"]] * len(self._heard)
        positions += zip(waiting, self._heard, strict=False)
        self._text_fed += len(self._heard)
        if self._opening:
            self.feed.prefix = self._prefix(len(positions))
        self.feed.pending, self._opening = self._opening + positions, []

    def _prefix(self, positions_after_opening: int) -> Prefix:
        """The opening, and the positions after it that hold a token of the voice's transcript."""
        length = len(self._opening) + min(len(self._transcript), positions_after_opening - 1)
        opening = [(token, int(frame[0])) for token, frame in self._opening]
        return Prefix.of(length, self._voice_key, opening, self._whole and bool(self._transcript))

    def _settle_text(self) -> None:
        family, passage = self._family, self.passage
        if self._text_known == (known := (len(passage.words), passage.complete)):
            return
        self._text_known, encoded = known, family.tokenizer.encode(passage.text)
        if passage.complete:
            tokens = [*encoded.ids, family.config["tts_eos_token_id"]]
        elif passage.words[-1].may_go_on:  # then its last piece can merge with what follows
            tokens = encoded.ids[: encoded.word_ids.index(encoded.word_ids[-1])]
        else:
            tokens = encoded.ids
        self._text = self._transcript + tokens

    def extras(self, drawing: bool) -> dict[str, Any]:
        if not drawing:
            return {"speaker": self._speaker}
        # Qwen's package lets the model end before it has read all of the text. That would drop words.
        may_end = (
            self.made >= _LEAST_FRAMES and self._text_known[1] and self._text_fed >= len(self._text)
        )
        draws = {
            "temperature": self._temperature,
            "uniform": self._uniform,
            "penalty": self._penalty,
        }
        return {"speaker": self._speaker, "may_end": [int(may_end)]} | draws

    def take_frame(self, outputs: Arrays, row: int) -> None:
        family, codes = self._family, outputs["codes"][row]
        if codes[0] == family.talker["codec_eos_token_id"]:
            self.done = True
            return
        self.add_frame(codes)
        self._uniform = self._random.random(len(codes), np.float32)
        self._heard, self._penalty[codes[0]] = (
            [codes],
            family.config["generation"]["repetition_penalty"],
        )
        allowance_s = _ALLOWANCE_S + _ALLOWANCE_A_TOKEN_S * (
            len(self._text) - len(self._transcript) - 1
        )
        most = min(
            max(allowance_s, _ALLOWANCE_S) / family.bundle.frame_s,
            family.config["generation"]["max_new_tokens"] - 1,
        )
        self.done = self.overran = self.made >= most or self.feed.fed >= CONTEXT - 1
