"""The WebSocket and the two POSTs of Cartesia, a hosted speech service.

Cartesia calls a turn a context.
"""

from fastapi import APIRouter

from . import posts, socket

router = APIRouter(routes=[*posts.router.routes, *socket.router.routes])
