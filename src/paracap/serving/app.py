"""The service's routes, and what every request passes through."""

import time
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from paracap.core.settings.schema import ServeSettings
from paracap.serving.access import OPEN_PATHS, Access
from paracap.serving.answers import Readiness, RefusedError
from paracap.serving.batcher import Batcher
from paracap.serving.captioning import caption_route
from paracap.serving.challenger import Challenger
from paracap.serving.follower import Follower
from paracap.serving.metrics import Metrics
from paracap.serving.page import PAGE_PATHS, page_routes

CLIENT_LEFT = 499  # As nginx counts it.


def create_app(
    follower: Follower,
    reference: str,
    challenger: Challenger,
    batcher: Batcher,
    access: Access,
    limits: ServeSettings,
    metrics: Metrics,
) -> ASGIApp:
    # FastAPI's pages of docs load their scripts from another host.
    app = FastAPI(title="paracap", version=version("paracap"), docs_url=None, redoc_url=None)
    app.include_router(caption_route(follower, challenger, batcher, limits, metrics))
    app.include_router(page_routes(follower, access, reference))

    @app.get("/health")
    async def health() -> dict[str, bool]:
        """The process answers, with or without a model."""
        return {"alive": True}

    @app.get("/ready", responses={503: {"model": Readiness, "description": "No model is loaded yet."}})
    async def ready(request: Request, response: Response) -> Readiness:
        """A model is loaded. An absent registry or a broken new version is told of here, and leaves it ready."""
        captioner, problem = follower.captioner, follower.problem
        response.status_code = 200 if captioner else 503
        return Readiness(
            ready=captioner is not None,
            model=captioner.name if captioner else None,
            problem=problem.kind if problem else None,
            detail=problem.detail if problem and access.trusts(request.headers) else None,
        )

    @app.post("/challenger")
    async def load_challenger() -> Readiness:
        """Load the challenger ahead of a comparison, or say why there is none."""
        try:
            return Readiness(ready=True, model=(await challenger.ask()).name, problem=None, detail=None)
        except RefusedError as refused:
            detail = f"{refused.cause} {refused.hint}"
            return Readiness(
                ready=False, model=None, problem="not_found" if refused.status == 404 else "load_failed", detail=detail
            )

    @app.get("/metrics", name="metrics", response_class=PlainTextResponse)
    async def expose_metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    for handled in (RefusedError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(handled, _refuse)
    if access.needs_token:
        _describe_token(app)
    return _counted(_guarded(app, access), metrics)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RefusedError):
        return error.response()
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_LEFT)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return RefusedError(422, f"The query's `{first['loc'][-1]}` is not valid.", f"{first['msg']}.").response()
    if isinstance(error, HTTPException):
        mend = "POST photos to /caption. /openapi.json describes the rest."
        return RefusedError(error.status_code, f"{error.detail}.", mend, dict(error.headers or {})).response()
    return RefusedError(500, "The service failed.", "Its log says how.").response()


def _describe_token(app: FastAPI) -> None:
    description = app.openapi()  # FastAPI keeps this very object.
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in description["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in OPEN_PATHS else [{"token": []}]


def _guarded(app: ASGIApp, access: Access) -> ASGIApp:
    """Around the whole app, so that a new route is closed until it is opened by name."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            access.check(scope["method"], scope["path"], Headers(scope=scope), OPEN_PATHS + PAGE_PATHS)
        except RefusedError as refused:
            await refused.response()(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded


def _counted(app: ASGIApp, metrics: Metrics) -> ASGIApp:
    async def counted(scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                metrics.requests.labels(message["status"]).inc()
                if message["status"] == 200:
                    metrics.seconds.observe(time.perf_counter() - started)
            await send(message)

        await app(scope, receive, count_and_send if scope["path"] == "/caption" else send)

    return counted
