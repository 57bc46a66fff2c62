"""The review page's routes. A request names an item and a photo's number, and never a file."""

from typing import Annotated

from fastapi import BackgroundTasks, FastAPI, Path
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from paracap.core.errors import ParacapError, from_os_error
from paracap.data.reviews import ConflictError
from paracap.review.desk import Desk, NoSuchItemError
from paracap.review.schemas import Answer, Change, Query, Summary, Verdict, Visit
from paracap.serving import page
from paracap.serving.access import Access
from paracap.serving.schemas import RefusedError

FILES = page.FILES | page.static_files("paracap.review.static", "review")
MAX_BODY_BYTES = 10**6
PHOTO_HEADERS = page.HEADERS | {"Cache-Control": "no-store", "Cross-Origin-Resource-Policy": "same-origin"}


def create_app(desk: Desk, access: Access) -> ASGIApp:
    app = FastAPI(openapi_url=None)
    page.add_file_routes(app, FILES)

    @app.post("/api/next")
    def next_item(visit: Visit, afterwards: BackgroundTasks) -> Answer:
        afterwards.add_task(desk.prepare, visit.skipped)
        return Answer(item=desk.next(visit.page, visit.skipped), progress=desk.progress())

    @app.post("/api/open")
    def open_item(visit: Visit) -> Answer:
        return Answer(item=desk.open(visit.page, visit.item or "", visit.sampled), progress=desk.progress())

    @app.post("/api/hold")
    def hold(visit: Visit) -> Answer:
        desk.hold(visit.page, visit.item)
        return Answer(progress=desk.progress())

    @app.post("/api/decide")
    def decide(verdict: Verdict) -> Answer:
        desk.decide(verdict)
        return Answer(progress=desk.progress())

    @app.post("/api/erase")
    def erase(change: Change) -> Answer:
        desk.erase(change)
        return Answer(progress=desk.progress())

    @app.post("/api/search")
    def search(query: Query) -> list[Summary]:
        return desk.search(query.words)

    @app.get("/api/items/{item}/photos/{number}")
    def photo(item: str, number: Annotated[int, Path(ge=0)]) -> Response:
        return Response(desk.photo(item, number), headers=PHOTO_HEADERS, media_type="image/jpeg")

    for handled in (ParacapError, OSError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(handled, _error_response)
    return _guarded(app, access)


async def _error_response(_: Request, error: Exception) -> Response:
    return _refusal(error).response()


def _refusal(error: Exception) -> RefusedError:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return RefusedError(422, f"The request's `{first['loc'][-1]}` is not valid.", f"{first['msg']}.")
    if isinstance(error, HTTPException):
        return RefusedError(error.status_code, f"{error.detail}.", "The review page is at /.")
    if isinstance(error, OSError):
        return RefusedError(507, *from_os_error(error).args)
    if isinstance(error, ParacapError):
        status = 507 if isinstance(error.__cause__, OSError) else 422
        status = 409 if isinstance(error, ConflictError) else 404 if isinstance(error, NoSuchItemError) else status
        return RefusedError(status, error.cause, error.hint)
    return RefusedError(500, "The review server failed.", "Its terminal says how.")


def _guarded(app: ASGIApp, access: Access) -> ASGIApp:
    """Around the whole app, so that a new route is private. The page must load before it can ask for the token."""

    async def check(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        try:
            if scope["type"] == "http":
                access.check(scope, is_public=scope["path"] in FILES)
                _require_small(Headers(scope=scope))
        except RefusedError as error:
            answer = error.response()
        await answer(scope, receive, send)

    return check


def _require_small(headers: Headers) -> None:
    if "transfer-encoding" in headers:
        raise RefusedError(411, "The request does not give its length.", "Send it with Content-Length.")
    if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise RefusedError(413, f"The request is larger than {MAX_BODY_BYTES // 10**6} MB.", "Shorten the text.")
