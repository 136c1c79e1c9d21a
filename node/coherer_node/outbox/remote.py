"""Commands from central. They are kept with the ledger, apart from the settings file."""

import msgspec

from coherer_core.errors import InputError
from coherer_core.uplink.exchange import APPLIED, Change, Command
from coherer_node.config.settings import Settings
from coherer_node.protocols.declaration import Protocol
from coherer_node.protocols.registry import PROTOCOLS

REMEMBERED = 50  # results. Central sends a command only until it has seen its result.


def _another_s(target: str, protocol: Protocol) -> bool:
    readers = [p for p in PROTOCOLS.values() if p.can_watch(target)]
    return bool(readers) and protocol not in readers


class Remote(msgspec.Struct, frozen=True):
    change: Change = Change()  # all commands so far, as one
    results: dict[str, str] = {}

    def after(self, command: Command, protocol: Protocol, among_others: bool) -> "Remote":
        """Take a command in, unless it has been already.

        A stream that is `among_others` leaves the targets of other protocols to them.
        """
        if command.id in self.results:
            return self
        change, result, given = self.change, APPLIED, command.change
        if among_others and given.watch:
            own = tuple(target for target in given.watch if not _another_s(target, protocol))
            given = msgspec.structs.replace(given, watch=own)
        try:
            protocol.check_watch(given.watch or ())
        except InputError as error:
            result = f"refused: {error}"[:400]
        else:
            change = change.then(given)
        return Remote(change, dict([*self.results.items(), (command.id, result)][-REMEMBERED:]))

    def over(self, settings: Settings) -> Settings:
        def changed(section: msgspec.Struct, *names: str) -> msgspec.Struct:
            given = {name: getattr(self.change, name) for name in names}
            return msgspec.structs.replace(
                section, **{k: v for k, v in given.items() if v is not None}
            )

        decoder = changed(settings.decoder, "watch")
        if cores := self.change.max_cpu:
            decoder = msgspec.structs.replace(decoder, max_cpu=None if cores == "none" else cores)
        return msgspec.structs.replace(
            settings,
            queue=changed(settings.queue, "policy", "max_frames"),
            decoder=decoder,
            node=changed(settings.node, "mission"),
        )
