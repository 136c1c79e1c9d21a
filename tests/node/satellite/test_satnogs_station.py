"""The manual's lines for a SatNOGS station, run as its client runs them."""

import json
import os
import re
import shlex
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import resample_poly

from coherer_bench.inspection import free_port
from coherer_bench.satellite.modulation import white_noise
from coherer_dsp.radios.live import NO_SENDER
from coherer_node.satellite.downlink_list import read_downlinks
from tests.node.satellite.test_satellite import downlink, packets
from tests.support.running import COHERER, ROOT, until
from tests.support.satyaml import satyaml

MANUAL = (ROOT / "docs" / "satellites.md").read_text()
TLE = json.dumps({"tle0": "A", "tle1": "1 07530U 74089B", "tle2": "2 07530 101.9888  35.1234"})
DATAGRAM_SAMPLES = 184


def client(home, hook, baud="9600.0", script="satnogs_fsk.py", tle=TLE, **env):
    """Run one of the client's two hooks. Programs in `home` come first on the PATH."""
    (program := home / "satnogs-coherer").write_text(
        re.search("```bash\n(.*?)```", MANUAL, re.S)[1]
    )
    program.chmod(0o755)
    values = {"{{TLE}}": tle, "{{BAUD}}": baud, "{{SCRIPT_NAME}}": script, "{{FREQ}}": "436500000"}
    words = shlex.split(re.search(f"SATNOGS_{hook}_OBSERVATION_SCRIPT=(.*)", MANUAL)[1])
    path = f"{home}:{Path(COHERER).parent}:{os.environ['PATH']}"
    cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    env = os.environ | {"HOME": str(home), "PATH": path, "XDG_CACHE_HOME": cache} | env
    subprocess.run([values.get(word, word) for word in words], env=env, check=True)


def text_of(path):
    return path.read_text() if path.exists() else ""


@pytest.mark.parametrize(
    ("baud", "script", "rate_hz"),
    [
        ("9600.0", "fsk", 57_600), ("1200", "fsk", 48_000), ("19200", "fsk", 76_800),
        ("9600", "bpsk", 76_800), ("57600", "bpsk", 230_400), ("1250", "bpsk", 50_000),
        ("1200", "afsk1200_ax25", 48_000), ("None", "fm", 48_000),
    ],
)  # fmt: skip
def test_the_rate_is_that_of_the_station_s_flowgraph(tmp_path, baud, script, rate_hz):
    (echo := tmp_path / "coherer-echo").mkdir()
    (echo / "coherer").symlink_to("/bin/echo")
    tle = TLE.replace("07530", "B0123")
    client(
        tmp_path, "PRE", baud, f"satnogs_{script}.py", tle, PATH=f"{tmp_path}:{echo}:/usr/bin:/bin"
    )
    command = until(lambda: text_of(tmp_path / "coherer" / "packets.jsonl"))
    assert f"udp://127.0.0.1:57356 --format cf32 --rate {rate_hz}\n" in command
    (listed,) = read_downlinks(tmp_path / "coherer" / "one.csv")
    assert (listed.norad, "--downlinks one.csv" in command) == (110_123, True)


@pytest.mark.long
def test_an_observation_gives_its_packets_and_lock_events(tmp_path):
    rng, port, folder = np.random.default_rng(1), free_port(), tmp_path / "coherer"
    (folder / "satyaml").mkdir(parents=True)
    satyaml(folder / "satyaml", "A", norad=7530)
    air = resample_poly(downlink("A", rng)[:72_000], 6, 5)
    air = (air + 0.05 * white_noise(len(air), rng)).astype("c8")
    client(tmp_path, "PRE", UDP_DUMP_PORT=str(port))
    try:
        until(lambda: NO_SENDER in text_of(folder / "log"), 200)
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for part in np.array_split(air, len(air) // DATAGRAM_SAMPLES):
                sender.sendto(part.tobytes(), ("127.0.0.1", port))
                time.sleep(len(part) / 57_600)  # as a receiver sends it
        until(lambda: text_of(folder / "packets.jsonl").count('"message"') == 2)
    finally:
        client(tmp_path, "POST")
    lines = list(map(json.loads, text_of(folder / "packets.jsonl").splitlines()))
    heard = [(m["satellite"], bytes.fromhex(m["hex"])) for m in lines if m["type"] == "message"]
    assert heard == [("A", data) for data in packets("A")[:2]]
    events = [(line["satellite"], line["lock"]) for line in lines if line["type"] == "event"]
    assert events == [("A", "acquired"), ("A", "lost")]
