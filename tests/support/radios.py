"""Stand-ins for the HackRF's programs, which act as the real ones' source says.

RADIO_FOLDER holds `samples` to play, and `plan`: a line for each opening, whose last repeats.
Each call is added to `calls`.
"""

import getopt
import os
import sys
import time
from pathlib import Path

TRANSFER_BYTES = 1 << 16


def install(folder, samples, *plan):
    """The environment in which a node finds the stand-ins."""
    folder.mkdir()
    for name in ("hackrf_transfer", "hackrf_info"):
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
    samples, began, sent = (folder / "samples").read_bytes(), time.monotonic(), 0
    while True:
        at = sent % (len(samples) // TRANSFER_BYTES * TRANSFER_BYTES)
        data, sent = samples[at : at + TRANSFER_BYTES], sent + TRANSFER_BYTES
        time.sleep(max(began + sent / 2 / rate_hz - time.monotonic(), 0))
        if sent > 6 * rate_hz and step == "overrun":
            say(" 4.7 MB / 1.000 sec = 4.7 MB/second, 32 bytes free in buffer, 1 overruns")
            began, step = began + 0.3, "play"
        os.write(1, data)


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
    if name == "hackrf_info":
        print("Found HackRF\nIndex: 0")
        if (folder / "plan").read_text().startswith("denied"):
            say("hackrf_open() failed: Access denied (insufficient permissions) (-1000)")
    else:
        hackrf_transfer(folder, arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
