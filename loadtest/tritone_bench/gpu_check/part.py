"""One part of the check, in a process of its own. It prints what it finds as lines of JSON."""

import gc
import json
import queue
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from tritone_backend.bundles.manifest import STAGES, Bundle
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.profiles import policy
from tritone_backend.engine.stream import Output
from tritone_backend.options import Options
from tritone_backend.runtimes import hardware
from tritone_backend.runtimes.gpu.agreement import compare
from tritone_backend.runtimes.gpu.device import DeviceStage, Frame
from tritone_backend.runtimes.gpu.torch import TorchStage, load_network
from tritone_backend.settings import MAX_LOAD, Settings
from tritone_backend.shapes import batches
from tritone_backend.stages import Stages
from tritone_bench.loads import TEXTS, figures, loads
from tritone_bench.stand_ins import StandIn
from tritone_build.networks.catalog import empty_state, network
from tritone_loadtest.listener import STALLED, Record
from tritone_loadtest.traffic import Plan

from . import stage_checks, traffic
from .plan import scale
from .report import NEWS

_AS_AN_A100 = (
    8,
    0,
)  # a tiny rehearsal on a CPU takes the precisions of this GPU, so that its checks can fail
_SPARE_BYTES = 6e9  # of a GPU, for the kept voices, the scratch memory and the CUDA graphs
_FIRST_AUDIO_S = 300

Offer = Callable[[list[Plan], dict[str, Any]], list[Record]]


class Check:
    def __init__(self, model: str, device: str, tiny: bool, folder: Path) -> None:
        self.status = "passed"
        self._began = time.monotonic()
        self._model = StandIn.of(model, tiny)
        self._device = device
        self._tiny = tiny
        self._folder = folder
        self._scale = scale(device, tiny)
        self._slots = self._scale.slots if device == "cpu" else self._slots_that_fit()

    def run(self, way: str) -> None:
        kind, _, detail = way.partition("-")
        with self._trying("the part"):
            if kind == "triton":
                self._through_triton(profile=detail)
            elif kind == "tensorrt":
                self._in_tensorrt([detail] if detail else list(STAGES))
            else:
                self._in_torch(fused=kind == "fused")

    def _in_torch(self, fused: bool) -> None:
        """It needs no export, so its first frame comes within seconds."""
        bundle = self._model.skeleton(self._folder)

        @cache
        def tensors(is_codec: bool, precision: str) -> Any:
            return self._model.tensors(
                "codec" if is_codec else "temporal", self._device, getattr(torch, precision)
            )

        def load(name: str) -> DeviceStage:
            precision = hardware.precision(name, self._capability())
            weights = tensors(name == "codec", precision)
            return TorchStage(
                bundle,
                name,
                self._slots,
                self._device,
                fused=fused,
                precision=precision,
                weights=weights,
            )

        def reference(name: str) -> Any:
            weights = tensors(name == "codec", "float32")
            return load_network(bundle, name, torch.device(self._device), torch.float32, weights)

        self._examine(
            bundle, {name: load(name) for name in STAGES}, reference, time_plain_launches=not fused
        )

    def _in_tensorrt(self, names: list[str]) -> None:
        from tritone_backend.runtimes.gpu.tensorrt import TensorRtStage

        bundle = self._model.bundle()
        stages = {name: TensorRtStage(bundle, name, self._slots, self._device) for name in names}
        reference = partial(
            load_network, bundle, device=torch.device(self._device), dtype=torch.float32
        )
        self._examine(bundle, stages, reference)

    def _through_triton(self, profile: str) -> None:
        from tritone import Client
        from tritone_backend.launcher.server import launch

        runtime = "torch" if self._device != "cpu" and not hardware.has_tensorrt() else ""
        settings = replace(
            self._settings(profile), bundle=str(self._model.bundle().folder), runtime=runtime
        )
        with (
            launch(settings, voices=False) as server,
            Client(server.address(), retries=0) as client,
        ):
            tell(first_audio_s=time.monotonic() - self._began, slots=self._slots)
            self._offer_loads(partial(traffic.through_triton, client))

    def _examine(
        self,
        bundle: Bundle,
        stages: Mapping[str, DeviceStage],
        reference: Callable[[str], Any],
        time_plain_launches: bool = False,
    ) -> None:
        """Speaks once, checks each stage, times it, and then offers the loads. One stage alone cannot speak."""
        frame = Frame(stages["temporal"], stages["depth"]) if len(stages) == len(STAGES) else None
        if frame:
            with self._trying("the first audio"), self._engine(bundle, stages, frame) as engine:
                self._await_first_audio(engine)
        for name, stage in stages.items():
            with self._trying(f"capturing {name}"):
                self._require_graphs(name, stage)
            with self._trying(f"{name} against float32"):
                self._require_agreement(stage, reference(name))
            with self._trying(f"{name}'s graphs against plain launches"):
                if stage.graph_counts():
                    stage_checks.require_graphs_equal_plain_launches(stage)
                    tell(equal={name: "graphs equal plain launches"})
            with self._trying(f"timing {name}"):
                self._time(
                    name, stage, partial(stage_checks.stage_times, stage), time_plain_launches
                )
                if stage.pool:
                    tell(rows_ms={name: stage_checks.row_times(stage, self._scale.timed_calls)})
        if frame:
            pair = stages["temporal"], stages["depth"]
            with self._trying("capturing the frame"):
                self._require_graphs("frame", frame)
            with self._trying("the frame's one launch"):
                stage_checks.require_frame_equals_its_stages(frame, *pair)
                tell(equal={"frame": "one launch equals temporal and then depth"})
            with self._trying("timing the frame"):
                self._time(
                    "frame",
                    frame,
                    partial(stage_checks.frame_times, frame, *pair),
                    time_plain_launches,
                )
            with self._engine(bundle, stages, frame) as engine:
                self._offer_loads(partial(traffic.in_process, engine))

    @contextmanager
    def _engine(
        self, bundle: Bundle, stages: Mapping[str, DeviceStage], frame: Frame
    ) -> Iterator[Engine]:
        settings = self._settings("latency")
        as_on_a_gpu = policy(replace(settings, device="cuda"))
        engine = Engine(
            bundle, Stages(stages["temporal"], frame, stages["codec"]), settings, as_on_a_gpu
        )
        gc.collect()
        gc.freeze()  # as the server does
        engine.start()
        try:
            yield engine
        finally:
            engine.close()

    def _settings(self, profile: str) -> Settings:
        """A rehearsal on a CPU admits every caller, as its speed means nothing."""
        max_load = MAX_LOAD if self._device == "cpu" else 0
        return Settings(slots=self._slots, device=self._device, profile=profile, max_load=max_load)

    def _await_first_audio(self, engine: Engine) -> None:
        outputs: queue.SimpleQueue[Output] = queue.SimpleQueue()
        engine.write(engine.open(Options(seed=0), outputs.put), TEXTS[0], end=True)
        first = outputs.get(timeout=_FIRST_AUDIO_S)
        if not len(first.audio):
            raise AssertionError(f"the stream ended with no audio: {first.error or first.events}")
        tell(first_audio_s=time.monotonic() - self._began, slots=self._slots)

    def _require_graphs(self, name: str, runner: DeviceStage | Frame) -> None:
        counts = runner.graph_counts()
        if counts:
            tell(graphs={name: counts})
            if counts[0] < counts[1]:
                raise AssertionError(f"only {counts[0]} of {counts[1]} CUDA graphs were captured")

    def _require_agreement(self, stage: DeviceStage, reference: Any) -> None:
        agreements = compare(stage, reference)
        rows = [agreement._asdict() | {"shape": str(agreement.shape)} for agreement in agreements]
        tell(against_float32={stage.name: rows})
        wrong = [f"{row['operation']} at {row['shape']}" for row in rows if not row["holds"]]
        if wrong:
            raise AssertionError(f"it is too far off in {', '.join(wrong)}")

    def _time(
        self, name: str, runner: DeviceStage | Frame, measure: Callable[[int], Any], plain_too: bool
    ) -> None:
        tell(times_ms={name: measure(self._scale.timed_calls)})
        if plain_too and runner.graph_counts():
            with stage_checks.plain_launches(runner):
                tell(plain_times_ms={name: measure(self._scale.timed_calls // 4)})

    def _offer_loads(self, offer: Offer) -> None:
        """Speed is reported and not judged. A request that fails, fails the part."""
        if not self._scale.load_s:
            return
        for load in loads(self._model.family):
            with self._trying(f"the load {load.name}"):
                offer(
                    [Plan(0, TEXTS[0], 0)], load.options
                )  # as `serve` speaks once before it takes callers
                found = figures(
                    offer(load.plans(self._scale.load_s, self._scale.burst), load.options)
                )
                tell(loads={load.name: found})
                failures = found["failures"].keys() - {STALLED}
                if failures:
                    raise AssertionError(f"requests failed: {'; '.join(failures)}")

    def _capability(self) -> tuple[int, int] | None:
        if self._device != "cpu":
            return torch.cuda.get_device_capability(self._device)
        return _AS_AN_A100 if self._tiny else None

    def _slots_that_fit(self) -> int:
        """Beside the weights, and their float32 copy. It counts all of the GPU, so that every part takes the same."""
        weights_bytes = row_bytes = 0
        for stage, width in (("temporal", 2), ("codec", 4)):
            module = network(stage, self._model.config, {})
            weights_bytes += (width + 4) * sum(weight.numel() for weight in module.parameters())
            row_bytes += width * sum(
                state.shape[1:].numel() for state in empty_state(module, stage, 0).values()
            )
        room = (
            torch.cuda.get_device_properties(self._device).total_memory
            - weights_bytes
            - _SPARE_BYTES
        )
        return max(
            [1, *(slots for slots in batches(self._scale.slots) if slots * row_bytes <= room)]
        )

    @contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.status = "failed"
            is_verdict = isinstance(error, AssertionError) and str(error)
            tell(errors={what: str(error) if is_verdict else traceback.format_exc()[-4000:]})


def tell(**news: Any) -> None:
    print(NEWS + json.dumps(news), flush=True)


def main(model: str, way: str, device: str, tiny: str) -> None:
    with tempfile.TemporaryDirectory(prefix="tritone-") as folder:
        check = Check(model, device, bool(int(tiny)), Path(folder))
        check.run(way)
    tell(status=check.status)


if __name__ == "__main__":
    main(*sys.argv[1:])
