"""Executors of a bundle's graphs. Only `device`, `tensorrt` and `torch` need torch."""

from concurrent.futures import ThreadPoolExecutor

from ..bundle import STAGES, Bundle
from ..profiles import codec_lanes, int8_kind
from ..settings import Settings
from ..stages import Stages
from .pooled import PooledStage


def load_stage(bundle: Bundle, name: str, settings: Settings) -> PooledStage:
    """`settings` names its runtime and device, as `hardware.choose` leaves it."""
    if settings.runtime in ("onnx", ""):
        from .onnx import OnnxStage

        return OnnxStage(bundle, name, settings.slots, codec_lanes(settings), int8_kind(settings, bundle, name))
    if settings.runtime == "tensorrt":
        from .tensorrt import TensorRtStage

        return TensorRtStage(bundle, name, settings.slots, settings.device)
    from .torch import TorchStage

    return TorchStage(bundle, name, settings.slots, settings.device, fused=settings.on_gpu)


def load_stages(bundle: Bundle, settings: Settings) -> Stages:
    """One at a time, which takes the least memory."""
    return Stages.chain(*(load_stage(bundle, name, settings) for name in STAGES))


def load_side_by_side(bundle: Bundle, settings: Settings) -> dict[str, PooledStage]:
    """Except with torch or TensorRT: a CUDA graph's capture must have its process to itself."""
    with ThreadPoolExecutor(len(STAGES) if settings.runtime == "onnx" else 1) as loaders:
        return dict(zip(STAGES, loaders.map(lambda name: load_stage(bundle, name, settings), STAGES), strict=True))
