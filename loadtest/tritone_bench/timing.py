"""The clock work that several benchmarks share."""

import statistics
import time
from collections.abc import Callable

# A benchmark waits this long before a request, so that the threads of the last are asleep.
REST_S = 0.2


def median_call_ms(
    call: Callable[[], object], *, prepare: Callable[[], object], calls: int, warm_up_calls: int
) -> float:
    """The median time of `calls` calls. `prepare` runs before each, and is not timed."""
    times_s = []
    for _ in range(warm_up_calls + calls):
        prepare()
        started = time.perf_counter()
        call()
        times_s.append(time.perf_counter() - started)
    return 1000 * statistics.median(times_s[warm_up_calls:])


def sleep_until(moment: float) -> None:
    """`moment` is on the clock of `time.monotonic`."""
    wait_s = moment - time.monotonic()
    if wait_s > 0:
        time.sleep(wait_s)
