"""The work of one part of the check. This module is the program of the part's process."""

import gc
import queue
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.profiles import policy
from tritone_backend.engine.stream import Output
from tritone_backend.options import Options
from tritone_backend.runtimes.gpu.device import DeviceStage
from tritone_backend.runtimes.gpu.frame import Frame
from tritone_backend.runtimes.gpu.precision import stage_precision
from tritone_backend.runtimes.gpu.torch import TorchStage, load_network
from tritone_backend.runtimes.hardware import has_tensorrt
from tritone_backend.settings import MAX_LOAD, Settings
from tritone_backend.stages import Stages
from tritone_bench.loads import WARM_UP, Load, figures_of, usual_loads
from tritone_bench.random_models.stand_ins import StandIn
from tritone_loadtest.listener import STALLED, Record
from tritone_loadtest.traffic import Plan

from . import stage_checks, stage_times, traffic
from .news import Status, tell
from .plan import Part, workload
from .slots import slots_that_fit
from .stage_checks import CheckFailedError

# A tiny rehearsal on a CPU takes the precisions of this GPU, so that its checks can fail.
_A100_CAPABILITY = (8, 0)
_FIRST_AUDIO_TIMEOUT_S = 300
_KEPT_TRACEBACK_CHARS = 4000

LoadFloat32 = Callable[[str], Any]
"""From a stage's name to its network in float32, which the stage is compared with."""

Offer = Callable[[list[Plan], dict[str, Any]], list[Record]]
"""Sends these requests with these options, and returns what their listeners heard."""


class Check:
    """One run of a part. A step that fails is told as news, and the other steps still run."""

    def __init__(self, part: Part, device: str, tiny: bool, scratch: Path) -> None:
        self._started = time.monotonic()
        self._status = Status.PASSED
        self._part = part
        self._device = device
        self._on_gpu = device != "cpu"
        self._tiny = tiny
        self._scratch = scratch
        self._model = StandIn.of(part.model, tiny)

        self._workload = workload(device, tiny)
        self._slots = self._workload.slots
        if self._on_gpu:
            self._slots = slots_that_fit(self._model.config, device, most=self._slots)

    def run(self) -> Status:
        with self._step("the part"):
            if self._part.kind == "triton":
                self._check_through_triton(profile=self._part.variant)
            elif self._part.kind == "tensorrt":
                self._check_in_tensorrt(only_stage=self._part.variant)
            else:
                self._check_in_torch(fused=self._part.kind == "fused")
        return self._status

    @contextmanager
    def _step(self, what: str) -> Iterator[None]:
        try:
            yield
        except CheckFailedError as error:
            self._fail(what, str(error))
        except Exception:
            self._fail(what, traceback.format_exc()[-_KEPT_TRACEBACK_CHARS:])

    def _fail(self, what: str, why: str) -> None:
        self._status = Status.FAILED
        tell(errors={what: why})

    # The ways of running a model.

    def _check_in_torch(self, fused: bool) -> None:
        """This way needs no export, so its first frame comes within seconds."""
        bundle = self._model.skeleton(self._scratch)
        make_tensors = cache(self._model.tensors)

        def weights(name: str, precision: str) -> Any:
            owner = "temporal" if name == "depth" else name  # The two have one network.
            return make_tensors(owner, self._device, getattr(torch, precision))

        def load_float32(name: str) -> Any:
            device = torch.device(self._device)
            return load_network(bundle, name, device, torch.float32, weights(name, "float32"))

        stages = {}
        for name in bundle.speaking_stages:
            precision = stage_precision(bundle, name, self._capability())
            stages[name] = TorchStage(
                bundle,
                name,
                self._slots,
                self._device,
                fused=fused,
                precision=precision,
                weights=weights(name, precision),
            )
        self._check_model(bundle, stages, load_float32)

    def _check_in_tensorrt(self, only_stage: str) -> None:
        from tritone_backend.runtimes.gpu.tensorrt import TensorRtStage

        bundle = self._model.bundle()

        def load(name: str) -> DeviceStage:
            return TensorRtStage(bundle, name, self._slots, self._device)

        def load_float32(name: str) -> Any:
            return load_network(bundle, name, torch.device(self._device), torch.float32)

        if only_stage:
            self._check_stage(load(only_stage), load_float32)
        else:
            stages = {name: load(name) for name in bundle.speaking_stages}
            self._check_model(bundle, stages, load_float32)

    def _check_through_triton(self, profile: str) -> None:
        from tritone import Client
        from tritone_backend.launcher.server import launch

        settings = replace(self._settings(profile), bundle=str(self._model.bundle().folder))
        if self._on_gpu and not has_tensorrt():
            settings = replace(settings, runtime="torch")

        with (
            launch(settings, voices=False) as server,
            Client(server.address(), retries=0) as client,
        ):
            self._tell_first_audio()  # The server has spoken once, to warm up.
            self._offer_loads(partial(traffic.through_triton, client))

    def _capability(self) -> tuple[int, int] | None:
        if self._on_gpu:
            return torch.cuda.get_device_capability(self._device)
        return _A100_CAPABILITY if self._tiny else None

    def _settings(self, profile: str) -> Settings:
        settings = Settings(slots=self._slots, device=self._device, profile=profile)
        if self._on_gpu:
            return settings

        # A rehearsal on a CPU admits every caller, as its speed means nothing.
        return replace(settings, max_load=MAX_LOAD)

    # The checks of stages that run in this process.

    def _check_model(
        self, bundle: Bundle, stages: Mapping[str, DeviceStage], load_float32: LoadFloat32
    ) -> None:
        """Speaks once, checks and times each stage and the whole frame, and then offers loads."""
        frame = Frame(stages["temporal"], stages.get("depth"))
        for_engine = Stages(stages["temporal"], frame, stages["codec"])

        with self._step("the first audio"), self._engine(bundle, for_engine) as engine:
            _wait_for_first_audio(engine)
            self._tell_first_audio()

        for stage in stages.values():
            self._check_stage(stage, load_float32)
        if "depth" in stages:  # Otherwise a frame is temporal's own step.
            self._check_frame(frame, stages["temporal"], stages["depth"])

        with self._engine(bundle, for_engine) as engine:
            self._offer_loads(partial(traffic.in_process, engine, bundle.sample_rate))

    def _check_stage(self, stage: DeviceStage, load_float32: LoadFloat32) -> None:
        name = stage.name
        with self._step(f"capturing {name}"):
            stage_checks.check_graphs_were_captured(name, stage)

        with self._step(f"{name} against float32"):
            stage_checks.check_against_float32(stage, load_float32(name))

        with self._step(f"{name}'s graphs against plain launches"):
            if stage.graph_counts():
                stage_checks.check_graphs_equal_plain_launches(stage)

        with self._step(f"timing {name}"):
            self._time(name, stage, partial(stage_times.of_stage, stage))
            if stage.pool:
                tell(rows_ms={name: stage_times.of_row_changes(stage, self._workload.timed_calls)})

    def _check_frame(self, frame: Frame, temporal: DeviceStage, depth: DeviceStage) -> None:
        with self._step("capturing the frame"):
            stage_checks.check_graphs_were_captured("frame", frame)

        with self._step("the frame's one launch"):
            stage_checks.check_frame_equals_its_stages(frame, temporal, depth)

        with self._step("timing the frame"):
            self._time("frame", frame, partial(stage_times.of_frame, frame, temporal, depth))

    def _time(
        self, name: str, runner: DeviceStage | Frame, measure: Callable[[int], stage_times.Times]
    ) -> None:
        calls = self._workload.timed_calls
        tell(times_ms={name: measure(calls)})

        # Without its graphs, this way is eager torch, which the report measures the others by.
        if self._part.kind == "graphs" and runner.graph_counts():
            with stage_checks.plain_launches(runner):
                tell(plain_times_ms={name: measure(calls // 4)})

    # The checks of a running engine.

    @contextmanager
    def _engine(self, bundle: Bundle, stages: Stages) -> Iterator[Engine]:
        settings = self._settings("latency")
        policy_of_a_gpu = policy(replace(settings, device="cuda"), bundle)
        engine = Engine(bundle, stages, settings, policy_of_a_gpu)

        # The server also freezes what it has loaded.
        gc.collect()
        gc.freeze()

        engine.start()
        try:
            yield engine
        finally:
            engine.close()

    def _tell_first_audio(self) -> None:
        tell(first_audio_s=time.monotonic() - self._started, slots=self._slots)

    def _offer_loads(self, offer: Offer) -> None:
        if not self._workload.load_s:
            return
        for load in usual_loads(self._model.family):
            with self._step(f"the load {load.name}"):
                self._offer_load(offer, load)

    def _offer_load(self, offer: Offer, load: Load) -> None:
        """A request that fails, fails the part. Speed is only reported, so a stall does not."""
        offer([WARM_UP], load.options)
        plans = load.plans(self._workload.load_s, self._workload.burst_requests)
        figures = figures_of(offer(plans, load.options))
        tell(loads={load.name: figures})

        failures = [failure for failure in figures["failures"] if failure != STALLED]
        if failures:
            raise CheckFailedError(f"requests failed: {'; '.join(failures)}")


def _wait_for_first_audio(engine: Engine) -> None:
    outputs: queue.SimpleQueue[Output] = queue.SimpleQueue()
    stream = engine.open(Options(seed=WARM_UP.seed), outputs.put)
    engine.write(stream, WARM_UP.text, end=True)

    first = outputs.get(timeout=_FIRST_AUDIO_TIMEOUT_S)
    if not len(first.audio):
        raise CheckFailedError(f"the stream ended with no audio: {first.error or first.events}")


def main(arguments: Sequence[str]) -> None:
    model, way, device, size = arguments
    with tempfile.TemporaryDirectory(prefix="tritone-") as scratch:
        check = Check(Part(model, way), device, tiny=size == "tiny", scratch=Path(scratch))
        status = check.run()
    tell(status=status)


if __name__ == "__main__":
    main(sys.argv[1:])
