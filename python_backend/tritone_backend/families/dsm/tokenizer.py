"""Turns one written word at a time into a DSM model's tokens, so that text can stream."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from sentencepiece import SentencePieceProcessor

from tritone_backend.text.words import Word

from .config import DsmConfig

_CACHED_WORDS = 8192

Tokens = list[int]


class Spoken(NamedTuple):
    """What one more written word adds to a text's tokens."""

    revised: Tokens | None  # the last spoken word so far, if it now sounds otherwise
    words: list[Tokens]


class WordTokenizer:
    """A model's SentencePiece vocabulary."""

    def __init__(self, folder: Path, config: DsmConfig, replacements: dict[str, str]) -> None:
        """`replacements` maps characters to what a model that reads letters gets in their place."""
        model = (folder / config.tokenizer_name).read_bytes()
        self._vocabulary = SentencePieceProcessor(model_proto=model)
        self._espeak_voice = config.espeak_voice
        self._replacements = str.maketrans(replacements)

        self.encode = lru_cache(_CACHED_WORDS)(self._encode)
        # This loads eSpeak now, so that the first caller does not wait for it.
        self.reader().read(Word("ready", 0))

    def reader(self) -> "LetterReader | PhonemeReader":
        """Each text needs one of its own."""
        if self._espeak_voice:
            return PhonemeReader(self, self._espeak_voice)
        return LetterReader(self)

    def _encode(self, spoken: str) -> Tokens:
        unknown = self._vocabulary.unk_id()
        return [token for token in self._vocabulary.encode(spoken) if token != unknown]

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(map(self._vocabulary.id_to_piece, tokens))

    def encode_letters(self, said: str) -> list[Tokens]:
        words = map(self.encode, said.translate(self._replacements).split())
        return [tokens for tokens in words if tokens]


class LetterReader:
    """Reads a text for a model that reads letters."""

    def __init__(self, tokenizer: WordTokenizer) -> None:
        self._tokenizer = tokenizer

    def read(self, word: Word) -> Spoken:
        return Spoken(None, self._tokenizer.encode_letters(word.said))


class PhonemeReader:
    """Reads a text for a model that reads phonemes, which depend on a word's neighbours."""

    def __init__(self, tokenizer: WordTokenizer, espeak_voice: str) -> None:
        # Models that read letters must run where eSpeak is not installed.
        from tritone_backend.text.phonemes import Pronouncer

        self._encode = tokenizer.encode
        self._pronouncer = Pronouncer(espeak_voice)
        self._last_had_tokens = False

    def read(self, word: Word) -> Spoken:
        revised = None
        words: list[Tokens] = []
        for pronounced in self._pronouncer.add_word(word):
            new_tokens = self._encode(pronounced.revised or "")
            if new_tokens and self._last_had_tokens:
                if words:
                    words[-1] = new_tokens
                else:
                    revised = new_tokens

            for tokens in map(self._encode, pronounced.spoken):
                self._last_had_tokens = bool(tokens)
                if tokens:
                    words.append(tokens)
        return Spoken(revised, words)
