"""A relay between a node and its proxy, which can be cut or slowed."""

import contextlib
import socket
import threading
import time

SLOW_BYTES, SLOW_S = 200, 0.1


class Uplink:
    def __init__(self, far_port: int) -> None:
        self.cut = self.slow = False
        self._far = "127.0.0.1", far_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            threading.Thread(
                target=self._serve, args=self._listener.accept()[:1], daemon=True
            ).start()

    def _serve(self, near: socket.socket) -> None:
        with near, contextlib.suppress(OSError), socket.create_connection(self._far) as far:
            answers = threading.Thread(target=self._carry, args=(far, near), daemon=True)
            answers.start()
            self._carry(near, far)
            answers.join()

    def _carry(self, source: socket.socket, target: socket.socket) -> None:
        """Relay bytes one way. A cut can fall inside an upload, or before its acknowledgement."""
        with contextlib.suppress(OSError):
            while (data := source.recv(SLOW_BYTES if self.slow else 1 << 16)) and not self.cut:
                target.sendall(data)
                time.sleep(SLOW_S * self.slow)
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
