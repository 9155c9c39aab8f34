"""Tiny random checkpoints in the format of Kyutai's two models, with the tensors that `moshi` has.

Delays, schedules, strides and codebook counts are the published ones. No two sizes are alike, so
that a size that is used in the wrong place shows.
"""

import io
import json
import re
import string

import sentencepiece
import torch
from safetensors.torch import save_file

from helpers.support import clip_samples
from tritone_bench.random_models.published import kyutai_config, merged
from tritone_bench.random_models.random_weights import scaled
from tritone_loadtest.prompts import SENTENCES

LARGE = "tts-1.6b-en_fr"
SMALL = "tts-0.75b-en-public"

_VOICES = ("ada", "bo")
_TINY_MODEL = {
    "card": 40,
    "text_card": 90,
    "dim": 48,
    "num_heads": 3,
    "num_layers": 2,
    "context": 21,
    "depformer_dim": 32,
    "depformer_num_heads": 4,
    "depformer_dim_feedforward": 96,
    "depformer_num_layers": 1,
    "depformer_low_rank_embeddings": 10,
    "mimi_config_name": "mimi.json",
}
_SPEAKER_DIM = 12
_TINY_CONDITIONERS = {
    "speaker_wavs": {"tensor": {"dim": _SPEAKER_DIM}},
    "control": {"lut": {"dim": 20}},
}
_TINY_MIMI = {
    "seanet": {"dimension": 64, "n_filters": 4},
    "quantizer": {"dimension": 14, "bins": 40, "input_dimension": 64, "output_dimension": 64},
    "transformer": {
        "d_model": 64,
        "input_dimension": 64,
        "output_dimensions": [64],
        "num_heads": 2,
        "num_layers": 2,
        "context": 12,
        "dim_feedforward": 56,
    },
}


def write_tiny(folder, name):
    """Writes a checkpoint like LARGE or SMALL, and returns the files of two voices for it."""
    from moshi.models import loaders

    config = kyutai_config(name == LARGE) | _TINY_MODEL
    if name == LARGE:
        config["conditioners"] = merged(config["conditioners"], _TINY_CONDITIONERS)
    mimi_config = merged(loaders._mimi_config, _TINY_MIMI)
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "mimi.json").write_text(json.dumps(mimi_config))
    (folder / config["tokenizer_name"]).write_bytes(_tokenizer(config["text_card"]))

    model = moshi_info(folder).get_moshi(load_weight=False)
    mimi = loaders.get_mimi(None, mimi_config)
    torch.manual_seed(0)
    save_file(_model_weights(model), folder / config["moshi_name"])
    save_file(_random_weights(mimi), folder / config["mimi_name"])

    if name == LARGE:
        return [_write_embedding(folder, voice) for voice in _VOICES]
    return [
        write_clip(folder / "ada.wav", seconds=1.3, seed=0),
        write_clip(folder / "bo.wav", seconds=1.8, seed=1),
    ]


def moshi_info(folder):
    """What `moshi` needs to load the checkpoint in this folder."""
    from moshi.models.loaders import CheckpointInfo

    config = json.loads((folder / "config.json").read_bytes())
    files = [folder / config[key] for key in ("moshi_name", "mimi_name", "tokenizer_name")]
    return CheckpointInfo.from_hf_repo("", *files, folder / "config.json", folder / "mimi.json")


def write_clip(path, seconds, seed=0):
    clip_samples(path, seconds, seed)
    return path


def _model_weights(model):
    """As in the published files, all but the conditioners are in bfloat16."""
    weights = {}
    for name, weight in _random_weights(model).items():
        weights[name] = weight if "condition" in name else weight.bfloat16()

    weights["text_linear.weight"][0] *= 4  # Otherwise the model would never choose to take a word.
    return weights


def _random_weights(module):
    weights = {}
    for name, tensor in _as_on_disk(module.state_dict()).items():
        weights[name] = scaled(name, torch.randn(tensor.shape))
    return weights


def _as_on_disk(tensors):
    """`moshi` holds each set of attention weights apart, and the published files stack them."""
    stacked = {}
    for name, tensor in tensors.items():
        name = re.sub(r"in_projs\.\d+\.weight", "in_proj_weight", name)
        name = re.sub(r"out_projs\.\d+", "out_proj", name)
        if name in stacked:
            tensor = torch.cat([stacked[name], tensor])
        stacked[name] = tensor
    return stacked


def _tokenizer(size):
    texts = [*SENTENCES, string.ascii_uppercase + string.digits + "'"]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        vocab_size=size,
        pad_id=3,
        character_coverage=1,
        minloglevel=2,
    )
    return model.getvalue()


def _write_embedding(folder, voice):
    path = folder / f"{voice}.wav.1e68beda@240.safetensors"
    save_file({"speaker_wavs": 3 * torch.randn(1, _SPEAKER_DIM, 125)}, path)
    return path
