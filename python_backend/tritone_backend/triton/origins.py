"""Keeps web pages from calling a model through their visitor's browser.

Triton's HTTP port checks no origin. `serve` has it forward a few headers as request parameters.
"""

import json
import os
from typing import Any

from tritone import InvalidError
from tritone_backend.launcher.command_line import ALLOWED_ORIGINS

# Triton's route `generate` forwards no header, and lets the body set any parameter, unless an input
# has its name. So the model's config.pbtxt has unused inputs of these names, and a parameter of one
# of them proves that the request came by a route that would have shown its origin.
_PROOFS_OF_ROUTE = ("Host", "host", "user-agent")


def check_origin(request: Any) -> None:
    """Raises InvalidError for a request that a page of another site may have sent."""
    parameters = json.loads(request.parameters())
    allowed = json.loads(os.environ.get(ALLOWED_ORIGINS, "[]"))

    for name, origin in parameters.items():
        if name.lower() == "origin" and origin not in allowed and "*" not in allowed:
            raise InvalidError("pages of this origin may not call: allow it with --allow-origin")

    forwards_headers = ALLOWED_ORIGINS in os.environ
    if forwards_headers and not any(name in parameters for name in _PROOFS_OF_ROUTE):
        raise InvalidError("this model takes requests by gRPC or by the route infer, not generate")
