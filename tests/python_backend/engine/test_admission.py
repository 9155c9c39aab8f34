"""Who is let in, at given costs. It needs no model and no clock."""

import pytest

from tritone_backend.engine.admission import Admission, Refusal, RefusedError
from tritone_backend.engine.costs import Costs
from tritone_backend.engine.policy import Policy

FRAME_S = 0.08


@pytest.fixture
def costs():
    return Costs()


@pytest.fixture
def admission(costs):
    return Admission(FRAME_S, Policy(), costs)


def test_admission_follows_measured_costs_and_recovers(admission, costs):
    costs.note_chunk(0.16, frames=8)  # a quarter of real time
    has_room = [admission.has_room(open_streams) for open_streams in range(5)]
    assert has_room == [True, True, False, False, False]

    for _ in range(100):
        costs.note_chunk(0.04, frames=8)
    assert admission.has_room(9)

    for _ in range(200):
        costs.note_step(0.09)
    assert admission.has_room(0)
    assert not admission.has_room(1)


def test_a_slow_spell_is_forgotten_while_idle_but_not_the_machines_own_speed(admission, costs):
    for _ in range(10):
        costs.note_chunk(0.08, frames=8)
    for _ in range(10):
        costs.note_chunk(0.8, frames=8)
    assert not admission.has_room(1)

    costs.note_idle(60)
    assert admission.has_room(4)
    assert not admission.has_room(5)


def test_capacity_is_what_fits_but_at_least_what_is_open_and_at_most_the_slots(admission, costs):
    costs.note_chunk(0.08, frames=8)  # five streams fit

    assert admission.capacity(open_streams=0, slots=32) == 5
    assert admission.capacity(open_streams=7, slots=32) == 7
    assert admission.capacity(open_streams=0, slots=3) == 3


def test_each_refusal_gives_its_reason(admission, costs):
    def reason(speed=1, slots=4, slow_stage=None):
        try:
            admission.check_running(slow_stage)
            admission.check_slots(2, slots)
            admission.check_load(speed, [1, 1])
        except RefusedError as refusal:
            return refusal.reason
        return None

    costs.note_chunk(0.08, frames=8)  # five streams fit
    assert reason(speed=3) is None
    assert reason(speed=4) is Refusal.LOAD
    assert reason(slots=2) is Refusal.SLOTS
    assert reason(slow_stage="the codec is slow") is Refusal.LOAD

    admission.draining = True
    assert reason() is Refusal.DRAINING


def test_a_fast_stream_needs_its_steps_more_often(admission, costs):
    for _ in range(500):
        costs.note_step(0.02)  # a quarter of real time, however many share it

    admission.check_load(2, [1] * 10)
    for speed, others in [(4, [1]), (1, [4])]:
        with pytest.raises(RefusedError, match="real-time"):
            admission.check_load(speed, others)


def test_prompts_count_for_the_frames_that_they_lead_to(admission, costs):
    for _ in range(50):
        costs.note_prompt(0.1)
        costs.note_chunk(0.001, frames=10)  # so a prompt costs each frame an eighth of real time

    assert admission.capacity(open_streams=0, slots=32) == 5


def test_a_voices_slow_first_use_shuts_nobody_out(admission, costs):
    costs.note_chunk(0.01, frames=200)
    costs.note_prompt(15)

    assert admission.capacity(open_streams=0, slots=32) == 32
