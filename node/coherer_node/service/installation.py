"""List the changes that set the service up or upgrade it, and make them.

The machine's decoder runs until the kernels are compiled, and is started again if the node cannot
take over. An earlier decoder is never disabled. A drop-in keeps it from starting while coherer is
enabled, so exactly one of the two starts at a boot, wherever a power cut falls.
"""

import contextlib
import os
import stat
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import coherer_node
from coherer_core.errors import InputError, in_words
from coherer_core.private_files import FILE_MODE, FOLDER_MODE, SERVICE, write_for_group
from coherer_node.service import machine, sandbox, unit
from coherer_node.service.machine import StepError
from coherer_node.service.station import ENABLING_LINK, UNIT, Station, standby_name
from coherer_node.service.tree import Tree

USERS = f"/etc/sysusers.d/{SERVICE}.conf"
EDITS = "00-local.conf"  # the drop-in that takes a user's edits of the unit
TV_DRIVER = "dvb_usb_rtl28xxu"
# The USB vendor and products of each radio.
RADIOS = {
    "RTL-SDR": ("0bda", "2832|2838"), "HackRF": ("1d50", "6089|604b|cc15"),
    "Airspy": ("1d50", "60a1"), "Airspy HF+": ("03eb", "800c"), "SDRplay": ("1df7", "*"),
}  # fmt: skip
UDEV_RULES = "".join(
    f'# {name}\nSUBSYSTEM=="usb", ATTR{{idVendor}}=="{vendor}", ATTR{{idProduct}}=="{products}", '
    'MODE="0660", GROUP="plugdev"\n'
    for name, (vendor, products) in RADIOS.items()
)
STANDBY = (
    "# coherer has this program's radio and ports. Disable coherer to run this program again.\n"
    f"[Unit]\nConditionPathExists=!{ENABLING_LINK}\n"
)
# A node still decodes when these checks of the doctor fail.
TOLERATED_CHECKS = {"central", "clock", "effort"}


class Step(NamedTuple):
    description: str  # in the imperative
    make: Callable[[], object]

    @property
    def title(self) -> str:
        return self.description.partition(", which ")[0]


class Installation:
    """The steps that a machine lacks. Only `apply` changes anything."""

    def __init__(self, tree: Tree, is_live: bool, say: Callable[[str], object]) -> None:
        """`is_live` is false for a tree whose system is not the one that runs this process."""
        self._tree, self._is_live, self._say = tree, is_live, say
        self.station = station = Station(self._tree, self._is_live and machine.has_systemd())
        self._user = unit.last_value(station.lines, "User") or SERVICE
        self._unit_lines: list[unit.Line] = []  # of the new unit and its drop-ins
        self._inputs = [station.settings_path]  # the files that a running service has read
        self._fallback: list[str] = []  # the services to start again after a failure
        self._has_stopped = False
        self.failed_checks: set[str] = set()
        self.refusal: InputError | None = None  # why the steps end after closing the settings
        self.steps = [*self._privacy_steps()]
        try:
            if advice := sandbox.why_unreadable():
                if is_live:
                    raise InputError(advice)
                say(f"Warning: {advice}")
            station.read_settings()
            self.steps += [*self._user_steps(), *self._radio_steps(), *self._unit_steps()]
            self.steps += self._start_steps()
        except InputError as error:
            self.refusal = error

    def _file(self, name: str, text: str, purpose: str, *then: str) -> Iterator[Step]:
        """Yield a step if the file is outdated. `then` are commands that apply it at once."""

        def write() -> None:
            self._tree.write(name, text)
            for command in then if self.station.under_systemd else ():
                machine.succeeds(*command.split())  # The doctor reports a fault that remains.

        if self._tree.read(name) != text:
            yield Step(f"write {self._tree.entry(name)}, {purpose}", write)

    def _group(self) -> int | None:
        """Return the service's group, if it exists and this process can give it a file."""
        return self._tree.id_of("group", SERVICE) if os.geteuid() == 0 else None

    def _are_settings_closed(self) -> bool:
        """Return whether the service, and no other user, can read the settings."""
        status, group = self.station.settings_path.stat(), self._group()
        mode = stat.S_IMODE(status.st_mode)
        if group is not None and status.st_gid == group:
            owners = 0, self._tree.id_of("passwd", self._user)
            is_readable = mode & stat.S_IRGRP or status.st_uid == owners[1]
            return bool(is_readable) and status.st_uid in owners and not mode & stat.S_IRWXO
        return group is None and not mode & (stat.S_IRWXG | stat.S_IRWXO)

    def _close_settings(self) -> None:
        """Replace open settings with a closed copy, which also shuts out any earlier reader."""
        if (path := self.station.settings_path).is_file() and not self._are_settings_closed():
            write_for_group(path, path.read_bytes(), self._group())

    def _write_settings(self) -> None:
        (path := self.station.settings_path).parent.mkdir(parents=True, exist_ok=True)
        write_for_group(path, self.station.new_settings.encode(), self._group())

    def _privacy_steps(self) -> Iterator[Step]:
        if (path := self.station.settings_path).is_file() and not self._are_settings_closed():
            yield Step(f"let only the service read {path}", self._close_settings)
        for copy in self.station.settings_copies():
            if copy.stat().st_mode & stat.S_IRWXO or (
                copy.stat().st_mode & stat.S_IRWXG and copy.stat().st_gid != self._group()
            ):
                yield Step(f"close {copy} to other users", partial(self._close_copy, copy))

    def _close_copy(self, copy: Path) -> None:
        write_for_group(copy, copy.read_bytes(), self._group())

    def _add_user(self) -> None:
        machine.run("systemd-sysusers", USERS)
        self._close_settings()

    def _user_steps(self) -> Iterator[Step]:
        station, groups = self.station, [SERVICE] * (self._user != SERVICE) + ["plugdev"]
        users = f'u {SERVICE} - "coherer node" {sandbox.STATE}\n'
        users += "".join(f"m {self._user} {group}\n" for group in groups)
        yield from self._file(USERS, users, f"which describes the user {SERVICE}")
        members = {row.split(":")[0]: row for row in self._tree.read("/etc/group").splitlines()}
        is_member = all(self._user in members.get(g, "").split(":")[-1].split(",") for g in groups)
        if self._is_live and not (is_member and SERVICE in members):
            yield Step(f"set up the user {SERVICE}, in the group plugdev", self._add_user)
        if station.new_settings:
            source = f"imported from {station.source.service}" if station.source else "an example"
            text = f"write {station.settings_path} ({source}), which only the service can read"
            yield Step(text, self._write_settings)
        name = unit.quoted("/" / station.settings_path.relative_to(self._tree.root))
        yield from self._file(
            f"/etc/tmpfiles.d/{SERVICE}.conf", f"z {name} 0640 root {SERVICE}\n",
            "which gives the settings to the service alone at each boot",
        )  # fmt: skip

    def _radio_steps(self) -> Iterator[Step]:
        yield from self._file(
            f"/etc/udev/rules.d/60-{SERVICE}.rules", UDEV_RULES,
            "which gives the radios to the group plugdev", "udevadm control --reload",
            "udevadm trigger --action=change --subsystem-match=usb", "udevadm settle --timeout=10",
        )  # fmt: skip
        yield from self._file(
            f"/etc/modprobe.d/{SERVICE}.conf", f"blacklist {TV_DRIVER}\n",
            "which keeps the TV driver away from RTL-SDRs", f"modprobe --remove {TV_DRIVER}",
        )  # fmt: skip

    def _unit_steps(self) -> Iterator[Step]:
        station, drop_ins = self.station, dict(self.station.drop_ins)
        arguments = unit.run_arguments(unit.lines_of(station.unit))
        start = " ".join([*map(unit.quoted, sandbox.program()), "run", arguments])
        opened = sandbox.sandbox_lines(Path(station.settings_name), station.folders)
        text = unit.render([unit.Line("ExecStart", start), *opened])
        if edits := unit.edits_in(station.unit):
            before = drop_ins.get(EDITS, "# These lines were edited in coherer.service.\n")
            drop_ins[EDITS] = unit.with_lines(before, edits)
            keys = ", ".join(dict.fromkeys(line.key for line in edits))
            yield Step(
                f"move your edits of the unit ({keys}) to {self._tree.entry(f'{UNIT}.d/{EDITS}')}",
                partial(self._tree.write, f"{UNIT}.d/{EDITS}", drop_ins[EDITS], FILE_MODE),
            )
        if station.unit and not unit.DERIVED.search(station.unit):
            keep = partial(self._tree.write, f"{UNIT}.old", station.unit, FILE_MODE)
            yield Step(f"keep the present unit as {self._tree.entry(UNIT)}.old", keep)
        yield from self._file(UNIT, text, f"which starts {sandbox.program()[0]}")
        self._unit_lines = unit.lines_of(
            "\n".join([text, *(drop_ins[n] for n in sorted(drop_ins))])
        )
        self._inputs += map(self._tree.path, [UNIT, *(f"{UNIT}.d/{name}" for name in drop_ins)])
        for folder in station.folders if self._is_live else ():
            is_managed = any(map(folder.is_relative_to, ("/run", sandbox.STATE, sandbox.CACHE)))
            if not (is_managed or folder.exists()) and folder.parent.is_dir():
                make = partial(machine.make_folder, folder, self._user, 0o755)
                yield Step(f"make the folder {folder} for the service", make)

    def _is_service_current(self) -> bool:
        """Return whether the service runs with today's code, unit and settings."""
        if self.steps or not (self.station.is_enabled and self.station.is_running(SERVICE)):
            return False
        packages = Path(coherer_node.__file__).parents[1].glob("coherer*/**/*.py")
        changed_s = max(path.stat().st_mtime for path in (*self._inputs, *packages))
        return changed_s < machine.started_s(SERVICE)

    def _start_steps(self) -> list[Step]:
        station, steps = self.station, []
        old = [decoder.service for decoder in station.replaced]
        running = [name for name in (*old, SERVICE) if station.is_running(name)]
        if station.under_systemd and (running != [SERVICE] or not self._is_service_current()):
            in_use = [d.service for d in station.replaced if station.is_in_use(d)]
            self._fallback = running or ([] if station.is_enabled else in_use[:1])
            steps.append(Step(f"compile the kernels into {sandbox.CACHE}", self._compile))
            names = " and ".join(running) or "any decoder that waits for the radio"
            steps.append(Step(f"stop {names}", partial(self._stop, [*old, SERVICE])))
            steps.append(Step("check the node with the doctor", self._examine))
            steps.append(Step(f"start {SERVICE}", self._start))
        elif self._is_live and not station.under_systemd:
            text = f"compile any missing kernels into {sandbox.CACHE}, and run the doctor"
            steps.append(Step(text, self._try_without_systemd))
        for decoder in station.replaced:
            purpose = f"which keeps {decoder.service} from starting while {SERVICE} is enabled"
            steps += self._file(standby_name(decoder), STANDBY, purpose, "systemctl daemon-reload")
        if not station.is_enabled:
            steps.append(Step(f"enable {SERVICE}, which then starts at each boot", self._enable))
        return steps

    def _compile(self) -> None:
        # The decoder that still runs would lose its folders in /run to this command.
        lines = [line for line in self._unit_lines if line.key != "RuntimeDirectory"]
        module = f"{__package__}.compiling"
        command = [sys.executable, "-P", "-m", module, self.station.settings_name]
        status, _ = machine.run_as_service(lines, command, self._say)
        if status:
            raise StepError(f"the compiler ended with status {status}")

    def _try_without_systemd(self) -> None:
        """Compile the kernels and run the doctor in a chroot, where the unit cannot run."""
        for folder in (sandbox.STATE, sandbox.CACHE):
            machine.make_folder(Path(folder), self._user, FOLDER_MODE)
        for runtime in (path for path in self.station.folders if path.parent == Path("/run")):
            machine.make_folder(runtime, self._user, 0o755)
        if closed := next(
            filter(None, map(sandbox.closed_parent, sandbox.program_folders())), None
        ):
            self._say(f"    Skipped, since without systemd the service cannot enter {closed}.")
        else:
            self._compile()
            self._examine()

    def _stop(self, services: list[str]) -> None:
        self._has_stopped = True
        machine.run("systemctl", "daemon-reload")
        for service in services:
            if not machine.succeeds("systemctl", "stop", service) and machine.is_active(service):
                raise StepError(f"{service} is still running")

    def _examine(self) -> None:
        command = [*sandbox.program(), "doctor", *self.station.arguments]
        status, lines = machine.run_as_service(self._unit_lines, command, self._say)
        failed = {line.split()[1] for line in lines if line.startswith("FAIL ")}
        self.failed_checks = failed or ({"all"} if status else set())
        if self._fallback and (faults := self.failed_checks - TOLERATED_CHECKS):
            raise StepError(f"these checks failed: {', '.join(sorted(faults))}")

    def _start(self) -> None:
        if not machine.succeeds("systemctl", "start", SERVICE):
            if self._fallback or not self.failed_checks:
                raise StepError(f"the node did not start; see 'journalctl -u {SERVICE}'")
            self._say("    The node cannot start yet, and systemd keeps trying.")

    def _enable(self) -> None:
        (link := self._tree.entry(ENABLING_LINK)).parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(f"../{SERVICE}.service")
        if self.station.under_systemd:
            machine.succeeds("systemctl", "daemon-reload")

    def _go_back(self) -> str:
        """Give the machine the decoder that it had, and return a sentence that says so."""
        if not self._fallback:
            return ""
        with contextlib.suppress(OSError):
            if self.station.unit and self._tree.read(UNIT) != self.station.unit:
                self._tree.write(UNIT, self.station.unit)
        machine.succeeds("systemctl", "daemon-reload")
        if self._has_stopped:
            machine.succeeds("systemctl", "stop", SERVICE)
        names = " and ".join(self._fallback)
        if machine.succeeds("systemctl", "start", *self._fallback):
            return f" {names} is running as before."
        return f" {names} did not start again; see 'journalctl -u {self._fallback[0]}'."

    def apply(self) -> None:
        """Make the changes. If one fails or is interrupted, go back and raise StepError."""
        for number, step in enumerate(self.steps, 1):
            try:
                self._say(f"[{number}/{len(self.steps)}] {step.title}")
                step.make()
            except (StepError, OSError, KeyboardInterrupt) as error:
                cause = "interrupted" if isinstance(error, KeyboardInterrupt) else in_words(error)
                raise StepError(
                    f"could not {step.title}: {cause}.{self._go_back()} "
                    "Put that right, and run this command again."
                ) from None
