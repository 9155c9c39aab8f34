"""The simulated server: the real engine, scheduler and families, on a clock of its own.

Its stages compute nothing, and only move that clock on.

On a real server, the engine's step loop and its codec loop start their calls together. Here those
calls then take turns. The codec's goes first, as its CUDA stream has the higher priority. That is
cautious, since a GPU runs small kernels side by side.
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
from tritone_backend.runtimes.gpu.rows import Rows
from tritone_backend.settings import Settings
from tritone_backend.shapes import Shape
from tritone_backend.stages import Arrays, Stages
from tritone_bench.loads import WARM_UP, Listener, Load, figures_of
from tritone_bench.random_models.stand_ins import StandIn
from tritone_loadtest.listener import Record
from tritone_loadtest.reports.summary import Figures
from tritone_loadtest.traffic import Plan

from .costs import HOST_MS, Costs

# The chance that Kyutai's model starts a word, on a step where the choice is its own. This makes
# about three words a second.
_WORD_CHANCE = 0.45
_TONE = np.array([0.1, -0.1], np.float32)


@contextmanager
def skeleton(model: str) -> Iterator[Bundle]:
    """A bundle of this model with no graphs and no weights, which is all that `simulate` needs."""
    with tempfile.TemporaryDirectory(prefix="tritone-") as folder:
        yield StandIn.of(model).skeleton(Path(folder))


def simulate(
    bundle: Bundle, costs: Costs, profile: str, load: Load, seconds: float, **more_settings: Any
) -> Figures:
    settings = Settings(slots=costs.slots, profile=profile, **more_settings)
    with ThreadPoolExecutor(1) as codec_thread:
        server = _Server(bundle, costs, settings, codec_thread)
        server.serve([WARM_UP], load.options)
        return figures_of(server.serve(load.plans(seconds), load.options))


class _Clock:
    """Simulated time, in seconds."""

    def __init__(self) -> None:
        self.now = 0.0
        self.last_chunk_arrives_at = 0.0

    def spend(self, ms: float) -> None:
        self.now += float(ms) / 1000

    def skip_to(self, moment: float) -> None:
        self.now = max(self.now, moment)

    def send_chunk(self) -> float:
        """Returns when the chunk reaches its caller. Chunks leave one at a time."""
        leaves_at = max(self.last_chunk_arrives_at, self.now)
        self.last_chunk_arrives_at = leaves_at + HOST_MS["chunk"] / 1000
        return self.last_chunk_arrives_at


class _RemoteListener(Listener):
    """A listener whose request and chunks take time on their way."""

    def __init__(self, plan: Plan, clock: _Clock, started: float, reaches_engine_at: float) -> None:
        super().__init__(plan, lambda: clock.now - started)
        self.reaches_engine_at = reaches_engine_at
        self._simulated_clock = clock
        self._started = started

    def arrival_time(self) -> float:
        return self._simulated_clock.send_chunk() - self._started


class _Server:
    """An engine, with three stages that take as long as a GPU's would."""

    def __init__(
        self, bundle: Bundle, costs: Costs, settings: Settings, codec_thread: Executor
    ) -> None:
        self._bundle = bundle
        self._costs = costs
        self._codec_thread = codec_thread
        self._clock = _Clock()
        self._reach_stage_ms = 0 if settings.inline else HOST_MS["stage_model"]
        self._rows = {"temporal": Rows(costs.slots), "codec": Rows(costs.slots)}
        self._random = np.random.default_rng(0)

        stages = Stages(self._temporal, self._frame, self._codec)
        policy = gpu_policy(settings.profile, costs.slots)
        self._engine = Engine(bundle, stages, settings, policy, lambda: self._clock.now)

    def serve(self, plans: list[Plan], options: dict[str, Any]) -> list[Record]:
        """Runs the engine until every one of these requests has ended."""
        self._clock.skip_to(self._clock.last_chunk_arrives_at)
        coming = self._listeners(plans)
        being_served: list[_RemoteListener] = []
        records = []

        while coming or being_served:
            while coming and coming[0].reaches_engine_at <= self._clock.now:
                listener = coming.popleft()
                listener.send(self._engine, options)
                being_served.append(listener)

            worked = self._engine.step() or self._engine.decode()

            for listener in being_served:
                if listener.outcome:
                    records.append(listener.record(self._bundle.sample_rate))
            being_served = [listener for listener in being_served if not listener.outcome]

            is_idle = not worked and not being_served
            if is_idle and coming:
                self._clock.skip_to(coming[0].reaches_engine_at)

        return records

    def _listeners(self, plans: list[Plan]) -> deque[_RemoteListener]:
        """Their requests reach the engine one at a time, in this order."""
        started = self._clock.now
        reaches_engine_at = started
        listeners: deque[_RemoteListener] = deque()
        for plan in plans:
            leaves_at = max(reaches_engine_at, started + plan.due_s)
            reaches_engine_at = leaves_at + HOST_MS["request"] / 1000
            listeners.append(_RemoteListener(plan, self._clock, started, reaches_engine_at))
        return listeners

    def _temporal(self, operation: str, arrays: Arrays) -> Arrays:
        self._launch_temporal(arrays)
        return {"word": self._draw_word_starts(arrays)}

    def _frame(self, operation: str, arrays: Arrays) -> Arrays:
        shape = self._launch_temporal(arrays)
        depth_ms = self._costs.calls_ms["depth"][operation][Shape(shape.rows, 1)]
        self._clock.spend(self._reach_stage_ms + depth_ms)
        return {
            "word": self._draw_word_starts(arrays),
            "codes": np.zeros(arrays["uniform"].shape, np.int64),
        }

    def _codec(self, operation: str, arrays: Arrays) -> Arrays:
        rows, frames, _ = arrays["codes"].shape
        self._launch("codec", arrays, frames)
        periods = frames * self._bundle.frame_samples // len(_TONE)
        return {"audio": np.tile(_TONE, (rows, periods))}

    def _launch_temporal(self, arrays: Arrays) -> Shape:
        """The codec's loop has its turn first, on its own thread, while this call is under way."""
        self._codec_thread.submit(self._engine.decode).result()
        return self._launch("temporal", arrays, int(arrays["count"].max()))

    def _launch(self, stage: str, arrays: Arrays, length: int) -> Shape:
        """Places the rows as a GPU stage does, and spends the time of the launch that it picks."""
        slots = arrays["rows"].tolist()
        launches_ms = self._costs.calls_ms[stage]["step"]
        shape, swaps = self._rows[stage].choose(slots, length, launches_ms)

        row_costs = self._costs.rows[stage]
        host_ms = self._reach_stage_ms + HOST_MS["call"] + HOST_MS["row"] * len(slots)
        state_ms = row_costs.swap_ms * len(swaps) + row_costs.reset_ms * arrays["fresh"].sum()
        self._clock.spend(host_ms + state_ms + launches_ms[shape])
        return shape

    def _draw_word_starts(self, arrays: Arrays) -> np.ndarray:
        draws = self._random.random((len(arrays["rows"]), 1))
        return (draws < _WORD_CHANCE).astype(np.int64)
