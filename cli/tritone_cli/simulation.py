"""`tritone bench --simulate`: a SIMULATION of the real scheduler serving Kyutai's 1.6B on an H100.

No cost was measured. Each is an estimate: the bytes that a call reads at 2.5 TB/s, and about 3 µs for each kernel.
Calls take turns on the GPU.
"""

import random
from dataclasses import dataclass, field
from typing import Any

from tritone_backend.profiles import gpu_policy
from tritone_backend.runtimes.rows import batches
from tritone_backend.scheduler import Call, Policy, Scheduler, Work
from tritone_backend.settings import PROFILES
from tritone_loadtest.listener import COMPLETE, REFUSED, Record
from tritone_loadtest.playback import start_times
from tritone_loadtest.summary import summarise

COSTS_MS = {"temporal": (1.5, 0.06), "depth": (5.0, 0.02), "codec": (0.8, 0.04)}  # for a call or frame, and for a row
_CALL_S, _SEND_S = 0.0005, 0.0005  # to reach a stage through Triton, and to send a chunk
_SLOTS, _FRAME_S, _TEXT_STEPS, _ACOUSTIC_DELAY, _FRAMES = 64, 0.08, 16, 2, (38, 75)
_WARM_UP_S = 10
_TEXT, _FRAME = Call("temporal", "step"), Call("frame", "step")


@dataclass(eq=False)
class _Stream(Work):
    frames: int = 0  # still to be made
    steps: int = 0
    chunks: list[tuple[float, float]] = field(default_factory=list)

    def step(self) -> None:
        self.steps += 1
        made = self.steps > _TEXT_STEPS + _ACOUSTIC_DELAY
        self.ready, self.frames = self.ready + made, self.frames - made
        self.call = _TEXT if self.steps < _TEXT_STEPS else _FRAME if self.frames else None

    def record(self) -> Record:
        late = sum(start == at for start, (at, _) in zip(start_times(self.chunks), self.chunks, strict=True)) - 1
        return Record(self.arrived, "text", COMPLETE, self.chunks[-1][0], 0, self.chunks[0][0], late, self.chunks)


def simulations(seconds: float) -> dict[str, Any]:
    policies = {name: gpu_policy(name, _SLOTS) for name in PROFILES}
    return {f"{name} {rate}/s": simulate(policies[name], rate, seconds) for name in policies for rate in (1, 10, 20)}


def simulate(policy: Policy, rate: float, seconds: float) -> dict[str, Any]:
    scheduler, chance = Scheduler(_FRAME_S, policy), random.Random(0)
    streams: list[_Stream] = []
    records, now, sent, due, end = [], 0.0, 0.0, chance.expovariate(rate), _WARM_UP_S + seconds
    while streams or due < end:
        now = now if streams else max(now, due)
        while due <= min(now, end):
            if len(streams) < _SLOTS and scheduler.has_room(len(streams)):
                streams.append(_Stream(0, due, call=_TEXT, frames=chance.randint(*_FRAMES)))
            else:
                records.append(Record(due, "text", REFUSED, now - due))
            due += chance.expovariate(rate)
        if batch := scheduler.pick_step(streams, now):
            stages = ["temporal", "depth"] if batch[0].call == _FRAME else ["temporal"]
            now += (cost_s := sum(_cost_s(stage, len(batch)) for stage in stages))
            scheduler.note_step(cost_s)
            for stream in batch:
                stream.step()
        batch, frames = scheduler.pick_chunk(streams, now)
        if batch:
            now += (cost_s := _cost_s("codec", len(batch), frames))
            scheduler.note_chunk(cost_s, frames * len(batch))
        for stream in batch:
            sent = max(sent, now) + _SEND_S
            stream.chunks.append((sent - stream.arrived, frames * _FRAME_S))
            stream.ready, stream.deadline = stream.ready - frames, max(stream.deadline or 0, now) + frames * _FRAME_S
            if not (stream.ready or stream.call):
                streams.remove(stream)
                records.append(stream.record())
    return summarise(records, _WARM_UP_S, seconds)


def _cost_s(stage: str, rows: int, frames: int = 1) -> float:
    fixed_ms, row_ms = COSTS_MS[stage]
    return _CALL_S + frames * (fixed_ms + row_ms * min(n for n in batches("step", _SLOTS) if n >= rows)) / 1000
