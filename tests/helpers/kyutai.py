"""Random checkpoints in the format of Kyutai's two models, tiny and written by `moshi`."""

import copy
import io
import json
import re
import string

import sentencepiece
import torch
from safetensors.torch import save_file

from helpers.support import clip_samples
from tritone_bench.published import kyutai_config
from tritone_loadtest.prompts import SENTENCES

LARGE, SMALL = "tts-1.6b-en_fr", "tts-0.75b-en-public"


def write_tiny(folder, name):
    """Delays, schedules, strides and codebook counts are the published ones. No two sizes are alike."""
    from moshi.models import loaders

    config, mimi = kyutai_config(name == LARGE), copy.deepcopy(loaders._mimi_config)
    config |= {
        "card": 40,
        "text_card": 90,
        "dim": 48,
        "num_heads": 3,
        "num_layers": 2,
        "context": 21,
    }
    config |= {"depformer_dim": 32, "depformer_num_heads": 4, "depformer_dim_feedforward": 96}
    config |= {"depformer_num_layers": 1, "depformer_low_rank_embeddings": 10}
    config["mimi_config_name"] = "mimi.json"
    if name == LARGE:
        config["conditioners"]["speaker_wavs"]["tensor"]["dim"] = 12
        config["conditioners"]["control"]["lut"]["dim"] = 20
    mimi["seanet"] |= {"dimension": 64, "n_filters": 4}
    mimi["quantizer"] |= {
        "dimension": 14,
        "bins": 40,
        "input_dimension": 64,
        "output_dimension": 64,
    }
    mimi["transformer"] |= {
        "d_model": 64,
        "input_dimension": 64,
        "output_dimensions": [64],
        "num_heads": 2,
    }
    mimi["transformer"] |= {"num_layers": 2, "context": 12, "dim_feedforward": 56}
    folder.mkdir(parents=True)
    (folder / "mimi.json").write_text(json.dumps(mimi))
    (folder / "config.json").write_text(json.dumps(config))
    info = moshi_info(folder)
    models = {
        config["moshi_name"]: info.get_moshi(load_weight=False),
        config["mimi_name"]: loaders.get_mimi(None, mimi),
    }
    return _write(
        folder, config, {file: _as_on_disk(model.state_dict()) for file, model in models.items()}
    )


def moshi_info(folder):
    from moshi.models.loaders import CheckpointInfo

    config = json.loads((folder / "config.json").read_bytes())
    files = (folder / config[key] for key in ("moshi_name", "mimi_name", "tokenizer_name"))
    return CheckpointInfo.from_hf_repo("", *files, folder / "config.json", folder / "mimi.json")


def write_clip(path, *shape, **options):
    clip_samples(path, *shape, **options)
    return path


def _as_on_disk(tensors):
    packed = {}
    for name, tensor in tensors.items():
        name = re.sub(
            r"in_projs\.\d+\.weight", "in_proj_weight", re.sub(r"out_projs\.\d+", "out_proj", name)
        )
        packed[name] = torch.cat([packed[name], tensor]) if name in packed else tensor
    return packed


def _random(name, shape):
    """No gain is 1, no bias or codebook 0, and the waveform is neither silent nor clipped."""
    values = torch.randn(shape)
    if name.endswith("cluster_usage"):
        return 0.5 + torch.rand(shape)
    if name.endswith(("alpha", "scale")) or re.search(r"norm\w*\.weight", name):
        return (0.3 if name.endswith("scale") else 1) * (1 + 0.2 * values)
    if len(shape) == 1:
        return 0.05 * values
    if re.search(r"emb(\.\d+|ed)?\.weight|embedding_sum|learnt_padding", name):
        return 0.4 * values
    inputs = (2 if "upsample" in name else 2 * shape[0]) if "convtr" in name else shape[1:].numel()
    return values * (0.04 if name.startswith("decoder.model.14") else 1) / inputs**0.5


def _write(folder, config, files):
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    for file, tensors in files.items():
        half = file == config["moshi_name"]
        filled = {
            name: _random(name, t.shape).to(
                torch.bfloat16 if half and "condition" not in name else torch.float32
            )
            for name, t in tensors.items()
        }
        if half:  # or no word would ever be the model's own choice
            filled["text_linear.weight"][0] *= 4
        save_file(filled, folder / file)
    texts, model = [*SENTENCES, string.ascii_uppercase + string.digits + "'"], io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        vocab_size=90,
        pad_id=3,
        character_coverage=1,
        minloglevel=2,
    )
    (folder / config["tokenizer_name"]).write_bytes(model.getvalue())
    (folder / "config.json").write_text(json.dumps(config))
    if not config["cross_attention"]:
        return [
            write_clip(folder / f"{name}.wav", 1.3 + i / 2, i)
            for i, name in enumerate(("ada", "bo"))
        ]
    width = config["conditioners"]["speaker_wavs"]["tensor"]["dim"]
    voices = [folder / f"{name}.wav.1e68beda@240.safetensors" for name in ("ada", "bo")]
    for voice in voices:
        save_file({"speaker_wavs": 3 * torch.randn(1, width, 125)}, voice)
    return voices
