"""`tritone build --repository`, loaded by a `tritonserver` that our launcher did not start."""

import numpy as np
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from helpers.rig import Rig
from helpers.support import SENTENCE, same_speech, stock_triton, tritone, wait_until
from tritone import Client

DOUBLER_CONFIG = """
backend: "python"
input { name: "X" data_type: TYPE_FP32 dims: 1 }
output { name: "Y" data_type: TYPE_FP32 dims: 1 }
"""
DOUBLER_CODE = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        doubled = [2 * request.inputs()[0].as_numpy() for request in requests]
        return [pb.InferenceResponse([pb.Tensor("Y", y)]) for y in doubled]
"""


def add_ours(model, repository, prefix):
    flags = ["--repository", repository, "--prefix", prefix, "--slots", 2]
    return tritone("build", model, *flags, text=True)


def add_doubler(repository, name):
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "1" / "model.py").write_text(DOUBLER_CODE)
    (repository / name / "config.pbtxt").write_text(DOUBLER_CONFIG)


def call_doubler(url, name, number):
    x = grpcclient.InferInput("X", [1], "FP32")
    x.set_data_from_numpy(np.array([number], np.float32))
    with grpcclient.InferenceServerClient(url) as client:
        return client.infer(name, [x]).as_numpy("Y").item()


def is_up(url):
    try:
        with grpcclient.InferenceServerClient(url) as client:
            return client.is_server_live()
    except InferenceServerException:
        return False


def test_two_models_speak_beside_an_unrelated_one_after_a_move_with_no_cache(
    bundle, tiny_large, tmp_path
):
    repository = tmp_path / "built"
    add_doubler(repository, "codec")  # We also have a model of this name.
    bundles = {"small": bundle, "kyutai": tiny_large.bundle}
    for prefix, built in bundles.items():
        assert add_ours(built.folder, repository, prefix).returncode == 0

    prefix_is_taken = add_ours("builtin", repository, "small")
    assert "small_" in prefix_is_taken.stderr

    moved = repository.rename(tmp_path / "moved")
    cache = str(bundle.folder.parent)
    for config in moved.glob("*/config.pbtxt"):
        assert cache not in config.read_text()

    no_cache = {"TRITONE_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    with stock_triton(tmp_path, moved, **no_cache) as (_, url):
        expected = {prefix: Rig(built).say(SENTENCE).speech for prefix, built in bundles.items()}
        wait_until(lambda: is_up(url), 180)
        for prefix in bundles:
            with Client(url, model=f"{prefix}_tts") as client:
                assert same_speech(client.speak(SENTENCE, seed=1), expected[prefix])
        assert call_doubler(url, "codec", 21) == 42


def test_settings_that_would_split_a_stages_state_are_refused_at_load(tmp_path):
    repository = tmp_path / "models"
    assert add_ours("builtin", repository, "a").returncode == 0

    two_instances = ("count: 1", "count: 2")
    two_groups = ("kind: KIND_CPU }", "kind: KIND_CPU }, { count: 1, kind: KIND_CPU }")
    edits = {"a_tts": two_instances, "a_temporal": two_instances, "a_codec": two_groups}
    for model, (old, new) in edits.items():
        config = repository / model / "config.pbtxt"
        config.write_text(config.read_text().replace(old, new))

    with stock_triton(tmp_path, repository, "--exit-on-error=false") as (_, url):
        wait_until(lambda: is_up(url), 120)
        with grpcclient.InferenceServerClient(url) as client:
            index = client.get_model_repository_index()
            assert client.is_model_ready("a_depth")

    reasons = {model.name: model.reason for model in index.models}
    for model in edits:
        refusal = f"{model} keeps its streams' state in one process, but instance_group asks for 2"
        assert refusal in reasons[model]
