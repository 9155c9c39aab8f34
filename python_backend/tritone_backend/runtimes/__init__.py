"""Executors of a bundle's graphs. Only those in `gpu` need torch."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tritone_backend.bundles.manifest import STAGES, Bundle
from tritone_backend.families.registry import int8_plan
from tritone_backend.settings import Settings
from tritone_backend.stages import Stage, Stages

from .pooled import PooledStage

Watch = Callable[[str, Any], Stage]
"""Is given a stage's name and the stage, and returns what to call in its place."""


def load_stage(bundle: Bundle, name: str, settings: Settings) -> PooledStage:
    """`settings` names its runtime and device, as `hardware.choose` leaves it."""
    if settings.runtime in ("onnx", ""):
        from .onnx.stage import OnnxStage

        return OnnxStage(
            bundle, name, settings.slots, settings.codec_workers, int8_plan(settings, bundle, name)
        )
    if settings.runtime == "tensorrt":
        from .gpu.tensorrt import TensorRtStage

        return TensorRtStage(bundle, name, settings.slots, settings.device)
    from .gpu.torch import TorchStage

    return TorchStage(bundle, name, settings.slots, settings.device, fused=settings.on_gpu)


def load_stages(
    bundle: Bundle,
    settings: Settings,
    watch: Watch = lambda name, stage: stage,
    *,
    side_by_side: bool = False,
) -> Stages:
    """All three in this process. Loading them one at a time takes the least memory, and side by side the least time."""
    if settings.runtime not in ("onnx", ""):
        from .gpu.device import Frame

        # Never side by side: a CUDA graph's capture must have its process to itself.
        loaded: dict[str, Any] = {name: load_stage(bundle, name, settings) for name in STAGES}
        loaded["frame"] = Frame(loaded["temporal"], loaded["depth"])
        return Stages(*(watch(name, loaded[name]) for name in ("temporal", "frame", "codec")))
    if side_by_side:
        with ThreadPoolExecutor(len(STAGES)) as loaders:
            stages = list(loaders.map(lambda name: load_stage(bundle, name, settings), STAGES))
    else:
        stages = [load_stage(bundle, name, settings) for name in STAGES]
    return Stages.chain(*map(watch, STAGES, stages))
