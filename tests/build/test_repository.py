"""`tritone build --repository`, loaded by a `tritonserver` that our launcher did not start."""

from contextlib import suppress

import numpy as np
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from helpers.rig import Rig
from helpers.support import SENTENCE, same_speech, stock_triton, tritone, wait_until
from tritone import Client

DOUBLE_CONFIG = """
backend: "python"
input { name: "X" data_type: TYPE_FP32 dims: 1 }
output { name: "Y" data_type: TYPE_FP32 dims: 1 }
"""
DOUBLE = """
import triton_python_backend_utils as pb
class TritonPythonModel:
    def execute(self, requests):
        return [pb.InferenceResponse([pb.Tensor("Y", 2 * request.inputs()[0].as_numpy())]) for request in requests]
"""


def add(model, repository, prefix):
    return tritone(
        "build", model, "--repository", repository, "--prefix", prefix, "--slots", 2, text=True
    )


def is_up(url):
    with suppress(InferenceServerException), grpcclient.InferenceServerClient(url) as client:
        return client.is_server_live()


def test_two_models_speak_beside_an_unrelated_one_after_a_move_with_no_cache(
    bundle, tiny_large, tmp_path
):
    (other := tmp_path / "built" / "codec" / "1").mkdir(
        parents=True
    )  # under a name that we also use
    (other / "model.py").write_text(DOUBLE)
    other.with_name("config.pbtxt").write_text(DOUBLE_CONFIG)
    bundles = {"small": bundle, "kyutai": tiny_large.bundle}
    for prefix, built in bundles.items():
        assert add(built.folder, tmp_path / "built", prefix).returncode == 0
    assert "small_" in add("builtin", tmp_path / "built", "small").stderr
    moved = (tmp_path / "built").rename(tmp_path / "moved")
    assert not any(
        str(bundle.folder.parent) in path.read_text() for path in moved.glob("*/config.pbtxt")
    )

    with stock_triton(
        tmp_path, moved, TRITONE_HOME=str(tmp_path / "empty"), HF_HUB_OFFLINE="1"
    ) as (_, url):
        wait_until(lambda: is_up(url), 180)
        for prefix, built in bundles.items():
            with Client(url, model=f"{prefix}_tts") as client:
                assert same_speech(client.speak(SENTENCE, seed=1), Rig(built).say(SENTENCE).speech)
        with grpcclient.InferenceServerClient(url) as client:
            x = grpcclient.InferInput("X", [1], "FP32").set_data_from_numpy(
                np.array([21], np.float32)
            )
            assert client.infer("codec", [x]).as_numpy("Y").tolist() == [42]


def test_settings_that_would_split_a_stages_state_are_refused_at_load(tmp_path):
    repository = tmp_path / "models"
    assert add("builtin", repository, "a").returncode == 0
    two_groups = "kind: KIND_CPU }, { count: 1, kind: KIND_CPU }"
    edits = {"a_tts": ("count: 1", "count: 2"), "a_temporal": ("count: 1", "count: 2")}
    edits["a_codec"] = "kind: KIND_CPU }", two_groups
    for model, edit in edits.items():
        config = repository / model / "config.pbtxt"
        config.write_text(config.read_text().replace(*edit))
    with stock_triton(tmp_path, repository, "--exit-on-error=false") as (_, url):
        wait_until(lambda: is_up(url), 120)
        with grpcclient.InferenceServerClient(url) as client:
            reasons = {
                model.name: model.reason for model in client.get_model_repository_index().models
            }
            assert client.is_model_ready("a_depth")
    for model in edits:
        assert (
            f"{model} keeps its streams' state in one process, but instance_group asks for 2"
            in reasons[model]
        )
