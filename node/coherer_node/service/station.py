"""Find what a machine has already: the unit, the settings, and the decoders that came before."""

import os
import re
import tomllib
from pathlib import Path

from coherer_core.errors import InputError
from coherer_core.private_files import SERVICE, SERVICE_SETTINGS
from coherer_node.config.loading import EXAMPLE, Tables, read_toml, streams_in
from coherer_node.config.settings import Settings
from coherer_node.protocols.declaration import Predecessor, port_setting
from coherer_node.protocols.registry import PROTOCOLS
from coherer_node.service import machine, unit
from coherer_node.service.tree import Tree

UNITS = "/etc/systemd/system"
UNIT = f"{UNITS}/{SERVICE}.service"
ENABLING_LINK = f"{UNITS}/multi-user.target.wants/{SERVICE}.service"
BOOT_TARGETS = ("default", "multi-user")


def _ports(streams: list[Settings]) -> set[int]:
    """Return the ports on which the streams serve their messages."""
    ports = set()
    for settings in streams:
        for name, form in PROTOCOLS[settings.input.protocol].formats.items():
            given = getattr(settings.output, port_setting(name))
            ports.add(form.usual_port if given is None else given)
    return set(filter(None, ports))


def _maps(streams: list[Settings]) -> set[Path]:
    return {Path(settings.output.map) for settings in streams if settings.output.map}


class Station:
    """The state of a machine before the set-up. Nothing here changes the machine."""

    def __init__(self, tree: Tree, under_systemd: bool) -> None:
        self.tree, self.under_systemd = tree, under_systemd
        self.unit = tree.read(UNIT)
        paths = sorted(tree.path(f"{UNIT}.d").glob("*.conf"))
        self.drop_ins = {path.name: tree.read(f"{UNIT}.d/{path.name}") for path in paths}
        self.lines = unit.lines_of("\n".join([self.unit, *self.drop_ins.values()]))
        self.arguments = unit.words_of(unit.run_arguments(self.lines))
        words = [part for word in self.arguments for part in word.split("=", 1)]
        named = "--config" in words[:-1] and words[words.index("--config") + 1]
        self.settings_name = named or str(SERVICE_SETTINGS)
        self.settings_path = tree.path(self.settings_name)
        self.is_enabled = os.path.lexists(tree.entry(ENABLING_LINK))
        self.new_settings = ""  # the text for a machine that has no settings
        self.source: Predecessor | None = None  # the decoder from which that text comes
        self.replaced: list[Predecessor] = []
        self.kept: list[Predecessor] = []  # the decoders in use that can run beside the node
        self.folders: list[Path] = []  # the folders that the node writes

    def starts_at_boot(self, service: str) -> bool:
        """Return whether a service is enabled, as a unit or as an init script."""
        names = [f"{UNITS}/{each}.target.wants/{service}.service" for each in BOOT_TARGETS]
        scripts = self.tree.path("/etc/rc3.d").glob(f"S??{service}")
        return any(self.tree.entry(name).is_symlink() for name in names) or any(scripts)

    def is_running(self, service: str) -> bool:
        return self.under_systemd and machine.is_active(service)

    def is_in_use(self, decoder: Predecessor) -> bool:
        return self.is_running(decoder.service) or (
            decoder.is_on and self.starts_at_boot(decoder.service)
        )

    def _predecessors(self) -> list[Predecessor]:
        """Return the other decoders that are set up here, with the likeliest to be in use first."""
        finders = [each.load("predecessors") for each in PROTOCOLS.values() if each.predecessors]
        found = [decoder for find in finders for decoder in find(self.tree)]
        return sorted(
            found,
            key=lambda d: (self.is_in_use(d), d.has_radio, self.is_running(d.service), d.is_on),
            reverse=True,
        )

    def _streams(self, tables: Tables) -> list[Settings]:
        if self.tree.root != Path("/") and isinstance(central := tables.get("central"), dict):
            central.pop("ca_file", None)  # Its check would look outside the tree.
        return [*streams_in(tables, {}).values()]

    def read_settings(self) -> None:
        """Read or choose the settings, and find the decoders that they cannot run beside."""
        found, path = self._predecessors(), self.settings_path
        if path.exists() and path.stat().st_size:
            tables = read_toml(path)
        else:
            self.source = next(iter(found), None)
            if self.source and self.source.error:
                raise InputError(f"{self.source.error}; correct that file, or write {path}")
            self.new_settings = self.source.settings if self.source else EXAMPLE
            tables = tomllib.loads(self.new_settings)
        try:
            streams = self._streams(tables)
        except InputError as error:
            raise InputError(f"{path} has a {error}") from None
        others_maps = set()
        for decoder in (decoder for decoder in found if not decoder.error):
            theirs = self._streams(tomllib.loads(decoder.settings))
            shares_map = _maps(theirs) & _maps(streams)
            clashes = _ports(theirs) & _ports(streams) or (shares_map and not self.is_enabled)
            if clashes or self.tree.read(standby_name(decoder)):
                self.replaced.append(decoder)
            elif self.is_in_use(decoder):
                self.kept.append(decoder)
                others_maps |= shares_map  # systemd would take the folder from that decoder.
        named = [(s.node.state, s.output.map, s.record.folder, s.clips.folder) for s in streams]
        folders = {Path(os.path.normpath(name)) for names in named for name in names if name}
        self.folders = sorted(folder for folder in folders - others_maps if folder.is_absolute())

    def settings_copies(self) -> list[Path]:
        """Return the backups that editors and users have left beside the settings."""
        name = Path(self.settings_name)
        stem, suffix = re.escape(name.stem), re.escape(name.suffix)
        pattern = re.compile(rf"[.#]?{stem}(.*{suffix}.*|\.(bak|old|orig))")
        beside = sorted(self.tree.path(name.parent).glob("*"))
        copies = (p for p in beside if pattern.fullmatch(p.name) and p != self.settings_path)
        return [path for path in copies if path.is_file() and not path.is_symlink()]


def standby_name(decoder: Predecessor) -> str:
    """Return the name of the drop-in that keeps a decoder from starting."""
    return f"{UNITS}/{decoder.service}.service.d/{SERVICE}.conf"
