"""A recording that is decoded as the wrong protocol."""

import numpy as np
import pytest

from coherer_bench.ais.scene import Scene as Harbour
from coherer_bench.modes.scene import Scene as Sky
from tests.support.running import coherer, refusal


@pytest.mark.parametrize("command", ["decode", "replay"])
def test_ais_that_is_read_as_mode_s_gets_the_right_protocol(tmp_path, command):
    Harbour(seconds=1, ships=160).write(tmp_path / "a.cu8")
    assert coherer(command, tmp_path / "a.cu8").stderr.endswith("give --protocol ais\n")


def test_mode_s_in_a_pipe_that_is_read_as_ais_gets_the_right_protocol_and_rate(tmp_path):
    Sky(seconds=0.1, rate_hz=2e6).write(tmp_path / "a.cu8")
    with (tmp_path / "a.cu8").open("rb") as samples:
        done = coherer("decode", "-", "--protocol", "ais", stdin=samples)
    assert done.stderr.endswith("give --protocol modes --rate 2000000\n")


def test_a_rate_that_only_another_protocol_takes_gets_its_name(silence):
    assert "--protocol ais" in refusal("decode", silence, "--rate", 288e3)


def test_a_clipped_recording_is_called_clipped(tmp_path):
    Sky(seconds=0.1).write(tmp_path / "a.cu8")
    louder = (np.fromfile(tmp_path / "a.cu8", np.uint8) - 127.5) * 20 + 127.5
    louder.clip(0, 255).astype(np.uint8).tofile(tmp_path / "a.cu8")
    said = coherer("decode", tmp_path / "a.cu8").stderr
    assert ("clipped" in said, "cs8" in said) == (True, False)
