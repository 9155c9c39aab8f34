"""Compiles ONNX graphs with TensorRT or TensorRT-RTX. The second can do so with no GPU."""

import importlib
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from tritone_backend.bundles.cache import read_checked, store_checked
from tritone_backend.bundles.manifest import UNREAD, Bundle, BundleError
from tritone_backend.runtimes import graph
from tritone_backend.runtimes.hardware import precision, usable_gpus
from tritone_backend.shapes import Shape, shapes


class Plan(NamedTuple):
    data: Any  # a buffer
    activation_bytes: int  # the scratch memory of the largest batch; 0 if the builder did not say


@cache
def bindings() -> Any:
    names = ["tensorrt", "tensorrt_rtx"] if usable_gpus("tensorrt") else ["tensorrt_rtx"]
    return importlib.import_module(next(filter(find_spec, names), names[0]))


def is_rtx() -> bool:
    return hasattr(bindings(), "ComputeCapability")


@cache
def logger() -> Any:
    """TensorRT keeps the first logger that it is given for the whole process."""
    trt = bindings()

    class Logger(trt.ILogger):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.lines: list[str] = []
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors = [*self.errors[:9], message]
            elif int(severity) <= int(trt.ILogger.Severity.INFO) and len(self.lines) < 10_000:
                self.lines.append(message)

    return Logger()


def require(result: Any, what: str) -> Any:
    """TensorRT reports a failure as None or False, and tells its logger why. The first message is the cause."""
    log = logger()
    errors, log.errors = log.errors, []
    if result is None or result is False:
        raise BundleError(
            f"TensorRT could not {what}: {errors[0] if errors else 'it gave no reason'}"
        )
    return result


def profiles(bundle: Bundle, stage: str, operation: str, slots: int) -> list[Shape]:
    return shapes(
        bundle, stage, operation, slots, graph.is_open_ended(bundle.graph(stage, operation))
    )


def compile_stage(bundle: Bundle, stage: str, slots: int) -> Iterator[tuple[str, Plan]]:
    """Each operation's plan, as for a GPU that has bfloat16."""
    for operation in bundle.stages[stage]:
        calls = profiles(bundle, stage, operation, slots)
        yield (
            operation,
            compile_graph(bundle.graph(stage, operation), calls, precision(stage, (8, 0))),
        )


def compile_graph(
    path: Path, calls: Sequence[tuple[int, int]], dtype: str, timings: Path | None = None
) -> Plan:
    """One engine with a profile for each batch size and length: the fused attention kernels need a fixed batch.

    The file `timings` keeps what the builder has measured of its kernels, so that another compile is quicker.
    """
    trt, log = bindings(), logger()
    log.lines = []
    builder = require(trt.Builder(log), "start")
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser, model = trt.OnnxParser(network, log), graph.lowered(path, dtype)
    for output in [output for output in model.graph.output if output.name == UNREAD]:
        model.graph.output.remove(output)
    if not parser.parse(model.SerializeToString(), str(path)):
        raise BundleError(f"TensorRT could not read {path}: {parser.get_error(0)}")
    for layer in map(network.get_layer, range(network.num_layers)):
        if (
            layer.type == trt.LayerType.ATTENTION_INPUT
        ):  # where no fused kernel fits, plain ones will do
            layer.__class__ = trt.IAttentionInputLayer
            layer.attention.decomposable = True

    config = builder.create_builder_config()
    for size, length in calls:
        profile = builder.create_optimization_profile()
        for name, spec in graph.inputs(path, length).items():
            profile.set_shape(name, *[(size, *spec.shape)] * 3)
        config.add_optimization_profile(profile)
    if is_rtx():
        config.set_flag(
            trt.BuilderFlag.REQUIRE_USER_ALLOCATION
        )  # or its launches cannot be captured
        if not usable_gpus("tensorrt"):
            config.num_compute_capabilities = 1
            require(
                config.set_compute_capability(trt.ComputeCapability.SM89, 0),
                "choose a GPU to compile for",
            )
        timings = None  # it measures no kernels
    if timings:
        measured = require(
            config.create_timing_cache(read_checked(timings) or b""), "read its timing cache"
        )
        config.set_timing_cache(
            measured, ignore_mismatch=False
        )  # if it refuses that, it measures them all again
    data = require(builder.build_serialized_network(network, config), f"compile {path}")
    if timings:
        store_checked(timings, bytes(measured.serialize()))
    if doubts := [
        line for line in log.lines if "not self-consistent" in line
    ]:  # only a warning to TensorRT
        raise BundleError(f"TensorRT could not compile {path}: {doubts[0]}")
    sizes = [
        int(found[1])
        for line in log.lines
        if (found := re.search(r"Total Activation Memory: (\d+)", line))
    ]
    return Plan(data, max(sizes, default=0))
