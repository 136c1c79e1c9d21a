"""Send records and clips to central over HTTP."""

import gzip
import ssl
from collections.abc import Callable
from typing import Any, TypeVar

import httpx
import msgspec

from coherer_core.errors import in_words
from coherer_core.uplink.clips import PIECES_PATH, WantedClip
from coherer_core.uplink.exchange import PATH, Ack, Upload
from coherer_node.config.settings import Central
from coherer_node.outbox.uploader import RefusedError, UndeliveredError

TIMEOUT_S = 30.0
MAX_ANSWER_BYTES = 1 << 20  # far more than an acknowledgement, so only a wrong server reaches it
GZIP_LEVEL = 5  # a higher level costs the node more CPU for slightly smaller uploads
REFUSALS = 400, 413, 422  # the statuses that one bad or oversized record can cause
QUOTED_BYTES = 200  # of an error's body, in the log and the status

Answer = TypeVar("Answer")

_read_ack = msgspec.json.Decoder(Ack).decode
_read_wanted = msgspec.json.Decoder(WantedClip | None).decode


class ToCentral:
    """A transport that posts each upload to central and returns the acknowledgement."""

    def __init__(self, settings: Central) -> None:
        self._url = f"{settings.url}".rstrip("/")
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {settings.token}", "Accept-Encoding": "identity"},
            verify=ssl.create_default_context(cafile=settings.ca_file),
            timeout=TIMEOUT_S,
        )

    def __call__(self, upload: Upload[msgspec.Raw]) -> Ack:
        body = gzip.compress(msgspec.json.encode(upload), GZIP_LEVEL)
        headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
        return self._ask(_read_ack, "POST", PATH, content=body, headers=headers)

    def put_piece(self, stream: str | None, wanted: WantedClip, piece: bytes) -> WantedClip | None:
        """Send a piece of one of a stream's clips, and return what central wants next."""
        query = {"clip": wanted.name, "offset": wanted.offset, "stream": stream or ""}
        return self._ask(_read_wanted, "PUT", PIECES_PATH, content=piece, params=query)

    def _ask(
        self, read: Callable[[bytes], Answer], method: str, path: str, **request: Any
    ) -> Answer:
        answer = b""
        try:
            with self._client.stream(method, self._url + path, **request) as response:
                for part in response.iter_raw():
                    if len(answer := answer + part) > MAX_ANSWER_BYTES:
                        break
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UndeliveredError(in_words(error)) from None
        if response.status_code in (401, 403):
            raise UndeliveredError("it refuses this node's token")
        if response.status_code != 200:
            failure = RefusedError if response.status_code in REFUSALS else UndeliveredError
            text = answer[:QUOTED_BYTES].decode(errors="replace")
            raise failure(f"it answered {response.status_code} {text}".rstrip())
        try:
            return read(answer)
        except (ValueError, RecursionError):
            raise UndeliveredError(
                "the answer is not central's; a captive portal may be in the way"
            ) from None
