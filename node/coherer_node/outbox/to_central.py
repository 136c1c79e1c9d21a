"""Send records to central over HTTP."""

import gzip
import ssl

import httpx
import msgspec

from coherer_core.uplink.exchange import PATH, Ack, Upload
from coherer_node.config.settings import Central
from coherer_node.outbox.uploader import RefusedError, UndeliveredError

TIMEOUT_S = 30.0
MAX_ANSWER_BYTES = 1 << 20


class ToCentral:
    def __init__(self, settings: Central) -> None:
        self._url = f"{settings.url}".rstrip("/") + PATH
        self._client = httpx.Client(
            headers={
                "Authorization": f"Bearer {settings.token}",
                "Content-Type": "application/json",
                "Content-Encoding": "gzip",
                "Accept-Encoding": "identity",
            },
            verify=ssl.create_default_context(cafile=settings.ca_file),
            timeout=TIMEOUT_S,
        )

    def __call__(self, upload: Upload[msgspec.Raw]) -> Ack:
        body = gzip.compress(msgspec.json.encode(upload), 5)
        answer = b""
        try:
            with self._client.stream("POST", self._url, content=body) as response:
                for part in response.iter_raw():
                    if len(answer := answer + part) > MAX_ANSWER_BYTES:
                        break
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UndeliveredError(str(error) or type(error).__name__) from None
        if response.status_code in (401, 403):
            raise UndeliveredError("it refuses this node's token")
        if response.status_code != 200:
            failure = RefusedError if response.status_code in (400, 413, 422) else UndeliveredError
            raise failure(f"it answered {response.status_code} {answer[:200]!r}")
        try:
            return msgspec.json.decode(answer, type=Ack)
        except (ValueError, RecursionError):
            raise UndeliveredError(
                "the answer is not central's; a captive portal may be in the way"
            ) from None
