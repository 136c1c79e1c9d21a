import json

import pytest

from coherer_dsp.recordings import find_recording
from coherer_queues.errors import InputError
from coherer_queues.samples import SampleFormat

META = {
    "global": {"core:datatype": "ci16_le", "core:sample_rate": 2e6, "core:author": "Zoë"},
    "captures": [{"core:sample_start": 0, "core:datetime": "2026-01-02T03:04:05.678901Z"}],
}


def sigmf(folder, data):
    (folder / "é 1.0.sigmf-data").write_bytes(bytes(16))
    (folder / "é 1.0.sigmf-meta").write_bytes(data)
    return str(folder / "é 1.0.sigmf-data")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sigmf_gives_format_rate_and_start_however_it_was_saved(tmp_path, encoding):
    text = json.dumps(META, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    found = find_recording(sigmf(tmp_path, text.encode(encoding)))
    assert (found.sample_format, found.rate_hz, found.size) == (SampleFormat.CS16, 2e6, 16)
    assert found.start_ns == 1_767_323_045_678_901_000


def test_flags_override_sigmf(tmp_path):
    found = find_recording(sigmf(tmp_path, json.dumps(META).encode()), "cu8", 8e6)
    assert (found.sample_format, found.rate_hz) == (SampleFormat.CU8, 8e6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid SigMF"),
        ("[]", "Expected `object`"),
        pytest.param("[" * 100_000, "not valid SigMF", id="deep"),
        ('{"global": {}}', "core:datatype"),
        ('{"global": {"core:datatype": "rf32_le"}}', "rf32_le"),
        ('{"global": {"core:datatype": "cu8", "core:sample_rate": "fast"}}', "core:sample_rate"),
        ('{"global": {"core:datatype": "cu8", "core:num_channels": 2}}', "several channels"),
    ],
)
def test_broken_sigmf_names_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        find_recording(sigmf(tmp_path, text.encode()))


def test_half_a_sigmf_pair_names_the_missing_file(tmp_path):
    (tmp_path / "a.sigmf-data").touch()
    with pytest.raises(InputError, match=r"a\.sigmf-meta"):
        find_recording(str(tmp_path / "a.sigmf-data"))
