import pytest

from tritone_backend.engine.profiles import gpu_policy
from tritone_backend.engine.scheduler import Policy, Scheduler, Work
from tritone_backend.stages import Call

TEXT, FRAME = Call("temporal", "step"), Call("frame", "step")
NOW = 100.0


@pytest.fixture
def scheduler():
    return Scheduler(0.08, Policy())


def listener(slot, in_hand_s, call=FRAME, ready=8):
    return Work(slot, 0, NOW + in_hand_s, call, ready)


def test_the_order_is_running_dry_then_newcomers_then_deadlines(scheduler):
    order = [
        listener(4, 0.05),
        listener(3, 0.1),
        Work(2, 98, None, FRAME, 1),
        Work(5, 99, None, FRAME, 1),
    ]
    order += [listener(1, 1), listener(0, 2)]
    for i, expected in enumerate(order):
        assert scheduler.pick_chunk(order[i:][::-1], NOW)[0] == [expected]


def test_a_newcomers_delay_runs_first_unless_a_listener_is_running_dry(scheduler):
    newcomer, rich, poor = (
        Work(1, NOW, call=TEXT),
        listener(2, 3, ready=0),
        listener(0, 0.1, ready=0),
    )
    assert scheduler.pick_step([rich, newcomer], NOW) == ([newcomer], TEXT)
    assert scheduler.pick_step([rich, newcomer, poor], NOW) == ([poor, rich], FRAME)


def test_a_stream_that_waits_for_text_is_frozen_and_holds_nobody_up(scheduler):
    waiting, rich = listener(0, -5, call=None, ready=0), listener(1, 3)
    assert scheduler.pick_chunk([waiting, rich], NOW) == ([rich], 8)
    assert scheduler.pick_step([waiting, rich], NOW) == ([], None)  # its chunk is ready
    rich.ready = 7
    assert scheduler.pick_step([waiting, rich], NOW) == ([rich], FRAME)


def test_a_newcomer_whose_frame_waits_for_the_codec_does_not_sit_out_a_step(scheduler):
    rich, newcomer = listener(0, 3, ready=0), Work(1, NOW, None, FRAME, ready=1)
    assert scheduler.pick_step([rich, newcomer], NOW) == ([rich, newcomer], FRAME)


def test_a_step_rides_in_a_call_that_does_more_unless_it_is_frozen(scheduler):
    poor, newcomer = listener(0, 0.05, ready=0), Work(1, NOW, call=TEXT, joins=(FRAME,))
    frozen = Work(2, NOW, 101, call=None, ready=1, joins=(FRAME,))
    assert scheduler.pick_step([poor, newcomer, frozen], NOW) == ([poor, newcomer], FRAME)


@pytest.mark.parametrize("most", [1, 3])
def test_the_oldest_newcomers_share_a_prompts_call(most):
    prompt = Call("frame", "step", is_prompt=True)
    newcomers = [Work(slot, NOW - slot, call=prompt) for slot in range(5)]
    assert Scheduler(0.08, Policy(prompt_batch=most)).pick_step(newcomers, NOW) == (
        newcomers[-most:],
        prompt,
    )


def test_on_a_gpu_a_chunk_has_a_shape_that_is_one_launch():
    scheduler = Scheduler(0.08, gpu_policy("balanced", 64))
    for ready, expected in ((3, (40, 2)), (7, (32, 4)), (9, (16, 8))):
        batch, frames = scheduler.pick_chunk(
            [listener(slot, 3, None, ready) for slot in range(40)], NOW
        )
        assert (len(batch), frames) == expected


def test_a_newcomers_first_chunk_is_shared_only_with_those_who_cannot_wait():
    scheduler = Scheduler(0.08, gpu_policy("latency", 8))
    newcomers = [Work(slot, NOW, None, FRAME, ready=2, silent=1) for slot in (0, 1)]
    assert scheduler.pick_chunk([*newcomers, listener(2, 3, ready=2)], NOW) == (newcomers, 2)


def test_no_long_chunk_starts_just_before_a_pressed_stream_has_one(scheduler):
    assert scheduler.pick_chunk([listener(0, 0.05, ready=0), listener(1, 3)], NOW) == ([], 0)


@pytest.mark.parametrize(
    ("in_hand_s", "frames"), [(-1, 1), (0.06, 1), (0.1, 2), (0.2, 4), (0.4, 8), (60, 8)]
)
def test_chunks_follow_the_listeners_buffer(scheduler, in_hand_s, frames):
    assert scheduler.pick_chunk([listener(0, in_hand_s)], NOW)[1] == frames


def test_a_newcomer_waits_while_a_queue_of_listeners_could_not_absorb_it(scheduler):
    scheduler.note_chunk(0.06, 8)
    newcomer, listeners = Work(9, NOW, None, FRAME, 1), [listener(slot, 0.3) for slot in range(3)]
    assert scheduler.pick_chunk([newcomer, *listeners[:2]], NOW)[0] == [newcomer]
    assert scheduler.pick_chunk([newcomer, *listeners], NOW)[0] == listeners[:1]


def test_many_listeners_that_ran_dry_get_large_chunks_to_catch_up(scheduler):
    assert scheduler.pick_chunk([listener(slot, -0.01) for slot in range(6)], NOW)[1] == 8


def test_a_short_chunk_goes_only_if_it_cannot_grow(scheduler):
    assert scheduler.pick_chunk([listener(0, 3, ready=3)], NOW)[1] == 0
    assert scheduler.pick_chunk([listener(0, 3, call=None, ready=3)], NOW)[1] == 3


def test_admission_follows_measured_costs_and_recovers(scheduler):
    scheduler.note_chunk(0.16, 8)  # a quarter of real time
    assert [scheduler.has_room(n) for n in range(5)] == [True, True, False, False, False]
    for _ in range(100):
        scheduler.note_chunk(0.04, 8)
    assert scheduler.has_room(9)
    for _ in range(200):
        scheduler.note_step(0.09)
    assert scheduler.has_room(0) and not scheduler.has_room(1)


def test_a_slow_spell_is_forgotten_at_rest_but_not_the_machines_own_speed(scheduler):
    for seconds in [0.08] * 10 + [0.8] * 10:
        scheduler.note_chunk(seconds, 8)
    assert not scheduler.has_room(1)
    scheduler.note_rest(60)
    assert scheduler.has_room(4) and not scheduler.has_room(5)
