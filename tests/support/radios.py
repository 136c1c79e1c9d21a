"""Stand-ins for the radios' programs, which act as the real ones' source says.

RADIO_FOLDER holds `samples` to play, and `plan`: a line for each opening, whose last repeats.
Each call is added to `calls`. An `rtl_sdr` whose step is `noise DBFS` plays noise that has that
level at full gain, and keeps the times of its first and last samples in `played.PID`.
"""

import getopt
import os
import random
import signal
import sys
import time
from pathlib import Path

SERIALS = ("00000001", "00000000")
TRANSFER_BYTES = 1 << 16


def install(folder, samples, *plan):
    """The environment in which a node finds the stand-ins."""
    folder.mkdir()
    for name in ("rtl_sdr", "rtl_biast", "hackrf_transfer", "hackrf_info"):
        (folder / name).write_text(
            f'#!/bin/sh\nexec "{sys.executable}" -SP "{__file__}" {name} "$@"\n'
        )
        (folder / name).chmod(0o755)
    (folder / "samples").write_bytes(samples)
    (folder / "plan").write_text("\n".join(plan or ["play"]))
    return {"PATH": f"{folder}:{os.environ['PATH']}", "RADIO_FOLDER": str(folder)}


def say(text):
    print(text, file=sys.stderr, flush=True)


def next_step(folder):
    first, *rest = (folder / "plan").read_text().splitlines()
    (folder / "plan").write_text("\n".join(rest or [first]))
    return first


def play(folder, rate_hz, step):
    """A fault comes after half a second."""
    samples, began, sent = (folder / "samples").read_bytes(), time.monotonic(), 0
    while True:
        at = sent % (len(samples) // TRANSFER_BYTES * TRANSFER_BYTES)
        data, sent = samples[at : at + TRANSFER_BYTES], sent + TRANSFER_BYTES
        time.sleep(max(began + sent / 2 / rate_hz - time.monotonic(), 0))
        if sent > rate_hz and step == "unplug":
            sys.exit("cb transfer status: 5, canceling...\n\nLibrary error 0, exiting...")
        if sent > rate_hz and step == "wedge":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(1000)
        if sent > 6 * rate_hz and step == "overrun":
            say(" 4.7 MB / 1.000 sec = 4.7 MB/second, 32 bytes free in buffer, 1 overruns")
            began, step = began + 0.3, "play"
        os.write(1, b"\x7f" * len(data) if sent > rate_hz and step == "constant" else data)


def play_noise(folder, rate_hz, noise_dbfs):
    sigma = 127.5 * 10 ** (noise_dbfs / 20) / 2**0.5
    levels = (int(128 + random.gauss(0, sigma)) for _ in range(TRANSFER_BYTES // 4))
    data = bytes(min(max(level, 0), 255) for level in levels) * 4
    began = played = time.monotonic()
    with (folder / f"played.{os.getpid()}").open("wb", 0) as log:
        while True:
            played += TRANSFER_BYTES / 2 / rate_hz
            time.sleep(max(played - time.monotonic(), 0))
            os.write(1, data)
            os.pwrite(log.fileno(), f"{began:.6f} {played:.6f}".encode(), 0)


def find_dongle(folder, wanted):
    if (folder / "plan").read_text().startswith("absent"):
        next_step(folder)
        sys.exit("No supported devices found.")
    denied = (folder / "plan").read_text().startswith("denied")
    product = "Blog V4" if (folder / "plan").read_text().startswith("v4") else "RTL2838UHIDIR"
    say(f"Found {len(SERIALS)} device(s):")
    for index, serial in enumerate(SERIALS):
        # The strings of a dongle that cannot be opened are whatever the stack held.
        say(
            f"  {index}:  \x01, \n, SN: "
            if denied
            else f"  {index}:  Realtek, {product}, SN: {serial}"
        )
    if not (wanted.isdigit() and int(wanted) < len(SERIALS)):  # an index comes before a serial
        sys.exit("\nNo matching devices found.")
    say(f"\nUsing device {int(wanted)}: Generic RTL2832U OEM")


def rtl_sdr(folder, arguments):
    flags, rest = getopt.getopt(arguments, "d:f:g:s:b:n:p:S")
    find_dongle(folder, dict(flags).get("-d", "0"))
    assert list(rest) == [os.devnull if "-n" in dict(flags) else "-"]
    step = next_step(folder)
    if step == "denied":
        sys.exit("usb_open error -3\nFailed to open rtlsdr device #0.")
    if step == "wrong rate":
        say("WARNING: Failed to set sample rate.")
    if step == "v4 known":
        say("RTL-SDR Blog V4 Detected")
    say("Reading samples in async mode...")
    if step.startswith("noise"):
        time.sleep(0.5)  # as a real one takes to start
        noise_dbfs = float(step.split()[1]) + float(dict(flags)["-g"]) - 49.6
        play_noise(folder, float(dict(flags)["-s"]), noise_dbfs)
    play(folder, float(dict(flags)["-s"]), step)


def hackrf_transfer(folder, arguments):
    flags = dict(getopt.getopt(arguments, "Hwr:t:f:i:o:m:a:p:s:Fn:b:l:g:x:c:d:C:RS:Bh")[0])
    step = next_step(folder)
    if step in ("absent", "denied"):
        sys.exit("hackrf_open() failed: HackRF not found (-5)")
    if step == "broken":
        sys.exit("hackrf_set_freq() failed: Pipe error (-1000)\nhackrf_exit() done\nexit")
    play(folder, float(flags["-s"]), step)


def main(name, *arguments):
    folder = Path(os.environ["RADIO_FOLDER"])
    with (folder / "calls").open("a") as calls:
        print(os.getpid(), name, *arguments, file=calls)
    if name == "rtl_sdr":
        rtl_sdr(folder, arguments)
    elif name == "rtl_biast":
        find_dongle(folder, dict(getopt.getopt(arguments, "d:b:g:h")[0])["-d"])
    elif name == "hackrf_info":
        print("Found HackRF\nIndex: 0")
        if (folder / "plan").read_text().startswith("denied"):
            say("hackrf_open() failed: Access denied (insufficient permissions) (-1000)")
    else:
        hackrf_transfer(folder, arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
