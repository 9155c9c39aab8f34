"""Who waits for room, for how long, and in what order. The clock is a fake one."""

import pytest

from helpers.support import SENTENCE
from tritone import BusyError, StreamTimeoutError
from tritone._context import StreamContext
from tritone_loadtest.playback import play

WAIT_S = 0.5


@pytest.fixture
def one_slot(make_rig):
    return make_rig(slots=1, admission_wait_s=WAIT_S)


@pytest.fixture
def room_for_two(make_rig, bundle):
    """It has four slots, and its codec is slow enough that only two streams can speak at once."""

    def take_three_tenths_of_real_time(arrays, outputs):
        rig.now += 0.3 * outputs["audio"].size / bundle.sample_rate
        return outputs

    rig = make_rig(faults={"codec": take_three_tenths_of_real_time}, admission_wait_s=WAIT_S)
    rig.say(SENTENCE)
    return rig


def let_time_pass(rig, seconds):
    rig.now += seconds
    rig.engine.watch()


def test_a_newcomer_takes_the_slot_that_frees_while_it_waits(one_slot):
    holder = one_slot.open()
    newcomer = one_slot.open().write(SENTENCE, end=True)
    let_time_pass(one_slot, WAIT_S - 0.01)
    one_slot.run()
    assert not newcomer.outputs
    assert one_slot.engine.load().waiting == 1

    holder.cancel()
    one_slot.run()
    assert newcomer.ending == "complete"
    assert [word.text for word in newcomer.speech.words] == SENTENCE.split()


def test_a_newcomer_is_refused_once_it_has_waited(one_slot):
    holder = one_slot.open()
    newcomer = one_slot.open().write(SENTENCE, end=True)

    let_time_pass(one_slot, WAIT_S)

    assert isinstance(newcomer.ending, BusyError)
    assert holder.ending is None


def test_a_newcomer_that_leaves_the_line_takes_no_slot(one_slot):
    holder = one_slot.open()
    one_slot.open().cancel()
    holder.cancel()

    assert one_slot.engine.free_slots == 1


def test_behind_a_balancer_only_a_caller_that_can_go_elsewhere_is_refused_at_once(make_rig):
    rig = make_rig(slots=1, admission_wait_s=WAIT_S, behind_balancer=True)
    rig.open()

    with pytest.raises(BusyError):
        rig.open(context=StreamContext(can_retry=True))
    assert rig.open().ending is None


@pytest.mark.parametrize(
    ("greedy", "other"),
    [
        ({"key_label": "a"}, {"key_label": "b"}),
        ({"key_label": "a", "connection": "1"}, {"key_label": "a", "connection": "2"}),
    ],
    ids=["key", "connection"],
)
def test_room_goes_to_whoever_holds_least(make_rig, greedy, other):
    rig = make_rig(slots=2, admission_wait_s=WAIT_S)
    greedy_callers = [rig.open(context=StreamContext(**greedy)) for _ in range(5)]
    latecomer = rig.open(context=StreamContext(**other))

    greedy_callers[0].cancel()

    assert latecomer.stream.has_slot


def test_silent_streams_take_no_room_and_wake_in_turn_with_no_underrun(room_for_two):
    rig = room_for_two
    silent = [rig.open().write("") for _ in range(3)]
    assert rig.say(SENTENCE).ending == "complete"

    callers = [*silent, rig.open()]
    for caller in callers:
        caller.write(f"{SENTENCE} {SENTENCE}", end=True)
    assert rig.engine.load().waiting == 2
    while rig.engine.step() or rig.engine.decode():
        pass

    for caller in callers:
        arrivals = zip(caller.sent_at, [output.audio for output in caller.outputs], strict=True)
        assert caller.ending == "complete"
        assert play(list(arrivals), rig.bundle.sample_rate).underruns == 0


def test_a_stream_keeps_its_room_while_it_is_heard_and_gives_it_back_afterwards(room_for_two):
    rig = room_for_two
    for _ in range(2):
        rig.open().write(SENTENCE, flush=True)
    rig.run()

    too_soon = rig.open()
    assert not too_soon.stream.has_slot
    too_soon.cancel()

    let_time_pass(rig, 10)
    assert rig.open().stream.has_slot


def test_a_woken_stream_goes_before_a_newcomer_and_waits_longer(room_for_two):
    rig = room_for_two
    woken = rig.open()
    speakers = [rig.open().write(SENTENCE) for _ in range(2)]
    newcomer = rig.open().write(SENTENCE)
    woken.write(SENTENCE)

    speakers[0].cancel()
    let_time_pass(rig, WAIT_S)

    assert isinstance(newcomer.ending, BusyError)
    rig.run_until_heard(woken)
    assert woken.ending is None


def test_a_woken_stream_does_not_wait_for_ever(room_for_two):
    rig = room_for_two
    woken = rig.open()
    for _ in range(2):
        rig.open().write(SENTENCE).write("", flush=True)
    rig.engine.step()
    woken.write(SENTENCE)

    let_time_pass(rig, 31)

    assert isinstance(woken.ending, StreamTimeoutError)


@pytest.mark.parametrize(
    ("connection", "is_ended", "gives_way"),
    [("1", False, True), ("2", False, False), ("1", True, False)],
)
def test_only_an_abandoned_stream_gives_way_and_only_to_its_own_connection(
    one_slot, connection, is_ended, gives_way
):
    old = one_slot.open(context=StreamContext(connection="1", gives_way=True))
    old.write(SENTENCE, end=is_ended)
    new = one_slot.open(context=StreamContext(connection=connection))
    assert old.ending is None, "its text may only have paused"

    let_time_pass(one_slot, 0.4)

    assert (old.ending == "cancelled") == gives_way
    assert new.stream.has_slot == gives_way


def test_a_closing_engine_tells_those_who_wait(one_slot):
    callers = [one_slot.open(), one_slot.open()]

    one_slot.engine.close()

    assert [caller.ending.kind for caller in callers] == ["internal", "internal"]
