"""Let a request in and read its photos. Each limit is enforced as the body arrives, and nothing goes to disk."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field

from starlette.datastructures import FormData, Headers
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from paracap.core.settings.schema import ServeSettings
from paracap.serving.answers import RefusedError

PHOTOS_FIELD, LENGTH_FIELD = "images", "length"
HOW_TO_SEND = f"Send each photo as a file in the field `{PHOTOS_FIELD}`, as `curl -F {PHOTOS_FIELD}=@photo.jpg` does."
# All requests together may hold the bytes of this many of the largest.
LARGEST_AT_ONCE = 8
# In each such time an upload must grow by this many bytes, and by this share: the more it holds, the less it may idle.
STALL_SECONDS, MIN_BYTES, MIN_GROWTH = 30.0, 1000, 0.01


@dataclass
class Upload:
    photos: list[tuple[str, bytes]] = field(default_factory=list)  # Each with its file's name.
    length: int | None = None
    size: int = 0


class Uploads:
    """Only the event loop calls this, so its counts need no lock."""

    def __init__(self, limits: ServeSettings) -> None:
        self.in_progress = 0
        self._limits = limits
        self._max_bytes = int(limits.max_request_mb * 10**6)
        self._held_bytes = 0

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Upload]:
        """A request takes its place only once it has arrived, so slow senders keep nobody out.

        It keeps that, and its share of memory, until the block ends.
        """
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "multipart/form-data":
            raise RefusedError(415, "The request is not multipart/form-data.", HOW_TO_SEND)
        self._check_size(int(request.headers.get("content-length", 0)))
        self._check_room()
        upload = Upload()
        try:
            await self._read(request, upload)
            self._check_room()
            self.in_progress += 1
            try:
                yield upload
            finally:
                self.in_progress -= 1
        finally:
            self._held_bytes -= upload.size

    async def _read(self, request: Request, upload: Upload) -> None:
        try:
            async with aclosing(self._chunks(request, upload)) as chunks:
                form = await _Parser(request.headers, chunks, self._limits.max_photos).parse()
        except MultiPartException as error:
            raise RefusedError(400, f"The form cannot be read: {error.message}", HOW_TO_SEND) from None
        for name, value in form.multi_items():
            if isinstance(value, str) and name == LENGTH_FIELD:
                upload.length = _words(value)
            elif name != PHOTOS_FIELD:
                raise RefusedError(422, f"The service has no use for the field {name[:40]!r}.", HOW_TO_SEND)
            elif isinstance(value, str):
                cause = f"The field `{PHOTOS_FIELD}` holds text, and the service opens no path or URL."
                raise RefusedError(415, cause, HOW_TO_SEND)
            else:
                upload.photos.append((value.filename or "", value.file.read()))
                value.file.close()
        if not upload.photos:
            raise RefusedError(422, "The request holds no photo.", HOW_TO_SEND)

    async def _chunks(self, request: Request, upload: Upload) -> AsyncGenerator[bytes, None]:
        stream, clock = request.stream(), asyncio.get_running_loop().time
        goal = deadline = 0.0
        while True:
            if upload.size >= goal:
                goal, deadline = upload.size + max(MIN_BYTES, MIN_GROWTH * upload.size), clock() + STALL_SECONDS
            try:
                async with asyncio.timeout_at(deadline):
                    chunk = await anext(stream, None)
            except TimeoutError:
                cause = f"Next to nothing arrived for {STALL_SECONDS:g} s."
                mend = "Send it again. On a slow line, send fewer or smaller photos."
                raise RefusedError(408, cause, mend, {"Connection": "close"}) from None
            if chunk is None:
                return
            upload.size += len(chunk)
            self._held_bytes += len(chunk)
            self._check_size(upload.size)
            if self._held_bytes > LARGEST_AT_ONCE * self._max_bytes:
                raise _busy("the requests in progress hold as many bytes as they may")
            yield chunk

    def _check_room(self) -> None:
        if self.in_progress >= self._limits.max_requests:
            raise _busy(f"{self._limits.max_requests} requests are in progress, which is the limit")

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            cause = f"The request is larger than the limit of {self._limits.max_request_mb:g} MB."
            raise RefusedError(413, cause, "Send fewer or smaller photos, or raise serve.max_request_mb.")


class _Parser(MultiPartParser):
    spool_max_size = 0  # Never to disk.

    def __init__(self, headers: Headers, chunks: AsyncGenerator[bytes, None], max_photos: int) -> None:
        super().__init__(headers, chunks, max_files=float("inf"), max_fields=max_photos + 1)
        self._max_photos = max_photos
        self._files = 0
        self._ended = False

    def on_part_end(self) -> None:
        super().on_part_end()
        self._files += not isinstance(self.items[-1][1], str)
        if self._files > self._max_photos:
            cause = f"The request holds more than the limit of {self._max_photos} photos."
            raise RefusedError(413, cause, "Send them in several requests, or raise serve.max_photos.")

    def on_end(self) -> None:
        self._ended = True

    async def parse(self) -> FormData:
        form = await super().parse()
        # Starlette would drop the part that was cut off, and the answer would be short of a photo.
        if not self._ended:
            raise MultiPartException("It ends before its last boundary.")
        return form


def _words(text: str) -> int | None:
    """A browser's form sends a box that was left empty too."""
    try:
        return int(text) if text.strip() else None
    except ValueError:
        raise RefusedError(422, f"The length is {text[:40]!r}.", "Give a whole number of words.") from None


def _busy(reason: str) -> RefusedError:
    return RefusedError(429, f"The service is busy: {reason}.", "Try again in a moment.", {"Retry-After": "1"})
