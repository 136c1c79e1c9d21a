"""Apply commands from central. They are stored with the ledger, not in the settings file."""

import msgspec

from coherer_core.errors import InputError
from coherer_core.records.gaps import to_sentence
from coherer_core.uplink.exchange import APPLIED, Change, Command
from coherer_node.config.settings import Settings
from coherer_node.protocols.declaration import Protocol
from coherer_node.protocols.registry import PROTOCOLS

# The results to remember. Few are needed, since central repeats a command only until it has seen
# the command's result.
MAX_RESULTS = 50


def _belongs_to_another_protocol(target: str, protocol: Protocol) -> bool:
    owners = [p for p in PROTOCOLS.values() if p.can_watch(target)]
    return bool(owners) and protocol not in owners


class RemoteCommands(msgspec.Struct, frozen=True):
    """The combined effect of central's commands, and the results of the latest ones."""

    change: Change = Change()  # all the commands so far, combined
    results: dict[str, str] = {}  # by command id

    def with_command(
        self, command: Command, protocol: Protocol, among_others: bool
    ) -> "RemoteCommands":
        """Return the state after a command. A command that has a result already is ignored.

        If the node has other streams (`among_others`), this stream leaves the targets of other
        protocols out of its watch list.
        """
        if command.id in self.results:
            return self
        change, result, given = self.change, APPLIED, command.change
        if among_others and given.watch:
            own = tuple(
                target
                for target in given.watch
                if not _belongs_to_another_protocol(target, protocol)
            )
            given = msgspec.structs.replace(given, watch=own)
        try:
            protocol.check_watch(given.watch or ())
        except InputError as error:
            result = to_sentence(f"refused: {error}")
        else:
            change = change.then(given)
        return RemoteCommands(
            change, dict([*self.results.items(), (command.id, result)][-MAX_RESULTS:])
        )

    def applied_to(self, settings: Settings) -> Settings:
        """Return the settings as the commands override them."""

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
