"""A stand-in for a SiDS database, on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl


class Database(HTTPServer):
    """`answer(form)` gives a status, a body and headers. The default is SatNOGS DB's success."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/api/telemetry/"
        self.answer, self.stored, self.headers = accept, [], None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def frames(self):
        return [bytes.fromhex(form["frame"]) for form in self.stored]


def accept(_):
    return 201, "", {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        status, body, headers = self.server.answer(form)
        self.server.headers = self.headers
        if status == 201:
            self.server.stored.append(form)
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())
