"""Admit a request and read its photos. Each limit is enforced as the body arrives, and nothing goes to disk."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from math import inf

from pydantic import TypeAdapter, ValidationError
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header
from starlette.requests import Request

from paracap.core.settings.schema import ServeSettings
from paracap.serving.schemas import RefusedError

FORM_TYPE, PHOTOS_FIELD, LENGTH_FIELD, FIELDS_FIELD = "multipart/form-data", "images", "length", "fields"
HOW_TO_SEND = f"Send each photo as a file in the field `{PHOTOS_FIELD}`, as `curl -F {PHOTOS_FIELD}=@photo.jpg` does."
HOW_TO_SEND_FIELDS = f'Send what is known in `{FIELDS_FIELD}`, as a JSON object of texts such as {{"Year": "1970"}}.'
# They are parsed in the event loop, where every other request waits.
MAX_FIELDS_BYTES = 10**6
# All requests together may hold the bytes of this many of the largest.
LARGEST_AT_ONCE = 8
# In each such time an upload must grow by this many bytes, and by this share: the more it holds, the less it may idle.
STALL_SECONDS, MIN_BYTES, MIN_GROWTH = 30.0, 1000, 0.01

_FIELDS = TypeAdapter(dict[str, str])


@dataclass(eq=False)
class Upload:
    """The parser calls its methods as each part of the form arrives."""

    max_photos: int
    photos: list[tuple[str, bytes]] = field(default_factory=list)  # Each with its file's name.
    length: int | None = None
    fields: dict[str, str] = field(default_factory=dict)
    size: int = 0
    is_complete: bool = False

    def on_file(self, file: File) -> None:
        if (name := _text(file.field_name)) != PHOTOS_FIELD:
            raise RefusedError(422, f"The service has no use for a file in the field {name[:40]!r}.", HOW_TO_SEND)
        if len(self.photos) == self.max_photos:
            cause = f"The request holds more than the limit of {self.max_photos} photos."
            raise RefusedError(413, cause, "Send them in several requests, or raise serve.max_photos.")
        file.file_object.seek(0)
        self.photos.append((_text(file.file_name), file.file_object.read()))

    def on_field(self, part: Field) -> None:
        if (name := _text(part.field_name)) == PHOTOS_FIELD:
            raise RefusedError(415, "A photo was sent as text, and the service opens no path or URL.", HOW_TO_SEND)
        if name not in (LENGTH_FIELD, FIELDS_FIELD):
            raise RefusedError(422, f"The service has no use for the field {name[:40]!r}.", HOW_TO_SEND_FIELDS)
        if not (value := (part.value or b"").strip()):  # A browser's form also sends an empty box.
            return
        if name == LENGTH_FIELD:
            self.length = _length(_text(value))
        else:
            self.fields |= _fields(value)

    def on_end(self) -> None:
        self.is_complete = True


class Uploads:
    """Only the event loop calls this, so its counts need no lock."""

    def __init__(self, limits: ServeSettings) -> None:
        self.in_progress: set[Upload] = set()
        self._held_bytes = 0
        self._limits, self._max_bytes = limits, int(limits.max_request_mb * 10**6)

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Upload]:
        """A request takes a slot only once it has arrived, so slow senders keep nobody out."""
        kind, options = parse_options_header(request.headers.get("content-type"))
        if kind.lower() != FORM_TYPE.encode():
            raise RefusedError(415, f"The request is not {FORM_TYPE}.", HOW_TO_SEND)
        self._check_size(int(request.headers.get("content-length", 0)))
        self._check_room()
        upload = Upload(self._limits.max_photos)
        try:
            await self._read(request, options.get(b"boundary"), upload)
            self._check_room()
            self.in_progress.add(upload)
            yield upload
        except FormParserError as error:
            raise RefusedError(400, f"The form cannot be read: {error}", HOW_TO_SEND) from None
        finally:
            self.in_progress.discard(upload)
            self._held_bytes -= upload.size

    async def _read(self, request: Request, boundary: bytes | None, upload: Upload) -> None:
        config = {"MAX_MEMORY_FILE_SIZE": inf, "MAX_FIELDS": upload.max_photos + 2}
        form = FormParser(FORM_TYPE, upload.on_field, upload.on_file, upload.on_end, boundary, config=config)
        goal: float = MIN_BYTES
        try:
            async with asyncio.timeout(STALL_SECONDS) as deadline:
                async for chunk in request.stream():
                    upload.size += len(chunk)
                    self._held_bytes += len(chunk)
                    self._check_size(upload.size)
                    if self._held_bytes > LARGEST_AT_ONCE * self._max_bytes:
                        raise _busy("the requests in progress hold as many bytes as they may")
                    form.write(chunk)
                    if upload.size >= goal:
                        goal = upload.size + max(MIN_BYTES, MIN_GROWTH * upload.size)
                        deadline.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)
        except TimeoutError:
            cause, hint = f"The upload stalled for {STALL_SECONDS:g} s.", "Send it again, or send less at a time."
            raise RefusedError(408, cause, hint, {"Connection": "close"}) from None
        finally:
            form.parser = None  # A reference cycle would keep the photos in memory until the next full collection.
        if not upload.is_complete:
            raise FormParserError("It ends before its last boundary.")
        if not upload.photos:
            raise RefusedError(422, "The request holds no photo.", HOW_TO_SEND)

    def _check_room(self) -> None:
        if len(self.in_progress) >= self._limits.max_requests:
            raise _busy(f"{self._limits.max_requests} requests are in progress, which is the limit")

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            cause = f"The request is larger than the limit of {self._limits.max_request_mb:g} MB."
            raise RefusedError(413, cause, "Send fewer or smaller photos, or raise serve.max_request_mb.")


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def _length(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise RefusedError(422, f"The length is {text[:40]!r}.", "Give a whole number of words.") from None


def _fields(content: bytes) -> dict[str, str]:
    if len(content) > MAX_FIELDS_BYTES:
        cause = f"The fields are larger than the limit of {MAX_FIELDS_BYTES / 10**6:g} MB."
        raise RefusedError(413, cause, "Shorten them.")
    try:
        return _FIELDS.validate_json(content)
    except ValidationError as error:
        raise RefusedError(422, f"The fields are not valid: {error.errors()[0]['msg']}.", HOW_TO_SEND_FIELDS) from None


def _busy(reason: str) -> RefusedError:
    return RefusedError(429, f"The service is busy: {reason}.", "Try again in a moment.", {"Retry-After": "1"})
