"""Muting, and the monitoring of central itself."""

import re
import subprocess
import time

import msgspec
import sqlalchemy as sa
import yaml

from coherer_central.alerts.evaluator import Evaluator
from coherer_central.fleet import access, node_state, roster
from coherer_central.ingest.rows import Retention
from coherer_central.ingest.uploads import Arrival, store
from coherer_central.storage import disk, tables
from coherer_central.storage.database import Database
from tests.central.fleet.operating import run
from tests.support.running import ROOT, program
from tests.support.servers import SECOND, Central, upload


def test_a_muted_node_s_alert_is_announced_only_if_it_outlasts_the_mute(tmp_path):
    database, now_ns = Database(url := f"sqlite:///{tmp_path}/central.db"), time.time_ns()
    for name in ("loud", "muted", "retired"):
        access.issue_token(database, name, True, now_ns - 3600 * SECOND)
    for name in ("muted", "retired"):
        run(url, "mute", name, "--hours", 1)

    def announced(after_s):
        evaluator = Evaluator(database, 60, True, now_ns + after_s * SECOND)
        evaluator.evaluate(now_ns + after_s * SECOND)
        with database.reading() as db:
            return [
                msgspec.json.decode(c)["node"]
                for c in db.scalars(sa.select(tables.alert_changes.c.change))
            ]

    assert announced(10) == ["loud"]
    run(url, "retire", "retired")
    assert announced(3000) == ["loud"]
    assert announced(3700) == announced(3800) == ["loud", "muted"]


def test_a_stream_that_first_reports_during_its_node_s_mute_is_muted_too(db_url):
    database, now_ns = Database(db_url), time.time_ns()
    token, until_ns = (
        access.token_hash_of(access.issue_token(database, "north", True)),
        now_ns + 60 * SECOND,
    )
    with database.writing() as db:
        roster.mute(db, "north", 60, now_ns)
    arrival = Arrival(token, msgspec.structs.replace(upload(), stream="air"))
    store(database, [arrival], Retention(), now_ns)
    with database.reading() as db:
        (stream,) = node_state.latest(db, now_ns)
    assert (stream.name, stream.muted_until_ns) == ("north:air", until_ns)


def test_central_warns_before_its_disk_fills():
    assert not disk.Usage(10**8, 2 * 10**9).warning
    assert "only 900 MB left" in disk.Usage(10**8, 9 * 10**8).warning
    assert disk.Usage(10**10, 2 * 10**9).warning


def test_promtool_takes_the_rules_and_central_has_each_metric_that_they_name(tmp_path):
    rules = ROOT / "deploy" / "prometheus-rules.yml"
    series = {
        'coherer_node_unseen_seconds{node="a"}': "400x5", 'coherer_node_muted{node="a"}': "0x5",
        'coherer_node_unseen_seconds{node="b"}': "400x5", 'coherer_node_muted{node="b"}': "1x5",
    }  # fmt: skip
    said = {"summary": "a has not reported for 5 minutes."}
    expected = {"eval_time": "2m", "alertname": "CohererNodeUnreachable"}
    expected["exp_alerts"] = [{"exp_labels": {"node": "a"}, "exp_annotations": said}]
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    case = {"interval": "1m", "input_series": inputs, "alert_rule_test": [expected]}
    (tmp_path / "test.yml").write_text(yaml.dump({"rule_files": [str(rules)], "tests": [case]}))
    subprocess.run([program("promtool"), "check", "rules", rules], check=True)
    subprocess.run([program("promtool"), "test", "rules", tmp_path / "test.yml"], check=True)
    with Central(f"sqlite:///{tmp_path}/central.db") as central:
        central.upload(central.add_node("north"))
        served = set(re.findall(r"^coherer_\w+", central.client.get("/metrics").text, re.M))
    assert set(re.findall(r"coherer_\w+", rules.read_text())) <= served


def test_systemd_takes_central_s_unit(tmp_path):
    text = (ROOT / "deploy" / "coherer-central.service").read_text()
    (unit := tmp_path / "central.service").write_text(
        text.replace("/opt/coherer/bin/coherer", "/bin/true")
    )
    done = subprocess.run(
        [program("systemd-analyze"), "verify", unit], capture_output=True, text=True
    )
    assert (done.returncode, "central.service" in done.stderr) == (0, False)
