"""The metrics of central and of its nodes, for Prometheus."""

from collections.abc import Iterator

import prometheus_client
from fastapi import APIRouter, Depends, Response
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from coherer_central.alerts import log
from coherer_central.fleet import node_state
from coherer_central.storage import disk
from coherer_central.storage.database import Database
from coherer_central.web import guards, ignored
from coherer_central.web.guards import Db, Now
from coherer_core.uplink.condition import Condition

router = APIRouter(dependencies=[Depends(guards.operator)], route_class=ignored.WarningRoute)


class FleetMetrics(Collector):
    """The Prometheus metrics of central and of every node, at one moment."""

    def __init__(self, database: Database, now_ns: int) -> None:
        self._database, self._now_ns = database, now_ns

    def collect(self) -> Iterator[Metric]:
        with self._database.reading() as db:
            nodes, firing = node_state.latest(db, self._now_ns), log.listed(db)
            undelivered = log.undelivered(db)
        used = disk.usage(self._database)
        for name, meaning, value in (
            ("undelivered_changes", "Alert changes that wait for the webhook.", undelivered),
            ("database_bytes", "The database's size.", used.database_bytes),
            ("free_bytes", "The room left for an SQLite database to grow.", used.free_bytes),
            ("disk_low", "1 if the database's disk is nearly full.", bool(used.warning)),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"coherer_central_{name}", meaning, value)
        muted = GaugeMetricFamily(
            "coherer_node_muted", "1 while the node is muted.", labels=["node"]
        )
        counts = GaugeMetricFamily(
            "coherer_central_nodes", "Nodes in each condition.", labels=["condition"]
        )
        for condition in Condition:
            counts.add_metric([condition.value], sum(node.condition is condition for node in nodes))
        yield counts
        yield GaugeMetricFamily("coherer_central_alerts", "Alerts that are firing.", len(firing))
        unseen = GaugeMetricFamily(
            "coherer_node_unseen_seconds", "The time since the node's last upload.", labels=["node"]
        )
        clock = GaugeMetricFamily(
            "coherer_node_clock_error_seconds",
            "How far the node's clock is ahead of central's.",
            labels=["node"],
        )
        frames = GaugeMetricFamily(
            "coherer_node_frames",
            "The frames in each term of the node's present ledger.",
            labels=["node", "term"],
        )
        counters = {
            name: CounterMetricFamily(
                f"coherer_node_{name}", f"{meaning}, in the node's present ledger.", labels=["node"]
            )
            for name, meaning in (
                ("messages", "Messages decoded"),
                ("estimated_messages_lost", "Estimated messages lost to overload"),
                ("estimated_messages_forgone", "Estimated messages that the effort auto gave up"),
                ("blind_seconds", "Time whose samples were never searched"),
            )
        }
        for node in nodes:
            muted.add_metric([node.name], node.muted_until_ns is not None)
            if node.clock_error_s is not None:
                clock.add_metric([node.name], node.clock_error_s)
            if node.status:
                unseen.add_metric([node.name], node.unseen_s)
                for term, count in node.status.totals.summary()["frames"].items():
                    frames.add_metric(
                        [node.name, term], sum(count.values()) if term == "dropped" else count
                    )
                for name, counter in counters.items():
                    counter.add_metric([node.name], getattr(node.status.totals, name))
        yield from (muted, unseen, clock, frames, *counters.values())


@router.get("/metrics", response_class=Response)
def metrics(database: Db, now_ns: Now) -> Response:
    """Return the metrics in Prometheus's text format."""
    registry = prometheus_client.CollectorRegistry()
    registry.register(FleetMetrics(database, now_ns))
    return Response(
        prometheus_client.generate_latest(registry), media_type="text/plain; version=0.0.4"
    )
