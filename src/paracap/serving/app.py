"""The service's routes, and what every request passes through."""

import time
from importlib.metadata import version

from fastapi import FastAPI
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from paracap.serving.access import Access
from paracap.serving.captioning import add_caption_route
from paracap.serving.metrics import Metrics
from paracap.serving.page import PAGE_PATHS, add_page_routes
from paracap.serving.refusals import guarded, handle_bad_requests
from paracap.serving.schemas import ChallengerReadiness, ProblemKind, Readiness, RefusedError
from paracap.serving.service import Service
from paracap.serving.watcher import Resolve

PUBLIC_PATHS = ("/health", "/ready", *PAGE_PATHS)  # A load balancer or a kubelet has no token.
CLIENT_LEFT = 499  # As nginx counts it.


def create_app(service: Service, access: Access, champion: Resolve | None) -> ASGIApp:
    """`champion` is None where there is no registry."""
    # FastAPI's pages of docs load their scripts from another host.
    app = FastAPI(title="paracap", version=version("paracap"), docs_url=None, redoc_url=None)
    add_caption_route(app, service)
    add_page_routes(app, service.watcher, access, champion)

    @app.get("/health")
    async def health() -> dict[str, bool]:
        """The process answers, with or without a model."""
        return {"alive": True}

    @app.get("/ready", responses={503: {"model": Readiness, "description": "No model is loaded yet."}})
    async def ready(request: Request, response: Response) -> Readiness:
        """A model is loaded. An unreachable registry or a broken new version shows here, and leaves it ready."""
        captioner, problem = service.watcher.captioner, service.watcher.problem
        response.status_code = 200 if captioner else 503
        return Readiness(
            ready=captioner is not None,
            model=captioner.name if captioner else None,
            problem=problem.kind if problem else None,
            detail=problem.detail if problem and access.is_authorized(request.scope) else None,
        )

    @app.post("/challenger")
    async def load_challenger() -> ChallengerReadiness:
        """Load the challenger ahead of a comparison, or say why there is none."""
        try:
            loaded = await service.challenger()
        except RefusedError as error:
            problem: ProblemKind = "not_found" if error.status == 404 else "load_failed"
            return ChallengerReadiness(ready=False, model=None, problem=problem, detail=f"{error.cause} {error.hint}")
        fields, photos = list(loaded.fields), loaded.manifest.photos
        return ChallengerReadiness(
            ready=True, model=loaded.name, problem=None, detail=None, fields=fields, photos=photos
        )

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    handle_bad_requests(app, "query", "POST photos to /caption. /openapi.json describes the rest.")
    for handled in (RefusedError, ClientDisconnect, Exception):
        app.add_exception_handler(handled, _error_response)
    if access.token:
        schema = app.openapi()  # FastAPI keeps this very object.
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path, operations in schema["paths"].items():
            for operation in operations.values():
                operation["security"] = [] if path in PUBLIC_PATHS else [{"token": []}]
    private = guarded(app, lambda scope: access.check(scope, is_public=scope["path"] in PUBLIC_PATHS))
    return _counted(private, service.metrics)


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, RefusedError):
        return error.response()
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_LEFT)
    return RefusedError(500, "The service failed.", "Its log says how.").response()


def _counted(app: ASGIApp, metrics: Metrics) -> ASGIApp:
    """Around the whole app, so that a refusal and a crash are counted too."""

    async def count(scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def counted_send(message: Message) -> None:
            if message["type"] == "http.response.start" and scope["path"] == "/caption":
                metrics.requests.labels(message["status"]).inc()
                if message["status"] == 200:
                    metrics.seconds.observe(time.perf_counter() - started)
            await send(message)

        await app(scope, receive, counted_send)

    return count
