"""An HTTP proxy in front of central, which logs the records that pass and can refuse a report."""

import contextlib
import gzip
import threading
import time
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from coherer_core.records.kinds import AnyRecord, RawMessages, Report
from coherer_core.uplink.exchange import PATH, Ack, StatusSnapshot, Upload

Key = tuple[str, int]  # the id of the decoder that wrote a record, and the record's number


@dataclass
class SeenRecord:
    record: AnyRecord
    first_sent_at: float  # on the monotonic clock
    stored_at: float = 0.0  # when it was last sent and acknowledged
    refused_with: int = 0


class Proxy:
    """Watches the uploads of one stream, and passes those of other streams on unchanged."""

    def __init__(self, central_port: int, stream: str | None) -> None:
        self.seen: dict[Key, SeenRecord] = {}
        self.refuse_with = 0  # the status for the next report that holds frames
        self.present: StatusSnapshot | None = None  # in the last upload that was acknowledged
        self.cursor = 0
        self._central_port, self._stream = central_port, stream
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                with contextlib.suppress(OSError, HTTPException, EOFError, ValueError):
                    body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                    status, data = answer(self.path, body, dict(self.headers))
                    self.send_response_only(status)
                    self.send_header("Content-Length", str(len(data)))
                    self.end_headers()
                    self.wfile.write(data)

            def do_PUT(self) -> None:
                self.do_POST()

            def handle(self) -> None:
                with contextlib.suppress(OSError):  # The uplink was cut.
                    super().handle()

            def log_message(self, *_: object) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = server.server_port
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def _refusal(self, key: Key, record: AnyRecord, now: float) -> int:
        """Return the status with which to refuse a record, or 0.

        A report that was refused once is always refused. The gap record that replaces it is not.
        """
        if key not in self.seen:
            self.seen[key] = SeenRecord(record, now)
            if isinstance(record, RawMessages):
                record.messages = []  # A long run would otherwise fill the memory.
            if isinstance(record, Report) and record.produced:
                self.seen[key].refused_with, self.refuse_with = self.refuse_with, 0
        return self.seen[key].refused_with * isinstance(record, Report)

    def _pass_on(self, path: str, body: bytes, headers: dict[str, str]) -> tuple[int, bytes]:
        with contextlib.closing(HTTPConnection("127.0.0.1", self._central_port)) as central:
            central.request("POST" if path == PATH else "PUT", path, body, headers)
            response = central.getresponse()
            return response.status, response.read()

    def _answer(self, path: str, body: bytes, headers: dict[str, str]) -> tuple[int, bytes]:
        if path != PATH:  # a piece of a clip
            return self._pass_on(path, body, headers)
        upload = msgspec.json.decode(gzip.decompress(body), type=Upload[AnyRecord])
        now, watched = time.monotonic(), upload.stream == self._stream
        records = upload.records if watched else []
        if status := max(
            (self._refusal((upload.writer, n), r, now) for n, r in records), default=0
        ):
            return status, b"refused"
        status, data = self._pass_on(path, body, headers)
        if watched and status == 200:
            ack = msgspec.json.decode(data, type=Ack)
            for seq in (seq for seq, _ in records if seq <= ack.cursor):
                self.seen[upload.writer, seq].stored_at = now
            if not ack.wants_decoder_history:
                self.present, self.cursor = upload.snapshot, ack.cursor
        return status, data
