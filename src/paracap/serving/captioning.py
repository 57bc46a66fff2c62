"""`POST /caption`."""

import asyncio
import logging
from typing import Any

from fastapi import APIRouter
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

from paracap.errors import ParacapError
from paracap.images import UnreadablePhotoError
from paracap.runtime.captioner import Captioner
from paracap.runtime.feature_files import UnreadableFeaturesError
from paracap.serving.answers import Captioned, Refusal, RefusedError, Unreadable
from paracap.serving.batcher import Batcher, TooManyPixelsError
from paracap.serving.follower import Follower
from paracap.serving.metrics import Metrics
from paracap.serving.uploads import LENGTH_FIELD, PHOTOS_FIELD, Upload, Uploads
from paracap.settings.schema import ServeSettings

log = logging.getLogger(__name__)

Outcome = str | UnreadablePhotoError


def caption_route(follower: Follower, batcher: Batcher, limits: ServeSettings, metrics: Metrics) -> APIRouter:
    router, uploads = APIRouter(), Uploads(limits)
    metrics.in_progress.set_function(lambda: uploads.in_progress)

    @router.post("/caption", response_model=list[Captioned | Unreadable], **_description(limits))
    async def caption(request: Request) -> JSONResponse:
        """Write a paragraph about each photo, in order. One model answers the whole request."""
        async with uploads.admit(request) as upload:
            if (captioner := follower.captioner) is None:
                raise RefusedError(503, "No model is loaded yet.", "GET /ready says why.", {"Retry-After": "5"})
            outcomes = await _caption_all(request, batcher, captioner, upload)
        answers = [_answer(name, it, captioner) for (name, _), it in zip(upload.photos, outcomes, strict=True)]
        for outcome in outcomes:
            metrics.photos.labels("captioned" if isinstance(outcome, str) else "unreadable").inc()
        return JSONResponse([answer.model_dump() for answer in answers], _status(outcomes))

    return router


async def _caption_all(request: Request, batcher: Batcher, captioner: Captioner, upload: Upload) -> list[Outcome]:
    """A client that has given up takes its photos out of the queue."""
    try:
        decode = captioner.decoding(upload.length)
    except ParacapError as error:
        raise RefusedError(422, error.cause, error.mend) from None
    photos = [asyncio.create_task(batcher.caption(captioner, decode, photo)) for _, photo in upload.photos]
    # With the body read, the only message left is that the client has gone.
    gone = asyncio.ensure_future(request.receive())
    gone.add_done_callback(lambda _: [photo.cancel() for photo in photos])
    try:
        return await asyncio.gather(*photos)
    except asyncio.CancelledError:
        if gone.done():
            raise ClientDisconnect from None
        raise
    except ParacapError as error:
        log.error("%s failed. %s %s", captioner.name, error.cause, error.mend)
        raise RefusedError(500, error.cause, error.mend) from None
    finally:
        gone.cancel()


def _answer(name: str, outcome: Outcome, captioner: Captioner) -> Captioned | Unreadable:
    if isinstance(outcome, str):
        return Captioned(image=name, paragraph=outcome, model=captioner.name)
    named = outcome if isinstance(outcome, UnreadableFeaturesError) else UnreadablePhotoError(name, outcome.reason)
    return Unreadable(image=name, error=named.cause)


def _status(outcomes: list[Outcome]) -> int:
    if any(isinstance(outcome, str) for outcome in outcomes):
        return 200
    return 413 if all(isinstance(outcome, TooManyPixelsError) for outcome in outcomes) else 415


def _description(limits: ServeSettings) -> dict[str, Any]:
    """By hand, because FastAPI would read a form that it was told of in full, before any limit could be checked."""
    photos = {"type": "array", "items": {"type": "string", "format": "binary"}, "maxItems": limits.max_photos}
    length = {"type": "integer", "minimum": 1, "description": "The words to aim at, if not the model's own choice."}
    form = {"type": "object", "required": [PHOTOS_FIELD], "properties": {PHOTOS_FIELD: photos, LENGTH_FIELD: length}}
    too_large = (
        f"Over {limits.max_request_mb:g} MB or {limits.max_photos} photos, "
        f"or every photo has over {limits.max_megapixels:g} million pixels."
    )
    return {
        "openapi_extra": {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}}},
        "response_description": "At least one photo was captioned.",
        "responses": {
            413: {"model": Refusal | list[Unreadable], "description": too_large},
            415: {"model": Refusal | list[Unreadable], "description": "Not a form of files, or none can be read."},
            429: {"model": Refusal, "description": "Busy. Wait for the seconds in Retry-After."},
            503: {"model": Refusal, "description": "No model is loaded yet."},
            "default": {"model": Refusal, "description": "What is wrong, and how to mend it."},
        },
    }
