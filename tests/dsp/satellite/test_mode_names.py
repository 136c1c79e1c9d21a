import typing
from itertools import product

import pytest

from coherer_core.errors import InputError
from coherer_dsp.satellite.downlink import Convolutional, Mode
from coherer_dsp.satellite.framings import framings
from coherer_dsp.satellite.mode_names import mode_name, read_mode


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("fsk9600-ax25", Mode("fsk", 9600, "ax25-g3ruh")),
        ("fsk4800-ax100", Mode("fsk", 4800, "ax100-golay")),
        ("afsk1200-ax25", Mode("afsk", 1200, "ax25", 500, 1700)),
        ("bpsk1200-ax25", Mode("bpsk", 1200, "ax25-g3ruh")),
        ("bpsk9600-ccsds", Mode("bpsk", 9600, "ccsds-concatenated")),
        ("fsk7415.77-ax25-plain", Mode("fsk", 7415.77, "ax25")),
        ("afsk4800-u482c-tones2400+4800", Mode("afsk", 4800, "u482c", 1200, 3600)),
    ],
)
def test_a_name_means_its_mode(name, mode):
    assert (read_mode(name), read_mode(name.upper()), mode_name(mode)) == (mode, mode, name)


def test_every_framing_and_option_reads_back():
    both = False, True
    for modulation, framing, randomised, (size, depth), dual, differential, code in product(
        ("fsk", "afsk", "bpsk"), framings(), both, ((223, 1), (1000, 5)), both, both,
        typing.get_args(Convolutional),
    ):  # fmt: skip
        deviation_hz = 500 if modulation == "afsk" else None
        options = randomised, size, dual, depth, differential, code
        mode = Mode(modulation, 9766, framing, deviation_hz, 1700, *options)
        assert read_mode(mode_name(mode)) == mode


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("fsk9600-morse", "one of ax25"),
        ("fsk150-ax25", "baud rate must be"),
        ("fsk9600-ccsds-twice", "'twice' is not a known option"),
        ("fsk9600-ccsds-depth9", "interleaving"),
    ],
)
def test_a_wrong_name_is_refused_with_its_cause(name, cause):
    with pytest.raises(InputError, match=cause):
        read_mode(name)
