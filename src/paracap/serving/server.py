"""Run the app under uvicorn, and close the connections of slow clients. uvicorn times only those that are idle."""

import asyncio
import logging
import signal
import socket
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

log = logging.getLogger(__name__)

# Kubernetes kills a pod 30 s after it asks it to stop.
DRAIN_SECONDS = 25
# Longer than the 60 s of the usual load balancers, which would otherwise send a request down a closing connection.
KEEP_ALIVE_SECONDS = 75
# To read a response, and send the next request's headers. Longer than the keep-alive time, which closes gracefully.
CLIENT_SECONDS = 90.0
# Half of the open files that Linux allows a process by default.
MAX_WAITING = 512


def run(threads: AbstractContextManager[None], app: ASGIApp, listener: socket.socket, max_requests: int) -> None:
    """Returns after Ctrl-C or SIGTERM, once the requests in progress are answered."""
    server = create_server(app, max_requests)
    # Connections inherit it. Otherwise a response's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # uvicorn sends itself the signal again once it has drained, which would end the process before it cleans up.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    host, port = listener.getsockname()[:2]
    log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    with threads:
        server.run([listener])
    log.info("Stopped.")


def create_server(app: ASGIApp, max_requests: int) -> uvicorn.Server:
    protocol = partial(_Connection, {}, max(MAX_WAITING, max_requests))
    config = uvicorn.Config(
        partial(_timed, app),
        http=cast(type[asyncio.Protocol], protocol),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    return uvicorn.Server(config)


async def _timed(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Tell from the messages that pass whether it is the client's turn."""
    connection: _Connection = scope["state"]["connection"]

    async def timed_receive() -> Message:
        message = await receive()
        if message["type"] == "http.request" and not message.get("more_body"):
            connection.stop_waiting()
        return message

    async def timed_send(message: Message) -> None:
        connection.wait(CLIENT_SECONDS)
        await send(message)

    connection.wait(None)  # A body may take long, and `uploads` watches its pace.
    await app(scope, timed_receive, timed_send)


class _Connection(H11Protocol):
    """It extends a class that uvicorn does not document, since no setting of uvicorn's limits a slow client."""

    def __init__(self, waiting: dict["_Connection", asyncio.TimerHandle | None], limit: int, **options: Any) -> None:
        """`waiting` holds every connection that awaits its client, with its deadline, the longest silent first."""
        options["app_state"] = {"connection": self}  # It reaches the app as the scope's state.
        super().__init__(**options)
        self._waiting, self._limit, self._is_lost = waiting, limit, False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.wait(CLIENT_SECONDS)

    def data_received(self, data: bytes) -> None:
        if self in self._waiting:
            self._waiting[self] = self._waiting.pop(self)
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_lost = True
        self.stop_waiting()
        super().connection_lost(exc)

    def wait(self, seconds: float | None) -> None:
        self.stop_waiting()
        if not self._is_lost:
            self._waiting[self] = None if seconds is None else self.loop.call_later(seconds, self.abort)
        # Not the newcomer, or whoever kept the slots full would lock everyone else out.
        if len(self._waiting) > self._limit:
            next(iter(self._waiting)).abort()

    def stop_waiting(self) -> None:
        if timer := self._waiting.pop(self, None):
            timer.cancel()

    def abort(self) -> None:
        self.stop_waiting()
        self.transport.abort()  # `close` would wait for the client to read what is left.
