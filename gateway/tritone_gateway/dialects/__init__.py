"""The protocols that the gateway speaks: our own, and those of other speech services.

A dialect is a module with a FastAPI `router`. It translates its caller's messages into a `Turn`,
and gives `Replies` that translate the turn's audio back. To add one, write that module and put its
name in `DIALECTS`. Only `wyoming` has no router, because it listens on a TCP port of its own.
"""

from importlib import import_module

from fastapi import APIRouter

DIALECTS = [
    "openai",
    "openai_realtime",
    "native",
    "cartesia",
    "elevenlabs",
    "gradium",
    "kyutai",
    "nari",
]


def routers() -> dict[str, APIRouter]:
    return {name: import_module(f"{__name__}.{name}").router for name in DIALECTS}
