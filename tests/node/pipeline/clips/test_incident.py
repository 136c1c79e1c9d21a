"""From an incident to its samples, with real processes and a browser."""

import json
import signal
import tarfile

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.node.pipeline.test_watch_list import squawk
from tests.support.aircraft import ADDRESS, block, squitter
from tests.support.browser import browser
from tests.support.nodes import Node
from tests.support.running import coherer, until
from tests.support.servers import Central
from tests.support.signals import on_air

pytestmark = pytest.mark.long

RATE_HZ = 2.4e6


def metadata_of(path):
    with tarfile.open(path) as archive:
        return json.load(archive.extractfile(archive.getmembers()[1]))


def decoded(path):
    return [json.loads(line) for line in coherer("decode", path).stdout.splitlines()]


def test_a_drop_report_leads_to_a_clip_that_holds_the_lost_messages(sky, tmp_path):
    with Central(str(tmp_path / "central.db")) as central, browser() as page:
        flags = ["--loop", 200, "--max-frames-per-s", 900, "--clip-seconds", 2, "--effort", "fast"]
        uplink = ["--central", central.url, "--token", central.add_node("north")]
        with Node(tmp_path, "replay", sky, *flags, *uplink) as node:
            (clip,) = until(lambda: central.get("clips")["clips"], 90)
            page.goto(f"{central.url}/login?token={central.operator}")
            page.get_by_role("link", name="Drop report").first.click()
            expect(page.locator("#clips")).to_contain_text("began to lose messages")
            with page.expect_download() as started:
                page.get_by_role("link", name="Download", exact=True).click()
            started.value.save_as(path := tmp_path / started.value.suggested_filename)
            page.goto(f"{central.url}/nodes/north")
            page.get_by_role("button", name="Save a clip now").click()
            until(lambda: central.get("clips")["clips"][0]["reason"] == "request", 60)
            node.finish(signal.SIGINT)
        assert path.read_bytes() == (node.state / "clips" / path.name).read_bytes()
        assert clip["reason"] == "overload"

    metadata, found = metadata_of(path), decoded(path)
    frames = [a for a in metadata["annotations"] if "coherer:snr_db" in a]
    dropped = np.array([a["core:sample_start"] for a in frames if "dropped" in a["core:label"]])
    # A message's clock marks the end of its 56th bit, 64 µs after its frame starts.
    starts = np.array([m["clock"] / 12e6 - 64e-6 for m in found]) * RATE_HZ
    from_dropped = [
        m for m, start in zip(found, starts, strict=True) if abs(dropped - start).min() < 3
    ]
    # The node's own output lacks each of those, and its gap records say how many it lost.
    heard = {
        (m["hex"], m["captured_ns"] // 10**8 + n)
        for m in node.records("message")
        for n in (-1, 0, 1)
    }
    missed = [m for m in from_dropped if (m["hex"], m["captured_ns"] // 10**8) not in heard]
    assert len(missed) > 0.7 * len(from_dropped) > 100  # An aircraft repeats some of its replies.
    gaps = [gap for gap in node.records("gap") if gap["kind"] == "frames"]
    inside = [g for g in gaps if clip["from_ns"] <= g["from_ns"] and g["to_ns"] <= clip["to_ns"]]
    touching = [g for g in gaps if g["to_ns"] >= clip["from_ns"] and g["from_ns"] <= clip["to_ns"]]
    assert sum(g["count"] for g in inside) <= len(dropped) <= sum(g["count"] for g in touching)
    lost_per_frame = sum(g["estimated_messages_lost"] for g in touching) / sum(
        g["count"] for g in touching
    )
    assert len(from_dropped) > 0.7 * lost_per_frame * len(dropped)


def test_an_emergency_is_saved_with_the_seconds_before_it(sky, tmp_path):
    routine, emergency = squitter(block(4, (6, 3, 1))), squawk("7700")
    bursts = [(0.1 * n, routine, 25) for n in range(1, 20)] + [(1.55, emergency, 25)]
    on_air(bursts, 2).tofile(recording := tmp_path / "sky.cf32")
    with Node(tmp_path, "replay", recording, "--clip-seconds", 1) as node:
        node.finish()
    (path,) = node.state.glob("clips/*emergency*")
    (reason,) = (a for a in metadata_of(path)["annotations"] if a["core:label"] == "emergency")
    assert reason["core:sample_start"] == RATE_HZ
    assert f"{ADDRESS:06x}" in reason["core:comment"]
    assert [m["hex"] for m in decoded(path)].index(emergency.hex()) == 10
