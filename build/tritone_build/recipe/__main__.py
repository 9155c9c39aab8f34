"""Makes the built-in voice. Each part is kept in the work folder, so a second run picks up the first."""

import argparse
import io
import json
import pickle
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from safetensors.torch import save_file
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tqdm import tqdm

from tritone_backend.families.dsm.word_machine import PAD, Pacing
from tritone_backend.text.phonemes import MARKS
from tritone_build.checkpoints.dsm import BUILTIN, piper_settings, piper_voice
from tritone_build.networks.dsm import DsmConfig

from . import corpus
from .codebook import Codebook
from .examples import Examples, Sentence
from .student import PHONEMES, Student
from .teacher import Reading, Teacher
from .training import train

T = TypeVar("T")
_SHARD = 2000  # sentences


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run recipe", description=__doc__)
    parser.add_argument(
        "work", type=Path, help="a folder for about 4 GB; the checkpoint goes to WORK/checkpoint"
    )
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--sentences", type=int, default=54_000)
    args = parser.parse_args()
    work, out = args.work, args.work / "checkpoint"
    out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)

    config = json.loads((BUILTIN / "config.json").read_bytes())
    codec = config["tts_config"]["codec"]
    teacher, texts = (
        Teacher(piper_voice(codec), piper_settings(codec)),
        corpus.sentences()[: args.sentences],
    )

    def readings(shard: int) -> list[Reading]:
        part = texts[shard * _SHARD : (shard + 1) * _SHARD]
        return _kept(work / f"readings-{shard:03}", lambda: [teacher.read(text) for text in part])

    def sentences(shard: int) -> list[Sentence]:
        return [_sentence(reading, codebook, tokenizer) for reading in readings(shard)]

    shards = range(-(-len(texts) // _SHARD))

    def sample() -> list[Reading]:
        return [reading for shard in shards[:3] for reading in readings(shard)]

    codebook = _kept(work / "codebook", lambda: Codebook.fit(sample(), config["card"]))
    pieces = _kept(work / "tokenizer", lambda: _tokenizer(sample(), config["text_card"]))
    tokenizer = SentencePieceProcessor(model_proto=pieces)
    data = [
        s
        for i in tqdm(shards, "Data")
        for s in _kept(work / f"sentences-{i:03}", partial(sentences, i))
    ]

    student = Student(
        DsmConfig.parse(config), codebook.means, tokenizer.id_to_piece([*range(len(tokenizer))])
    )
    delay = int(config["tts_config"]["audio_delay"] * codec["sample_rate"] / codec["frame_samples"])
    train(
        student,
        Examples(data, Pacing.parse(config), config, delay),
        args.steps,
        work / "student.pt",
    )

    _save(student.dsm.state_dict() | student.tables(), torch.bfloat16, out / config["moshi_name"])
    _save(codebook.tensors(), torch.float16, out / codec["codebook"])
    (out / config["tokenizer_name"]).write_bytes(pieces)
    shutil.copy(BUILTIN / "config.json", out)
    print(f"Wrote {out}")


def _kept(path: Path, make: Callable[[], T]) -> T:
    path = path.with_suffix(".pickle")
    if not path.exists():
        path.with_suffix(".part").write_bytes(pickle.dumps(make()))
        path.with_suffix(".part").replace(path)
    return pickle.loads(path.read_bytes())


def _tokenizer(readings: list[Reading], size: int) -> bytes:
    """A BPE over phonemes, with the special ids where DSM expects them."""
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=(word for reading in readings for word in reading.words),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        pad_id=PAD,
        user_defined_symbols=list(MARKS),
        character_coverage=1.0,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        split_by_unicode_script=False,
        minloglevel=2,
    )
    return model.getvalue()


def _sentence(reading: Reading, codebook: Codebook, tokenizer: Any) -> Sentence:
    ids, durations = reading.ids, reading.durations
    labels = np.where(ids == 0, np.roll(ids, 1) + PHONEMES, ids)
    return Sentence(
        tokenizer.encode(reading.words),
        tokenizer.encode(reading.words[-1].rstrip(MARKS)),
        (durations.cumsum() - durations)[reading.first_ids],
        codebook.encode(reading).numpy().repeat(durations).astype(np.int16),
        labels.repeat(durations).astype(np.int16),
    )


def _save(tensors: dict[str, torch.Tensor], dtype: torch.dtype, path: Path) -> None:
    save_file(
        {name: tensor.detach().to(dtype).contiguous() for name, tensor in tensors.items()}, path
    )


if __name__ == "__main__":
    main()
