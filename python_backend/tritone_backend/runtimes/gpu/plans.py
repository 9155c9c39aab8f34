"""Compiles ONNX graphs to plans, which are TensorRT's serialised engines.

It works with TensorRT and with TensorRT-RTX, which can compile with no GPU. A change to what is
compiled takes a new `tensorrt_cache.ENGINE_VERSION`.
"""

import importlib
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tritone_backend.bundles.cache import read_checked, store_checked
from tritone_backend.bundles.manifest import UNREAD, Bundle, BundleError
from tritone_backend.runtimes import graph
from tritone_backend.runtimes.hardware import usable_gpus
from tritone_backend.shapes import Shape, shapes

from .lowering import lowered
from .precision import FIRST_WITH_BFLOAT16, stage_precision
from .requirements import installed_tensorrt

_MAX_ERRORS = 10
_MAX_LINES = 10_000


class Plan(NamedTuple):
    """A compiled graph."""

    data: Any  # a buffer
    activation_bytes: int  # the scratch memory of the largest batch; 0 if the builder did not say


@cache
def bindings() -> Any:
    """TensorRT's Python module. With no usable GPU, only TensorRT-RTX's will do."""
    if usable_gpus("tensorrt"):
        return importlib.import_module(installed_tensorrt() or "tensorrt")
    return importlib.import_module("tensorrt_rtx")


def is_rtx() -> bool:
    return hasattr(bindings(), "ComputeCapability")


@cache
def logger() -> Any:
    """The process's one logger. TensorRT keeps the first that it is given, and ignores others."""
    trt = bindings()

    class Logger(trt.ILogger):  # type: ignore[name-defined]
        """A store of TensorRT's messages: its errors, and apart from them its other lines."""

        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.lines: list[str] = []
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            # The graver a message is, the lower is its severity's number.
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors = [*self.errors[: _MAX_ERRORS - 1], message]
            elif int(severity) <= int(trt.ILogger.Severity.INFO) and len(self.lines) < _MAX_LINES:
                self.lines.append(message)

    return Logger()


def require(result: Any, what: str) -> Any:
    """Returns the result of a call to TensorRT, or raises BundleError if the call failed.

    TensorRT reports a failure as None or False, and tells its logger why. The first message is the
    cause, and the later ones follow from it.
    """
    log = logger()
    errors = log.errors
    log.errors = []
    if result is None or result is False:
        cause = errors[0] if errors else "it gave no reason"
        raise BundleError(f"TensorRT could not {what}: {cause}")
    return result


def profiles(bundle: Bundle, stage: str, operation: str, slots: int) -> list[Shape]:
    """The shapes that an operation's engine is compiled for, in the order of its profiles."""
    open_ended = graph.is_open_ended(bundle.graph(stage, operation))
    return shapes(bundle, stage, operation, slots, open_ended)


def compile_stage(bundle: Bundle, stage: str, slots: int) -> Iterator[tuple[str, Plan]]:
    """Yields each operation with its plan, as for a GPU that has bfloat16."""
    precision = stage_precision(bundle, stage, FIRST_WITH_BFLOAT16)
    for operation in bundle.stages[stage]:
        call_shapes = profiles(bundle, stage, operation, slots)
        yield operation, compile_graph(bundle.graph(stage, operation), call_shapes, precision)


def compile_graph(
    path: Path, call_shapes: Sequence[Shape], precision: str, timings: Path | None = None
) -> Plan:
    """Compiles one engine, with a profile for each shape, as fused attention needs a fixed batch.

    The file `timings` keeps what the builder has measured of its kernels, so that a later compile
    is quicker.
    """
    trt = bindings()
    log = logger()
    log.lines = []

    builder = require(trt.Builder(log), "start")
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, log)  # it owns the weights, so it must outlive the build
    _parse(parser, path, precision)
    _allow_unfused_attention(network)

    config = builder.create_builder_config()
    for shape in call_shapes:
        config.add_optimization_profile(_fixed_profile(builder, path, shape))
    if is_rtx():
        _configure_rtx(config)
        timings = None  # TensorRT-RTX measures no kernels

    if timings:
        timing_cache = _use_timing_cache(config, timings)
    data = require(builder.build_serialized_network(network, config), f"compile {path}")
    if timings:
        store_checked(timings, bytes(timing_cache.serialize()))

    for line in log.lines:
        if "not self-consistent" in line:  # TensorRT takes this for a mere warning
            raise BundleError(f"TensorRT could not compile {path}: {line}")
    return Plan(data, _activation_bytes(log.lines))


def _parse(parser: Any, path: Path, precision: str) -> None:
    model = lowered(path, precision)
    for output in list(model.graph.output):
        if output.name == UNREAD:
            model.graph.output.remove(output)

    if not parser.parse(model.SerializeToString(), str(path)):
        raise BundleError(f"TensorRT could not read {path}: {parser.get_error(0)}")


def _allow_unfused_attention(network: Any) -> None:
    """Where no fused kernel fits, the builder may then use plain ones."""
    trt = bindings()
    for index in range(network.num_layers):
        layer = network.get_layer(index)
        if layer.type == trt.LayerType.ATTENTION_INPUT:
            layer.__class__ = trt.IAttentionInputLayer  # this is how its bindings cast a layer
            layer.attention.decomposable = True


def _fixed_profile(builder: Any, path: Path, shape: Shape) -> Any:
    profile = builder.create_optimization_profile()
    for name, spec in graph.inputs(path, shape.length).items():
        size = (shape.rows, *spec.shape)
        profile.set_shape(name, size, size, size)  # the least, the usual and the largest
    return profile


def _configure_rtx(config: Any) -> None:
    trt = bindings()
    config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or its launches cannot be captured
    if not usable_gpus("tensorrt"):
        config.num_compute_capabilities = 1
        accepted = config.set_compute_capability(trt.ComputeCapability.SM89, 0)
        require(accepted, "choose a GPU to compile for")


def _use_timing_cache(config: Any, timings: Path) -> Any:
    """Gives the builder what was measured before. It adds to the cache that this returns."""
    stored = read_checked(timings) or b""
    timing_cache = require(config.create_timing_cache(stored), "read its timing cache")
    # If the builder refuses this cache, it measures all of its kernels again.
    config.set_timing_cache(timing_cache, ignore_mismatch=False)
    return timing_cache


def _activation_bytes(log_lines: list[str]) -> int:
    sizes = re.findall(r"Total Activation Memory: (\d+)", "\n".join(log_lines))
    return max((int(size) for size in sizes), default=0)
