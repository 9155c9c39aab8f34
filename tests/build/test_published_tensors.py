"""At the published configs, the networks and the loaders need exactly the published tensors.

The tests hold no list of tensors, but only a digest of each published file's names and shapes. They
work each list out from our networks, check it against its digest, and then give it to the loader.
"""

import hashlib
import json
import math
import re
import shutil

import numpy as np
import pytest

from helpers.support import SHARED
from tritone_bench.random_models.published import kyutai_config, merged, qwen_configs
from tritone_build.checkpoints import moshi, pocket, pocket_published, qwen
from tritone_build.checkpoints.kyutai import kyutai_keys
from tritone_build.checkpoints.pocket_config import checked_config
from tritone_build.checkpoints.registry import find_checkpoint
from tritone_build.checkpoints.tensors import Stored
from tritone_build.export import checked_network
from tritone_build.networks.catalog import network

# The SHA-256, by `list_digest`, of the tensors in each published weight file.
DIGESTS = {
    "kyutai-mimi": "c610838b32f3f08a71bd3c69918d9847391de5eeaadd4bc9625053344afc803a",
    "kyutai-tts-0.75b-en-public": (
        "623374d8f2272ae9827f79a2805228f58d4884e3b71f298ce8b5835412af2022"
    ),
    "kyutai-tts-1.6b-en_fr": "09656989723946b15303178b62cd223c5102d12c617404dbe74bde2930925403",
    "pocket-tts-24l": "53afcaee4bd4ae241b6af0af14123c02d2ae6aadfdd125a37e73eabb17485243",
    "pocket-tts-6l": "75d044fc23a57d51ade1de0e1d5c4319ecdd7a25f4d0ba400fc68e2047b1a845",
    "qwen3-tts-12hz-0.6b-base": "4636c223bf72e0f651e38b9fc02a7309f16f9beb3b758fdc31a34f1bc85c756b",
    "qwen3-tts-12hz-0.6b-customvoice": (
        "97a6b1f00952cb8be79d7a8abb458fea2c06332a28dc7eff562e84ce137d452e"
    ),
    "qwen3-tts-12hz-1.7b-base": "603e2035a2cfd8286c577759f1c2a8b6457d30765341afc1274a185d0460ee0c",
    "qwen3-tts-12hz-1.7b-customvoice": (
        "d7da743975ec7317a8ac68bc0010f7a3ca8f4101d42e033a281903a62243b9a4"
    ),
    "qwen3-tts-12hz-1.7b-voicedesign": (
        "d7da743975ec7317a8ac68bc0010f7a3ca8f4101d42e033a281903a62243b9a4"
    ),
    "qwen3-tts-12hz-speech-tokenizer": (
        "37d04ce02634a6663f665520adc23539dd97ca56306a3e43fdc2dca8a2bb8b6f"
    ),
}

KYUTAI_MODELS = {"kyutai-tts-1.6b-en_fr": True, "kyutai-tts-0.75b-en-public": False}  # is it large?
POCKET_MODELS = {"pocket-tts-6l": "english", "pocket-tts-24l": "german_24l"}
QWEN_MODELS = {
    "qwen3-tts-12hz-0.6b-base": ("0b6", "base"),
    "qwen3-tts-12hz-0.6b-customvoice": ("0b6", "custom_voice"),
    "qwen3-tts-12hz-1.7b-base": ("1b7", "base"),
    "qwen3-tts-12hz-1.7b-customvoice": ("1b7", "custom_voice"),
    "qwen3-tts-12hz-1.7b-voicedesign": ("1b7", "voice_design"),
}
QWEN_CODEC = "qwen3-tts-12hz-speech-tokenizer"

# From our names for Mimi's encoder to those of the `transformers` package, in this order.
TRANSFORMERS_NAMES = {
    r"^encoder\.model(.*)\.conv\.conv\.": r"encoder.layers\1.conv.",
    r"^downsample\.conv\.conv\.conv": "downsample.conv",
    r"_transformer\.transformer": "_transformer",
    "norm1": "input_layernorm",
    "norm2": "post_attention_layernorm",
    "linear": "mlp.fc",
    "layer_scale_1": "self_attn_layer_scale",
    "layer_scale_2": "mlp_layer_scale",
    "out_proj": "o_proj",
    "rvq_first": "semantic_residual_vector_quantizer",
    "rvq_rest": "acoustic_residual_vector_quantizer",
    r"vq\.layers\.(\d+)\._codebook": r"layers.\1.codebook",
    "embedding_sum": "embed_sum",
    "_initialized": "initialized",
    "in_proj_weight": "qkv_proj.weight",
}

needs_the_published_files = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the published configs and tensor lists are not beside the checkout"
)


def list_digest(shapes):
    return hashlib.sha256(json.dumps(shapes, sort_keys=True).encode()).hexdigest()


def assert_is_published(shapes, name):
    assert list_digest(shapes) == DIGESTS[name], f"these are not the tensors of {name}"


def needed_shapes(stage, config, prefix=""):
    """The name and shape of each tensor that the stage's network needs."""
    module = network(stage, config, {})
    return {prefix + name: list(tensor.shape) for name, tensor in module.state_dict().items()}


def unread(shapes):
    """Tensors of these shapes, with just enough of a value not to count as all zeros."""
    return {name: Stored(shape, lambda: np.ones(1)) for name, shape in shapes.items()}


def count_values(shapes):
    return sum(math.prod(shape) for shape in shapes.values())


def values_taken(checkpoint):
    """Fits the loader's tensors to every network, which raises if one is missing or left over.

    Returns how many values the networks took. Stages that have the same weights count once.
    """
    counts = {}
    for stage, weights in checkpoint.weights().items():
        module = checked_network(checkpoint.config, stage, weights)
        counts[id(weights)] = sum(parameter.numel() for parameter in module.parameters())
    return sum(counts.values())


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize("name", KYUTAI_MODELS)
def test_kyutais_models_need_exactly_the_published_tensors(name, tmp_path, monkeypatch):
    published = kyutai_config(KYUTAI_MODELS[name])
    config = published | kyutai_keys(published, None)
    model = needed_shapes("temporal", config)
    mimi = needed_shapes("codec", config)
    assert_is_published(model, name)
    assert_is_published(mimi, "kyutai-mimi")

    files = {config["moshi_name"]: model, config["mimi_name"]: mimi}
    (tmp_path / "config.json").write_text(json.dumps(published))
    touch(tmp_path, *files, config["tokenizer_name"])
    monkeypatch.setattr(moshi, "read_safetensors", lambda path: unread(files[path.name]))
    assert values_taken(find_checkpoint(str(tmp_path))) == count_values(model) + count_values(mimi)


@pytest.mark.parametrize("name", POCKET_MODELS)
def test_pocket_needs_exactly_the_published_tensors(name, tmp_path, monkeypatch):
    model = POCKET_MODELS[name]
    config = checked_config(pocket_published.config(model), model)
    shapes = needed_shapes("temporal", config, "flow_lm.")
    shapes |= needed_shapes("codec", config, "mimi.")
    shapes |= needed_shapes("encoder", config, "mimi.")
    for statistic in ("emb_mean", "emb_std"):
        shapes[f"flow_lm.{statistic}"] = shapes.pop(f"mimi.{statistic}")
    assert_is_published(shapes, name)

    touch(tmp_path / model, "model.safetensors", "tokenizer.json")
    monkeypatch.setattr(pocket, "read_safetensors", lambda path: unread(shapes))
    assert values_taken(find_checkpoint(str(tmp_path / model))) == count_values(shapes)


def unpacked(shapes):
    """Splits the projections that our networks run as one, as Qwen's files have them."""
    parts = {}
    for name, (rows, *columns) in shapes.items():
        if name.endswith("qkv_proj.weight"):
            query_rows = shapes[name.replace("qkv_proj", "o_proj")][1]
            key_rows = (rows - query_rows) // 2
            parts[name.replace("qkv_proj", "q_proj")] = [query_rows, *columns]
            parts[name.replace("qkv_proj", "k_proj")] = [key_rows, *columns]
            parts[name.replace("qkv_proj", "v_proj")] = [key_rows, *columns]
        elif name.endswith("gate_up_proj.weight"):
            parts[name.replace("gate_up_proj", "gate_proj")] = [rows // 2, *columns]
            parts[name.replace("gate_up_proj", "up_proj")] = [rows // 2, *columns]
        else:
            parts[name] = [rows, *columns]
    return parts


def qwen_encoder_shapes(config):
    shapes = {}
    for name, shape in needed_shapes("encoder", config).items():
        for pattern, replacement in TRANSFORMERS_NAMES.items():
            name = re.sub(pattern, replacement, name)
        shapes[f"encoder.{name}"] = shape
    return unpacked(shapes)


def assert_qwen_needs_the_published_tensors(name, folder, monkeypatch):
    """The folder must hold the model's three configs."""
    touch(
        folder,
        "vocab.json",
        "merges.txt",
        "model.safetensors",
        "speech_tokenizer/model.safetensors",
    )
    checkpoint = find_checkpoint(str(folder))
    config = checkpoint.config
    clones = name.endswith("base")

    model = unpacked(needed_shapes("temporal", config, "talker."))
    if clones:
        model |= needed_shapes("speaker", config, "speaker_encoder.")
    decoder = unpacked(needed_shapes("codec", config, "decoder."))
    encoder = qwen_encoder_shapes(config)
    assert_is_published(model, name)
    assert_is_published(decoder | encoder, QWEN_CODEC)

    files = {folder.name: model, "speech_tokenizer": decoder | encoder}
    monkeypatch.setattr(qwen, "read_safetensors", lambda path: unread(files[path.parent.name]))
    expected = count_values(model) + count_values(decoder)
    if clones:
        expected += count_values(encoder)
    assert values_taken(checkpoint) == expected


@pytest.mark.parametrize("name", QWEN_MODELS)
def test_qwen_needs_exactly_the_published_tensors(name, tmp_path, monkeypatch):
    configs = qwen_configs(*QWEN_MODELS[name])
    (tmp_path / "speech_tokenizer").mkdir()
    (tmp_path / "config.json").write_text(json.dumps(configs["model"]))
    (tmp_path / "generation_config.json").write_text(json.dumps(configs["generation"]))
    (tmp_path / "speech_tokenizer" / "config.json").write_text(json.dumps(configs["codec"]))
    assert_qwen_needs_the_published_tensors(name, tmp_path, monkeypatch)


def read_published(*parts):
    return json.loads(SHARED.joinpath(*parts).read_bytes())


@needs_the_published_files
@pytest.mark.parametrize("name", DIGESTS)
def test_each_digest_is_that_of_the_published_list(name):
    tensors = read_published("tensors", f"{name}.json")["tensors"]
    assert_is_published({name: tensor["shape"] for name, tensor in tensors.items()}, name)


@needs_the_published_files
@pytest.mark.parametrize("name", KYUTAI_MODELS)
def test_our_copy_of_kyutais_config_is_the_published_one(name):
    assert kyutai_config(KYUTAI_MODELS[name]) == read_published(name, "config.json")


@needs_the_published_files
@pytest.mark.parametrize("name", QWEN_MODELS)
def test_qwens_published_configs_load_and_agree_with_our_copy(name, tmp_path, monkeypatch):
    common = "qwen3-tts-12hz-common"
    (tmp_path / "speech_tokenizer").mkdir()
    shutil.copyfile(SHARED / name / "config.json", tmp_path / "config.json")
    for file in ("generation_config.json", "speech_tokenizer/config.json"):
        shutil.copyfile(SHARED / common / file, tmp_path / file)
    assert_qwen_needs_the_published_tensors(name, tmp_path, monkeypatch)

    ours = qwen_configs(*QWEN_MODELS[name])
    talker = read_published(name, "config.json")["talker_config"]
    codec = read_published(common, "speech_tokenizer", "config.json")
    assert merged(talker, ours["model"]["talker_config"]) == talker
    assert merged(codec, ours["codec"]) == codec
