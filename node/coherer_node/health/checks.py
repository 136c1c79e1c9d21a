"""The checks of `coherer doctor`. Each failure says how to fix it."""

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

from coherer_core.errors import InputError, in_words
from coherer_core.uplink.exchange import PATH
from coherer_dsp.frontend.levels import advice_under_auto_gain, measure_levels
from coherer_dsp.radios.drivers import HACKRF, open_radio, serials, soapy_drivers
from coherer_dsp.radios.live import STARTUP_TIMEOUT_S
from coherer_dsp.radios.programs import run_tool
from coherer_dsp.radios.tuning import AUTO, RadioError, Tuner
from coherer_node.config.plan import Plan
from coherer_node.config.settings import Central
from coherer_node.link.keys import read_keys
from coherer_node.outputs import ports
from coherer_node.outputs.destinations import Destination

SAMPLES_S = 0.25  # the length of the radio's test. The first half is skipped while it settles.
SPARE_BYTES = 50_000_000  # the free space that the ledger needs
DAY_S = 86_400
CLOCK_SKEW_S = 5  # the largest difference from central's clock that passes
TIMEOUT_S = 10.0  # for central's answer


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    text: str


def python() -> Finding:
    """Check that Python is a 64-bit build."""
    version, bits = sys.version.split()[0], 8 * struct.calcsize("P")
    if bits < 64:
        return Finding("FAIL", "python", f"{version} is {bits}-bit; install a 64-bit system")
    return Finding("ok", "python", f"{version}, {bits}-bit")


def tools() -> Iterator[Finding]:
    """Check that the programs and libraries that drive the radios are installed."""
    if path := shutil.which("rtl_tcp"):
        yield Finding("ok", "tools", path)
    else:
        yield Finding("note", "tools", "no rtl_tcp; for an RTL-SDR, install rtl-sdr")
    try:
        yield Finding("ok", "tools", f"libhackrf, which finds {len(serials(HACKRF))} plugged in")
    except RadioError as error:
        yield Finding("note", "tools", f"for a HackRF: {error}")
    try:
        yield Finding("ok", "tools", f"SoapySDR, with modules for {', '.join(soapy_drivers())}")
    except RadioError as error:
        yield Finding("note", "tools", f"for other radios: {error}")


def radio(plan: Plan) -> Finding:
    """Open the radio, which tests its permissions and its driver, and check its levels."""
    if plan.tuning is None:
        return Finding("note", "radio", "not tested, since the input is a file, a pipe or a link")
    size, address = plan.signal.sample_format.sample_bytes, plan.tuning.address
    wanted, data = size * int(SAMPLES_S * plan.signal.rate_hz), bytearray()
    try:
        with contextlib.closing(open_radio(plan.tuning)) as opened:
            deadline = time.monotonic() + STARTUP_TIMEOUT_S
            while len(data) < wanted and time.monotonic() < deadline:
                data += opened.read(0.1)
    except (RadioError, OSError) as error:
        return Finding("FAIL", "radio", f"{address}: {in_words(error)}")
    levels = measure_levels(
        np.frombuffer(data, np.uint8)[wanted // 2 // size * size :], plan.signal
    )
    auto = plan.tuning.controls.gain_db == AUTO
    if levels is None or levels.dead:
        symptom = "no samples" if levels is None else "samples with no noise in them"
        fix = "raise the gain, or " * (not auto) + "unplug it and plug it in again"
        return Finding("FAIL", "radio", f"{address} gives {symptom}; {fix}")
    text = f"{address}: noise at {levels.noise_dbfs} dBFS, {levels.clipped_share:.1%} clipped"
    advice = levels.advice
    if auto and isinstance(opened, Tuner):
        text += ", at the automatic gain's first step"
        advice = advice_under_auto_gain(advice, opened.gain_db, opened.steps_db)
    if advice:
        return Finding("note", "radio", f"{text}; {advice}")
    return Finding("ok", "radio", text)


def listening(plan: Plan) -> Iterator[Finding]:
    """Check that the stream's ports are free, and that its URLs and link keys are usable."""
    host = plan.settings.output.host
    wanted = [
        (host, port, f"output.{plan.protocol.port_settings[name]}")
        for name, port, _ in ports.wanted_ports(plan, True)
    ]
    wanted += [("127.0.0.1", plan.metrics_port, "node.metrics_port")] * bool(plan.metrics_port)
    free = []
    for address, port, setting in wanted:
        try:
            ports.listen_on(address, port).close()
            free.append(str(port))
        except (OSError, UnicodeError) as error:
            fix = f"stop the program that uses it, such as another decoder, or change {setting}"
            yield Finding("FAIL", "ports", f"{port}: {in_words(error)}; {fix}")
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
    """Check that a folder can be written and has enough free space. `setting` names the folder."""
    nearest = next(p for p in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(p))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
        free = shutil.disk_usage(nearest).free
    except OSError as error:
        return Finding("FAIL", "disk", f"cannot write {folder}: {error.strerror}; change {setting}")
    text = f"{folder} has {free / 1e9:,.1f} GB free"
    if free >= needed_bytes + SPARE_BYTES:
        return Finding("ok", "disk", text)
    fix = f"the size limits allow {needed_bytes / 1e9:,.1f} GB; lower them, or free some space"
    return Finding("FAIL" if free < SPARE_BYTES else "note", "disk", f"{text}, and {fix}")


def clock() -> Finding:
    """Check that the clock is plausible, and that NTP sets it."""
    if time.time() < Path(__file__).stat().st_mtime - DAY_S:
        return Finding("FAIL", "clock", "the date is before coherer was installed; turn on NTP")
    with contextlib.suppress(RadioError):
        output = shutil.which("timedatectl") and run_tool(
            "timedatectl", "show", "-p", "NTPSynchronized"
        )
        if output and output.strip() == "NTPSynchronized=yes":
            return Finding("ok", "clock", "NTP sets the clock")
    return Finding("note", "clock", "NTP may not be in use; try: timedatectl set-ntp true")


def central(settings: Central) -> Iterator[Finding]:
    """Check that central answers, accepts the token and agrees on the time.

    Central checks the token before the body, so an empty upload tests the token and stores nothing.
    """
    if settings.url is None:
        yield Finding("note", "central", "no server is set; give central.url and central.token")
        return
    try:
        answer = httpx.post(
            settings.url.rstrip("/") + PATH,
            headers={"Authorization": f"Bearer {settings.token}"},
            verify=ssl.create_default_context(cafile=settings.ca_file),
            timeout=TIMEOUT_S,
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = f"no answer ({in_words(error)})"
        yield Finding("FAIL", "central", f"{cause}; check central.url and the network")
        return
    if answer.status_code in (401, 403):
        yield Finding("FAIL", "central", "the token was refused; get one with 'central add-node'")
    elif answer.status_code != 400 or "not an upload" not in answer.text:
        yield Finding(
            "FAIL", "central", "the answer is not central's; check central.url and any proxy"
        )
    else:
        yield Finding("ok", "central", f"{settings.url} accepts this node's token")
        with contextlib.suppress(KeyError, ValueError):
            skew_s = (
                time.time() - email.utils.parsedate_to_datetime(answer.headers["date"]).timestamp()
            )
            if abs(skew_s) > CLOCK_SKEW_S:
                yield Finding("FAIL", "clock", f"{skew_s:+.0f} s from central's clock; turn on NTP")
