"""How a server answers a request that it refuses."""

from collections.abc import Callable

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from paracap.serving.schemas import RefusedError


def guarded(app: ASGIApp, check: Callable[[Scope], None]) -> ASGIApp:
    """`check` may raise a RefusedError. It runs before the whole app, so that a new route is private too."""

    async def check_first(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        try:
            if scope["type"] != "lifespan":
                check(scope)
        except RefusedError as error:
            answer = error.response()
        await answer(scope, receive, send)

    return check_first


def handle_bad_requests(app: FastAPI, validated: str, route_hint: str) -> None:
    """Answer FastAPI's own errors as refusals. `validated` names the part of a request that it checks."""

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        cause = f"The {validated}'s `{first['loc'][-1]}` is not valid."
        return RefusedError(422, cause, f"{first['msg']}.").response()

    @app.exception_handler(HTTPException)
    async def no_route(_: Request, error: HTTPException) -> Response:
        return RefusedError(error.status_code, f"{error.detail}.", route_hint, dict(error.headers or {})).response()
