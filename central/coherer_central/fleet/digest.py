"""The few facts of a status by which a whole fleet is sorted, searched and checked for alerts.

A digest is stored beside each status, and is read in a twentieth of the time.
"""

import msgspec

from coherer_core.uplink.condition import Condition, diagnose
from coherer_core.uplink.status import Status


class Digest(msgspec.Struct, array_like=True, gc=False):
    """A status in brief. Fields are stored by position, so a new one goes last, with a default."""

    condition: Condition  # while the status is fresh
    stopped: bool = False
    loss_share: float = 0.0
    outbox_s: float = 0.0  # the age of the oldest record that waits
    labels: str = ""  # the protocol, the mission and the policy
    lat: float | None = None
    lon: float | None = None


NEVER_REPORTED = Digest(Condition.UNREACHABLE)

_read_digest = msgspec.json.Decoder(Digest).decode
_read_status = msgspec.json.Decoder(Status).decode


def _of(status: Status) -> Digest:
    labels = f"{status.setup.protocol} {status.setup.mission} {status.gauges.policy}"
    condition, _ = diagnose(status, 0.0)
    return Digest(
        condition, status.stopped, status.health.loss_share, status.outbox.oldest_s, labels,
        status.setup.lat, status.setup.lon,
    )  # fmt: skip


def encode(status: Status) -> str:
    return msgspec.json.encode(_of(status)).decode()


def decode(stored: str | None) -> Digest:
    """Read a stored digest, or make one from a status that was stored without it."""
    if not stored:
        return NEVER_REPORTED
    return _read_digest(stored) if stored[0] == "[" else _of(_read_status(stored))
