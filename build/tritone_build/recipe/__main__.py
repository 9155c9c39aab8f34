"""Makes the built-in voice.

Each part is kept in the work folder, so a second run picks up where the first one stopped.
"""

import argparse
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file
from sentencepiece import SentencePieceProcessor

from tritone_backend.families.dsm.word_machine import Pacing
from tritone_build.checkpoints.dsm import BUILTIN, piper_settings, piper_voice
from tritone_build.checkpoints.files import CONFIG, read_json
from tritone_build.networks.dsm_config import DsmConfig

from . import corpus
from .dataset import Dataset
from .examples import Examples
from .student import Student
from .teacher import Teacher
from .training import train


def main() -> None:
    args = _parse_arguments()
    output = args.work / "checkpoint"
    output.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)

    config = read_json(BUILTIN / CONFIG)
    tts_config = config["tts_config"]
    codec = tts_config["codec"]
    dsm_config = DsmConfig.parse(config)

    teacher = Teacher(piper_voice(codec), piper_settings(codec))
    dataset = Dataset(teacher, corpus.sentences()[: args.sentences], args.work)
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

    pieces = [tokenizer.id_to_piece(token) for token in range(len(tokenizer))]
    student = Student(dsm_config, codebook.means, pieces)
    train(student, examples, args.steps, args.work / "student.pt")

    weights = student.dsm.state_dict() | student.tables()
    _save(weights, torch.bfloat16, output / config["moshi_name"])
    _save(codebook.tensors(), torch.float16, output / codec["codebook"])
    (output / config["tokenizer_name"]).write_bytes(tokenizer_model)
    shutil.copy(BUILTIN / CONFIG, output)
    print(f"Wrote {output}")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run recipe", description=__doc__)
    parser.add_argument(
        "work", type=Path, help="a folder for about 4 GB; the checkpoint goes to WORK/checkpoint"
    )
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--sentences", type=int, default=54_000)
    return parser.parse_args()


def _save(tensors: dict[str, torch.Tensor], dtype: torch.dtype, path: Path) -> None:
    converted = {name: tensor.detach().to(dtype).contiguous() for name, tensor in tensors.items()}
    save_file(converted, path)


if __name__ == "__main__":
    main()
