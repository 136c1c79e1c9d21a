"""A stand-in for a node's consumers, so that a load test includes the cost of the outputs."""

import contextlib
import socketserver
import threading
from collections.abc import Iterator

from coherer_node.config.plan import Plan
from coherer_node.config.settings import Output
from coherer_node.protocols.declaration import port_setting, url_format


def output_formats(plan: Plan, output: Output) -> list[str]:
    """Return the formats that the settings ask for, and the first that `run` serves by default."""
    formats = plan.protocol.formats
    ports = {name: getattr(output, port_setting(name)) for name in (*formats, "jsonl")}
    usual = [name for name in formats if formats[name].usual_port and ports[name] is None]
    asked = [output.format, *map(url_format, output.connect), *filter(ports.get, ports)]
    return [name for name in dict.fromkeys([*asked, *usual[:1]]) if name in ports]


class _Discard(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        with contextlib.suppress(OSError):
            while self.request.recv(1 << 20):
                pass


@contextlib.contextmanager
def sink() -> Iterator[int]:
    """Yield a TCP port on loopback that reads and discards all that it is sent."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Discard) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
