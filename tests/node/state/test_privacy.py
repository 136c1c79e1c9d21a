"""A node's state and secrets are private, and its outputs and shared folders are left open."""

import pytest

from coherer_node.config.settings import Link
from coherer_node.link.keys import make_keys, read_keys
from tests.support.running import coherer
from tests.support.threaded import ThreadedCentral

pytestmark = pytest.mark.usefixtures("usual_umask")


def open_to_others(folder):
    paths = folder, *folder.rglob("*")
    return {str(path.relative_to(folder)) for path in paths if path.stat().st_mode & 0o077}


def test_a_state_folder_is_private_whether_it_is_new_or_old_but_the_map_is_not(silence, tmp_path):
    state, words = tmp_path / "state", ("--map", tmp_path / "map")
    coherer("replay", silence, "--state", state, *words)
    assert (state / "ledger.db").exists()
    assert open_to_others(state) == set()
    assert {".", "aircraft.json"} <= open_to_others(tmp_path / "map")

    (state / "spill").mkdir(exist_ok=True)
    for path in (state, *state.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    coherer("replay", silence, "--state", state)
    assert open_to_others(state) == set()


def test_in_a_shared_folder_only_the_node_s_files_and_token_are_private(sky, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (shared / "notes.txt").write_text("for everyone")
    with ThreadedCentral(str(tmp_path / "central.db")) as central:
        table = f"[central]\nurl = '{central.url}'\ntoken = '{central.add_node('north')}'"
        (shared / "node.toml").write_text(table)
        coherer(
            "replay", sky, "--state", shared, "--config", shared / "node.toml", "--output", "none",
            "--policy", "spill", "--max-frames-per-s", 2000, "--max-frames", 100,
        )  # fmt: skip
    assert (shared / "spill").is_dir()
    assert open_to_others(shared) == {".", "notes.txt"}


def test_a_secret_key_that_was_copied_openly_is_made_private(tmp_path):
    public, secret = make_keys(tmp_path / "dsp")
    secret.chmod(0o644)
    read_keys(Link(connect="tcp://127.0.0.1:1", key_file=str(secret), peer_key_file=str(public)))
    assert open_to_others(tmp_path) - {"."} == {"dsp.key"}


def test_a_uuid_and_a_place_that_is_to_be_rough_reach_no_output(sky, tmp_path):
    uuid = "0f8fad5b-d9cb-469f-a165-70867728950e"
    (config := tmp_path / "node.toml").write_text(f"[output]\nuuid = '{uuid}'\nexact_place = false")
    coherer(
        "replay", sky, "--state", tmp_path / "state", "--config", config, "--output", "none",
        "--map", tmp_path / "map", "--lat", 47.123456, "--lon", 8.654321,
    )  # fmt: skip
    shown = "".join(path.read_text() for path in (tmp_path / "map").glob("*.json"))
    assert '"lat":47.12,"lon":8.65' in shown
    assert (uuid in shown, "47.123456" in shown) == (False, False)
    assert "node.toml" not in open_to_others(tmp_path)
