"""How soon the supervisor restarts a part, and when it gives up, on a fake clock."""

from contextlib import contextmanager

import pytest

from tritone_backend.launcher.binary import LaunchError
from tritone_serve import supervised
from tritone_serve.supervised import Supervised, keep_running


class Clock:
    """A stand-in for the `time` module, in which only sleeping takes time."""

    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class FaultyPart:
    """A part that dies at given times, and that cannot start during a given span."""

    def __init__(self, clock, dies_at, cannot_start=lambda now: False):
        self.starts = []  # The time of each attempt.
        self.stops = []
        self._clock = clock
        self._deaths = list(dies_at)
        self._cannot_start = cannot_start

    @contextmanager
    def start(self):
        self.starts.append(self._clock.now)
        if self._cannot_start(self._clock.now):
            raise LaunchError("it cannot start")
        try:
            yield self
        finally:
            self.stops.append(self._clock.now)

    def problem(self):
        if self._deaths and self._clock.now >= self._deaths[0]:
            del self._deaths[0]
            return "it died"
        return None


@pytest.fixture
def clock(monkeypatch):
    fake = Clock()
    monkeypatch.setattr(supervised, "time", fake)
    return fake


def supervise_for_a_minute(clock, *parts):
    running = [Supervised("part", part.start) for part in parts]
    keep_running(running, until=lambda: clock.now > 60)


@pytest.mark.parametrize("died_at", [0.01, 3.33, 29.99])
def test_a_dead_part_is_replaced_within_a_fifth_of_a_second(clock, died_at):
    healthy = FaultyPart(clock, dies_at=[])
    dying = FaultyPart(clock, dies_at=[died_at])

    supervise_for_a_minute(clock, healthy, dying)

    _, restarted_at = dying.starts
    assert died_at <= dying.stops[0] <= restarted_at < died_at + 0.2
    assert healthy.starts == [0]


def test_failed_restarts_wait_longer_each_time_and_the_fifth_ends_the_supervisor(clock):
    part = FaultyPart(clock, dies_at=[10], cannot_start=lambda now: now > 0)

    with pytest.raises(LaunchError):
        supervise_for_a_minute(clock, part)

    assert part.starts == pytest.approx([0, 10, 11, 13, 17, 25], abs=0.6)


def test_a_restart_that_works_forgets_the_failures_before_it(clock):
    def cannot_start(now):
        return 10 <= now < 20 or 40 <= now < 40.5

    part = FaultyPart(clock, dies_at=[10, 40], cannot_start=cannot_start)

    supervise_for_a_minute(clock, part)

    assert part.starts == pytest.approx([0, 10, 11, 13, 17, 25, 40, 41], abs=0.6)


def test_a_part_that_keeps_dying_is_started_ever_more_slowly_until_it_has_lived_a_while(clock):
    part = FaultyPart(clock, dies_at=[0] * 7 + [50])

    supervise_for_a_minute(clock, part)

    assert part.starts == pytest.approx([0, 0, 0, 1, 3, 7, 15, 23, 50], abs=1.3)


def test_a_first_start_that_fails_is_not_tried_again(clock):
    part = FaultyPart(clock, dies_at=[], cannot_start=lambda now: True)

    with pytest.raises(LaunchError):
        supervise_for_a_minute(clock, part)

    assert part.starts == [0]
