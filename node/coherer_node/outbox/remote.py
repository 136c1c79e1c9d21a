"""Hold the settings that central commands. They are stored with the ledger, not in a file."""

from collections.abc import Sequence

import msgspec

from coherer_core.errors import InputError
from coherer_core.records.gaps import to_sentence
from coherer_core.uplink.exchange import Change, Command, Refusal, result_of
from coherer_node.config.settings import Settings
from coherer_node.protocols.declaration import Protocol
from coherer_node.protocols.registry import PROTOCOLS

# The results to remember. Central needs only the last. The others let the node ignore an
# acknowledgement that arrives late or twice.
MAX_RESULTS = 50


def _usable_part(
    change: Change, protocol: Protocol, node_protocols: Sequence[str]
) -> tuple[Change, tuple[Refusal, ...]]:
    """Return the part of a change that a stream can apply, and the stream's refusals.

    The stream leaves out of its watch list, and does not refuse, an entry that suits the protocol
    of another of the node's streams.
    """
    refusals = []
    for entry in dict.fromkeys(change.watch or ()):
        try:
            protocol.check_watch([entry])
        except InputError as error:
            if not any(PROTOCOLS[name].can_watch(entry) for name in node_protocols):
                refusals.append(Refusal("watch", to_sentence(str(error)), entry))
    usable = change.without(refusals)
    if usable.watch:
        own = tuple(filter(protocol.can_watch, usable.watch))
        usable = msgspec.structs.replace(usable, watch=own)
    return usable, tuple(refusals)


class RemoteCommands(msgspec.Struct, frozen=True):
    """The commanded settings in force, and the node's answers to the latest commands."""

    change: Change = Change()  # the settings that override the node's own
    results: dict[str, str] = {}  # by command id, the latest last
    refusals: tuple[Refusal, ...] | None = None  # of the latest command

    def with_command(
        self, command: Command, protocol: Protocol, node_protocols: Sequence[str]
    ) -> "RemoteCommands":
        """Return the state after a command. A command that has a result already is ignored.

        Each setting and each entry of the watch list is applied or refused by itself. If every
        entry is refused, the list stays as it is.
        """
        if command.id in self.results:
            return self
        usable, refusals = _usable_part(command.change, protocol, node_protocols)
        if refusals and usable.watch is None:
            usable = msgspec.structs.replace(usable, watch=self.change.watch)
        results = [*self.results.items(), (command.id, result_of(refusals))][-MAX_RESULTS:]
        return RemoteCommands(self.change.then(usable), dict(results), refusals)

    def rechecked(self, protocol: Protocol, node_protocols: Sequence[str]) -> "RemoteCommands":
        """Return the state at a start, since the node may have been given another protocol."""
        usable, refusals = _usable_part(self.change, protocol, node_protocols)
        if refusals:
            return RemoteCommands(usable, self.results, refusals)
        return msgspec.structs.replace(self, change=usable)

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
