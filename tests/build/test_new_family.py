"""A family from outside the package is built, given a network, a loader and two registry lines."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn

from tritone_backend.bundles.manifest import BundleError
from tritone_build.bundler import build
from tritone_build.checkpoints import registry
from tritone_build.checkpoints.files import config_value, no_download, read_json
from tritone_build.checkpoints.protocol import Checkpoint
from tritone_build.checkpoints.tensors import read_safetensors
from tritone_build.networks import catalog

WIDTH = 4
GAIN = np.arange(WIDTH, dtype=np.float32)


class ToyNetwork(nn.Module):
    """Both stages of a model with no depth. Each multiplies its input by a gain."""

    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def temporal(self, inputs):
        return {"codes": inputs["x"] * self.gain}

    def step(self, inputs):
        return {"audio": inputs["x"] * self.gain}

    def state(self, rows):
        return {}

    def example(self, method, rows):
        return {"x": torch.zeros(rows, len(self.gain))}


def toy_network(stage, config, shapes):
    return ToyNetwork(config["width"])


@dataclass
class ToyCheckpoint(Checkpoint):
    """A folder with a config and one file of weights."""

    folder: Path
    config: dict

    family = "toy"
    tokenizer_name = "letters.txt"
    has_fixed_voice = True

    @classmethod
    def recognises(cls, folder):
        return config_value(folder, "family") == "toy"

    @classmethod
    def open(cls, folder, codebooks=None, download=no_download):
        return cls(folder, read_json(folder / "config.json"))

    @property
    def files(self):
        return [self.folder / "toy.safetensors"]

    @property
    def codec(self):
        return {"sample_rate": 8000, "frame_samples": WIDTH, "lookahead_frames": 0}

    def tokenizer(self):
        return b"abc"

    def weights(self):
        weights = read_safetensors(self.folder / "toy.safetensors")
        return {"temporal": weights, "codec": weights}


@pytest.fixture
def toy_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "LOADERS", [ToyCheckpoint, *registry.LOADERS])
    monkeypatch.setitem(catalog.NETWORKS, "toy", toy_network)
    (tmp_path / "config.json").write_text(json.dumps({"family": "toy", "width": WIDTH}))
    save_file({"gain": GAIN}, tmp_path / "toy.safetensors")
    return tmp_path


def test_a_family_with_no_depth_stage_becomes_a_bundle_that_runs(toy_folder):
    bundle = build(str(toy_folder)).verify()
    assert bundle.family == "toy"
    assert bundle.speaking_stages == ("temporal", "codec")
    assert bundle.voices == ["default"]

    session = onnxruntime.InferenceSession(bundle.graph("codec"))
    (audio,) = session.run(["audio"], {"x": np.full((1, WIDTH), 2, np.float32)})
    assert audio.tolist() == [(2 * GAIN).tolist()]


def test_a_family_takes_no_choice_of_codebooks_unless_it_says_so(toy_folder):
    with pytest.raises(BundleError, match="number of codebooks can be chosen only"):
        build(str(toy_folder), codebooks=2)
