"""Test that a message's level is its samples' mean power, which is readsb's definition."""

import json

import numpy as np
import pytest

from coherer_node.modes.beast import beast
from coherer_node.modes.merging import Merger
from tests.support.aircraft import block, heard, squitter
from tests.support.running import coherer

TICKS_PER_SAMPLE = 5  # at 2.4 Msps


def test_the_level_in_json_and_in_beast_is_the_mean_power_of_the_samples(tmp_path):
    coherer("synth", path := tmp_path / "air.cu8", "--seconds", 0.5, "--mode-ac", 0)
    powers = np.abs((np.fromfile(path, "u1") / 127.5 - 1).view(complex)) ** 2
    coherer("decode", path, "--out", tmp_path, "--output", "jsonl")
    coherer("decode", path, "--out", tmp_path, "--output", "beast")
    messages = [
        json.loads(line) for line in path.with_suffix(".cu8.jsonl").read_text().splitlines()
    ]
    measured = []
    for message in messages:
        first = (message["clock"] - 56 * 12) // TICKS_PER_SAMPLE
        count = 4 * len(message["hex"]) * 12 // TICKS_PER_SAMPLE
        measured.append(10 * np.log10(powers[first : first + count].mean()))
    in_beast = Merger().read(path.with_suffix(".cu8.beast").read_bytes(), 0).messages["level"]
    for levels in ([message["level_dbfs"] for message in messages], 20 * np.log10(in_beast)):
        assert np.median(np.subtract(levels, measured)) == pytest.approx(0, abs=0.5)


def test_another_receiver_s_level_is_passed_on_as_it_came():
    messages = heard(*[squitter(block(11))] * 256)
    messages["level"] = np.arange(256) / 255
    read = Merger().read(beast(messages), 0).messages
    assert (np.rint(255 * read["level"]).tolist(), beast(read)) == ([*range(256)], beast(messages))
