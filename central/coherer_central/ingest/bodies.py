"""Turn a request's body into an upload, and refuse one that is malformed or past a limit."""

import contextlib
import zlib

import msgspec

from coherer_central.ingest.costs import TooLargeError
from coherer_central.ingest.starts import is_valid_history
from coherer_core.records.kinds import AnyRecord
from coherer_core.uplink.exchange import MAX_PLAIN_BYTES, VERSION, Upload

# Parsing takes time and memory for each value, and a value can be two bytes long. This is over
# twice the values in the largest batch that a node sends.
MAX_VALUES = 300_000
# Of a status, or of an entry of the decoder history. Central reads those again for each upload and
# each page. The longest watch list takes a quarter of this.
MAX_STATUS_BYTES = 256 << 10

_read_upload = msgspec.json.Decoder(Upload[AnyRecord]).decode


class MalformedError(Exception):
    """The body is not an upload."""


class _Versioned(msgspec.Struct):
    version: int


def json_bytes(body: bytes, is_gzipped: bool) -> int:
    """Return the size of a body's JSON. Gzip data ends with that size, which `parse` checks."""
    return int.from_bytes(body[-4:], "little") if is_gzipped else len(body)


def _inflate(body: bytes) -> bytes:
    inflater, stated = zlib.decompressobj(wbits=31), json_bytes(body, True)
    plain = inflater.decompress(body, min(stated, MAX_PLAIN_BYTES) + 1)
    if len(plain) > MAX_PLAIN_BYTES:
        raise TooLargeError(f"the body is over {MAX_PLAIN_BYTES} bytes once decompressed")
    if len(plain) > stated:
        raise zlib.error("the gzip data is longer than its end says")
    if not inflater.eof:
        raise zlib.error("the gzip data is cut short")
    return plain


def _refusal_text(body: bytes, error: Exception) -> str:
    """Say why a body was refused. A node logs the first 200 bytes, and keeps its records."""
    with contextlib.suppress(ValueError, RecursionError):
        version = msgspec.json.decode(body, type=_Versioned).version
        if version != VERSION:
            older = "this node" if version < VERSION else "central"
            return (
                f"upgrade {older}: the node sends uplink version {version}, and central takes "
                f"only version {VERSION}"
            )
    return f"this is not an upload: {error}"


def parse(body: bytes, is_gzipped: bool) -> Upload[AnyRecord]:
    """Return the upload in a body, or raise MalformedError or TooLargeError."""
    try:
        body = _inflate(body) if is_gzipped else body
        if body.count(b",") > MAX_VALUES:
            raise TooLargeError(f"the body holds over {MAX_VALUES:,} values")
        upload = _read_upload(body)
        history = upload.decoder_history
        if history and not is_valid_history(history, upload.snapshot.decoder_id):
            raise ValueError("its `lineage` does not lead to the decoder process that sent it")
    except (zlib.error, ValueError, RecursionError) as error:
        raise MalformedError(_refusal_text(body, error)) from None
    if len(body) > MAX_STATUS_BYTES and any(
        len(msgspec.json.encode(part)) > MAX_STATUS_BYTES for part in (upload.snapshot, *history)
    ):
        raise TooLargeError(f"`present` or an entry of `lineage` is over {MAX_STATUS_BYTES} bytes")
    return upload
