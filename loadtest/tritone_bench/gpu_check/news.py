"""How a part's process tells the command what it finds: as lines of JSON on standard output."""

import json
from enum import StrEnum
from typing import Any

News = dict[str, Any]
"""A piece of a part's results. The command merges the pieces."""

# This sets a line of news apart from whatever the part's libraries print.
PREFIX = "gpu-check news: "


class Status(StrEnum):
    """How a part ended."""

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


def tell(**news: Any) -> None:
    print(PREFIX + json.dumps(news), flush=True)


def parse(line: str) -> News | None:
    """The news in a line of a part's output, if it has any."""
    _, prefix, payload = line.partition(PREFIX)
    return json.loads(payload) if prefix else None
