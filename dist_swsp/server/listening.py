"""Opens the server's socket, and runs the server until it is asked to stop."""

import ipaddress
import signal
import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from dist_swsp.core.errors import UserError

GRACE = 20  # seconds that open requests get to finish after a request to stop


def listen(host: str, port: int) -> socket.socket:
    """Return a socket that listens on this address."""
    if not host:
        raise UserError("--host is empty. Give an address, such as 127.0.0.1.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # without it, each response waits 40 ms for an ACK
    return listener


def allowed_hosts(host: str, address: str) -> list[str] | None:
    """List the Host headers to accept when listening on `host`, whose IP address is `address`. None accepts all.

    A local server accepts only local names. Otherwise a web site could reach it by pointing its own name at 127.0.0.1.
    """
    if not ipaddress.ip_address(address).is_loopback:
        return None
    return ["localhost", "127.0.0.1", "[::1]", _in_url(host), _in_url(address)]


def run(app: FastAPI, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Pass the server's URL to `announce`, and serve until SIGINT or SIGTERM. Open requests are answered first."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=GRACE))
    for number in signal.SIGINT, signal.SIGTERM:  # uvicorn raises the signal again once it has stopped
        signal.signal(number, server.handle_exit)
    address, port = listener.getsockname()[:2]
    announce(f"http://{_in_url(address)}:{port}")
    server.run([listener])


def _in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host
