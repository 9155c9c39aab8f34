"""A SIMULATION of a GPU server: the real engine, scheduler and families, with stages that only cost time.

The engine's two loops start their calls together. Here those calls then take turns, the codec's first, as its
stream has the higher priority. That is cautious, since a GPU runs small kernels side by side.
"""

import tempfile
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.profiles import gpu_policy
from tritone_backend.engine.stream import Output
from tritone_backend.runtimes.gpu.rows import Rows
from tritone_backend.settings import PROFILES, Settings
from tritone_backend.shapes import Shape
from tritone_backend.stages import Arrays, Stages
from tritone_loadtest.listener import Record
from tritone_loadtest.reports.summary import Figures
from tritone_loadtest.traffic import Plan

from . import costs as costs_of
from .costs import Costs
from .loads import TEXTS, Listener, Load, figures, loads
from .stand_ins import StandIn

# What the host adds. These are estimates even where the GPU's costs were measured.
HOST_MS = {
    "call": 0.1,  # the engine's own work for a call...
    "row": 0.03,  # ...and for each stream in it
    "request": 0.5,  # from a caller to the engine, one request at a time
    "chunk": 0.5,  # from the engine to a caller, one chunk at a time
    "stage_model": 0.5,  # to reach a stage that is a Triton model
}
_WORD_CHANCE = 0.45  # on a step that Kyutai's model decides. That makes about three words a second
_TONE = np.array([0.1, -0.1], np.float32)


def simulations(seconds: float, results: Path | None = None) -> dict[str, dict[str, Any]]:
    """For each model: where its costs are from, and the figures of each profile under each load."""
    given = costs_of.measured(results) if results else {}
    found = {}
    for model in given or costs_of.ESTIMATES:
        with skeleton(model) as bundle:
            costs = given.get(model) or costs_of.estimated(model, bundle)
            runs = {
                profile: {
                    load.name: simulate(bundle, costs, profile, load, seconds)
                    for load in loads(bundle.family)
                }
                for profile in PROFILES
            }
        found[model] = {"simulation": f"A SIMULATION of {model}, from {costs.source}", "runs": runs}
    return found


@contextmanager
def skeleton(model: str) -> Iterator[Bundle]:
    with tempfile.TemporaryDirectory(prefix="tritone-") as folder:
        yield StandIn.of(model).skeleton(Path(folder))


def simulate(
    bundle: Bundle, costs: Costs, profile: str, load: Load, seconds: float, **settings: Any
) -> Figures:
    with ThreadPoolExecutor(1) as codec_thread:
        machine = _Machine(
            bundle, costs, Settings(slots=costs.slots, profile=profile, **settings), codec_thread
        )
        machine.serve(
            [Plan(0, TEXTS[0], 0)], load.options
        )  # as `serve` speaks once before it takes callers
        return figures(machine.serve(load.plans(seconds), load.options))


class _Machine:
    def __init__(
        self, bundle: Bundle, costs: Costs, settings: Settings, codec_thread: Executor
    ) -> None:
        self._codec_thread = codec_thread
        self.now = 0.0
        self.sent_until = 0.0
        self._bundle = bundle
        self._costs = costs
        self._reach_ms = 0 if settings.inline else HOST_MS["stage_model"]
        self._rows = {"temporal": Rows(costs.slots), "codec": Rows(costs.slots)}
        self._random = np.random.default_rng(0)
        stages = Stages(self._temporal, self._frame, self._codec)
        self._engine = Engine(
            bundle, stages, settings, gpu_policy(settings.profile, costs.slots), lambda: self.now
        )

    def serve(self, plans: list[Plan], options: dict[str, Any]) -> list[Record]:
        start = self.now = max(self.now, self.sent_until)
        waiting: deque[tuple[float, _Listener]] = deque()
        reached = start
        for plan in plans:
            reached = max(reached, start + plan.due_s) + HOST_MS["request"] / 1000
            waiting.append((reached, _Listener(plan, self, start)))

        records: list[Record] = []
        speaking: list[_Listener] = []
        while waiting or speaking:
            while waiting and waiting[0][0] <= self.now:
                speaking.append(waiting.popleft()[1])
                speaking[-1].call(self._engine, options)
            worked = self._engine.step() or self._engine.decode()
            records += [
                listener.record(self._bundle.sample_rate)
                for listener in speaking
                if listener.outcome
            ]
            speaking = [listener for listener in speaking if not listener.outcome]
            if waiting and not (worked or speaking):
                self.now = max(self.now, waiting[0][0])
        return records

    def _temporal(self, operation: str, arrays: Arrays) -> Arrays:
        self._read(arrays)
        return self._words(arrays)

    def _frame(self, operation: str, arrays: Arrays) -> Arrays:
        shape = self._read(arrays)
        self._spend(self._reach_ms + self._costs.calls_ms["depth"][operation][Shape(shape.rows, 1)])
        return self._words(arrays) | {"codes": np.zeros(arrays["uniform"].shape, np.int64)}

    def _codec(self, operation: str, arrays: Arrays) -> Arrays:
        rows, frames, _ = arrays["codes"].shape
        self._call("codec", arrays, frames)
        return {"audio": np.tile(_TONE, (rows, frames * self._bundle.frame_samples // len(_TONE)))}

    def _read(self, arrays: Arrays) -> Shape:
        self._codec_thread.submit(self._engine.decode).result()
        return self._call("temporal", arrays, int(arrays["count"].max()))

    def _words(self, arrays: Arrays) -> Arrays:
        return {
            "word": (self._random.random((len(arrays["rows"]), 1)) < _WORD_CHANCE).astype(np.int64)
        }

    def _call(self, stage: str, arrays: Arrays, given_length: int) -> Shape:
        """Places the rows as a GPU stage does, and takes the time of its launch."""
        calls_ms, rows_ms = self._costs.calls_ms[stage]["step"], self._costs.rows_ms[stage]
        shape, moves = self._rows[stage].choose(arrays["rows"].tolist(), given_length, calls_ms)
        host_ms = self._reach_ms + HOST_MS["call"] + HOST_MS["row"] * len(arrays["rows"])
        state_ms = rows_ms["swap"] * len(moves) + rows_ms["reset"] * arrays["fresh"].sum()
        self._spend(host_ms + state_ms + calls_ms[shape])
        return shape

    def _spend(self, ms: float) -> None:
        self.now += float(ms) / 1000


class _Listener(Listener):
    def __init__(self, plan: Plan, machine: _Machine, start: float) -> None:
        super().__init__(plan, lambda: machine.now - start)
        self._machine = machine
        self._start = start

    def arrival_time(self, output: Output) -> float:
        machine = self._machine
        machine.sent_until = max(machine.sent_until, machine.now) + HOST_MS["chunk"] / 1000
        return machine.sent_until - self._start
