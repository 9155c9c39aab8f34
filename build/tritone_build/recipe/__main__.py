"""Makes the built-in voice.

Each part is kept in the work folder, so a second run picks up where the first one stopped.
"""

import argparse
import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from sentencepiece import SentencePieceProcessor

from tritone_backend.families.dsm.word_machine import Pacing
from tritone_build.checkpoints.dsm import BUILTIN
from tritone_build.checkpoints.files import CONFIG, read_json
from tritone_build.networks.dsm_config import DsmConfig
from tritone_build.networks.harmonic import HarmonicConfig

from . import corpus
from .codec_student import CodecStudent, recordings_batch
from .dataset import Dataset
from .examples import Examples
from .student import Student
from .teacher import Teacher
from .training import train

_TEXT_ROWS = 6
_ROW_STEPS = 128
_RECORDING_ROWS = 6


def main() -> None:
    args = _parse_arguments()
    output = args.work / "checkpoint"
    output.mkdir(parents=True, exist_ok=True)
    torch.set_flush_denormal(True)
    if args.bfloat16:
        torch.backends.mkldnn.matmul.fp32_precision = "bf16"  # type: ignore[attr-defined]

    config = read_json(args.config)
    dataset = Dataset(Teacher(args.bfloat16), corpus.sentences()[: args.sentences], args.work)
    if args.only != "transformers":
        _make_codec(args, config, dataset, output)
    if args.only != "codec":
        _make_transformers(args, config, dataset, output)

    config["tts_config"]["phoneme_codes"] = dataset.phoneme_codes(dataset.codebook(config["card"]))
    (output / CONFIG).write_text(_as_json(config), "utf-8")
    print(f"Wrote {output}")


def _make_codec(
    args: argparse.Namespace, config: dict[str, Any], dataset: Dataset, output: Path
) -> None:
    codec_config = HarmonicConfig.parse(config)
    codebook = dataset.codebook(codec_config.card)
    recordings = dataset.recordings(codebook, args.recorded_sentences)

    torch.manual_seed(0)
    student = CodecStudent(codec_config, codebook, args.bfloat16)
    batch_for = partial(recordings_batch, recordings, _RECORDING_ROWS)
    train(student, batch_for, args.codec_steps, args.work / "codec.pt")

    name = config["tts_config"]["codec"]["weights"]
    _save(student.codec.state_dict(), torch.float16, output / name)


def _make_transformers(
    args: argparse.Namespace, config: dict[str, Any], dataset: Dataset, output: Path
) -> None:
    tts_config = config["tts_config"]
    codec = tts_config["codec"]
    dsm_config = DsmConfig.parse(config)
    codebook = dataset.codebook(dsm_config.card)
    tokenizer_model = dataset.tokenizer_model(dsm_config.text_card)
    tokenizer = SentencePieceProcessor(model_proto=tokenizer_model)
    examples = Examples(
        dataset.sentences(codebook, tokenizer),
        Pacing.parse(config),
        dsm_config,
        delay_steps=int(tts_config["audio_delay"] * codec["sample_rate"] / codec["frame_samples"]),
        final_padding=tts_config["final_padding"],
    )

    torch.manual_seed(0)
    pieces = [tokenizer.id_to_piece(token) for token in range(len(tokenizer))]
    student = Student(dsm_config, codebook, pieces, args.bfloat16)
    batch_for = partial(examples.batch, _TEXT_ROWS, _ROW_STEPS)
    train(student, batch_for, args.steps, args.work / "student.pt")

    weights = student.dsm.state_dict() | student.tables()
    _save(weights, torch.bfloat16, output / config["moshi_name"])
    (output / config["tokenizer_name"]).write_bytes(tokenizer_model)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run recipe", description=__doc__)
    parser.add_argument(
        "work", type=Path, help="a folder for about 4 GB; the checkpoint goes to WORK/checkpoint"
    )
    parser.add_argument("--config", type=Path, default=BUILTIN / CONFIG, help="the models' sizes")
    parser.add_argument("--steps", type=int, default=11_000, help="to train the transformers for")
    parser.add_argument("--codec-steps", type=int, default=7000)
    parser.add_argument("--sentences", type=int, default=36_000)
    parser.add_argument(
        "--recorded-sentences", type=int, default=8000, help="how many of them the codec hears"
    )
    parser.add_argument(
        "--only", choices=["codec", "transformers"], help="train one part; both can run at once"
    )
    parser.add_argument(
        "--bfloat16", action="store_true", help="about twice as fast, on a CPU that has it"
    )
    return parser.parse_args()


def _as_json(config: dict[str, Any]) -> str:
    """Indents it, but keeps each innermost list on one line."""
    indented = json.dumps(config, indent=2, ensure_ascii=False)

    def on_one_line(items: re.Match[str]) -> str:
        return json.dumps(json.loads(items[0]), ensure_ascii=False)

    return re.sub(r"\[[^][{}]*\]", on_one_line, indented) + "\n"


def _save(tensors: dict[str, torch.Tensor], dtype: torch.dtype, path: Path) -> None:
    converted = {name: tensor.detach().to(dtype, copy=True) for name, tensor in tensors.items()}
    save_file({name: tensor.contiguous() for name, tensor in converted.items()}, path)


if __name__ == "__main__":
    main()
