"""Stand-ins for a node's consumers, so that a load test pays for its outputs."""

import contextlib
import socketserver
import threading
from collections.abc import Iterator

from coherer_node.config.plan import Plan
from coherer_node.config.settings import Output
from coherer_node.protocols.declaration import port_setting, url_format


def formats_of(plan: Plan, output: Output) -> list[str]:
    """Those that the settings write anywhere, and the first that `run` serves unasked."""
    formats = plan.protocol.formats
    ports = {name: getattr(output, port_setting(name)) for name in (*formats, "jsonl")}
    usual = [name for name in formats if formats[name].usual_port and ports[name] is None]
    asked = [output.format, *map(url_format, output.connect), *filter(ports.get, ports)]
    return [name for name in dict.fromkeys([*asked, *usual[:1]]) if name in ports]


class _Drain(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        with contextlib.suppress(OSError):
            while self.request.recv(1 << 20):
                pass


@contextlib.contextmanager
def sink() -> Iterator[int]:
    """A port on loopback that takes all that it is sent."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Drain) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
