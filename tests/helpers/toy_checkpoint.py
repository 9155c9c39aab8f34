"""The toy model's network and loader. With `toy_family.py`, they are a whole new kind of model."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import nn

from tritone_build.checkpoints import registry
from tritone_build.checkpoints.files import config_value, no_download, read_json
from tritone_build.checkpoints.protocol import Checkpoint, Voice
from tritone_build.checkpoints.tensors import read_safetensors
from tritone_build.networks import catalog

SAMPLE_RATE = 8000
FRAME_SAMPLES = 640
HZ_PER_CODE = 50  # The letter "a" has the id 1, and a frame's code is that id times the pitch.
PITCHES = {"low": 1, "high": 2}  # These are the voices. The first is the default.


class ToyTemporal(nn.Module):
    """The temporal stage, which makes a frame's one code from a letter and the voice's pitch."""

    def temporal(self, inputs):
        """An output with the name of a part of the state is that part's next value."""
        return {
            "codes": inputs["letter"] * inputs["pitch"],
            "pitch": inputs["pitch"].clone(),
            "position": inputs["position"] + 1,
        }

    def state(self, rows):
        return {
            "pitch": torch.zeros(rows, 1, dtype=torch.int64),
            "position": torch.zeros(rows, 1, dtype=torch.int64),
        }

    def example(self, method, rows):
        return {"letter": torch.zeros(rows, 1, dtype=torch.int64)}


class ToyCodec(nn.Module):
    """The codec, which turns each frame's code into a sine wave. It needs no state."""

    open_ended = ("codes",)  # A chunk has any number of frames.

    def __init__(self, frame_samples):
        super().__init__()
        self.phases = nn.Parameter(torch.empty(frame_samples))

    def step(self, inputs):
        tones = torch.sin(inputs["codes"].float() * self.phases)
        return {"audio": tones.flatten(1)}

    def state(self, rows):
        return {}

    def example(self, method, rows):
        return {"codes": torch.zeros(rows, 2, 1, dtype=torch.int64)}


def toy_network(stage, config, shapes):
    if stage == "codec":
        return ToyCodec(config["frame_samples"])
    return ToyTemporal()


@dataclass
class ToyCheckpoint(Checkpoint):
    """The loader, for a folder with a config and one file of weights."""

    folder: Path
    config: dict

    family = "toy"
    tokenizer_name = "letters.txt"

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
        return {
            "sample_rate": self.config["sample_rate"],
            "frame_samples": self.config["frame_samples"],
            "lookahead_frames": 0,
        }

    def tokenizer(self):
        return b""  # Its driver needs no file to know the alphabet.

    def weights(self):
        return {"temporal": {}, "codec": read_safetensors(self.folder / "toy.safetensors")}

    def presets(self):
        return {name: partial(toy_voice, name) for name in PITCHES}


def toy_voice(name):
    tensors = {"pitch": np.array([PITCHES[name]])}
    return Voice(name, sha256="", licence=None, make=lambda bundle: tensors)


def register_for_a_test(monkeypatch):
    """A real family has a line in each of these two registries."""
    monkeypatch.setattr(registry, "LOADERS", [ToyCheckpoint, *registry.LOADERS])
    monkeypatch.setitem(catalog.NETWORKS, "toy", toy_network)


def publish(folder):
    """Writes the checkpoint as the toy model's authors would, and returns its folder."""
    config = {"family": "toy", "sample_rate": SAMPLE_RATE, "frame_samples": FRAME_SAMPLES}
    (folder / "config.json").write_text(json.dumps(config))

    times_s = np.arange(FRAME_SAMPLES) / SAMPLE_RATE
    phases_of_code_1 = 2 * np.pi * HZ_PER_CODE * times_s
    save_file({"phases": phases_of_code_1.astype(np.float32)}, folder / "toy.safetensors")
    return folder
