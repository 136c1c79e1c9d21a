"""`coherer status`, where a node or a stream has never run."""

import json
import os

import pytest

from coherer_node.state.folder import lock
from coherer_node.state.store import Store
from tests.support.running import coherer, refusal


@pytest.mark.parametrize("flags", [[], ["--json"]])
@pytest.mark.parametrize("name", ["absent", ""])
def test_before_any_run_it_says_how_to_start_a_node_and_creates_nothing(tmp_path, name, flags):
    line = refusal("status", "--state", tmp_path / name, *flags)
    assert "no node has run yet" in line
    assert f"`coherer run --state {tmp_path / name}`" in line
    assert not list(tmp_path.iterdir())


def test_the_default_folder_is_not_created(tmp_path):
    done = coherer("status", status=2, env=os.environ | {"XDG_STATE_HOME": str(tmp_path)})
    assert ("`coherer run`" in done.stderr, list(tmp_path.iterdir())) == (True, [])


def test_a_stream_that_never_ran_is_named_after_the_others_are_shown(tmp_path):
    (config := tmp_path / "node.toml").write_text("[streams.air]\n[streams.sea]")
    flags = "--config", config, "--state", tmp_path
    assert "the streams air and sea have not run yet" in refusal("status", *flags)
    (folder := tmp_path / "streams" / "sea").mkdir(parents=True)
    Store(folder).close()
    done = coherer("status", *flags, "--json", status=2)
    assert list(json.loads(done.stdout)["streams"]) == ["sea"]
    assert "the stream air has not run yet" in done.stderr
    assert not folder.with_name("air").exists()


def test_a_running_node_with_no_ledger_and_a_damaged_ledger_are_told_apart(tmp_path):
    descriptor = lock(tmp_path)
    assert "is running" in refusal("status", "--state", tmp_path)
    os.close(descriptor)
    (tmp_path / "ledger.db").write_text("not a database")
    assert "cannot read the ledger" in refusal("status", "--state", tmp_path)
