"""Emulated radios, below the real programs and libraries. `air.h` describes the control folder."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.support.running import program

SOURCES = Path(__file__).parent
# Each model's maker, product and serial, as it leaves the factory.
STRINGS = {
    "rtlsdr": ("Realtek", "RTL2838UHIDIR", "00000001"),
    "hackrf": ("Great Scott Gadgets", "HackRF One", "0000000000000000a06063c8234e925f"),
}
SOAPY_MODELS = ("airspy", "sdrplay", "airspyhf", "plutosdr")  # the others are USB devices


@functools.cache
def build(name, *sources):
    """Compile a shared library with the air, once for each process, and return its folder."""
    folder = Path(tempfile.mkdtemp(prefix="emulated-"))
    atexit.register(shutil.rmtree, folder)
    folder.chmod(0o755)
    flags = ["-shared", "-fPIC", "-O2", "-fcx-limited-range", "-Wall", "-o", folder / name]
    subprocess.run([program("gcc"), *flags, SOURCES / "air.c", *sources, "-lm"], check=True)
    return folder


class EmulatedRadio:
    """A radio that is plugged in, until the test unplugs it."""

    def __init__(self, air, properties):
        self._air, self._properties, self.serial = air, properties, properties["serial"]
        self.plug_in()

    def _set(self, name, value):
        (self._socket / "new").write_text(str(value))
        (self._socket / "new").rename(self._socket / name)

    def plug_in(self):
        """Plug the radio in with its registers cleared. It is then listed after all others."""
        self._socket = self._air.folder / str(len(list(self._air.folder.glob("*/"))))
        self._socket.mkdir()
        for name, value in (self._properties | {"plugged": ""}).items():
            self._set(name, value)

    def unplug(self):
        (self._socket / "plugged").unlink()

    def overrun(self, seconds):
        self._set("overrun", seconds)

    def fail(self, fault):
        """Begin a fault, such as denied, broken, wedged or constant. An empty name ends it."""
        self._set("fault", fault)

    def told(self, event):
        """Return the values of every such event so far, as text: open, start, gain, bias_tee."""
        prefix, lines = f"{self.serial} {event} ", (self._air.folder / "log").read_text()
        return [line.removeprefix(prefix) for line in lines.splitlines() if line.startswith(prefix)]


def from_cu8(path):
    """Return a recording's samples as a signal for the air."""
    return ((np.fromfile(path, np.uint8) - np.float32(127.5)) / 127.5).view(np.complex64)


def with_dongle(folder, recording):
    """Return a dongle that hears a cu8 recording of Mode S, and the environment that finds it."""
    air = Air(folder, from_cu8(recording), noise_dbfs=-60, keeps_time=False)
    return air.plug_in(), os.environ | air.env


class Air:
    """A complex signal that is sent in a loop. A process with `env` finds the radios that hear it.

    The signal's level and `noise_dbfs` apply at a radio's usual gain. Unless the air `keeps_time`,
    each radio hears the loop from its start, so that a recording's samples are not interpolated.
    """

    def __init__(
        self, folder, signal=(), rate_hz=2.4e6, centre_hz=1090e6, noise_dbfs=-30, keeps_time=True
    ):
        self.folder = folder
        folder.mkdir()
        np.asarray(signal, np.complex64).tofile(folder / "air.cf32")
        (folder / "air").write_text(f"{centre_hz} {rate_hz} {noise_dbfs} {keeps_time:d}")
        (folder / "log").touch()
        library = build("libusb-1.0.so.0", *sorted(SOURCES.glob("usb*.c")))
        paths = filter(None, [str(library), os.environ.get("LD_LIBRARY_PATH")])
        self.env = {"EMULATED_RADIOS": str(folder), "LD_LIBRARY_PATH": ":".join(paths)}
        # SoapySDR sees none of the system's modules, and ours only once its radios are wanted.
        self.env |= {"SOAPY_SDR_ROOT": str(folder), "SOAPY_SDR_PLUGIN_PATH": str(folder)}

    def install_soapy_module(self):
        if not (link := self.folder / "soapy.so").exists():
            program("g++")
            sources = SOURCES / "soapy_module.cpp", "-lSoapySDR", "-lstdc++"
            link.symlink_to(build("soapy.so", *sources) / "soapy.so")

    def install(self, monkeypatch):
        """Let the test's own process find the radios too."""
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        return self

    def plug_in(self, model="rtlsdr", **properties):
        if model in SOAPY_MODELS:
            self.install_soapy_module()
        usual = dict(
            zip(("maker", "product", "serial"), STRINGS.get(model, (model,) * 3), strict=True)
        )
        return EmulatedRadio(self, usual | properties | {"model": model})
