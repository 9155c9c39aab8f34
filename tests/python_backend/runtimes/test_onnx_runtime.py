import numpy as np
import pytest

from tritone_backend.runtimes.onnx.stage import OnnxStage, spans
from tritone_backend.triton.packing import pack, unpack


def step(rows):
    ints, floats = np.ones((len(rows), 9), np.int64), np.ones((len(rows), 1), np.float32)
    arrays = {
        "rows": np.array(rows),
        "fresh": ints[:, 0] * 0,
        "last_text": ints[:, :1],
        "last_codes": ints,
    }
    return arrays | {
        "text_choices": ints[:, :2],
        "text_temperature": floats,
        "text_uniform": floats / 2,
    }


def test_a_step_writes_one_entry_a_row_in_place_and_leaves_other_rows_alone(bundle):
    stage = OnnxStage(bundle, "temporal", 64)
    keys = stage.pool["key0"]
    stage("step", step([20, 21, 50]))
    assert stage.pool["key0"] is keys
    assert np.argwhere(keys[1:].any(axis=(1, 3))).tolist() == [[19, 0], [20, 0], [49, 0]]
    assert np.flatnonzero(stage.pool["position"][1:]).tolist() == [19, 20, 49]


def test_far_rows_run_apart_and_near_ones_together():
    assert spans([0, 1, 4, 40, 41], 4) == [slice(0, 3), slice(3, 5)]
    assert spans([0, 1, 4], 0) == [slice(0, 2), slice(2, 3)]


@pytest.mark.parametrize("rows", [[-1], [4], [1, 1], [2, 0]])
def test_rows_outside_the_pool_are_refused(bundle, rows):
    with pytest.raises(ValueError, match="rows must ascend within 0 to 3"):
        OnnxStage(bundle, "temporal", 4)("step", step(rows))


def test_packing_keeps_names_shapes_and_values():
    arrays = step([0, 3])
    operation, back = unpack(*pack("prefill", arrays))
    assert operation == "prefill" and list(back) == list(arrays)
    assert all(
        np.array_equal(back[name], array) and back[name].dtype == array.dtype
        for name, array in arrays.items()
    )
