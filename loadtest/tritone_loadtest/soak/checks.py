"""Checks a soak's results: every stream is accounted for, and the server has not grown."""

from collections import Counter
from typing import Any

from tritone.wire import CANCELLED, COMPLETE
from tritone_loadtest.listener import REFUSED

from .callers import RAN_DRY, VANISHED

MAX_GROWTH = 0.05
CONNECTIONS = "callers' connections"
_EXPECTED_OUTCOMES = (COMPLETE, CANCELLED, REFUSED, VANISHED, RAN_DRY)


def breaches(figures: dict[str, Any], max_underruns: int | None = None) -> list[str]:
    """What is wrong in the figures that `Soak.run` returns."""
    outcomes = Counter(figures["callers"])

    found = []
    for outcome, count in outcomes.items():
        if outcome not in _EXPECTED_OUTCOMES:
            found.append(f"{count} ended as {outcome}")

    # The server also sees the underruns of callers who then leave, but not those on the way out.
    underruns = max(outcomes[RAN_DRY], figures["server"]["underruns_total"])
    if max_underruns is not None and underruns > max_underruns:
        found.append(f"there were {underruns:g} underruns")

    found += _miscounts(outcomes, figures["server"])
    if figures["slots_in_use"]:
        found.append(f"{figures['slots_in_use']:g} slots are still in use")
    if figures["restarted"]:
        found.append("Triton was restarted")

    late = _servers_own(figures["late"])
    for resource, early in _servers_own(figures["early"]).items():
        change = late[resource] / early - 1
        if abs(change) > MAX_GROWTH:
            found.append(f"{resource} changed by {change:+.1%}")
    return found


def _servers_own(levels: dict[str, float]) -> dict[str, float]:
    """Callers' connections come and go with the load, so their descriptors do not count.

    One that the server still holds after its caller has closed it does.
    """
    own = dict(levels)
    own["descriptors"] -= own.pop(CONNECTIONS, 0)
    return own


def _miscounts(outcomes: Counter[str], server: dict[str, float]) -> list[str]:
    refused = outcomes[REFUSED]
    admitted = outcomes.total() - refused
    must_be_equal = {
        "refused, by callers and by the server": (refused, server["refusals_total"]),
        "admitted, by callers and by the server": (admitted, server["streams_total"]),
        "admitted and ended": (server["streams_total"], server["endings_total"]),
    }

    found = []
    for what, (first, second) in must_be_equal.items():
        if first != second:
            found.append(f"the streams {what} are {first:g} and {second:g}")
    return found
