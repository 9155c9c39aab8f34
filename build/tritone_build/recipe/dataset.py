"""From texts to training data: the teacher's readings, and all that is made from them."""

import io
import math
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from filelock import FileLock
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tqdm import tqdm

from tritone_backend.families.dsm.word_machine import PAD
from tritone_backend.text.phonemes import PUNCTUATION

from .codebook import Codebook
from .examples import Sentence
from .recordings import Recording, record
from .teacher import Reading, Teacher

_SHARD_SENTENCES = 1000
_SAMPLE_SHARDS = 5  # The codebook and the tokenizer are fitted to this many.

T = TypeVar("T")


class Dataset:
    """The training data for some texts. Each part is made once, and kept in the work folder."""

    def __init__(self, teacher: Teacher, texts: list[str], work: Path) -> None:
        self._teacher = teacher
        self._texts = texts
        self._work = work
        self._shards = range(math.ceil(len(texts) / _SHARD_SENTENCES))

    def codebook(self, size: int) -> Codebook:
        return self._kept("codebook", lambda: Codebook.fit(self._sample(), size))

    def phoneme_codes(self, codebook: Codebook) -> list[tuple[str, int, int]]:
        """The rows that `PhonemeCodes` takes."""
        codes = torch.cat([codebook.encode(reading) for reading in self._readings(0)])
        uses = codes.bincount(minlength=len(codebook.labels))

        rows = []
        for label in codebook.labels.unique().tolist():
            (own_codes,) = torch.where(codebook.labels == label)
            commonest = int(own_codes[uses[own_codes].argmax()])
            rows.append((self._teacher.name_of(label), len(own_codes), commonest))
        return rows

    def tokenizer_model(self, size: int) -> bytes:
        return self._kept("tokenizer", lambda: _train_tokenizer(self._sample(), size))

    def sentences(self, codebook: Codebook, tokenizer: SentencePieceProcessor) -> list[Sentence]:
        def encode(shard: int) -> list[Sentence]:
            return [_encode(reading, codebook, tokenizer) for reading in self._readings(shard)]

        sentences = []
        for shard in tqdm(self._shards, "Data"):
            sentences += self._kept(f"sentences-{shard:03}", partial(encode, shard))
        return sentences

    def recordings(self, codebook: Codebook, sentences: int) -> list[Recording]:
        """The teacher's speech for the first sentences, to the end of their shard."""

        def speak(shard: int) -> list[Recording]:
            return record(self._teacher, self._readings(shard), codebook, seed=shard)

        recordings = []
        for shard in tqdm(self._shards[: math.ceil(sentences / _SHARD_SENTENCES)], "Recordings"):
            recordings += self._kept(f"recordings-{shard:03}", partial(speak, shard))
        return recordings

    def _sample(self) -> list[Reading]:
        readings = []
        for shard in self._shards[:_SAMPLE_SHARDS]:
            readings += self._readings(shard)
        return readings

    def _readings(self, shard: int) -> list[Reading]:
        start = shard * _SHARD_SENTENCES
        texts = self._texts[start : start + _SHARD_SENTENCES]
        return self._kept(f"readings-{shard:03}", lambda: self._teacher.read(texts))

    def _kept(self, name: str, make: Callable[[], T]) -> T:
        path = self._work / f"{name}.pickle"
        with FileLock(path.with_suffix(".lock")):  # Two runs can share the folder.
            if not path.exists():
                unfinished = path.with_suffix(".part")
                unfinished.write_bytes(pickle.dumps(make()))
                unfinished.replace(path)
        return pickle.loads(path.read_bytes())


def _train_tokenizer(readings: list[Reading], size: int) -> bytes:
    """A BPE over phonemes, with the special ids where DSM expects them."""
    words = []
    for reading in readings:
        words += reading.script.words

    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(words),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        pad_id=PAD,
        user_defined_symbols=list(PUNCTUATION),
        character_coverage=1.0,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        split_by_unicode_script=False,
        minloglevel=2,
    )
    return model.getvalue()


def _encode(reading: Reading, codebook: Codebook, tokenizer: SentencePieceProcessor) -> Sentence:
    script = reading.script
    durations = reading.durations
    starts = durations.cumsum() - durations
    return Sentence(
        tokens=[tokenizer.encode(word) for word in script.words],
        previews=[tokenizer.encode(word) for word in script.previews],
        bare_last=tokenizer.encode(script.words[-1].rstrip(PUNCTUATION)),
        starts=starts[script.first_ids],
        codes=codebook.encode(reading).numpy().repeat(durations).astype(np.int16),
    )
