"""`POST /caption`."""

import asyncio
import logging
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Query
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

from paracap.core.errors import ParacapError
from paracap.core.images import UnreadablePhotoError
from paracap.core.settings.schema import ServeSettings
from paracap.inference.captioner import Captioner
from paracap.inference.imported import UnreadableFeaturesError
from paracap.inference.inputs import LONGEST_FIELD
from paracap.serving.batcher import Batcher, Caption, TooManyPixelsError
from paracap.serving.schemas import Attention, Captioned, Refusal, RefusedError, Unreadable, WithAttention
from paracap.serving.service import Service
from paracap.serving.uploads import FIELDS_FIELD, FORM_TYPE, LENGTH_FIELD, PHOTOS_FIELD, Upload

log = logging.getLogger(__name__)

Outcome = Caption | UnreadablePhotoError
Photos = list[tuple[str, bytes]]  # One item's, each with its file's name.


def add_caption_route(app: FastAPI, service: Service) -> None:
    @app.post("/caption", response_model=list[Captioned | WithAttention | Unreadable], **_openapi(service.settings))
    async def caption(
        request: Request,
        attention: Annotated[bool, Query(description="Also say where the model looked for each word.")] = False,
        model: Annotated[Literal["challenger"] | None, Query(description="In place of the served one.")] = None,
        one_item: Annotated[bool, Query(description="The photos show one item, the main one first.")] = False,
    ) -> JSONResponse:
        """Write a paragraph about each photo in order, or one about them all. One model answers the whole request."""
        async with service.uploads.admit(request) as upload:
            if (captioner := await service.challenger() if model else service.watcher.captioner) is None:
                raise RefusedError(503, "No model is loaded yet.", "GET /ready says why.", {"Retry-After": "5"})
            items = [upload.photos[: captioner.manifest.photos]] if one_item else [[it] for it in upload.photos]
            outcomes = await _caption_all(request, service.batcher, captioner, items, upload, attention)
        for outcome in outcomes:
            service.metrics.photos.labels("captioned" if isinstance(outcome, Caption) else "unreadable").inc()
            if isinstance(outcome, Caption):
                service.monitor.observe(captioner, outcome)
        results = [_result(photos, it, captioner.name) for photos, it in zip(items, outcomes, strict=True)]
        failure = 413 if all(isinstance(it, TooManyPixelsError) for it in outcomes) else 415
        status = 200 if any(isinstance(it, Caption) for it in outcomes) else failure
        return JSONResponse([result.model_dump(exclude_unset=True) for result in results], status)


async def _caption_all(
    request: Request, batcher: Batcher, captioner: Captioner, items: list[Photos], upload: Upload, attention: bool
) -> list[Outcome]:
    """A client that disconnects takes its photos out of the queue."""
    try:
        decode = captioner.decoding(upload.length)
        captioner.require_fields(upload.fields)
    except ParacapError as error:
        raise RefusedError(422, error.cause, error.hint) from None
    tasks = [
        asyncio.create_task(batcher.caption(captioner, decode, [it for _, it in photos], upload.fields, attention))
        for photos in items
    ]
    disconnect = asyncio.ensure_future(request.receive())  # With the body read, no other message is left.
    disconnect.add_done_callback(lambda _: [task.cancel() for task in tasks])
    try:
        return await asyncio.gather(*tasks)
    except asyncio.CancelledError:
        if disconnect.done():
            raise ClientDisconnect from None
        raise
    except ParacapError as error:
        log.error("%s failed. %s %s", captioner.name, error.cause, error.hint)
        raise RefusedError(500, error.cause, error.hint) from None
    finally:
        disconnect.cancel()


def _result(photos: Photos, outcome: Outcome, model: str) -> Captioned | Unreadable:
    name, _ = photos[0]
    if not isinstance(outcome, Caption):
        names = " or ".join(name for name, _ in photos)
        error = outcome if isinstance(outcome, UnreadableFeaturesError) else UnreadablePhotoError(names, outcome.reason)
        return Unreadable(image=name, error=error.cause)
    if outcome.attention is None:
        return Captioned(image=name, model=model, **outcome.description.as_json())
    words, boxes, weights, why_none = outcome.attention
    rounded = None if weights is None else weights.astype(float).round(4).tolist()
    attention = Attention(words=words, boxes=boxes.astype(float).round(4).tolist(), weights=rounded, why_none=why_none)
    return WithAttention(image=name, model=model, attention=attention, **outcome.description.as_json())


def _openapi(limits: ServeSettings) -> dict[str, Any]:
    """By hand, because FastAPI would read a declared form in full, before any limit could be checked."""
    photos = {"type": "array", "items": {"type": "string", "format": "binary"}, "maxItems": limits.max_photos}
    length = {"type": "integer", "minimum": 1, "description": "The words to aim at, if not the model's own choice."}
    fields = {
        "type": "object",
        "additionalProperties": {"type": "string", "maxLength": LONGEST_FIELD},
        "description": "What is known of every photo's item, by the names that the model's training data had.",
    }
    properties = {PHOTOS_FIELD: photos, LENGTH_FIELD: length, FIELDS_FIELD: fields}
    form = {"type": "object", "required": [PHOTOS_FIELD], "properties": properties}
    too_large = (
        f"Over {limits.max_request_mb:g} MB or {limits.max_photos} photos, "
        f"or every photo has over {limits.max_megapixels:g} million pixels."
    )
    return {
        "openapi_extra": {"requestBody": {"required": True, "content": {FORM_TYPE: {"schema": form}}}},
        "response_description": "At least one photo was captioned.",
        "responses": {
            404: {"model": Refusal, "description": "There is no challenger."},
            413: {"model": Refusal | list[Unreadable], "description": too_large},
            415: {"model": Refusal | list[Unreadable], "description": "Not a form of files, or none can be read."},
            429: {"model": Refusal, "description": "Busy. Wait for the seconds in Retry-After."},
            503: {"model": Refusal, "description": "No model is loaded yet."},
            "default": {"model": Refusal, "description": "What is wrong, and how to fix it."},
        },
    }
