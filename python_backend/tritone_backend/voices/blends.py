"""Blends of voices, written as `af_bella+af_sky`, or with weights as `af_bella(2)+af_sky(1)`."""

import re
import reprlib
from typing import NamedTuple

from tritone import InvalidError

MAX_BLENDED = 16
_PART = re.compile(r"(?P<voice>[^()\s]+)\s*(?:\((?P<weight>\d{1,6}(?:\.\d*)?|\.\d+)\))?", re.ASCII)


class Share(NamedTuple):
    """One voice of a blend. A blend's weights add up to 1."""

    voice: str
    weight: float


def parse_blend(name: str) -> list[Share]:
    """A plain name is a blend of one voice. Raises InvalidError for a blend that is miswritten."""
    parts = name.split("+", MAX_BLENDED)
    if len(parts) > MAX_BLENDED:
        raise InvalidError(f"a blend has at most {MAX_BLENDED} voices")

    shares = []
    for part in parts:
        found = _PART.fullmatch(part.strip())
        if not found:
            raise InvalidError(
                f"cannot read the voice {reprlib.repr(name)}: "
                "give a name, or a blend such as af_bella(2)+af_sky(1)"
            )
        shares.append(Share(found["voice"], float(found["weight"] or 1)))

    total = sum(share.weight for share in shares)
    if not total:
        raise InvalidError(f"the weights in the blend {reprlib.repr(name)} are all 0")
    return [Share(share.voice, share.weight / total) for share in shares]
