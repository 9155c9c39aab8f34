"""The CPU runtime's handling of rows, and a stage call's way through Triton."""

import threading

import numpy as np
import pytest

from tritone_backend.runtimes.onnx.session import Session
from tritone_backend.runtimes.onnx.stage import OnnxStage, spans
from tritone_backend.triton.packing import pack, unpack


def temporal_step(rows):
    """A call to the built-in voice's temporal stage."""
    count = len(rows)
    return {
        "rows": np.array(rows),
        "fresh": np.zeros(count, np.int64),
        "last_text": np.ones((count, 1), np.int64),
        "last_codes": np.ones((count, 7), np.int64),
        "text_choices": np.ones((count, 2), np.int64),
        "text_temperature": np.ones((count, 1), np.float32),
        "text_uniform": np.full((count, 1), 0.5, np.float32),
    }


def test_a_step_writes_one_entry_a_row_in_place_and_leaves_other_rows_alone(bundle):
    stage = OnnxStage(bundle, "temporal", 64)
    keys = stage.pool["key0"]
    stage.restore(0, None)  # the warm-up ran in this row

    stage("step", temporal_step([20, 21, 50]))

    assert stage.pool["key0"] is keys
    rows_and_positions_written = np.argwhere(keys.any(axis=(1, 3))).tolist()
    assert rows_and_positions_written == [[20, 0], [21, 0], [50, 0]]
    assert np.flatnonzero(stage.pool["position"]).tolist() == [20, 21, 50]


def test_the_rows_of_a_codec_call_run_at_once_and_equal_themselves_in_turn(bundle, monkeypatch):
    call = {
        "rows": np.array([1, 2]),
        "fresh": np.ones(2, np.int64),
        "codes": np.random.default_rng(0).integers(1024, size=(2, 5, 7)),
    }
    in_turn = OnnxStage(bundle, "codec", 4)("step", call)["audio"]
    stage = OnnxStage(bundle, "codec", 4, codec_cores=2)

    both_are_running = threading.Barrier(2, timeout=10)
    run = Session.run

    def run_once_both_have_begun(*arguments):
        both_are_running.wait()
        return run(*arguments)

    monkeypatch.setattr(Session, "run", run_once_both_have_begun)
    np.testing.assert_allclose(stage("step", call)["audio"], in_turn, atol=1e-4)


def test_far_rows_run_apart_and_near_ones_together():
    assert spans([0, 1, 4, 40, 41], max_gap=4) == [slice(0, 3), slice(3, 5)]
    assert spans([0, 1, 4], max_gap=0) == [slice(0, 2), slice(2, 3)]
    assert spans([0, 5, 11], max_gap=4) == [slice(0, 2), slice(2, 3)]


@pytest.mark.parametrize("rows", [[-1], [4], [1, 1], [2, 0]])
def test_rows_that_are_outside_the_pool_or_out_of_order_are_refused(bundle, rows):
    stage = OnnxStage(bundle, "temporal", 4)
    with pytest.raises(ValueError, match="rows must ascend within 0 to 3"):
        stage("step", temporal_step(rows))


def test_packing_keeps_names_shapes_and_values():
    arrays = temporal_step([0, 3])
    operation, unpacked = unpack(b"key", *pack(b"key", "prefill", arrays))

    assert operation == "prefill"
    assert list(unpacked) == list(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(unpacked[name], array, strict=True)
