"""Run the web server, and the periodic tasks beside it."""

import contextlib
import gc
import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa
import uvicorn

from coherer_central import maintenance
from coherer_central.alerts.evaluator import Evaluator
from coherer_central.alerts.webhook import tell
from coherer_central.ingest.rows import Retention
from coherer_central.storage import disk
from coherer_central.storage.database import Database
from coherer_central.web.app import make_app
from coherer_core.errors import InputError

log = logging.getLogger(__name__)

ALERTS_S = 5.0
WEBHOOK_S = 2.0
PRUNE_S = 60.0
DISK_S = 3600.0
BETWEEN_ROUNDS_S = 0.2
YOUNG_OBJECTS = 50_000  # with the usual 700, collecting takes half of a large fleet's page
KEEP_ALIVE_S = 30  # longer than a node waits between reports


def _repeat(chore: Callable[[], bool], pause_s: float) -> None:
    """`chore` returns whether it has more to do at once."""

    def loop() -> None:
        while True:
            more = False
            try:
                more = chore()
            except sa.exc.SQLAlchemyError as error:
                log.warning("the database failed: %s", getattr(error, "orig", error))
            except Exception:  # the thread must outlive it, or alerts would stop unseen
                log.exception("a chore failed, and will be tried again")
            time.sleep(BETWEEN_ROUNDS_S if more else pause_s)

    threading.Thread(target=loop, daemon=True).start()


def serve(
    database: Database,
    retention: Retention,
    host: str,
    port: int,
    tls_cert: Path | None,
    tls_key: Path | None,
    webhook: str | None,
    alert_after: int,
) -> None:
    config = uvicorn.Config(
        make_app(database, retention),
        ssl_certfile=tls_cert,
        ssl_keyfile=tls_key,
        log_config=None,
        access_log=False,  # a login link holds a token
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=5,
    )
    try:
        config.load()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except ssl.SSLError:
        raise InputError("--tls-cert and --tls-key are not a PEM certificate and its key") from None
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}:{port} ({error.strerror}); give another --host or --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
    evaluator = Evaluator(database, alert_after, webhook is not None, time.time_ns())

    def raise_alerts() -> bool:
        evaluator.evaluate(time.time_ns())
        return False

    _repeat(raise_alerts, min(ALERTS_S, alert_after))
    if webhook:
        _repeat(lambda: tell(database, webhook), min(WEBHOOK_S, alert_after))
    _repeat(lambda: maintenance.prune(database, retention, time.time_ns()), PRUNE_S)
    shown = f"[{host}]" if ":" in host else host
    log.info(
        "central is at %s://%s:%d",
        "https" if tls_cert else "http",
        shown,
        listener.getsockname()[1],
    )

    def check_disk() -> bool:
        if warning := disk.usage(database).warning:
            log.warning("%s", warning)
        return False

    _repeat(check_disk, DISK_S)
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
