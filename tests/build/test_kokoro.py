"""Kokoro's network and its loader. tests/system/test_kokoro.py has the published weights."""

import json

import numpy as np
import pytest
import torch

from helpers.support import decibels
from tritone_backend.bundles.manifest import BundleError
from tritone_backend.families.kokoro.timing import DELAY_SAMPLES, SOURCE_LEAD_SAMPLES
from tritone_backend.runtimes.gpu.torch import load_network
from tritone_build.bundler import build
from tritone_build.checkpoints.kokoro_voices import read_styles
from tritone_build.networks.kokoro_generator import Streamed, Whole
from tritone_build.networks.tails import Tails

POSITIONS = 64
POSITION_SAMPLES = 300
EDGE_SAMPLES = 4000  # The two ways differ in what lies beyond a passage.


class Remembering(Whole):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.measured = []

    def statistics(self, x):
        self.measured.append(super().statistics(x))
        return self.measured[-1]


@pytest.mark.parametrize("chunk", [4, 16, POSITIONS])
@torch.no_grad()
def test_with_the_true_statistics_a_stream_equals_the_whole_passage(tiny_kokoro, chunk):
    codec = load_network(tiny_kokoro.bundle, "codec", torch.device("cpu"), torch.float32)
    torch.manual_seed(0)
    features = torch.randn(1, POSITIONS, codec.width)
    source = 0.1 * torch.randn(1, POSITIONS * POSITION_SAMPLES)
    style = 0.1 * torch.randn(1, tiny_kokoro.bundle.config["style"])

    whole = Remembering(torch.tensor([[POSITIONS]]), features)
    expected = codec.generator(features, source, style, whole)[0]
    statistics = [torch.cat(each, 2) for each in zip(*whole.measured, strict=True)]

    state = codec.state(1)["tails"]
    early_source = source.roll(-SOURCE_LEAD_SAMPLES).split(chunk * POSITION_SAMPLES, 1)
    waves = []
    for some_features, some_source in zip(features.split(chunk, 1), early_source, strict=True):
        tails = Tails(state)
        timeline = Streamed(tails, *statistics)
        waves.append(codec.generator(some_features, some_source, style, timeline)[0])
        assert tails.next_state().shape == state.shape
        state = tails.next_state()

    found = torch.cat(waves).roll(-DELAY_SAMPLES)
    middle = slice(EDGE_SAMPLES, -EDGE_SAMPLES)
    assert decibels(expected[middle].numpy(), found[middle].numpy()) > 90


@pytest.mark.parametrize("method", ["text", "temporal", "whole"])
@torch.no_grad()
def test_padding_changes_nothing_for_a_rows_own_positions(tiny_kokoro, method):
    """In float64, so that no rounding could hide a small leak."""
    network = load_network(tiny_kokoro.bundle, "temporal", torch.device("cpu"), torch.float64)
    torch.manual_seed(0)
    sequences = {
        "symbols": torch.randint(60, [1, 20]),
        "encodings": torch.randn(1, 20, 2 * network.config.width).double(),
    }
    others = {"style": torch.randn(1, 2, network.config.style).double() / 10}
    others["count"] = torch.tensor([[13]])

    padded = getattr(network, method)(sequences | others)
    unpadded = {name: values[:, :13] for name, values in sequences.items()}
    for name, expected in getattr(network, method)(unpadded | others).items():
        assert decibels(expected.numpy(), padded[name][:, : expected.shape[1]].numpy()) > 150


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "522,240 bytes, and this has 0"),
        (b"PK" + bytes(523_000), "522,240 bytes, and this has 523,002"),
        (np.full(510 * 256, np.nan, "<f4").tobytes(), "not those of a voice"),
    ],
    ids=["empty", "torch's file", "not numbers"],
)
def test_a_file_that_is_no_voice_is_refused(tmp_path, content, message):
    path = tmp_path / "af_mine.bin"
    path.write_bytes(content)
    with pytest.raises(BundleError, match=message):
        read_styles(path)


@pytest.mark.parametrize(
    ("graph", "message"),
    [(b"version https://git-lfs", "git lfs pull"), (b"", "not the float32 graph of Kokoro")],
)
def test_a_graph_that_is_not_kokoros_is_refused(tmp_path, graph, message):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "style_text_to_speech_2"}))
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": {"vocab": {"$": 0}}}))
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").write_bytes(graph)
    np.zeros(510 * 256, "<f4").tofile(tmp_path / "af_mine.bin")

    with pytest.raises(BundleError, match=message):
        build(str(tmp_path), voices=[str(tmp_path / "af_mine.bin")])
