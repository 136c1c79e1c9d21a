"""Ports for servers that restart. An ephemeral one could go to a client while its server is off."""

import contextlib
import random
import socket

_unused = random.sample(range(20_000, 30_000), 10_000)  # below Linux's ephemeral range


def unused_port() -> int:
    """One that is free now. None is given out twice."""
    while True:
        port = _unused.pop()
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
