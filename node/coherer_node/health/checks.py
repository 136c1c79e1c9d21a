"""What `coherer doctor` checks of a stream. Each failure says how to mend it."""

import contextlib
import email.utils
import os
import shutil
import ssl
import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import httpx
import numpy as np

from coherer_core.errors import InputError
from coherer_core.uplink.exchange import PATH
from coherer_dsp.frontend.levels import measure, under_auto_gain
from coherer_dsp.radios.drivers import open_radio
from coherer_dsp.radios.live import STARTUP_TIMEOUT_S
from coherer_dsp.radios.programs import run_tool
from coherer_dsp.radios.tuning import AUTO, RadioError, Tuner
from coherer_node.config.plan import Plan
from coherer_node.config.settings import Central
from coherer_node.link.keys import read_keys
from coherer_node.outputs import ports
from coherer_node.outputs.destinations import Destination

SAMPLES_S = 0.25
SPARE_BYTES = 50_000_000  # for the ledger
CLOCK_SKEW_S = 5
TIMEOUT_S = 10.0


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    text: str


def python() -> Finding:
    version, bits = sys.version.split()[0], 8 * struct.calcsize("P")
    if bits < 64:
        return Finding("FAIL", "python", f"{version} is {bits}-bit; install a 64-bit system")
    return Finding("ok", "python", f"{version}, {bits}-bit")


def tools() -> Iterator[Finding]:
    for program, package in (("rtl_sdr", "rtl-sdr"), ("hackrf_transfer", "hackrf")):
        if path := shutil.which(program):
            yield Finding("ok", "tools", path)
        else:
            yield Finding("note", "tools", f"no {program}; for that radio, install {package}")


def radio(plan: Plan) -> Finding:
    """Opening it tries its permissions and its driver too."""
    if plan.tuning is None:
        return Finding("note", "radio", "not tried, as the input is a file, a pipe or a link")
    size, address = plan.signal.sample_format.sample_bytes, plan.tuning.address
    wanted, data = size * int(SAMPLES_S * plan.signal.rate_hz), bytearray()
    try:
        with contextlib.closing(open_radio(plan.tuning)) as opened:
            deadline = time.monotonic() + STARTUP_TIMEOUT_S
            while len(data) < wanted and time.monotonic() < deadline:
                data += opened.read(0.1)
    except (RadioError, OSError) as error:
        return Finding("FAIL", "radio", f"{address}: {error}")
    levels = measure(np.frombuffer(data, np.uint8)[wanted // 2 // size * size :], plan.signal)
    auto = plan.tuning.controls.gain_db == AUTO
    if levels is None or levels.dead:
        what = "no samples" if levels is None else "samples with no noise in them"
        fix = "raise the gain, or " * (not auto) + "unplug it and plug it in again"
        return Finding("FAIL", "radio", f"{address} gives {what}; {fix}")
    text = f"{address}: noise at {levels.noise_dbfs} dBFS, {levels.clipped_share:.1%} clipped"
    advice = levels.advice
    if auto and isinstance(opened, Tuner):
        text += ", at the gain from which auto starts"
        advice = under_auto_gain(advice, opened.gain_db, opened.steps_db)
    if advice:
        return Finding("note", "radio", f"{text}; {advice}")
    return Finding("ok", "radio", text)


def listening(plan: Plan) -> Iterator[Finding]:
    host = plan.settings.output.host
    wanted = [
        (host, port, f"output.{plan.protocol.port_settings[name]}")
        for name, port, _ in ports.wanted_ports(plan, True)
    ]
    wanted += [("127.0.0.1", plan.metrics_port, "node.metrics_port")] * bool(plan.metrics_port)
    free = []
    for place, port, setting in wanted:
        try:
            ports.listen_on(place, port).close()
            free.append(str(port))
        except (OSError, UnicodeError) as error:
            fix = f"stop what has it, such as another decoder or node, or change {setting}"
            yield Finding("FAIL", "ports", f"{port}: {str(error).partition(' (while')[0]}; {fix}")
    if free:
        yield Finding("ok", "ports", f"free: {', '.join(free)}")
    for url in plan.settings.output.connect:
        if ignored := Destination.of(url).ignored:
            yield Finding("note", "feeds", ignored)
    try:
        read_keys(plan.settings.link)
    except InputError as error:
        yield Finding("FAIL", "link", str(error))


def disk(folder: Path, needed_bytes: int, setting: str) -> Finding:
    nearest = next(p for p in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(p))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
        free = shutil.disk_usage(nearest).free
    except OSError as error:
        return Finding("FAIL", "disk", f"cannot write {folder}: {error.strerror}; change {setting}")
    text = f"{folder} has {free / 1e9:,.1f} GB free"
    if free >= needed_bytes + SPARE_BYTES:
        return Finding("ok", "disk", text)
    fix = f"the limits allow {needed_bytes / 1e9:,.1f}; lower them, or free some space"
    return Finding("FAIL" if free < SPARE_BYTES else "note", "disk", f"{text}, and {fix}")


def clock() -> Finding:
    if time.time() < Path(__file__).stat().st_mtime - 86_400:
        return Finding("FAIL", "clock", "it is set to before coherer was installed; turn on NTP")
    with contextlib.suppress(RadioError):
        said = shutil.which("timedatectl") and run_tool(
            "timedatectl", "show", "-p", "NTPSynchronized"
        )
        if said and said.strip() == "NTPSynchronized=yes":
            return Finding("ok", "clock", "it is set by NTP")
    return Finding("note", "clock", "it may not be set by NTP; try: timedatectl set-ntp true")


def central(settings: Central) -> Iterator[Finding]:
    """Central checks the token before the body, so an empty upload tries it and stores nothing."""
    if settings.url is None:
        yield Finding("note", "central", "none is set up; give central.url and central.token")
        return
    try:
        answer = httpx.post(
            settings.url.rstrip("/") + PATH,
            headers={"Authorization": f"Bearer {settings.token}"},
            verify=ssl.create_default_context(cafile=settings.ca_file),
            timeout=TIMEOUT_S,
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        yield Finding("FAIL", "central", f"no answer ({error}); check central.url and the network")
        return
    if answer.status_code in (401, 403):
        yield Finding("FAIL", "central", "it refuses the token; get one with 'central add-node'")
    elif answer.status_code != 400 or "not an upload" not in answer.text:
        yield Finding("FAIL", "central", "something else answers; check central.url and any proxy")
    else:
        yield Finding("ok", "central", f"{settings.url} takes this node's token")
        with contextlib.suppress(KeyError, ValueError):
            skew_s = (
                time.time() - email.utils.parsedate_to_datetime(answer.headers["date"]).timestamp()
            )
            if abs(skew_s) > CLOCK_SKEW_S:
                yield Finding("FAIL", "clock", f"it is {skew_s:+.0f} s from central's; turn on NTP")
