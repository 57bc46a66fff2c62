"""`POST /caption`."""

import asyncio
import logging
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

from paracap.core.errors import ParacapError
from paracap.core.images import UnreadablePhotoError
from paracap.core.settings.schema import ServeSettings
from paracap.inference.backend import Floats
from paracap.inference.captioner import Captioner
from paracap.inference.imported import UnreadableFeaturesError
from paracap.serving.answers import Attention, Captioned, Refusal, RefusedError, Unreadable, WithAttention
from paracap.serving.batcher import Batcher, TooManyPixelsError, Written
from paracap.serving.challenger import Challenger
from paracap.serving.follower import Follower
from paracap.serving.metrics import Metrics
from paracap.serving.uploads import LENGTH_FIELD, PHOTOS_FIELD, Upload, Uploads

log = logging.getLogger(__name__)

Outcome = Written | UnreadablePhotoError


def caption_route(
    follower: Follower, challenger: Challenger, batcher: Batcher, limits: ServeSettings, metrics: Metrics
) -> APIRouter:
    router, uploads = APIRouter(), Uploads(limits)
    metrics.in_progress.set_function(lambda: uploads.in_progress)

    @router.post("/caption", response_model=list[Captioned | WithAttention | Unreadable], **_description(limits))
    async def caption(
        request: Request,
        attention: Annotated[bool, Query(description="Also say where the model looked for each word.")] = False,
        model: Annotated[Literal["challenger"] | None, Query(description="In place of the served one.")] = None,
    ) -> JSONResponse:
        """Write a paragraph about each photo, in order. One model answers the whole request."""
        async with uploads.admit(request) as upload:
            if (captioner := await challenger.ask() if model else follower.captioner) is None:
                raise RefusedError(503, "No model is loaded yet.", "GET /ready says why.", {"Retry-After": "5"})
            outcomes = await _caption_all(request, batcher, captioner, upload, attention)
        answers = [_answer(name, it, captioner) for (name, _), it in zip(upload.photos, outcomes, strict=True)]
        for outcome in outcomes:
            metrics.photos.labels("captioned" if isinstance(outcome, Written) else "unreadable").inc()
        return JSONResponse([answer.model_dump() for answer in answers], _status(outcomes))

    return router


async def _caption_all(
    request: Request, batcher: Batcher, captioner: Captioner, upload: Upload, attention: bool
) -> list[Outcome]:
    """A client that has given up takes its photos out of the queue."""
    try:
        decode = captioner.decoding(upload.length)
    except ParacapError as error:
        raise RefusedError(422, error.cause, error.hint) from None
    photos = [asyncio.create_task(batcher.caption(captioner, decode, photo, attention)) for _, photo in upload.photos]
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
        log.error("%s failed. %s %s", captioner.name, error.cause, error.hint)
        raise RefusedError(500, error.cause, error.hint) from None
    finally:
        gone.cancel()


def _answer(name: str, outcome: Outcome, captioner: Captioner) -> Captioned | Unreadable:
    if isinstance(outcome, Written):
        plain = Captioned(image=name, paragraph=outcome.paragraph, model=captioner.name)
        if outcome.attention is None:
            return plain
        words, boxes, weights, why_none = outcome.attention
        shown = None if weights is None else _rounded(weights)
        attention = Attention(words=words, boxes=_rounded(boxes), weights=shown, why_none=why_none)
        return WithAttention(**plain.model_dump(), attention=attention)
    named = outcome if isinstance(outcome, UnreadableFeaturesError) else UnreadablePhotoError(name, outcome.reason)
    return Unreadable(image=name, error=named.cause)


def _rounded(numbers: Floats) -> list[list[float]]:
    return numbers.astype(float).round(4).tolist()


def _status(outcomes: list[Outcome]) -> int:
    if any(isinstance(outcome, Written) for outcome in outcomes):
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
            404: {"model": Refusal, "description": "There is no challenger."},
            413: {"model": Refusal | list[Unreadable], "description": too_large},
            415: {"model": Refusal | list[Unreadable], "description": "Not a form of files, or none can be read."},
            429: {"model": Refusal, "description": "Busy. Wait for the seconds in Retry-After."},
            503: {"model": Refusal, "description": "No model is loaded yet."},
            "default": {"model": Refusal, "description": "What is wrong, and how to mend it."},
        },
    }
