"""Send records to an MQTT broker at QoS 1, one record in each message."""

import logging
import time
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec.structs import replace
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coherer_core.errors import in_words
from coherer_core.uplink.exchange import Ack, StatusSnapshot, Upload
from coherer_node.config.settings import Mqtt
from coherer_node.outbox.uploader import UndeliveredError

TIMEOUT_S = 30.0

log = logging.getLogger(__name__)


class _Tagged(msgspec.Struct):
    type: str


def _without_place(snapshot: StatusSnapshot) -> StatusSnapshot:
    """Leave out where the node is. That is often a home, and others may read a broker."""
    setup = replace(snapshot.status.setup, lat=None, lon=None)
    return replace(snapshot, status=replace(snapshot.status, setup=setup))


class ToMqtt:
    """A transport that publishes an upload, and acknowledges it once the broker has it all."""

    def __init__(self, settings: Mqtt) -> None:
        self._url = urlsplit(settings.url or "")
        self._topic = settings.topic
        self._client: Client | None = None
        if self._url.path.strip("/") or self._url.query or self._url.fragment:
            log.warning("ignoring what follows the port in mqtt.url; the topic is mqtt.topic")

    def _connect(self) -> Client:
        url, client = self._url, Client(CallbackAPIVersion.VERSION2)
        if url.username:
            client.username_pw_set(unquote(url.username), url.password and unquote(url.password))
        if url.scheme == "mqtts":
            client.tls_set()
        client.connect(url.hostname or "", url.port or (8883 if url.scheme == "mqtts" else 1883))
        return client

    def __call__(self, upload: Upload[msgspec.Raw]) -> Ack:
        snapshot, cursor = _without_place(upload.snapshot), upload.after
        prefix = f"{self._topic}/{upload.stream}" if upload.stream else self._topic
        origin = {"version": 1, "life": snapshot.ledger_id, "start": upload.writer}
        # A client that fails is discarded with its unsent messages, since the outbox retries them.
        client, self._client = self._client, None
        try:
            client = client or self._connect()
            sent = [
                client.publish(f"{prefix}/status", msgspec.json.encode(snapshot), 1, retain=True)
            ]
            for cursor, record in upload.records:
                topic = f"{prefix}/{msgspec.json.decode(record, type=_Tagged).type}"
                payload = origin | {"seq": cursor, "record": record}
                sent.append(client.publish(topic, msgspec.json.encode(payload), 1))
            for message in sent:
                deadline = time.monotonic() + TIMEOUT_S
                while not message.is_published():
                    if client.loop(0.2) or time.monotonic() > deadline:
                        raise UndeliveredError("the broker refused, disconnected or timed out")
        except (OSError, RuntimeError, ValueError) as error:
            raise UndeliveredError(in_words(error)) from None
        self._client = client
        return Ack(snapshot.ledger_id, cursor)
