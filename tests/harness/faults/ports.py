"""Choose ports for servers that restart. A client could take an ephemeral port meanwhile."""

import contextlib
import random
import socket

_unused = random.sample(range(20_000, 30_000), 10_000)  # below Linux's ephemeral range


def unused_port() -> int:
    """Return a port that is free now, and that this function has not returned before."""
    while True:
        port = _unused.pop()
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
