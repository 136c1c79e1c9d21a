"""The offline pipeline gives the same messages on any number of cores, and after any pause."""

import functools
import io
import itertools
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from coherer_bench.modes.radio import TRIALS
from coherer_bench.sim.scenes import busy_scene
from coherer_bench.sim.truth import write_scene
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_dsp.blocks import BlockReader
from coherer_dsp.modes.demodulator import Demodulator, Scanner
from coherer_node.api.sources import plan_source
from coherer_node.bulk.checkpoints import Journal
from coherer_node.bulk.out_folder import Output, open_out_folder
from coherer_node.outputs.formats import Formatter
from coherer_node.pipeline import offline
from coherer_node.pipeline.offline import Pipeline

# Each protocol's scene, and the options with which it is decoded.
CASES = {
    "modes": (
        {"seconds": 1, "faults": TRIALS["carriers"]},
        {"effort": "max", "centre_hz": 1090.2e6, "settings": {"mode_ac": True}},
    ),
    "ais": ({"seconds": 4}, {}),
    "satellite": ({"seconds": 4}, {"effort": "fast"}),  # Its mode is found in mid-stream.
}


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    @functools.cache
    def recording(protocol):
        path = tmp_path_factory.mktemp(protocol) / "scene.cs16"
        write_scene(busy_scene(protocol, **CASES[protocol][0]).render(), path, SampleFormat.CS16)
        return path

    def plan(protocol, threads):
        options = {"protocol": protocol, **CASES[protocol][1]}
        return plan_source(recording(protocol), options, {"decoder.threads": threads})[0]

    return plan


@pytest.fixture(autouse=True)
def _short_blocks(monkeypatch):
    monkeypatch.setattr(offline, "block_samples", lambda rate_hz: int(rate_hz**0.8))
    monkeypatch.setattr(offline, "MIN_FORKED_S", 0)


def as_lines(plan, arrays):
    formatter = Formatter(plan)
    return b"".join(formatter.messages("jsonl", messages) for messages in arrays).splitlines()


def decoded(plan):
    with plan.recording.open() as stream, Pipeline(plan, stream) as pipeline:
        return as_lines(plan, pipeline), pipeline.summary()


@pytest.mark.parametrize("protocol", CASES)
def test_the_messages_and_the_ledger_depend_on_neither_cores_nor_checkpoints(
    planned, protocol, tmp_path
):
    lines, summary = decoded(planned(protocol, 1))
    assert summary["messages"] == len(lines) > 5
    assert decoded(planned(protocol, 5)) == (lines, summary)
    assert multiprocessing.active_children() == []

    with open_out_folder(tmp_path):
        for leg in itertools.count():
            plan, blocks = planned(protocol, 1 + leg % 2), itertools.cycle([False] * 4 + [True])
            with (
                plan.recording.open() as stream,
                Pipeline(plan, stream) as pipeline,
                Journal(Output(tmp_path, "scene"), "", pipeline, stream) as journal,
            ):
                assert journal.restore() == (leg > 0)
                for messages in pipeline.until(blocks.__next__):
                    journal.add(messages)
                if pipeline.stages.framer.ended:
                    assert (as_lines(plan, journal.messages()), pipeline.summary()) == (
                        lines, summary,
                    )  # fmt: skip
                    break
                journal.save()
    assert leg >= 3


@pytest.mark.parametrize("has_run_in", [True, False])
def test_blocks_that_are_scanned_apart_give_the_frames_of_one_scan(sky, monkeypatch, has_run_in):
    signal, scans = Signal("modes", SampleFormat.CU8, 2.4e6), []
    in_order, apart = Demodulator(signal, "max"), Demodulator(signal, "max")
    if not has_run_in:  # Every guess at the carry is then wrong.
        scan_after = Scanner.scan_after
        monkeypatch.setattr(Scanner, "scan_after", lambda it, _, *rest: scan_after(it, None, *rest))
    demodulate = apart.demodulate
    apart.demodulate = lambda block: scans.append(block) or demodulate(block)
    stream = io.BytesIO(sky.read_bytes()[:1_000_000])
    reader = BlockReader(stream, signal.sample_format, apart.geometry, 20_000)
    reader.keeps_blocks = True
    blocks = list(reader)

    def contents(batches):
        copies = (batch.select(slice(None)) for batch in batches)
        return [(each.frames.tobytes(), each.soft.tobytes(), each.raw.tobytes()) for each in copies]

    with ThreadPoolExecutor(3) as pool:
        for block, finish in [(block, apart.begin(block, pool)) for block in blocks]:
            assert contents(finish()) == contents(in_order.demodulate(block))
    assert len(scans) == (0 if has_run_in else len(blocks) - 1)


def test_a_stalled_pipe_holds_back_no_message_of_the_blocks_that_have_come(planned):
    plan, heard = planned("modes", 4), threading.Event()
    with plan.recording.open() as file:
        first_block = io.BytesIO(file.read(4 * 140_000))

    class Stalling:
        def readinto(self, buffer):
            return first_block.readinto(buffer) or 0 * heard.wait()

    with Pipeline(plan, Stalling()) as pipeline:
        assert len(next(iter(pipeline))) > 20
        heard.set()


def test_a_failure_to_read_comes_after_the_earlier_messages(planned):
    plan, counts = planned("modes", 4), []
    with plan.recording.open() as file:
        start = io.BytesIO(file.read(4 * 600_000))

    class Failing:
        def readinto(self, buffer):
            if got := start.readinto(buffer):
                return got
            raise OSError("the disk failed")

    with pytest.raises(OSError, match="the disk failed"), Pipeline(plan, Failing()) as pipeline:
        counts.extend(map(len, pipeline))
    assert np.count_nonzero(counts) == 4
