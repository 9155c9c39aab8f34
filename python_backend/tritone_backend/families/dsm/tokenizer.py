"""Turns one written word at a time into a DSM model's tokens, so that text can stream."""

import re
from functools import lru_cache
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from .config import DsmConfig

_CACHED_WORDS = 8192


class WordTokenizer:
    """A model's SentencePiece vocabulary, behind eSpeak if the model reads phonemes."""

    def __init__(self, folder: Path, config: DsmConfig, replacements: dict[str, str]) -> None:
        """`replacements` maps characters to what a model that reads letters gets in their place."""
        model = (folder / config.tokenizer_name).read_bytes()
        self._vocabulary = SentencePieceProcessor(model_proto=model)
        self._espeak_voice = config.espeak_voice
        self._replacements = str.maketrans(replacements)

        self.tokenize = lru_cache(_CACHED_WORDS)(self._tokenize)
        # This loads eSpeak now, so that the first caller does not wait for it.
        self.tokenize("ready")

    def _tokenize(self, said: str) -> list[list[int]]:
        """The tokens of each spoken word in `said`, which is a written word's spoken form."""
        if self._espeak_voice:
            spoken_words = _phonemes(said, self._espeak_voice)
        else:
            spoken_words = said.translate(self._replacements).split()

        unknown = self._vocabulary.unk_id()
        tokenized = []
        for spoken in spoken_words:
            tokens = [token for token in self._vocabulary.encode(spoken) if token != unknown]
            if tokens:
                tokenized.append(tokens)
        return tokenized


def _phonemes(said: str, espeak_voice: str) -> list[str]:
    """The phonemes of each spoken word."""
    # Models that read letters must run where eSpeak is not installed.
    from tritone_backend.text.phonemes import phonemize

    parts = said.split()
    if len(parts) > 1:
        # Several parts come from the normaliser, whose "A" is the letter and not the article.
        parts = [re.sub(r"^A\b", "eigh", part) for part in parts]

    spoken_words: list[str] = []
    for part in parts:
        spoken_words.extend(phonemize(part, espeak_voice))
    return spoken_words
