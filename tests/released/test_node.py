"""Each release's state folders and settings open whole, and c767bec's DSP stage is understood."""

import json
import signal

import msgspec
import pytest
import zmq

from coherer_bench.inspection import free_port
from coherer_core import wire
from coherer_core.frames.header import FRAME
from coherer_node.cli.flags import load_streams
from coherer_node.link.intake import Intake
from coherer_node.system.clocks import Clocks
from coherer_queues.link.credit import read_grant
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.rules import Classes, QueueRules
from tests.released.upgrading import (
    ALWAYS,
    as_released,
    exported,
    since_the_second_release,
    total,
    upgraded,
)
from tests.support.nodes import Node
from tests.support.running import coherer, until

NO_PORTS = "--metrics-port", 0, "--beast-port", 0, "--avr-port", 0, "--sbs-port", 0


@pytest.fixture
def central(data, tmp_path):
    with upgraded(data, f"sqlite:///{tmp_path}/central.db") as server:
        yield server


def run_on(state, central, token, *arguments, **options):
    """Restart the node until central has its whole outbox, since each stop waits only seconds."""
    folder = state.with_name("node")
    folder.mkdir()
    state.rename(folder / "state")
    for _ in range(5):
        with Node(
            folder, *arguments, "--central", central.url, "--token", token, **options
        ) as node:
            summary = node.finish()
        shown = json.loads(coherer("status", "--json", "--state", node.state).stdout)
        if not any(each["outbox"]["nbytes"] for each in shown.get("streams", {"": shown}).values()):
            break
    return summary, shown


def assert_each_frame_is_at_central_once(central, name, summary, outbox_losses=()):
    frames = summary["frames"]
    assert central.get(f"nodes/{name}/ledger") == summary
    dropped, report = sum(frames["dropped"].values()), central.get("drops", node=name, **ALWAYS)
    wanted = frames | {"dropped": dropped, "messages": summary["messages"]}
    del wanted["pending"]
    assert as_released(report["total"], wanted) == wanted
    assert total(central.gaps(name), "count") == dropped
    assert [(row["policy"], row["class"]) for row in report["outbox"]] == list(outbox_losses)


@pytest.mark.parametrize("name", ["killed", "stopped", "streams"])
def test_status_shows_what_the_release_showed(data, answers, name):
    shown, old = coherer("status", "--json", "--state", data / name).stdout, answers["status"][name]
    assert as_released(json.loads(shown), old) == old


@since_the_second_release
def test_a_node_carries_on_from_its_interim_checkpoint(data, answers, central, silence):
    before = answers["status"]["interim"]
    shown = json.loads(coherer("status", "--json", "--state", data / "interim").stdout)
    assert as_released(shown, before) == before
    summary, _ = run_on(data / "interim", central, answers["tokens"]["never"], "replay", silence)
    assert summary["messages"] == before["messages"] > answers["interim"]["synced_messages"]
    assert summary["frames"]["decoded"] == before["frames"]["decoded"]
    assert_each_frame_is_at_central_once(central, "never", summary)


def test_a_killed_node_decodes_its_spill_and_delivers_its_outbox(
    release, data, answers, central, silence
):
    before, wanted = answers["status"]["killed"], answers["status"]["reopened"]
    spilled = before["gauges"]["spill_frames"]
    assert before["frames"]["pending"] > spilled > 0
    # At this rate each job is one frame. A few weak messages depend on where timing cuts the jobs.
    replay = "replay", silence, "--max-frames-per-s", 19
    summary, _ = run_on(data / "killed", central, answers["tokens"]["killed"], *replay)
    for term in ("produced", "dropped", "unknown", "pending"):
        assert summary["frames"][term] == wanted["frames"][term]
    tried, wanted_tried = (
        each["frames"]["decoded"] + each["frames"]["rejected"] for each in (summary, wanted)
    )
    assert tried == wanted_tried
    # Each release also wrote the DF11s of this spill whose interrogator codes it had to guess.
    guessed = {"d18d3e8": 1, "c767bec": 11}[release]
    assert summary["late_messages"] + guessed >= wanted["late_messages"] > before["late_messages"]
    # The first release left no record of the positions that a crash takes.
    losses = [("crash", "positions")] * (release != "d18d3e8")
    assert_each_frame_is_at_central_once(central, "killed", summary, losses)
    dawn = central.get("drops", node="killed", mission="dawn", **ALWAYS)["total"]
    assert dawn["messages"] == summary["messages"]


@pytest.mark.parametrize(
    ("release", "name"), [("d18d3e8", "stopped"), ("c767bec", "stopped"), ("c767bec", "later")]
)
def test_a_stopped_node_sends_the_rest_and_keeps_its_commands(
    data, answers, central, silence, name
):
    """`later` has gone on reporting to the upgraded central before its own upgrade."""
    token, before = answers["tokens"]["stopped"], answers["status"][name]
    for path in sorted((data / "uploads").iterdir()) if name == "later" else ():
        central.post(token, path.read_bytes()).raise_for_status()
    assert central.get("nodes/stopped/ledger")["messages"] < before["messages"]
    summary, shown = run_on(data / name, central, token, "replay", silence)
    assert (summary["frames"], summary["messages"]) == (before["frames"], before["messages"])
    assert_each_frame_is_at_central_once(central, "stopped", summary)
    assert (
        total(exported(central, "tallies", node="stopped", **ALWAYS), "messages")
        == before["messages"]
    )
    setup = (
        shown["gauges"]["policy"],
        *(shown["setup"][key] for key in ("effort", "watch", "mission")),
    )
    assert setup == ("drop-newest", "fast", ["4840d6"], "night")


def test_each_stream_carries_on_with_its_own_ledger(data, answers, central, silence, tmp_path):
    (tmp_path / "node.toml").write_text(f"""
        node.metrics_port = 0
        [streams.air]
        input = {{path = '{silence}', rate_hz = 2400000}}
        output = {{beast_port = 0, avr_port = 0, sbs_port = 0}}
        [streams.sea]
        input = {{path = '{silence}', rate_hz = 288000, protocol = 'ais'}}
        output.nmea_port = 0
    """)
    command = "run", "--config", tmp_path / "node.toml"
    summary, _ = run_on(data / "streams", central, answers["tokens"]["streams"], *command, rate=())
    for name, before in answers["status"]["streams"]["streams"].items():
        old, new = before["frames"], summary["streams"][name]["frames"]
        noise = new["rejected"] - old["rejected"]  # AIS makes frames of an input's first samples
        assert 0 <= noise <= 10
        assert new == old | {term: old[term] + noise for term in ("produced", "rejected")}
        assert_each_frame_is_at_central_once(central, f"streams:{name}", summary["streams"][name])


@pytest.mark.parametrize("release", ["d18d3e8"])
def test_a_version_1_batch_opens_from_a_spill_and_is_refused_on_the_link(data, caplog):
    hello, first, *_ = (path.read_bytes() for path in sorted((data / "link").iterdir()))
    assert wire.PREFIX.unpack_from(first)[1] == 1
    assert wire.decode(first)[1].frames.dtype == FRAME
    dispatcher = Dispatcher(QueueRules(), Classes())
    link = Intake(lambda _: True, dispatcher, "decoder", Clocks(), lambda *_: None)
    for message in (hello, first):
        link.take(b"", message)
    assert (dispatcher.totals().refused_batches, dispatcher.totals().produced) == (1, 0)
    assert "version 1, and the link takes only version 2; upgrade the program" in caplog.text


@pytest.mark.parametrize("release", ["c767bec"])
def test_the_grant_of_a_released_decoder_is_understood(answers):
    # The archive's grant came from a receiver with no ledger. A node always gives this count.
    released = answers["link"]["grant"] | {"committed": 0}
    again = json.loads(msgspec.json.encode(read_grant(json.dumps(released))))
    assert as_released(again, released) == released


@pytest.mark.parametrize("release", ["c767bec"])
def test_the_batches_of_a_released_dsp_stage_are_decoded(data, answers, tmp_path):
    address, said = f"tcp://127.0.0.1:{free_port()}", answers["link"]
    (tmp_path / "node.toml").write_text(f"link.listen = '{address}'\nqueue.max_age_s = 60")
    hello, *batches = (path.read_bytes() for path in sorted((data / "link").iterdir()))
    flags = "--config", tmp_path / "node.toml", "--output", "avr", *NO_PORTS
    with (
        Node(tmp_path, "run", *flags) as node,
        zmq.Context() as context,
        context.socket(zmq.DEALER) as link,
    ):
        link.linger = 0
        link.connect(address)
        for message in (hello, *batches):
            link.send(message)
        grant = {"next": 0}
        while grant["next"] < len(batches):
            assert link.poll(90_000), node.log
            grant = link.recv_json()
        until(
            lambda: (now := node.snapshot().totals).produced == said["produced"] and not now.pending
        )
        summary = node.finish(signal.SIGTERM)
    assert grant.keys() >= said["grant"].keys()
    assert grant["version"] == 2  # Otherwise the released stage would write version 1.
    assert (summary["refused_batches"], summary["frames"]["dropped"]) == (0, {})
    heard = {
        (int(line[1:13], 16) + ticks, line[13:])
        for line in (tmp_path / "out").read_text().split()
        for ticks in (-1, 0, 1)
    }
    released = {(int(line[1:13], 16), line[13:]) for line in said["avr"]}
    assert len(heard & released) >= 0.9 * len(released) > 10


@pytest.mark.parametrize("name", ["shipped.toml", "filled.toml"])
def test_the_example_settings_mean_what_they_meant(release, data, answers, name):
    settings = json.loads(msgspec.json.encode(load_streams(data / name, {})[None]))
    if release == "d18d3e8":  # unset is still 0 and off, except that rtl_tcp keeps its own
        radio = settings["radio"]
        radio |= {"ppm": radio["ppm"] or 0, "bias_tee": bool(radio["bias_tee"])}
    assert as_released(settings, answers["settings"][name]) == answers["settings"][name]
