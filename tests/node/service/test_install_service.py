import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from coherer_core.errors import InputError
from coherer_node.cli.install import install_service
from coherer_node.config import loading
from coherer_node.service import machine, sandbox, unit
from coherer_node.service.installation import Installation
from coherer_node.service.tree import Tree
from tests.support.running import COHERER, ROOT, coherer, program

SETTINGS, UNIT = "etc/coherer.toml", "etc/systemd/system/coherer.service"
LINK = "etc/systemd/system/multi-user.target.wants/coherer.service"
STANDBY = "etc/systemd/system/{}.service.d/coherer.conf"
READSB = {"etc/default/readsb": 'NET_OPTIONS="--net --net-bo-port 30005"\n'}
PIAWARE = {
    "etc/default/dump1090-fa": "RECEIVER=rtlsdr\nRECEIVER_GAIN=60\nNET_BEAST_OUTPUT_PORTS=30005\n",
    "var/cache/piaware/location.env": 'PIAWARE_LAT="47.1"\nPIAWARE_LON="8.5"\n',
}
TOKEN = '[central]\nurl = "https://central.example"\ntoken = "secret"\n'
EDITED_UNIT = """\
[Service]
ExecStart=/opt/coherer/bin/coherer run --config /etc/coherer.toml --effort fast
User=coherer
RuntimeDirectory=coherer readsb
WatchdogSec=90
"""


def fill(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o644)


def enable(root, service):
    (folder := (root / LINK).parent).mkdir(parents=True, exist_ok=True)
    (folder / f"{service}.service").symlink_to(f"/lib/systemd/system/{service}.service")


def install(root, *flags):
    done = CliRunner().invoke(install_service, ["--root", root, *flags], catch_exceptions=False)
    return done.stdout


def snapshot(root):
    return {path: (path.lstat().st_ino, path.lstat().st_ctime_ns) for path in root.rglob("*")}


def is_private(path):
    return path.stat().st_mode & 0o777 == 0o600


def test_a_script_sets_up_a_piaware_station_and_a_second_run_changes_nothing(tmp_path):
    fill(tmp_path, PIAWARE | READSB)
    enable(tmp_path, "dump1090-fa")
    before = snapshot(tmp_path)
    assert str(tmp_path / UNIT) in install(tmp_path, "--dry-run")
    assert snapshot(tmp_path) == before
    coherer("install-service", "--root", tmp_path, stdin=subprocess.DEVNULL, umask=0o077)
    settings = loading.load(tmp_path / SETTINGS, {})
    assert (settings.decoder.receiver, settings.radio.gain_db) == ((47.1, 8.5), 58.6)
    assert is_private(tmp_path / SETTINGS)
    text = (tmp_path / LINK).read_text()
    assert f"ExecStart={COHERER} run --config /etc/coherer.toml\n" in text
    assert "RuntimeDirectory=coherer dump1090-fa\n" in text
    assert f"=!/{LINK}\n" in (tmp_path / STANDBY.format("dump1090-fa")).read_text()
    verify = [program("systemd-analyze"), "verify", tmp_path / UNIT]
    done = subprocess.run(verify, capture_output=True, text=True, check=True)
    assert "coherer" not in done.stdout + done.stderr
    before = snapshot(tmp_path)
    assert "up to date" in install(tmp_path)
    assert snapshot(tmp_path) == before


def test_an_upgrade_keeps_the_settings_and_the_unit_s_edits_and_closes_every_copy(tmp_path):
    text = (ROOT / "deploy/coherer.toml").read_text() + TOKEN
    copies = [SETTINGS, f"{SETTINGS}.bak", f"{SETTINGS}~", "etc/.coherer.toml.swp"]
    fill(tmp_path, dict.fromkeys(copies, text) | {UNIT: EDITED_UNIT} | PIAWARE)
    assert "secret" not in install(tmp_path)
    assert all(is_private(tmp_path / c) and (tmp_path / c).read_text() == text for c in copies)
    assert (
        f"{COHERER} run --config /etc/coherer.toml --effort fast\n" in (tmp_path / UNIT).read_text()
    )
    edits = (tmp_path / f"{UNIT}.d/00-local.conf").read_text()
    assert unit.lines_of(edits) == [unit.Line("WatchdogSec", "90")]
    assert "up to date" in install(tmp_path)


def test_the_unit_follows_the_folders_in_the_settings(tmp_path):
    install(tmp_path)
    folders = '[output]\nmap = "/run/map"\n[record]\nfolder = "/mnt/my 5%"\n'
    (tmp_path / SETTINGS).write_text(f'{folders}[clips]\nfolder = "/home/pi/clips"\n')
    install(tmp_path)
    assert {
        "RuntimeDirectory=coherer map", 'ReadWritePaths="-/mnt/my 5%%"', "ProtectHome=tmpfs",
        "BindPaths=-/home/pi/clips",
    } <= set((tmp_path / UNIT).read_text().splitlines())  # fmt: skip
    assert not (tmp_path / f"{UNIT}.d").exists()


def test_a_decoder_on_other_ports_keeps_running_and_keeps_its_folder(tmp_path):
    ports = '[output]\nmap = "/run/readsb"\nbeast_port = 31005\n'
    fill(tmp_path, READSB | {SETTINGS: ports})
    enable(tmp_path, "readsb")
    enable(tmp_path, "coherer")
    assert "readsb uses other ports" in install(tmp_path)
    assert "RuntimeDirectory=coherer\n" in (tmp_path / UNIT).read_text()
    assert not (tmp_path / STANDBY.format("readsb")).exists()


def test_wrong_settings_are_refused_but_still_closed(tmp_path):
    fill(tmp_path, {SETTINGS: TOKEN + "[radio]\ngian = 1\n"})
    with pytest.raises(InputError, match=r"coherer\.toml has a wrong setting"):
        install(tmp_path)
    assert is_private(tmp_path / SETTINGS)
    assert not (tmp_path / UNIT).exists()


def test_links_never_lead_out_of_the_root(tmp_path):
    root, outside = tmp_path / "root", tmp_path / "outside"
    fill(outside, {"coherer.toml": TOKEN})
    (root / "etc").mkdir(parents=True)
    (root / SETTINGS).symlink_to(outside / "coherer.toml")
    (root / "etc/systemd").symlink_to("../../outside")
    before = snapshot(outside)
    install(root)
    assert snapshot(outside) == before
    assert (root / "outside/system/coherer.service").is_file()


def test_an_installation_under_a_home_is_mounted_into_the_sandbox(monkeypatch):
    monkeypatch.setattr(sandbox, "program_folders", lambda: [Path("/home/a b/venv"), Path("/usr")])
    lines = set(map(str, sandbox.sandbox_lines(Path("/etc/coherer.toml"), [])))
    assert {"ProtectHome=tmpfs", 'BindReadOnlyPaths="/home/a b/venv"'} <= lines


def test_the_folders_to_mount_hold_python_and_the_packages():
    for path in (Path(sys.executable).resolve(), Path(sandbox.__file__), Path(pytest.__file__)):
        assert any(map(path.is_relative_to, sandbox.program_folders()))


# A stand-in for systemd's tools. A service runs while a file has its name, and a command fails
# while the file `fails` has a pattern that matches it.
TOOLS = """\
#!/bin/sh
cd "${0%/*}"
read -r pattern < fails
case "${0##*/} $*" in
$pattern) echo "FAIL radio it is broken"; exit 1 ;;
"systemctl is-active "*) test -s "$2" ;;
"systemctl start "*) echo running > "$2" ;;
"systemctl stop "*) : > "$2" ;;
"systemd-run "*" doctor "*) test ! -s readsb ;;
esac
"""


@pytest.mark.parametrize(
    "failing", ["systemd-sysusers*", "*.compiling*", "*?doctor?*", "systemctl?start?coherer"]
)
def test_a_failure_leaves_the_old_decoder_running_and_a_second_run_takes_over(
    tmp_path, monkeypatch, failing
):
    root, tools = tmp_path / "root", tmp_path / "tools"
    fill(root, READSB)
    fill(tools, {"tool": TOOLS, "fails": f"{failing}\n", "readsb": "running", "coherer": ""})
    (tools / "tool").chmod(0o755)
    for name in ("systemctl", "systemd-run", "systemd-sysusers"):
        (tools / name).symlink_to("tool")
    monkeypatch.setenv("PATH", str(tools))
    monkeypatch.setattr(machine, "has_systemd", lambda: True)
    monkeypatch.setattr(sandbox, "why_unreadable", str)

    def running():
        return [name for name in ("readsb", "coherer") if (tools / name).read_text()]

    with pytest.raises(machine.StepError, match="readsb is running as before"):
        Installation(Tree(root), True, print).apply()
    assert (running(), os.path.lexists(root / LINK)) == (["readsb"], False)
    (tools / "fails").write_text("nothing\n")
    Installation(Tree(root), True, print).apply()
    assert (running(), (root / LINK).exists()) == (["coherer"], True)
    assert (root / STANDBY.format("readsb")).exists()
