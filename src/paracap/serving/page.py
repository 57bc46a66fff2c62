"""The page at the root: its files, and what it needs to know of the service."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePath

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response

from paracap.core.images import SUFFIXES
from paracap.serving.access import Access
from paracap.serving.watcher import AliasWatcher, Resolve

# Not from `mimetypes`, which on Windows believes the registry.
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def static_files(package: str, folder: str) -> dict[str, Traversable]:
    """A package's files, by the path that each is served at."""
    found = (file for file in files(package).iterdir() if PurePath(file.name).suffix in TYPES)
    return {"/" if file.name == "index.html" else f"/{folder}/{file.name}": file for file in found}


FILES = static_files("paracap.serving.static", "page")
STATE = "/page/state"
# They hold nothing of the model, and the page must load before it can ask for the token.
PAGE_PATHS = (*FILES, STATE)
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
LOOKUP_SECONDS = 1.0


class Champion:
    """The version that has the alias now, which need not be the served one. It is looked up only for an open page."""

    def __init__(self, resolve: Resolve) -> None:
        self._resolve, self._thread = resolve, ThreadPoolExecutor(1, "paracap-champion")
        self._lookup: Future[None] | None = None
        self._name: str | None = None

    async def name(self) -> str | None:
        """A slow registry's last answer stands in, or the page would take the service itself to be down."""
        if self._lookup is None or self._lookup.done():
            self._lookup = self._thread.submit(self._look_up)
        await asyncio.wait([asyncio.wrap_future(self._lookup)], timeout=LOOKUP_SECONDS)
        return self._name

    def _look_up(self) -> None:
        try:
            self._name = self._resolve().name
        except Exception:  # With no champion, or no registry to say so, the page calls no version that.
            self._name = None


def add_file_routes(app: FastAPI, by_path: Mapping[str, Traversable]) -> None:
    async def send_file(request: Request) -> Response:
        file = by_path[request.scope["path"]]
        return Response(file.read_bytes(), headers=HEADERS, media_type=TYPES[PurePath(file.name).suffix])

    for path in by_path:
        app.add_route(path, send_file, include_in_schema=False)


def add_page_routes(app: FastAPI, watcher: AliasWatcher, access: Access, resolve_champion: Resolve | None) -> None:
    champion = Champion(resolve_champion) if resolve_champion else None
    add_file_routes(app, FILES)

    @app.get(STATE, include_in_schema=False)
    async def state(request: Request, response: Response) -> dict[str, object]:
        response.headers["Cache-Control"] = "no-store"
        if not access.is_authorized(request.scope):
            return {"trusted": False}
        captioner, problem = watcher.captioner, watcher.problem
        takes_photos = not captioner or captioner.encoder.info.takes_photos
        problems = [
            "" if captioner else "No model is loaded yet.",
            "" if takes_photos else "This model takes imported features, and not photos. POST them to /caption.",
            problem.detail if problem else "",
        ]
        return {
            "trusted": True,
            "champion": await champion.name() if champion else None,
            "model": captioner.name if captioner else None,
            "longest": captioner.manifest.decode.max_tokens if captioner else None,
            "takes_photos": takes_photos,
            "fields": captioner.fields if captioner else [],
            "photos": captioner.manifest.photos if captioner else 1,
            "suffixes": sorted(SUFFIXES),
            "problem": " ".join(filter(None, problems)),
        }
