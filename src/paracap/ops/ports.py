"""Take a port, or say plainly why not."""

import errno
import os
import socket

from paracap.errors import ParacapError

LOOPBACK = "127.0.0.1"


def listen(host: str, port: int, what: str, flag: str = "--port") -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ParacapError(
                f"Port {port} is taken, so {what} cannot start.", f"Stop what uses it, or choose another with {flag}."
            ) from None
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ParacapError(
            f"{host}, port {port}, cannot be used for {what}: {reason}.", f"Check the address and {flag}."
        ) from None
