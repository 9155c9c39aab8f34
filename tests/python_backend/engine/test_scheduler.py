"""The scheduler alone. It needs no model and no clock."""

import pytest

from tritone_backend.engine.costs import Costs
from tritone_backend.engine.policy import Policy
from tritone_backend.engine.profiles import gpu_policy
from tritone_backend.engine.scheduler import ChunkBatch, Priority, Scheduler, StepBatch, Work
from tritone_backend.stages import Call

TEXT_ONLY = Call("temporal", "step")
FRAME = Call("frame", "step")
PREFILL = Call("frame", "step", is_prompt=True)
NOW = 100.0
FRAME_S = 0.08


def scheduler_for(policy, costs=None):
    return Scheduler(FRAME_S, policy, costs or Costs())


@pytest.fixture
def scheduler():
    return scheduler_for(Policy())


def listener(slot, buffered_s, call=FRAME, ready_frames=8):
    return Work(slot, arrived_at=0, deadline=NOW + buffered_s, call=call, ready_frames=ready_frames)


def newcomer(slot, call=FRAME, waited_s=0, **fields):
    return Work(slot, arrived_at=NOW - waited_s, call=call, **fields)


def test_the_order_is_running_dry_then_newcomers_then_deadlines(scheduler):
    order = [
        listener(4, buffered_s=0.05),
        listener(3, buffered_s=0.1),
        newcomer(2, waited_s=2, ready_frames=2),
        newcomer(5, waited_s=1, ready_frames=2),
        listener(1, buffered_s=1),
        listener(0, buffered_s=2),
    ]
    for place, expected in enumerate(order):
        unserved = list(reversed(order[place:]))
        assert scheduler.pick_chunk(unserved, NOW).streams == [expected]

    assert [stream.priority for stream in order[::2]] == list(Priority)


def test_a_newcomers_delay_runs_first_unless_a_listener_is_running_dry(scheduler):
    new = newcomer(1, TEXT_ONLY)
    relaxed = listener(2, buffered_s=3, ready_frames=0)
    urgent = listener(0, buffered_s=0.1, ready_frames=0)

    assert scheduler.pick_step([relaxed, new], NOW) == StepBatch([new], TEXT_ONLY)
    assert scheduler.pick_step([relaxed, new, urgent], NOW) == StepBatch([urgent, relaxed], FRAME)


def test_a_stream_that_waits_for_text_is_frozen_and_holds_nobody_up(scheduler):
    waiting = listener(0, buffered_s=-5, call=None, ready_frames=0)
    relaxed = listener(1, buffered_s=3, ready_frames=8)

    assert scheduler.pick_chunk([waiting, relaxed], NOW) == ChunkBatch([relaxed], frames=8)
    assert scheduler.pick_step([waiting, relaxed], NOW) is None, "its next chunk is ready"

    relaxed.ready_frames = 7
    assert scheduler.pick_step([waiting, relaxed], NOW) == StepBatch([relaxed], FRAME)


def test_a_newcomer_whose_frame_waits_for_the_codec_does_not_sit_out_a_step(scheduler):
    streams = [listener(0, buffered_s=3, ready_frames=0), newcomer(1, ready_frames=1)]
    assert scheduler.pick_step(streams, NOW) == StepBatch(streams, FRAME)


def test_a_step_rides_in_a_call_that_does_more_unless_it_is_frozen(scheduler):
    urgent = listener(0, buffered_s=0.05, ready_frames=0)
    new = newcomer(1, TEXT_ONLY, joins=(FRAME,))
    frozen = listener(2, buffered_s=1, call=None, ready_frames=1)
    frozen.joins = (FRAME,)

    assert scheduler.pick_step([urgent, new, frozen], NOW) == StepBatch([urgent, new], FRAME)


@pytest.mark.parametrize("prompt_batch", [1, 3])
def test_the_oldest_newcomers_share_a_prefill(prompt_batch):
    scheduler = scheduler_for(Policy(prompt_batch=prompt_batch))
    newcomers = [newcomer(slot, PREFILL, waited_s=slot) for slot in range(5)]

    oldest = newcomers[-prompt_batch:]
    assert scheduler.pick_step(newcomers, NOW) == StepBatch(oldest, PREFILL)


@pytest.mark.parametrize(("ready", "streams", "frames"), [(3, 40, 2), (7, 32, 4), (9, 16, 8)])
def test_on_a_gpu_a_chunk_has_a_shape_that_is_one_launch(ready, streams, frames):
    scheduler = scheduler_for(gpu_policy("balanced", 64))
    listeners = [listener(slot, 3, call=None, ready_frames=ready) for slot in range(40)]

    batch = scheduler.pick_chunk(listeners, NOW)
    assert len(batch.streams) == streams
    assert batch.frames == frames


def test_a_newcomers_first_chunk_is_shared_only_with_those_who_cannot_wait():
    scheduler = scheduler_for(gpu_policy("latency", 8))
    newcomers = [newcomer(slot, ready_frames=2, silent_frames=1) for slot in (0, 1)]
    relaxed = listener(2, buffered_s=3, ready_frames=2)

    assert scheduler.pick_chunk([*newcomers, relaxed], NOW) == ChunkBatch(newcomers, frames=2)


def test_no_long_chunk_starts_just_before_an_urgent_stream_has_one(scheduler):
    urgent = listener(0, buffered_s=0.05, ready_frames=0)
    relaxed = listener(1, buffered_s=3)

    assert scheduler.pick_chunk([urgent, relaxed], NOW) is None


def test_only_the_last_free_codec_worker_waits_for_a_newcomer():
    scheduler = scheduler_for(Policy(codec_workers=2))
    streams = [newcomer(0), listener(1, buffered_s=3), listener(2, buffered_s=4)]

    assert scheduler.pick_chunk(streams, NOW).streams == [streams[1]]
    assert scheduler.pick_chunk(streams, NOW, decoding_slots={1}) is None


@pytest.mark.parametrize(
    ("buffered_s", "frames"), [(-1, 1), (0.06, 1), (0.1, 2), (0.2, 4), (0.4, 8), (60, 8)]
)
def test_chunks_follow_the_listeners_buffer(scheduler, buffered_s, frames):
    assert scheduler.pick_chunk([listener(0, buffered_s)], NOW).frames == frames


def test_a_newcomer_waits_while_a_queue_of_listeners_could_not_absorb_it():
    costs = Costs()
    costs.note_chunk(0.06, frames=8)
    scheduler = scheduler_for(Policy(), costs)
    new = newcomer(9, ready_frames=2)
    listeners = [listener(slot, buffered_s=0.3) for slot in range(3)]

    assert scheduler.pick_chunk([new, *listeners[:2]], NOW).streams == [new]
    assert scheduler.pick_chunk([new, *listeners], NOW).streams == [listeners[0]]


def test_many_listeners_that_ran_dry_get_large_chunks_to_catch_up(scheduler):
    listeners = [listener(slot, buffered_s=-0.01) for slot in range(6)]
    assert scheduler.pick_chunk(listeners, NOW).frames == 8


def test_a_short_chunk_goes_only_if_it_cannot_grow(scheduler):
    growing = listener(0, buffered_s=3, ready_frames=3)
    assert scheduler.pick_chunk([growing], NOW) is None

    waiting_for_text = listener(0, buffered_s=3, call=None, ready_frames=3)
    assert scheduler.pick_chunk([waiting_for_text], NOW).frames == 3


@pytest.mark.parametrize(("step_s", "waits"), [(0.004, True), (0.04, False)])
def test_only_a_quick_models_steps_wait_for_a_lone_first_chunk(step_s, waits):
    costs = Costs()
    costs.step_s = step_s
    costs.note_chunk(0.001, frames=1)
    scheduler = scheduler_for(Policy(first_chunk_runs_alone=True), costs)
    first_chunk = ChunkBatch([newcomer(0)], frames=1)
    later_chunk = ChunkBatch([listener(0, buffered_s=0.05)], frames=1)

    assert scheduler.runs_alone(first_chunk, speaking_streams=1) == waits
    assert not scheduler.runs_alone(first_chunk, speaking_streams=2)
    assert not scheduler.runs_alone(later_chunk, speaking_streams=1)


@pytest.mark.parametrize(("frame_cost_s", "frames", "streams"), [(0.0003, 32, 5), (0.01, 8, 2)])
def test_only_a_cheap_codec_gets_longer_and_fuller_calls(frame_cost_s, frames, streams):
    costs = Costs()
    costs.note_chunk(100 * frame_cost_s, frames=100)
    scheduler = scheduler_for(Policy(codec_batch=2, quick_call_s=0.05), costs)
    listeners = [listener(slot, buffered_s=5, ready_frames=40) for slot in range(6)]

    batch = scheduler.pick_chunk(listeners, NOW)

    assert (batch.frames, len(batch.streams)) == (frames, streams)


def test_a_cheap_codecs_long_chunk_does_not_overfill_a_readers_queue():
    costs = Costs()
    costs.note_chunk(0.03, frames=100)
    scheduler = scheduler_for(Policy(codec_batch=2, quick_call_s=0.05), costs)
    nearly_full = listener(0, buffered_s=5, ready_frames=40)
    nearly_full.queue_space_frames = 10
    other = listener(1, buffered_s=4, ready_frames=16, call=None)

    assert scheduler.pick_chunk([nearly_full], NOW).frames == 8
    assert scheduler.pick_chunk([nearly_full, other], NOW) == ChunkBatch([other], frames=16)


def test_a_call_is_not_filled_while_a_listener_is_short_of_audio():
    costs = Costs()
    costs.note_chunk(0.1, frames=100)
    scheduler = scheduler_for(Policy(codec_batch=2, quick_call_s=0.05), costs)
    listeners = [listener(slot, buffered_s=0.015, ready_frames=1, call=None) for slot in range(6)]

    assert len(scheduler.pick_chunk(listeners, NOW).streams) == 2


@pytest.mark.parametrize(("listener_count", "frames"), [(1, 1), (2, 2), (24, 4)])
def test_a_first_chunk_is_longer_in_a_crowd(scheduler, listener_count, frames):
    listeners = [listener(slot, buffered_s=60) for slot in range(listener_count)]

    assert scheduler.pick_chunk([newcomer(99, ready_frames=8), *listeners], NOW).frames == frames


def test_listeners_that_are_nearly_dry_do_not_wait_for_a_cheap_codecs_longest_chunk():
    costs = Costs()
    costs.note_chunk(0.1, frames=100)
    scheduler = scheduler_for(Policy(quick_call_s=0.05), costs)
    listeners = [listener(slot, buffered_s=0.01, ready_frames=40) for slot in range(24)]

    assert scheduler.pick_chunk(listeners, NOW).frames == 8
