"""The application: every dialect and route, behind the access rules."""

import importlib.metadata
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from tritone import TritoneError

from . import dialects, errors, openapi
from .access import Access
from .backend import SpeechBackend
from .ledger import Metrics, Visits
from .routes import health, metrics, page, voices
from .rules import Rules
from .speaker import Speaker


def application(
    backend: SpeechBackend, model: str, rules: Rules, balancer: SpeechBackend | None = None
) -> FastAPI:
    """Builds the gateway. It closes `backend` and `balancer` when it stops."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.speaker = Speaker(backend, model, balancer)
        await app.state.speaker.start()
        yield
        await backend.close()
        if balancer is not None:
            await balancer.close()

    app = FastAPI(
        title="Tritone",
        version=importlib.metadata.version("tritone"),
        description=openapi.DESCRIPTION,
        lifespan=lifespan,
        # FastAPI's own documentation pages load scripts from other sites. Ours is in `page`.
        docs_url=None,
        redoc_url=None,
        exception_handlers={
            TritoneError: errors.on_tritone_error,
            HTTPException: errors.on_http_error,
            RequestValidationError: errors.on_invalid_request,
        },
    )

    dialects_by_path = {}
    for name, router in dialects.routers().items():
        app.include_router(router)
        for route in router.routes:
            if isinstance(route, Route | WebSocketRoute):
                dialects_by_path[route.path_regex] = name
    app.include_router(voices.router)
    app.include_router(health.router)
    app.include_router(metrics.router)
    page.add_routes(app)
    openapi.correct(app)

    app.state.rules = rules
    app.state.metrics = Metrics()

    # The middleware that is added last runs first, so a refusal gets its CORS headers too.
    app.add_middleware(_PostsAreJson)
    app.add_middleware(Access, rules=rules)
    app.add_middleware(
        CORSMiddleware,
        allow_origins=rules.origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["x-request-id"],
    )
    app.add_middleware(Visits, dialects_by_path=dialects_by_path, metrics=app.state.metrics)
    return app


class _PostsAreJson:
    """ASGI middleware that has each POST read as JSON, which is all that any of them takes.

    `curl -d` calls its body a form, and `fetch` calls it text. FastAPI would refuse both, to keep
    out other sites' forms. `Access` does that already, by their origin.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST":
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        await self._app(scope, receive, send)
