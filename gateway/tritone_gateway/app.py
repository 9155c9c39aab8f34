"""The application: every dialect and the web page, behind the access rules."""

import importlib.metadata
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles

from tritone import AsyncClient, TritoneError

from .access import Access
from .core import Speaker
from .dialects import gradium, kyutai, nari, native, openai
from .responses import STATUS, error_response
from .rules import Rules

_PAGE = Path(__file__).with_name("page")
# The page loads nothing from elsewhere. It connects to whatever endpoint its user enters for a race.
_POLICY = {
    "content-security-policy": "default-src 'self'; connect-src * ws: wss:; img-src data:; frame-ancestors 'none'"
}


def application(
    client: AsyncClient, model: str, rules: Rules, balancer: AsyncClient | None = None
) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.speaker = Speaker(client, model, balancer)
        await app.state.speaker.start()
        yield
        for each in filter(None, (client, balancer)):
            await each.close()

    version = importlib.metadata.version("tritone")
    app = FastAPI(
        title="Tritone", version=version, lifespan=lifespan, docs_url=None, redoc_url=None
    )
    for dialect in (openai, native, gradium, kyutai, nari):
        app.include_router(dialect.router)
    app.mount("/page", StaticFiles(directory=_PAGE))
    for path, file in {"/": "index.html", "/docs": "api.html"}.items():
        app.add_route(path, _serving(_PAGE / file), include_in_schema=False)
    for kind in (TritoneError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(Access, rules=rules)
    app.add_middleware(
        CORSMiddleware, allow_origins=rules.origins, allow_methods=["*"], allow_headers=["*"]
    )
    return app


def _serving(file: Path) -> Any:
    return lambda request: FileResponse(file, headers=_POLICY)


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, TritoneError):
        return error_response(STATUS[error.kind], error.args[0])
    if isinstance(error, HTTPException):
        return error_response(error.status_code, error.detail)
    first = error.errors()[0]  # type: ignore[attr-defined]
    return error_response(400, f"{'.'.join(map(str, first['loc']))[:200]}: {first['msg']}")
