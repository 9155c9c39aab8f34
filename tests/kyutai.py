"""Random checkpoints in the format of Kyutai's two models: at full size, or tiny and written by `moshi`."""

import copy
import io
import json
import re
import string

import sentencepiece
import torch
from safetensors.torch import save_file

from support import clip_samples
from tritone_build.networks.catalog import network
from tritone_loadtest.prompts import SENTENCES

LARGE, SMALL = "tts-1.6b-en_fr", "tts-0.75b-en-public"


def published_config(name):
    large = name == LARGE
    n_q, (sig, epoch) = (32, ("1e68beda", 240)) if large else (16, ("d6ef30c7", 1000))

    def table(dim, values):
        return {
            "type": "lut",
            "lut": {"n_bins": len(values), "dim": dim, "tokenizer": "noop", "possible_values": values},
        }

    conditioners = {"speaker_wavs": {"type": "tensor", "tensor": {"dim": 512}}}
    conditioners |= {"cfg": table(16, [str(i / 2) for i in range(2, 9)]), "control": table(2048, ["ok"])}
    fuser = {"cross_attention_pos_emb": large, "cross_attention_pos_emb_scale": 1, "prepend": []}
    fuser |= {"sum": ["control", "cfg"] * large, "cross": ["speaker_wavs"] * large}
    depth = {"dim": 1024, "num_heads": 16, "num_layers": 4, "dim_feedforward": 3072, "low_rank_embeddings": 128}
    depth |= {"multi_linear": True, "pos_emb": "none", "weights_per_step": True}
    depth["weights_per_step_schedule"] = [k if k < 8 else 7 + k // 8 for k in range(n_q)]
    return {
        **{"model_type": "tts", "model_id": {"sig": sig, "epoch": epoch}},
        **{"moshi_name": f"dsm_tts_{sig}@{epoch}.safetensors", "tokenizer_name": "tokenizer_spm_8k_en_fr_audio.model"},
        "mimi_name": "tokenizer-e351c8d8-checkpoint125.safetensors",
        **{"card": 2048, "n_q": n_q, "dep_q": n_q, "delays": [0, 0] + [2] * (n_q - 1)},
        **{"text_card": 8000, "text_card_out": None if large else 5, "existing_text_padding_id": 3},
        **{"dim": 2048 if large else 1024, "num_layers": 16 if large else 24, "num_heads": 16, "hidden_scale": 4.125},
        **{"context": 500, "max_period": 10_000, "causal": True, "positional_embedding": "rope"},
        **{"layer_scale": None, "gating": "silu", "norm": "rms_norm_f32", "demux_second_stream": True},
        **{f"depformer_{key}": value for key, value in depth.items()},
        **{"cross_attention": large, "conditioners": conditioners if large else {}, "fuser": fuser},
        "tts_config": {"audio_delay": 1.28, "second_stream_ahead": 2},
        "lm_gen_config": {"temp": 0.6, "text_temp": 0.6},
    }


def write_full_size(folder, name):
    """Returns the files of two voices."""
    config = published_config(name)
    files = {"temporal": config["moshi_name"], "codec": config["mimi_name"]}
    shapes = {file: network(stage, config | {"mimi": {}}, {}).state_dict() for stage, file in files.items()}
    return _write(folder, config, shapes)


def write_tiny(folder, name):
    """Delays, schedules, strides and codebook counts are the published ones. No two sizes are alike."""
    from moshi.models import loaders

    config, mimi = published_config(name), copy.deepcopy(loaders._mimi_config)
    config |= {"card": 40, "text_card": 90, "dim": 48, "num_heads": 3, "num_layers": 2, "context": 21}
    config |= {"depformer_dim": 32, "depformer_num_heads": 4, "depformer_dim_feedforward": 96}
    config |= {"depformer_num_layers": 1, "depformer_low_rank_embeddings": 10}
    config["mimi_config_name"] = "mimi.json"
    if name == LARGE:
        config["conditioners"]["speaker_wavs"]["tensor"]["dim"] = 12
        config["conditioners"]["control"]["lut"]["dim"] = 20
    mimi["seanet"] |= {"dimension": 64, "n_filters": 4}
    mimi["quantizer"] |= {"dimension": 14, "bins": 40, "input_dimension": 64, "output_dimension": 64}
    mimi["transformer"] |= {"d_model": 64, "input_dimension": 64, "output_dimensions": [64], "num_heads": 2}
    mimi["transformer"] |= {"num_layers": 2, "context": 12, "dim_feedforward": 56}
    folder.mkdir(parents=True)
    (folder / "mimi.json").write_text(json.dumps(mimi))
    (folder / "config.json").write_text(json.dumps(config))
    info = moshi_info(folder)
    models = {
        config["moshi_name"]: info.get_moshi(load_weight=False),
        config["mimi_name"]: loaders.get_mimi(None, mimi),
    }
    return _write(folder, config, {file: _as_on_disk(model.state_dict()) for file, model in models.items()})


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
        name = re.sub(r"in_projs\.\d+\.weight", "in_proj_weight", re.sub(r"out_projs\.\d+", "out_proj", name))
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
            name: _random(name, t.shape).to(torch.bfloat16 if half and "condition" not in name else torch.float32)
            for name, t in tensors.items()
        }
        if half:  # or no word would ever be the model's own choice
            filled["text_linear.weight"][0] *= 4
        save_file(filled, folder / file)
    texts, model = [*SENTENCES, string.ascii_uppercase + string.digits + "'"], io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=model, vocab_size=90, pad_id=3, character_coverage=1, minloglevel=2
    )
    (folder / config["tokenizer_name"]).write_bytes(model.getvalue())
    (folder / "config.json").write_text(json.dumps(config))
    if not config["cross_attention"]:
        return [write_clip(folder / f"{name}.wav", 1.3 + i / 2, i) for i, name in enumerate(("ada", "bo"))]
    width = config["conditioners"]["speaker_wavs"]["tensor"]["dim"]
    voices = [folder / f"{name}.wav.1e68beda@240.safetensors" for name in ("ada", "bo")]
    for voice in voices:
        save_file({"speaker_wavs": 3 * torch.randn(1, width, 125)}, voice)
    return voices
