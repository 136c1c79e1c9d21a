"""Run the web server, and central's periodic tasks beside it."""

import contextlib
import gc
import logging
import resource
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa
import uvicorn

from coherer_central import maintenance
from coherer_central.alerts.evaluator import Evaluator
from coherer_central.alerts.webhook import deliver_changes
from coherer_central.ingest.rows import Retention
from coherer_central.storage import disk
from coherer_central.storage.database import Database
from coherer_central.web.app import make_app
from coherer_core.errors import InputError

log = logging.getLogger(__name__)

# The pause between runs of each periodic task. A shorter pause reacts sooner, with more queries.
ALERTS_PAUSE_S = 5.0  # as often as nodes upload
WEBHOOK_PAUSE_S = 2.0
PRUNE_PAUSE_S = 60.0
DISK_PAUSE_S = 3600.0
BUSY_PAUSE_S = 0.2  # for a task that has more to do, so that uploads get their turn to write
LISTEN_BACKLOG = 2048  # connections, for when a whole fleet reconnects at once
SHUTDOWN_S = 5  # for open requests to finish
# The garbage collector's first threshold. At the usual 700, collection takes half of the time that
# a large fleet's page needs.
GC_THRESHOLD = 50_000
# The longest that a thread waits for the interpreter's lock. The writer and the pages give up that
# lock at each query, and at the usual 5 ms they would be slow beside any thread that computes.
SWITCH_INTERVAL_S = 0.0005
KEEP_ALIVE_S = 30  # longer than a node waits between reports


def _repeat(task: Callable[[], bool], pause_s: float) -> None:
    """Run a task for ever on its own thread. The task returns whether it has more to do at once."""

    def loop() -> None:
        while True:
            more = False
            try:
                more = task()
            except sa.exc.SQLAlchemyError as error:
                log.warning("the database failed: %s", getattr(error, "orig", error))
            except Exception:  # the thread must survive, or alerts would stop unnoticed
                log.exception("a periodic task failed, and will be tried again")
            time.sleep(BUSY_PAUSE_S if more else pause_s)

    threading.Thread(target=loop, daemon=True).start()


def allow_many_connections() -> None:
    """Raise the limit on open files, which is often 1,024, since each node holds a connection."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # some systems refuse their own "unlimited"
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def serve(
    database: Database,
    retention: Retention,
    host: str,
    port: int,
    tls_cert: Path | None,
    tls_key: Path | None,
    webhook: str | None,
    alert_after_s: int,
) -> None:
    """Serve the uplink, the API and the pages until the process is interrupted."""
    config = uvicorn.Config(
        make_app(database, retention),
        ssl_certfile=tls_cert,
        ssl_keyfile=tls_key,
        log_config=None,
        access_log=False,  # a login link holds a token
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=SHUTDOWN_S,
    )
    try:
        config.load()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=LISTEN_BACKLOG)
    except ssl.SSLError:
        raise InputError("--tls-cert and --tls-key are not a PEM certificate and its key") from None
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}:{port} ({error.strerror}); give another --host or --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    allow_many_connections()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    evaluator = Evaluator(database, alert_after_s, webhook is not None, time.time_ns())

    def raise_alerts() -> bool:
        evaluator.evaluate(time.time_ns())
        return False

    _repeat(raise_alerts, min(ALERTS_PAUSE_S, alert_after_s))
    if webhook:
        _repeat(lambda: deliver_changes(database, webhook), min(WEBHOOK_PAUSE_S, alert_after_s))
    _repeat(lambda: maintenance.prune(database, retention, time.time_ns()), PRUNE_PAUSE_S)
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

    _repeat(check_disk, DISK_PAUSE_S)
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
