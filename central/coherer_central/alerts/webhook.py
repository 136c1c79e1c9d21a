"""Deliver every change of an alert to a webhook, in order and at least once."""

import logging

import httpx
import msgspec
import sqlalchemy as sa

from coherer_central.storage.database import Database
from coherer_central.storage.tables import alert_changes

log = logging.getLogger(__name__)

TIMEOUT_S = 5.0
CHANGES_PER_POST = 100


def deliver_changes(database: Database, url: str) -> bool:
    """Post the oldest changes, delete them if that succeeds, and return whether more wait."""
    with database.try_lock("webhook") as has_lock:
        if not has_lock:
            return False
        with database.reading() as db:
            query = sa.select(alert_changes).order_by(alert_changes.c.id).limit(CHANGES_PER_POST)
            rows = db.execute(query).all()
        if not rows:
            return False
        changes = [msgspec.json.decode(row.change) for row in rows]
        try:
            httpx.post(
                url, json={"version": 1, "alerts": changes}, timeout=TIMEOUT_S
            ).raise_for_status()
        except httpx.HTTPError as error:
            log.warning("the webhook failed (%s); it will be tried again", type(error).__name__)
            return False
        with database.writing() as db:
            db.execute(alert_changes.delete().where(alert_changes.c.id.in_([r.id for r in rows])))
    return len(rows) == CHANGES_PER_POST
