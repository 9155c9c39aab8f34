"""The two WebSockets and the four POSTs of ElevenLabs, a hosted speech service.

ElevenLabs calls a turn a context. `/v1/voices` and `/v1/models` are its routes too, and are
answered where the others who ask for them are.
"""

from fastapi import APIRouter

from . import posts, sockets

router = APIRouter(routes=[*posts.router.routes, *sockets.router.routes])
