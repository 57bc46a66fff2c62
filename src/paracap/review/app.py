"""The review page's routes. A request names an item and a photo's number, and never a file."""

from contextlib import suppress
from typing import Annotated

from fastapi import FastAPI, Path
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Scope

from paracap.core.errors import ParacapError, from_os_error
from paracap.data.reviews import ConflictError
from paracap.review.schemas import ChangeRequest, DecisionRequest, ItemSummary, PageRequest, Reply, SearchRequest
from paracap.review.service import NoSuchItemError, ReviewService
from paracap.serving import page
from paracap.serving.access import Access
from paracap.serving.refusals import guarded, handle_bad_requests
from paracap.serving.schemas import RefusedError

FILES = page.FILES | page.static_files("paracap.review.static", "review")
MAX_BODY_BYTES = 10**6
PHOTO_HEADERS = page.HEADERS | {"Cache-Control": "no-store", "Cross-Origin-Resource-Policy": "same-origin"}


def create_app(service: ReviewService, access: Access) -> ASGIApp:
    app = FastAPI(openapi_url=None)
    page.add_file_routes(app, FILES)

    @app.post("/api/next")
    def next_item(request: PageRequest) -> Reply:
        item = service.next(request.page, request.skipped)
        return Reply(item=item, upcoming=service.upcoming(request.skipped), progress=service.progress())

    @app.post("/api/open")
    def open_item(request: PageRequest) -> Reply:
        return Reply(item=service.open(request.page, request.item or "", request.sampled), progress=service.progress())

    @app.post("/api/hold")
    def hold(request: PageRequest) -> Reply:
        service.hold(request.page, request.item)
        return Reply(progress=service.progress())

    @app.post("/api/decide")
    def decide(request: DecisionRequest) -> Reply:
        service.decide(request)
        with suppress(ParacapError, OSError):  # It is saved all the same, and the page asks again.
            if request.then:
                return next_item(request.then)
        return Reply(progress=service.progress())

    @app.post("/api/erase")
    def erase(request: ChangeRequest) -> Reply:
        return Reply(remarks=service.erase(request), progress=service.progress())

    @app.post("/api/search")
    def search(request: SearchRequest) -> list[ItemSummary]:
        return service.search(request.words)

    @app.get("/api/items/{item}/photos/{number}")
    def photo(item: str, number: Annotated[int, Path(ge=0)]) -> Response:
        return Response(service.photo(item, number), headers=PHOTO_HEADERS, media_type="image/jpeg")

    def check(scope: Scope) -> None:
        access.check(scope, is_public=scope["path"] in FILES)  # The page must load before it can ask for the token.
        _require_small(Headers(scope=scope))

    handle_bad_requests(app, "request", "The review page is at /.")
    for handled in (ParacapError, OSError, Exception):
        app.add_exception_handler(handled, _error_response)
    return guarded(app, check)


async def _error_response(_: Request, error: Exception) -> Response:
    return _refusal(error).response()


def _refusal(error: Exception) -> RefusedError:
    if isinstance(error, OSError):
        return RefusedError(507, *from_os_error(error).args)
    if isinstance(error, ParacapError):
        return RefusedError(_status(error), error.cause, error.hint)
    return RefusedError(500, "The review server failed.", "Its terminal says how.")


def _status(error: ParacapError) -> int:
    if isinstance(error, ConflictError):
        return 409
    if isinstance(error, NoSuchItemError):
        return 404
    return 507 if isinstance(error.__cause__, OSError) else 422


def _require_small(headers: Headers) -> None:
    if "transfer-encoding" in headers:
        raise RefusedError(411, "The request does not give its length.", "Send it with Content-Length.")
    if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise RefusedError(413, f"The request is larger than {MAX_BODY_BYTES // 10**6} MB.", "Shorten the text.")
