"""Run the service on a socket until it is told to stop."""

import asyncio
import logging
import signal
import socket
import threading
from pathlib import Path
from typing import cast

import uvicorn

from paracap.core.settings.schema import ServeSettings
from paracap.serving.access import Access
from paracap.serving.app import create_app
from paracap.serving.batcher import Batcher
from paracap.serving.challenger import Challenger
from paracap.serving.connections import Connections
from paracap.serving.follower import Follower, Resolve
from paracap.serving.metrics import Metrics

log = logging.getLogger(__name__)

# Kubernetes kills a pod 30 s after it asks it to stop.
DRAIN_SECONDS = 25
# Longer than the 60 s of the usual load balancers, which would otherwise send a request down a closing connection.
KEEP_ALIVE_SECONDS = 75


class Service:
    def __init__(
        self,
        resolve: Resolve,
        downloads: Path,
        access: Access,
        settings: ServeSettings,
        reference: str = "champion",
        resolve_challenger: Resolve | None = None,
    ) -> None:
        """`reference` is how the user named what `resolve` finds."""
        metrics = Metrics()
        self.follower = Follower(resolve, downloads, metrics)
        self._batcher = Batcher(settings.max_megapixels, metrics)
        self._stopped = threading.Event()
        self._challenger = Challenger(resolve_challenger, downloads, settings.poll_seconds, self._stopped)
        self._polling = threading.Thread(
            target=self.follower.follow, args=(settings.poll_seconds, self._stopped), name="paracap-poll", daemon=True
        )
        app = create_app(self.follower, reference, self._challenger, self._batcher, access, settings, metrics)
        connections = Connections(settings.max_requests)
        config = uvicorn.Config(
            connections.timed(app),
            http=cast(type[asyncio.Protocol], connections.protocol),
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
        self._server = uvicorn.Server(config)

    def run(self, listener: socket.socket) -> None:
        """Returns after Ctrl-C, SIGTERM or `stop`, once the requests in progress are answered."""
        # Connections inherit it. Otherwise an answer's body waits 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if threading.current_thread() is threading.main_thread():
            # uvicorn sends itself the signal again once it has drained, which would end the process before it tidies.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: self.stop())
        host, port = listener.getsockname()[:2]
        log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        self._polling.start()
        try:
            self._server.run([listener])
        finally:
            self._stopped.set()
            self._batcher.close()
            for thread in self._pollers():
                thread.join(1)
        log.info("Stopped.")

    def stop(self) -> None:
        self._server.should_exit = True

    @property
    def is_polling(self) -> bool:
        """True after `run` if a silent registry or a download still holds the thread."""
        return any(thread.is_alive() for thread in self._pollers())

    def _pollers(self) -> list[threading.Thread]:
        return list(filter(None, [self._polling, self._challenger.polling]))
