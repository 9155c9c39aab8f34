"""Executors of a bundle's graphs. Only `device`, `tensorrt` and `torch` need torch."""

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
    return Stages.chain(*load_side_by_side(bundle, settings).values())


def load_side_by_side(bundle: Bundle, settings: Settings) -> dict[str, PooledStage]:
    return {name: load_stage(bundle, name, settings) for name in STAGES}
