"""Stand-ins for nodes that take commands, and the operator's requests about them."""

import gzip

import msgspec

from coherer_core.errors import InputError
from coherer_core.uplink.exchange import APPLIED, Command
from coherer_core.uplink.status import Gauges, Setup, Status
from coherer_node.outbox.remote import RemoteCommands
from coherer_node.protocols.registry import PROTOCOLS
from tests.support.servers import upload

MOST_EXCHANGES = 10


class Station:
    """A node's own handling of commands, with an outbox that keeps everything."""

    def __init__(self, token, setup=None):
        self.token, self.setup, self.protocol = token, setup or Setup(), PROTOCOLS["modes"]
        self.remote, self.records = RemoteCommands(), []
        self.changes = self.commits = 0

    def take(self, remote, command):
        return remote.with_command(msgspec.convert(command, Command), self.protocol, ())

    def exchange(self, central):
        """Make one upload, take the commands in its answer, and return whether there were any."""
        self.commits += 1
        change = self.remote.change
        setup = msgspec.structs.replace(
            self.setup, watch=change.watch or (), mission=change.mission or ""
        )
        status = Status(gauges=Gauges(policy=change.policy or "snr"), setup=setup)
        sent = upload(*self.records, number=self.commits, status=status)
        sent.snapshot.results, sent.snapshot.refusals = self.remote.results, self.remote.refusals
        answer = central.post(self.token, gzip.compress(msgspec.json.encode(sent)))
        for command in (commands := answer.raise_for_status().json()["commands"]):
            self.remote = self.take(self.remote, command)
        self.changes += self.remote.change != change
        return bool(commands)

    def report(self, central, *records):
        """Upload until central sends no more commands."""
        self.records += records
        assert not all(self.exchange(central) for _ in range(MOST_EXCHANGES))


class ReleasedStation(Station):
    """A node of c767bec, which applies or refuses each command whole."""

    def take(self, remote, command):
        command = msgspec.convert(command, Command)
        assert not command.change.shedding_settings
        if command.id in remote.results:
            return remote
        try:
            self.protocol.check_watch(command.change.watch or ())
        except InputError as error:
            return RemoteCommands(remote.change, remote.results | {command.id: f"refused: {error}"})
        change = remote.change.then(command.change)
        return RemoteCommands(change, remote.results | {command.id: APPLIED})


def post(central, path, **change):
    """Send a command or an undo, and return its batch."""
    return central.client.post(f"/api/v1/{path}", json=change).raise_for_status().json()["batch"]


def states_of(central, name="north"):
    """Return the desired value and the state of each of a node's commanded settings."""
    rows = central.get(f"nodes/{name}/settings")["settings"]
    return {row["setting"]: (row["desired"], row["state"]) for row in rows if row["state"]}
