"""The routes that serve the web page and the API's documentation, from the folder `page`."""

from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI, Request
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles

_FOLDER = Path(str(files("tritone_gateway") / "page"))

# The page loads nothing from other sites. It may connect to any, because its user can enter any
# endpoint for a race.
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; connect-src * ws: wss:; img-src data:; frame-ancestors 'none'"
    )
}


def add_routes(app: FastAPI) -> None:
    app.mount("/page", StaticFiles(directory=_FOLDER))
    app.add_route("/", _index, include_in_schema=False)
    app.add_route("/docs", _docs, include_in_schema=False)


def _index(request: Request) -> FileResponse:
    return FileResponse(_FOLDER / "index.html", headers=_HEADERS)


def _docs(request: Request) -> FileResponse:
    return FileResponse(_FOLDER / "api.html", headers=_HEADERS)
