"""Serving the console's own files. They hold no data, so they need no credentials."""

import functools
from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from firebrick.model.errors import NotFound, excerpt

_FOLDER = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,  # with trusted types off, no string can be turned into markup, even by mistake
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


@functools.cache
def _files() -> dict[str, Path]:
    return {file.relative_to(_FOLDER).as_posix(): file for file in _FOLDER.rglob("*") if file.suffix in _TYPES}


async def _serve(request: Request) -> Response:
    name = request.path_params["name"] or "index.html"
    if not (file := _files().get(name)):
        raise NotFound(f"The console has no {excerpt(name)}.")
    return Response(file.read_bytes(), headers=_HEADERS, media_type=_TYPES[file.suffix])


async def _add_slash(request: Request) -> Response:
    return RedirectResponse("console/")


ROUTES = [Route("/console", _add_slash), Route("/console/{name:path}", _serve)]
