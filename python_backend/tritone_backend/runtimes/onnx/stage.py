"""A stage on the CPU, with an ONNX Runtime session for each of its operations."""

import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from numpy.typing import NDArray

from tritone_backend.bundles.manifest import STAGES, UNREAD, Bundle, is_kv_cache
from tritone_backend.cores import cores
from tritone_backend.runtimes import graph
from tritone_backend.runtimes.pooled import PooledStage, Slots, join_rows
from tritone_backend.stages import Arrays, Int8Plan, passage_lengths

from .session import Session

_MAX_THREADS = 4  # for temporal and depth, and again for all of the codec's streams together
_MAX_PASSAGE_THREADS = 8  # A model that reads whole passages needs them all for one stream.
_MAX_IDLE_GAP = 4  # running through this many idle rows costs less than starting another run

# Few servers decode a passage whole, and that takes far longer than loading its graph does.
_LOADED_WHEN_USED = "whole"


class OnnxStage(PooledStage):
    """A stage that ONNX Runtime runs on the CPU, updating its pool of state in place.

    Several threads may call it at once, each for one row. A codec's call for several rows is
    spread over `codec_cores`.
    """

    def __init__(
        self,
        bundle: Bundle,
        name: str,
        slots: int,
        codec_cores: int = 1,
        int8: Int8Plan | None = None,
    ) -> None:
        super().__init__(bundle, name, slots)
        self.pool = {}
        self.inputs = {}
        self._sessions: dict[str, Session] = {}

        self._row_threads = None
        if name == "codec" and codec_cores > 1:
            self._row_threads = ThreadPoolExecutor(codec_cores, "codec")

        self._int8 = int8
        self._threads = thread_count(name, codec_cores)
        if passage_lengths(bundle):
            self._threads = min(cores(), _MAX_PASSAGE_THREADS)

        for operation in bundle.stages[name]:
            self.inputs[operation] = list(graph.call_inputs(bundle.graph(name, operation), 1))
            if operation != _LOADED_WHEN_USED:
                self._load(operation)

        if name in STAGES:  # an encoder has no listener waiting for its first call
            self._sessions["step"].warm_up(bundle.frames_a_call)
        self.ready_voices()
        _return_freed_memory()

    def _load(self, operation: str) -> Session:
        int8 = self._int8
        if int8 and int8.operations and operation not in int8.operations:
            int8 = None

        path = self.bundle.graph(self.name, operation)
        is_heavy = bool(passage_lengths(self.bundle))
        session = Session(path, self._threads, self.pool, self.slots, int8, UNREAD, is_heavy)
        self._sessions[operation] = session
        _return_freed_memory()
        return session

    def run(self, operation: str, inputs: Arrays, slots: Slots) -> Arrays:
        session = self._sessions.get(operation) or self._load(operation)
        has_prompt = "count" in inputs and inputs["count"].max() > 1
        if has_prompt:
            parts = _run_each_row(session, inputs, slots)
        elif self._row_threads and len(slots) > 1:
            parts = _run_side_by_side(session, inputs, slots, self._row_threads)
        else:
            parts = _run_neighbours_together(session, inputs, slots)
        return join_rows(parts)

    def frames_at_once(self, rows: int, frames: int) -> int:
        if self._sessions["step"].open_ended_inputs:
            return frames
        return 1  # as Mimi's graph takes, in a bundle of format 1

    def save(self, slot: int) -> Arrays:
        filled = int(self.pool["position"][slot, 0])
        saved = {}
        for name, state in self.pool.items():
            row = state[slot]
            if is_kv_cache(name):
                row = row[:, :filled]
            saved[name] = row.copy()
        return saved

    def restore(self, slot: int, saved: Arrays | None) -> None:
        reads_whole_caches = self._sessions["step"].reads_whole_caches
        for name, state in self.pool.items():
            if is_kv_cache(name):
                needs_zeros = reads_whole_caches  # what was saved fills only the cache's start
            else:
                needs_zeros = saved is None

            if needs_zeros:
                state[slot] = 0
            if saved is not None:
                self.write(slot, name, saved[name])

    def write(self, slot: int, name: str, values: NDArray[Any]) -> None:
        low_corner = [slice(size) for size in values.shape]
        self.pool[name][slot, *low_corner] = values


def thread_count(stage: str, codec_cores: int) -> int:
    """How many threads one call to this stage may use.

    Temporal and depth take turns, so they share their cores. The codec runs beside them, and its
    streams divide the other cores.
    """
    step_threads = max(1, min(cores() // 4, _MAX_THREADS))
    if stage != "codec":
        return step_threads
    codec_threads = min(cores() - step_threads, _MAX_THREADS)
    return max(1, codec_threads // codec_cores)


def spans(rows: list[int], max_gap: int) -> list[slice]:
    """Cuts ascending rows wherever more than `max_gap` are missing. The slices index `rows`."""
    found = []
    start = 0
    for index in range(1, len(rows)):
        gap = rows[index] - rows[index - 1] - 1
        if gap > max_gap:
            found.append(slice(start, index))
            start = index
    found.append(slice(start, len(rows)))
    return found


def _run_each_row(session: Session, inputs: Arrays, slots: Slots) -> list[Arrays]:
    """For prompts. A CPU gains nothing by batching them, and would compute their padding."""
    parts = []
    for row in range(len(slots)):
        own_inputs = {name: array[row, None] for name, array in inputs.items()}
        count = inputs["count"][row, 0]
        for name in session.open_ended_inputs:
            own_inputs[name] = own_inputs[name][:, :count]
        parts.append(session.run(own_inputs, slots[row, None]))
    return parts


def _run_neighbours_together(session: Session, inputs: Arrays, slots: Slots) -> list[Arrays]:
    """One run for each span of slots. Only a graph with KV caches runs through idle rows."""
    max_gap = _MAX_IDLE_GAP if session.cache_names else 0
    return [_run_span(session, inputs, slots, span) for span in spans(slots.tolist(), max_gap)]


def _run_side_by_side(
    session: Session, inputs: Arrays, slots: Slots, threads: ThreadPoolExecutor
) -> list[Arrays]:
    """One run for each row. A failure is raised only once all of them have ended."""
    rows = [slice(row, row + 1) for row in range(len(slots))]
    runs = [threads.submit(_run_span, session, inputs, slots, row) for row in rows]
    wait(runs)
    return [run.result() for run in runs]


def _run_span(session: Session, inputs: Arrays, slots: Slots, span: slice) -> Arrays:
    span_inputs = {name: array[span] for name, array in inputs.items()}
    return session.run(span_inputs, slots[span])


def _return_freed_memory() -> None:
    """glibc would otherwise keep the memory of the copies of the weights that loading made."""
    library, _version = platform.libc_ver()
    if library == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
