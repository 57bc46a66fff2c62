"""Close the connections of clients that keep the service waiting. uvicorn times only those that are wholly idle."""

import asyncio
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

# To read an answer, and send the next request's headers. Longer than the keep-alive time, which closes gracefully.
CLIENT_SECONDS = 90.0
# Half of the open files that Linux allows a process by default.
MAX_WAITING = 512


class Connections:
    """Only the event loop calls this, so it needs no lock."""

    def __init__(self, max_requests: int) -> None:
        self._max_waiting = max(MAX_WAITING, max_requests)
        # Those on which it is the client's turn, each with its deadline. The one silent for longest is first.
        self._waiting: dict[_Connection, asyncio.TimerHandle | None] = {}

    def protocol(
        self, config: Config, server_state: ServerState, app_state: dict[str, Any], **more: Any
    ) -> H11Protocol:
        """For uvicorn's `http` option."""
        return _Connection(self, config, server_state, app_state, **more)

    def timed(self, app: ASGIApp) -> ASGIApp:
        """Tell whose turn it is from the messages that pass."""

        async def timed(scope: Scope, receive: Receive, send: Send) -> None:
            connection = scope["state"]["connection"]

            async def timed_receive() -> Message:
                message = await receive()
                if message["type"] == "http.request" and not message.get("more_body"):
                    self.stop_waiting(connection)
                return message

            async def timed_send(message: Message) -> None:
                self.wait_for(connection, CLIENT_SECONDS)
                await send(message)

            self.wait_for(connection, None)  # A body may take long, and `uploads` watches its pace.
            await app(scope, timed_receive, timed_send)

        return timed

    def wait_for(self, connection: "_Connection", seconds: float | None) -> None:
        self.stop_waiting(connection)
        if connection.is_lost:
            return
        timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self._drop, connection)
        self._waiting[connection] = timer
        # Not the newcomer, or whoever kept the places full would lock everyone else out.
        if len(self._waiting) > self._max_waiting:
            self._drop(next(iter(self._waiting)))

    def heard_from(self, connection: "_Connection") -> None:
        if connection in self._waiting:
            self._waiting[connection] = self._waiting.pop(connection)

    def stop_waiting(self, connection: "_Connection") -> None:
        if timer := self._waiting.pop(connection, None):
            timer.cancel()

    def _drop(self, connection: "_Connection") -> None:
        self.stop_waiting(connection)
        connection.transport.abort()  # `close` would wait for the client to read what is left.


class _Connection(H11Protocol):
    def __init__(
        self, owner: Connections, config: Config, server_state: ServerState, app_state: dict[str, Any], **more: Any
    ) -> None:
        super().__init__(config, server_state, app_state | {"connection": self}, **more)
        self._owner = owner
        self.is_lost = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._owner.wait_for(self, CLIENT_SECONDS)

    def data_received(self, data: bytes) -> None:
        self._owner.heard_from(self)
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_lost = True
        self._owner.stop_waiting(self)
        super().connection_lost(exc)
