"""The cache is keyed by EXPORTER_VERSION, so that version must rise whenever the graphs change."""

import hashlib

import numpy as np
import onnx
import pytest

from tritone_backend.bundles.cache import home
from tritone_build import bundler, graphs
from tritone_build.checkpoints.registry import find_checkpoint
from tritone_build.export import shipped_graphs
from tritone_build.version import EXPORTER_VERSION

# What each model's graphs were when the exporter had this version.
RECORDED_VERSION = 1
RECORDED_GRAPHS = {
    "builtin": "761a91c795eacf8e",
    "tiny_large": "37d348679be5dc96",
    "tiny_small": "9766a81cf93084a4",
    "tiny_pocket": "cd5b70ef5bc950c1",
    "tiny_qwen": "9ed716bc1786fed1",
    "tiny_custom": "b8fae104e62e6dfe",
}


def graphs_digest(bundle):
    digest = hashlib.sha256()
    for path in sorted(bundle.folder.glob("*.onnx")):
        model = onnx.load(path, load_external_data=False)
        for node in model.graph.node:
            if node.op_type == "Constant":
                summarise_if_computed(node.attribute[0].t)
        digest.update(path.name.encode())
        digest.update(model.SerializeToString())
    return digest.hexdigest()[:16]


def summarise_if_computed(constant):
    """The tracer computes tables of sines, whose last bits depend on the CPU. This drops those."""
    values = onnx.numpy_helper.to_array(constant)
    if values.dtype.kind == "f" and values.size > 1:
        constant.raw_data = f"{np.abs(values).mean(dtype=float):.3g}".encode()


@pytest.mark.parametrize("model", RECORDED_GRAPHS)
def test_the_graphs_change_only_with_the_exporters_version(request, bundle, model):
    if model != "builtin":
        bundle = request.getfixturevalue(model).bundle
    found = graphs_digest(bundle)

    assert EXPORTER_VERSION == RECORDED_VERSION, (
        f"set RECORDED_VERSION to {EXPORTER_VERSION}, and record {found} for {model}"
    )
    assert found == RECORDED_GRAPHS[model], (
        f"the graphs of {model} have changed: raise EXPORTER_VERSION in tritone_build/version.py, "
        f"so that users' caches are rebuilt, and record {found} here. "
        "If only the tiny checkpoint has changed, just record it."
    )


def test_the_shipped_graphs_are_current():
    stale = [path for path, graph in shipped_graphs().items() if path.read_bytes() != graph]
    assert not stale, "run: python -m tritone_build.export"


def test_a_new_version_builds_a_bundle_again(bundle, monkeypatch):
    assert bundler.build("builtin").folder == bundle.folder
    monkeypatch.setattr(bundler, "EXPORTER_VERSION", EXPORTER_VERSION + 1)
    assert bundler.build("builtin").folder != bundle.folder


def test_a_new_version_exports_a_graph_again(tiny_pocket, monkeypatch):
    checkpoint = find_checkpoint(str(tiny_pocket.folder))
    config = checkpoint.graph_config(checkpoint.config, "depth")

    def count_new_exports():
        before = set((home() / "graphs").iterdir())
        graphs.graph_bytes(config, "depth", "step", checkpoint.weights()["depth"])
        added = set((home() / "graphs").iterdir()) - before
        return len([path for path in added if path.suffix != ".lock"])

    assert count_new_exports() == 0
    monkeypatch.setattr(graphs, "EXPORTER_VERSION", EXPORTER_VERSION + 1)
    assert count_new_exports() == 1
