"""The files from which `decode --resume` goes on: the checkpoint, its journal and the record."""

import contextlib
import json
import shutil

import pytest

from coherer_node.pipeline import offline
from tests.fuzz.mutation import chances, damage_bytes, damage_json
from tests.node.bulk.test_many import PIECE_BYTES, alone, decode_into, outputs

OPTIONS = {"effort": "fast", "checkpoint_s": 0}


def stop_half_way(share, _):
    if share > 0.5:
        raise KeyboardInterrupt


@pytest.mark.parametrize("ending", ["checkpoint", "journal", "json"])
def test_a_resumed_decode_gives_the_same_file_whatever_is_damaged(
    sky, tmp_path, monkeypatch, ending
):
    monkeypatch.setattr(offline, "block_samples", lambda _: PIECE_BYTES // 2)
    (recording := tmp_path / "a.cu8").write_bytes(sky.read_bytes()[: 6 * PIECE_BYTES])
    whole, left, out = alone(recording, effort="fast"), tmp_path / "left", tmp_path / "out"
    stop = {} if ending == "json" else {"on_progress": stop_half_way}
    with contextlib.suppress(KeyboardInterrupt):
        decode_into(left, recording, **stop, **OPTIONS)
    for chance in chances(6):
        shutil.rmtree(out, ignore_errors=True)
        (path,) = shutil.copytree(left, out).glob(f".coherer/*.{ending}")
        data = path.read_bytes()
        if ending == "json" and chance.random() < 0.7:
            path.write_text(json.dumps(damage_json(json.loads(data), chance)))
        elif chance.random() < 0.1:
            path.unlink()
        else:
            path.write_bytes(damage_bytes(data, chance))
        counts = decode_into(out, recording, resume=True, **OPTIONS).counts
        assert ("failed" in counts, outputs(out)["a.cu8.csv"]) == (False, whole)
