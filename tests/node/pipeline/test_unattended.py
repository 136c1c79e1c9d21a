"""A node beside a radio, with several streams, or split over two machines."""

import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

from coherer_bench.inspection import free_port
from tests.support.emulated import with_dongle
from tests.support.nodes import Node
from tests.support.running import ROOT, alive, coherer, refusal, until
from tests.support.servers import Central

pytestmark = pytest.mark.long

NO_PORTS = "--beast-port", 0, "--avr-port", 0, "--sbs-port", 0, "--metrics-port", 0


def test_run_finds_a_radio_outlasts_its_unplugging_records_it_and_pets_the_watchdog(sky, tmp_path):
    dongle, env = with_dongle(tmp_path / "air", sky)
    flags = *NO_PORTS, "--record", tmp_path / "recorded"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0coherer-{os.getpid()}")
        env["NOTIFY_SOCKET"] = f"@coherer-{os.getpid()}"
        with Node(tmp_path, "run", *flags, rate=(), env=env) as node:
            assert [systemd.recv(99) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
            node.decodes_more()
            dongle.unplug()
            until(lambda: (radio := node.snapshot().health.radio) and "plugged in" in radio.trouble)
            assert "no RTL-SDR" in coherer("status", "--state", node.state).stdout
            dongle.plug_in()
            until(lambda: "samples again" in node.log)
            node.decodes_more(), node.decodes_more()
            os.kill(node.stages()["dsp"], signal.SIGKILL)
            until(lambda: "restarting" in node.log)
            until(lambda: len(dongle.told("start")) == 3)
            node.decodes_more()
            summary = node.finish(signal.SIGTERM)
    assert not any(map(alive, dongle.told("open")))
    blind = [gap for gap in node.records("gap") if gap["kind"] == "blind"]
    assert sum(gap["blind_seconds"] for gap in blind) == pytest.approx(summary["blind_seconds"])
    assert summary["blind_seconds"] > 2
    # The clock counts the samples that never came.
    messages = node.records("message")
    starts_s = [m["captured_ns"] * 1e-9 - m["clock"] / 12e6 for m in messages]
    assert (np.ptp(starts_s) < 0.1, sorted(messages, key=lambda m: m["clock"])) == (True, messages)
    again = coherer("decode", min((tmp_path / "recorded").glob("*-meta"))).stdout.splitlines()
    assert {json.loads(line)["hex"] for line in again[:50]} <= {m["hex"] for m in messages}
    assert json.loads(again[0])["captured_ns"] == pytest.approx(messages[0]["captured_ns"], abs=1e7)


def test_each_stream_has_its_own_ledger_here_and_in_central(sky, silence, tmp_path):
    (tmp_path / "node.toml").write_text(
        f"[input]\npath = '{sky}'\n[streams.east.decoder]\neffort = 'fast'\n"
        "[streams.west.decoder]\nmax_frames_per_s = 900\n"
    )
    with Central(f"sqlite:///{tmp_path}/c.db") as central:
        flags = "--config", tmp_path / "node.toml", "--central", central.url
        with Node(tmp_path, "run", *NO_PORTS, *flags, "--token", central.add_node("n")) as node:
            summary = node.finish()
        streams = summary.pop("streams")
        assert central.get("nodes/n/ledger") == summary
        assert {name: central.get(f"nodes/n:{name}/ledger") for name in streams} == streams
        assert {each["name"] for each in central.get("nodes")["nodes"]} == {"n:east", "n:west"}
        assert (
            sum(gap["count"] for gap in central.gaps("n"))
            == sum(streams["west"]["frames"]["dropped"].values())
            > 0
        )
    assert (
        sum(m["stream"] == "east" for m in node.records("message")) == streams["east"]["messages"]
    )
    assert "west: losing about" in node.log
    status = json.loads(coherer("status", "--state", node.state, "--json").stdout)
    assert (status["frames"], list(status["streams"])) == (summary["frames"], ["east", "west"])


def test_two_streams_cannot_share_a_radio(tmp_path):
    (tmp_path / "node.toml").write_text("[streams.a]\n[streams.b]\n")
    assert "same input" in refusal(
        "run", "--input", "rtl_tcp://127.0.0.1:1", "--config", tmp_path / "node.toml"
    )


def end_of_link(folder, side, port, own, peer):
    folder.mkdir(exist_ok=True)
    keys = f"key_file = '{folder.parent}/{own}.key_secret'\n"
    keys += f"peer_key_file = '{folder.parent}/{peer}.key'"
    (folder / "node.toml").write_text(f"[link]\n{side} = 'tcp://127.0.0.1:{port}'\n{keys}")
    return "--config", folder / "node.toml"


def test_a_remote_dsp_stage_needs_the_right_key_and_its_death_is_accounted_for(sky, tmp_path):
    port, near, far, other = free_port(), tmp_path / "near", tmp_path / "far", tmp_path / "other"
    for name in ("decoder", "dsp", "other"):
        coherer("keygen", tmp_path / f"{name}-end")
    assert (tmp_path / "dsp-end.key_secret").stat().st_mode & 0o77 == 0
    assert "keys already" in refusal("keygen", tmp_path / "dsp-end")
    listening = end_of_link(near, "listen", port, "decoder-end", "dsp-end")
    with Node(near, "run", *NO_PORTS, *listening) as decoder:
        with Node(
            other, "replay", sky, *end_of_link(other, "connect", port, "other-end", "decoder-end")
        ) as dsp:
            until(lambda: "no decoder answers" in dsp.log)
        assert decoder.snapshot().totals.produced == 0
        sending = end_of_link(far, "connect", port, "dsp-end", "decoder-end")
        with Node(far, "replay", sky, "--loop", 100, *sending) as dsp:
            decoder.decodes_more()
            # Frames then wait in the remote DSP stage.
            os.kill(decoder.stages()["decoder"], signal.SIGSTOP)
            (tally,) = (far / "state" / "runs").glob("*.tally")
            before = int.from_bytes(tally.read_bytes()[8:], "little")
            until(lambda: int.from_bytes(tally.read_bytes()[8:], "little") > before + 1500)
            os.kill(dsp.stages()["dsp"], signal.SIGKILL)
            until(lambda: "restarting" in dsp.log)
            first_run = int.from_bytes(tally.read_bytes()[8:], "little")
            os.kill(decoder.stages()["decoder"], signal.SIGCONT)
            until(lambda: decoder.snapshot().totals.unknown)
            decoder.decodes_more()
            dsp.finish(signal.SIGTERM)
        (last,) = set((far / "state" / "runs").glob("*.tally")) - {tally}
        frames = decoder.finish(signal.SIGTERM)["frames"]
    assert frames["produced"] == first_run + int.from_bytes(last.read_bytes()[8:], "little")


def test_the_documented_outside_program_has_its_frames_decoded(tmp_path):
    address = f"tcp://127.0.0.1:{free_port()}"
    (tmp_path / "node.toml").write_text(f"[link]\nlisten = '{address}'")
    with Node(tmp_path, "run", *NO_PORTS, "--config", tmp_path / "node.toml") as node:
        example = [sys.executable, ROOT / "docs" / "push_frames.py", address]
        subprocess.run([*example, "8D4840D6202CC371C32CE0576098"], check=True, timeout=60)
        assert node.finish(signal.SIGTERM)["frames"]["decoded"] == 1
    assert node.records("message")[0]["callsign"] == "KLM1023"


def test_doctor_passes_what_works_and_says_how_to_mend_the_rest(sky, tmp_path):
    dongle, env = with_dongle(tmp_path / "air", sky)
    with Central(f"sqlite:///{tmp_path}/c.db") as central:
        flags = *NO_PORTS, "--central", central.url, "--token"
        good = coherer("doctor", *flags, central.add_node("north"), env=env).stdout
        dongle.fail("denied")
        flags += "wrong", "--sbs-port", central.port, "--state", sky / "state"
        bad = coherer("doctor", *flags, env=env, status=1).stdout
    assert all(words in good for words in ("ok   radio", "ok   central", "sustains --effort"))
    failures = {line.split()[1]: line for line in bad.splitlines() if line.startswith("FAIL")}
    fixes = {"radio": "udev", "ports": "sbs_port", "disk": "node.state", "central": "add-node"}
    assert {subject: fixes[subject] in line for subject, line in failures.items()} == dict.fromkeys(
        fixes, True
    )
