"""A broken package's protocol is left out with a warning, and the other protocols still work."""

import pytest

from tests.support.running import coherer, refusal

DECLARATIONS = """
from dataclasses import replace
from coherer.plugin import Format, MergerInput, Protocol, Section

class NoDefault(Section, frozen=True):
    baud: int

GOOD = Protocol(
    title="Stub", frequency_hz=1e8, bandwidth_hz=1e3, usual_rate_hz=1e5, rates_hz=(1e5, 1e5),
    demodulator="absent:Demodulator", decoder="absent:Decoder", parser="absent:FieldParser",
)
BAD_FORMAT = replace(GOOD, formats={"jsonl": Format("absent:write")})
INPUT_S_NAME = replace(GOOD, formats={"mlat": Format("absent:write")})
BAD_INPUT = replace(GOOD, merger="absent:M", merger_input=MergerInput(name="host", format_title=""))
USURPER = replace(GOOD, is_default=True)
BAD_SETTINGS = replace(GOOD, settings=NoDefault)
"""


@pytest.fixture
def declare(register):
    return lambda **entries: (register(**entries) / "stub.py").write_text(DECLARATIONS)


def test_each_broken_declaration_is_left_out_with_its_cause(declare):
    broken = {
        "gone": ("absent:PROTOCOL", "No module named 'absent'"),
        "wrong": ("stub:NoDefault", "is not a coherer.plugin.Protocol"),
        "modes": ("stub:GOOD", "its name is taken"),
        "queue": ("stub:GOOD", "its name is taken"),
        "clips": ("stub:GOOD", "its name is taken"),
        "submit": ("stub:GOOD", "its name is taken"),
        "Big_Name": ("stub:GOOD", "small letters and digits"),
        "formats": ("stub:BAD_FORMAT", "cannot be called 'jsonl'"),
        "clash": ("stub:INPUT_S_NAME", "a format cannot be called 'mlat'"),
        "inlet": ("stub:BAD_INPUT", "a merger input cannot be called 'host'"),
        "settings": ("stub:BAD_SETTINGS", "baud"),
    }
    declare(good="stub:USURPER", **{name: value for name, (value, _) in broken.items()})
    done = coherer("protocols")
    listed = [line.split()[0] for line in done.stdout.splitlines()]
    assert listed == ["modes", "ais", "satellite", "good"]
    for name, (_, cause) in broken.items():
        (line,) = (line for line in done.stderr.splitlines() if f" {name} of stranger" in line)
        assert cause in line


def test_a_part_that_is_missing_is_named(declare, silence, tmp_path):
    declare(good="stub:GOOD")
    assert "of Stub (No module named 'absent')" in refusal("decode", silence, "--protocol", "good")
    assert "Stub has no simulator" in refusal("synth", tmp_path / "a.cu8", "--protocol", "good")
