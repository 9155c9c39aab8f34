"""Runtimes, which execute a bundle's graphs. Only those in `gpu` need torch.

A runtime knows no family by name. It asks the registry for what a stage needs of one.
Each runtime is imported only when it is chosen, because a machine has the packages of just some.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.families.registry import family_of, int8_plan
from tritone_backend.settings import Settings
from tritone_backend.stages import Stage, Stages

from .pooled import PooledStage

Watch = Callable[[str, Any], Stage]
"""A function that is given a stage's name and the stage, and returns what to call in its place."""


def _unwatched(name: str, stage: Stage) -> Stage:
    return stage


def load_stage(bundle: Bundle, name: str, settings: Settings) -> PooledStage:
    """Loads one stage. `settings` names its runtime and device, as `hardware.choose` leaves it."""
    family_of(bundle).require_stages([name])

    if _uses_onnx_runtime(settings):
        from .onnx.stage import OnnxStage

        int8 = int8_plan(settings, bundle, name)
        return OnnxStage(bundle, name, settings.slots, settings.codec_cores, int8)

    if settings.runtime == "tensorrt":
        from .gpu.tensorrt import TensorRtStage

        return TensorRtStage(bundle, name, settings.slots, settings.device)

    from .gpu.torch import TorchStage

    return TorchStage(bundle, name, settings.slots, settings.device, fused=settings.on_gpu)


def load_stages(
    bundle: Bundle,
    settings: Settings,
    watch: Watch = _unwatched,
    *,
    side_by_side: bool = False,
) -> Stages:
    """Loads all the stages that the model speaks with, in this process.

    Loading them one at a time takes the least memory, and side by side the least time.
    """
    family = family_of(bundle)
    family.require_stages(family.stages)
    if not _uses_onnx_runtime(settings):
        return _load_device_stages(bundle, settings, watch)

    names = bundle.speaking_stages
    load = partial(load_stage, bundle, settings=settings)
    if side_by_side:
        with ThreadPoolExecutor(len(names)) as loaders:
            loaded = list(loaders.map(load, names))
    else:
        loaded = [load(name) for name in names]

    stages = {name: watch(name, stage) for name, stage in zip(names, loaded, strict=True)}
    return Stages.chain(stages["temporal"], stages.get("depth"), stages["codec"])


def _load_device_stages(bundle: Bundle, settings: Settings, watch: Watch) -> Stages:
    """They never load side by side: a CUDA graph's capture must have its process to itself."""
    from .gpu.frame import Frame

    stages: dict[str, Any] = {}
    for name in bundle.speaking_stages:
        stages[name] = load_stage(bundle, name, settings)
    frame = Frame(stages["temporal"], stages.get("depth"))

    return Stages(
        temporal=watch("temporal", stages["temporal"]),
        frame=watch("frame", frame),
        codec=watch("codec", stages["codec"]),
    )


def _uses_onnx_runtime(settings: Settings) -> bool:
    return settings.runtime in ("onnx", "")
