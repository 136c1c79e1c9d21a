"""Have a release write RELEASE.tar.xz: python tests/released/make_data.py RELEASE CHECKOUT

central.db       after the nodes below and a long history, but before `uploads/`
killed/          a state folder with a spill, an undelivered outbox and frames in memory
stopped/         one with commands applied, and only part of its outbox acknowledged
streams/         one with two streams
uploads/         the bodies that the node of `stopped/` sent when it ran again
later/           its state folder after that
link/            what a DSP stage sent to its decoder
*.toml           the example settings, as shipped and with their optional lines in use
answers.json     what the release itself said of all these

Releases after the first also write:

interim/         a state folder whose interim checkpoint is ahead of its last commit
central.backup   a backup of central.db, which then also has a group, an undo and a satellite's pass
"""

import contextlib
import http.server
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from pathlib import Path

RELEASE, CHECKOUT = sys.argv[1], Path(sys.argv[2]).resolve()
ARCHIVE, IS_FIRST = Path(__file__).resolve().with_name(f"{RELEASE}.tar.xz"), RELEASE == "d18d3e8"
FOLDERS = [str(CHECKOUT / f) for f in ("queues", "dsp", "decoder", "node", "central", "bench")]
sys.path[:0], os.environ["PYTHONPATH"] = FOLDERS, os.pathsep.join(FOLDERS)

# ruff: noqa: E402, I001
import msgspec
import zmq
from starlette.testclient import TestClient

from coherer_central.web.app import make_app
from coherer_node.link import credit
from coherer_queues import wire

if IS_FIRST:
    from coherer_bench.ais.scene import Scene as Harbour
    from coherer_bench.modes.scene import Scene
    from coherer_bench.watching import processes
    from coherer_central.access import hashed, issue
    from coherer_central.alerts import evaluate
    from coherer_central.database import Database
    from coherer_central.ingest import Arrival, Retention, store
    from coherer_central.upkeep import tidy as prune
    from coherer_node.commands.flags import load_streams
    from coherer_queues import records
    from coherer_queues.gaps import Gap
    from coherer_queues.ledger import Totals
    from coherer_queues.reports import Status
    from coherer_queues.uplink import Present as StatusSnapshot, Upload
else:
    from coherer_bench.inspection import processes
    from coherer_bench.sim.ais.scene import Scene as Harbour
    from coherer_bench.sim.modes.scene import Scene
    from coherer_central.alerts.evaluator import Evaluator
    from coherer_central.fleet import roster
    from coherer_central.fleet.access import hashed, issue
    from coherer_central.ingest.rows import Retention
    from coherer_central.ingest.uploads import Arrival, store
    from coherer_central.maintenance import prune
    from coherer_central.storage.backup import back_up
    from coherer_central.storage.database import Database
    from coherer_node.cli.flags import load_streams
    from coherer_node.state.store import Store
    from coherer_queues.ledger import records
    from coherer_queues.ledger.gaps import Gap
    from coherer_queues.ledger.totals import Totals
    from coherer_queues.uplink.exchange import StatusSnapshot, Upload
    from coherer_queues.uplink.status import Status

    def evaluate(database, sustained_s, now_ns):
        Evaluator(database, sustained_s, True, now_ns).evaluate(now_ns)


COHERER = str(Path(sys.executable).with_name("coherer"))
SECOND, HOUR_S, DAY_S = 10**9, 3600, 86_400
QUIET = """node.metrics_port = 0
output = {format = 'none', beast_port = 0, avr_port = 0, sbs_port = 0}
"""
SKY = "--rate", 2_400_000, "--max-frames-per-s", 150
ALWAYS = f"from_ns=0&to_ns={2**62}"
DATA = Path("data")


class Proxy(http.server.BaseHTTPRequestHandler):
    """From the nodes to central. It can be cut, and it keeps what has passed."""

    central, cut, bodies = None, False, []

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if Proxy.cut:
            return self.send_error(502)
        answer = Proxy.central.post(self.path, content=body, headers=dict(self.headers))
        Proxy.bodies.append((body, answer.json()))
        self.send_response(answer.status_code)
        self.end_headers()
        return self.wfile.write(answer.content)

    def log_message(self, *_):
        pass


def start(*arguments, settings=QUIET, **options):
    Path("node.toml").write_text(settings)
    return subprocess.Popen([COHERER, *map(str, arguments), "--config", "node.toml"], **options)


def status(state):
    return json.loads(subprocess.check_output([COHERER, "status", "--json", "--state", state]))


def until_acknowledged(cursor, streams=1):
    first = len(Proxy.bodies)
    while len({ack["life"] for _, ack in Proxy.bodies[first:] if ack["cursor"] > cursor}) < streams:
        time.sleep(0.1)


def stop_cut_off(node):
    Proxy.cut = True
    time.sleep(2)
    node.terminate()
    assert node.wait() == 0
    Proxy.cut = False


def kill(node):
    for pid in [node.pid, *(process.pid for process in processes(node.pid).values())]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    node.wait()


def messages_of(state):
    """The messages in the last commit, and in the latest checkpoint."""
    with contextlib.closing(Store(state, read_only=True)) as ledger:
        return [each.status.totals.messages for each in (ledger.synced(), ledger.checkpoint())]


def run_interim():
    """A node that loses nothing and has no uplink seldom syncs."""
    state, settings = DATA / "interim", QUIET + "queue.max_age_s = 60\n"
    flags = "--effort", "fast", "--state", state
    node, synced, latest = (
        start("run", "--input", "sky.cu8", *SKY[:2], *flags, settings=settings),
        0,
        0,
    )
    while latest < synced + 200:
        time.sleep(0.5)
        assert node.poll() is None
        synced, latest = messages_of(state) if (state / "interim").exists() else (0, 0)
    kill(node)
    synced, latest = messages_of(shutil.copytree(state, Path("read-interim")))
    assert latest > synced
    return {"synced_messages": synced}


def run_killed(uplink):
    settings = QUIET + "spill.max_bytes = 150_000\nnode.mission = 'dawn'\n"
    flags = "--policy", "spill", "--state", DATA / "killed"
    node = start("run", "--input", "sky.cu8", *SKY, *flags, *uplink, settings=settings)
    until_acknowledged(0)
    Proxy.cut = True
    time.sleep(7)
    kill(node)
    Proxy.cut = False
    shutil.copytree(DATA / "killed", "reopened")
    start("replay", "silence.cu8", *SKY[:2], "--state", "reopened").wait()


def run_stopped(state, uplink, cursor=0):
    settings = QUIET + "outbox.raw = 'drop-oldest'\n"
    node = start("replay", "sky.cu8", *SKY, "--state", state, *uplink, settings=settings)
    until_acknowledged(cursor)
    until_acknowledged(Proxy.bodies[-1][1]["cursor"])
    stop_cut_off(node)


def run_streams(uplink):
    settings = """node.metrics_port = 0
        output.format = 'none'
        [streams.air]
        input = {path = 'sky.cu8', rate_hz = 2400000}
        decoder.max_frames_per_s = 150
        output = {beast_port = 0, avr_port = 0, sbs_port = 0}
        [streams.sea]
        input = {path = 'sea.cu8', rate_hz = 288000, protocol = 'ais'}
        output.nmea_port = 0"""
    node = start("run", "--state", DATA / "streams", *uplink, settings=settings)
    until_acknowledged(0, streams=2)
    stop_cut_off(node)


def store_long_history(database, token):
    """A minute at each of several ages, in every tier. Each gap spans the edges of buckets."""
    ages_s = [500 * DAY_S, *(10 * DAY_S - n * HOUR_S for n in range(4)), 3 * DAY_S, 2 * DAY_S]
    now_ns, totals, seq = time.time_ns(), Totals(), 1
    for number, age_s in enumerate([*ages_s, 6 * HOUR_S + 20, 5 * HOUR_S, 600]):
        at_ns, made = now_ns - age_s * SECOND, []
        mission = "survey" if number % 2 else ""
        for n in range(12):
            when = {"from_ns": at_ns + 5 * n * SECOND, "to_ns": at_ns + 5 * (n + 1) * SECOND}
            point = records.Point(when["from_ns"] // 10**6, 47 + n / 100, 8.5, 30_000)
            gap = Gap(
                **when, count=31, policy="snr", frame_class="other", run="a", by_snr=[0, 20, 11],
                estimated_messages_lost=7.5,
            )  # fmt: skip
            report = records.Report(
                **when, mission=mission, seconds=5, produced=101, decoded=50, rejected=20,
                dropped=31, messages=53, estimated_messages_lost=7.5, depth_frames=9,
            )  # fmt: skip
            track = records.Positions(**when, mission=mission, tracks={"4840d6": [point]})
            made += report, records.GapRecord.of(gap, mission), track
        when = {"from_ns": at_ns, "to_ns": at_ns + 60 * SECOND}
        down = {"from_ns": when["to_ns"], "to_ns": when["to_ns"] + 90 * SECOND, "blind_seconds": 90}
        thinned = {"policy": "thinned", "frame_class": "positions", "resolution_s": 5}
        made += [
            records.Targets(**when, tallies={"4840d6": (601, 17)}, names={"4840d6": "KLM1023"}),
            records.Event(**when, target="4840d6", text="squawk 7700", point=point),
            records.GapRecord.of(Gap(kind="blind", count=216_000_000, policy="down", **down), ""),
            records.GapRecord.of(Gap(kind="outbox", count=7, **when, **thinned), mission),
        ]
        gain = Totals(
            produced=1212, decoded=600, rejected=240, dropped={"snr": 372}, messages=636,
            estimated_messages_lost=90, blind_seconds=90,
        )  # fmt: skip
        totals = totals.plus(gain)
        present = StatusSnapshot("old", number, Status(at_ns=down["to_ns"], totals=totals))
        arrival = Arrival(hashed(token), Upload(1, present, list(enumerate(made, seq))))
        store(database, [arrival], Retention(), down["to_ns"])
        seq += len(made)
    while prune(database, Retention(), now_ns):
        pass


def store_a_fleet(database, central):
    """Fill the tables that the first release did not have."""
    now_ns, token = time.time_ns(), issue(database, "station", True)
    at_ns = (now_ns // SECOND - 900) // 5 * 5 * SECOND
    when = {"from_ns": at_ns, "to_ns": at_ns + 5 * SECOND, "protocol": "satellite"}
    heard = [records.Reception("AO-73", 9.5, 3000.0, 145.935e6, late) for late in (False, True)]
    made = [
        records.Targets(**when, tallies={"AO-73": (2, 3)}),
        records.RawMessages(
            **when, messages=[(at_ns, "aa"), (at_ns + 1, "c0db")], receptions=heard
        ),
    ]
    upload = Upload(1, StatusSnapshot("station", 1, Status(at_ns=now_ns)), list(enumerate(made, 1)))
    store(database, [Arrival(hashed(token), upload)], Retention(), now_ns)
    with database.writing() as db:
        roster.add_to(db, "coast", ["old", "station"])
        roster.mute(db, "station", now_ns + DAY_S * SECOND)
        roster.note(db, "operator", "put old, station in coast", now_ns)
    sent = central.post("/api/v1/commands?group=coast", json={"gain_db": 38.6}).json()
    central.post(f"/api/v1/commands/{sent['batch']}/undo").raise_for_status()


def ask(central):
    paths = ["nodes", "alerts", f"drops?{ALWAYS}", f"drops?{ALWAYS}&mission=survey"]
    paths += [f"targets/4840d6?{ALWAYS}"]
    if not IS_FIRST:
        paths += ["groups", "commands", f"passes/AO-73?{ALWAYS}", f"alerts/history?{ALWAYS}"]
    for node in ("killed", "stopped", "streams", "streams:sea", "old"):
        paths += [f"nodes/{node}/{what}" for what in ("ledger", "commands", "series")]
        paths += [f"nodes/{node}/gaps?kind={kind}" for kind in ("frames", "blind", "outbox")]
    found = {path: central.get(f"/api/v1/{path}").raise_for_status().json() for path in paths}
    tables = "reports", "gaps", "positions", "tallies", "events", "raw"
    return {
        "api": found,
        "csv": {name: central.get(f"/api/v1/export/{name}.csv?{ALWAYS}").text for name in tables},
        "openapi": central.get("/openapi.json").json(),
        "metrics": central.get("/metrics").text,
        "now_ns": time.time_ns(),
    }


def record_link():
    Path("short.cu8").write_bytes(Path("sky.cu8").read_bytes()[:960_000])
    link, receiver = zmq.Context().socket(zmq.ROUTER), credit.Receiver("boot")
    settings = (
        QUIET + f"link.connect = 'tcp://127.0.0.1:{link.bind_to_random_port('tcp://127.0.0.1')}'"
    )
    stage, sent, header = start("replay", "short.cu8", *SKY[:2], settings=settings), [], None
    while not (header and header.last):
        peer, data = link.recv_multipart()
        if data.startswith(b"{"):
            receiver.hello(credit.read_hello(data))
            sent = sent or [data]
        elif receiver.accept(header := wire.decode(data)[0]):
            sent.append(data)
        if grant := receiver.grant(credit.WINDOW, None):
            link.send_multipart([peer, grant])
    stage.wait()
    write_each("link", sent)
    decode = [COHERER, "decode", "short.cu8", "--rate", "2400000", "--output", "avr"]
    avr = subprocess.check_output(decode, text=True).split()
    return {"produced": header.produced, "avr": avr, "grant": json.loads(grant)}


def record_settings():
    shipped = (CHECKOUT / "deploy/coherer.toml").read_text()
    filled = re.sub(r"(?m)^#(?=[\w[])", "", shipped.partition("#[streams")[0])
    found = {}
    for name, text in (("shipped.toml", shipped), ("filled.toml", filled)):
        (DATA / name).write_text(text)
        found[name] = msgspec.to_builtins(load_streams(DATA / name, {})[None])
    return found


def write_each(folder, parts):
    (DATA / folder).mkdir()
    for number, part in enumerate(parts):
        (DATA / folder / f"{number:03}").write_bytes(part)


def anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return None if member.name.endswith(("ballast", "-shm")) else member


def main():
    DATA.mkdir()
    Scene(seconds=4, aircraft=25, mode_ac_per_s=300).write(Path("sky.cu8"))
    Harbour(seconds=4, ships=10).write(Path("sea.cu8"))
    for path in (Path("sky.cu8"), Path("sea.cu8")):
        path.write_bytes(path.read_bytes() * 10)
    Path("silence.cu8").write_bytes(bytes(1000))
    answers = {"link": record_link(), "settings": record_settings()}

    if not IS_FIRST:
        answers["interim"] = run_interim()

    database = Database("sqlite:///central.db")
    names = "killed", "stopped", "streams", "old", "never", "operator"
    answers["tokens"] = tokens = {name: issue(database, name, name != "operator") for name in names}
    headers = {"Authorization": f"Bearer {tokens['operator']}"}
    proxy = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    uplink = "--central", f"http://127.0.0.1:{proxy.server_port}", "--token"
    with TestClient(make_app(database, Retention()), headers=headers) as Proxy.central:
        store_long_history(database, tokens["old"])
        change = {
            "policy": "drop-newest",
            "effort": "fast",
            "watch": ["4840D6"],
            "mission": "night",
        }
        for node, command in (("stopped", change), ("stopped", {"watch": ["x"]}), ("old", change)):
            Proxy.central.post(f"/api/v1/nodes/{node}/commands", json=command).raise_for_status()
        if not IS_FIRST:
            store_a_fleet(database, Proxy.central)
        run_killed([*uplink, tokens["killed"]])
        run_streams([*uplink, tokens["streams"]])
        run_stopped(DATA / "stopped", [*uplink, tokens["stopped"]])
        evaluate(database, 1, time.time_ns() + 100 * SECOND)
        evaluate(database, 300, time.time_ns())
        answers |= ask(Proxy.central)
        if not IS_FIRST:
            back_up(database, DATA / "central.backup")
        database.engine.dispose()
        shutil.copy("central.db", DATA)

        cursor, Proxy.bodies = Proxy.bodies[-1][1]["cursor"], []
        shutil.copytree(DATA / "stopped", DATA / "later")
        run_stopped(DATA / "later", [*uplink, tokens["stopped"]], cursor)
        write_each("uploads", [body for body, _ in Proxy.bodies])
        answers["acks"], answers["after_uploads"] = [a for _, a in Proxy.bodies], ask(Proxy.central)

    answers["status"] = {"reopened": status("reopened")}
    for name in ("killed", "stopped", "streams", "later", *["interim"] * (not IS_FIRST)):
        answers["status"][name] = status(shutil.copytree(DATA / name, f"copy-{name}"))
    (DATA / "answers.json").write_text(json.dumps(answers))
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(DATA.iterdir()):
            archive.add(path, path.name, filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main()
