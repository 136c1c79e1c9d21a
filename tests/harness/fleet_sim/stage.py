"""One start of a decoder stage, without its sockets and threads."""

from collections.abc import Callable
from pathlib import Path

from coherer_core import wire
from coherer_core.uplink.status import Health, Radio, Setup
from coherer_node.config.plan import Plan
from coherer_node.outbox.uploader import Transport, Uploader
from coherer_node.state.checkpointer import Checkpointer
from coherer_node.system.clocks import Clocks
from coherer_queues.link import credit
from coherer_queues.queue.dispatcher import Dispatcher

MakeCheckpointer = Callable[
    [Path, Plan, str, dict[str, Uploader], Clocks, int | None], Checkpointer
]


class Stage:
    """`start` names the supervisor's start, and `boot` the stage's own."""

    def __init__(
        self, folder: Path, plan: Plan, start: str, boot: str, clocks: Clocks,
        transport: Transport, make_checkpointer: MakeCheckpointer = Checkpointer,
        launched_ns: int | None = None,
    ) -> None:  # fmt: skip
        self._plan, self._clocks, settings = plan, clocks, plan.settings
        self.uploader = Uploader("central", transport, None, clocks)
        self.checkpointer = make_checkpointer(
            folder, plan, start, {"central": self.uploader}, clocks, launched_ns
        )
        self.dispatcher = Dispatcher(
            settings.queue, settings.classes, ledger=self.checkpointer.ledger,
            spill=self.checkpointer.spill,
        )  # fmt: skip
        self.receiver = credit.Receiver(boot, self.dispatcher.ledger.taken_before)

    def take(self, data: bytes) -> wire.Header | None:
        """A message from the link. Returns its header, if it is a batch that is accounted for."""
        if data.startswith(b"{"):
            hello = credit.read_hello(data)
            if hello.run == self.receiver.run or not self.dispatcher.in_memory:
                self.receiver.hello(hello)
            return None
        try:
            header, batch = wire.decode(data)
            if not self.receiver.accept(header):
                return None
            self.dispatcher.receive(header, batch, self._clocks.monotonic_ns())
        except wire.BadBatchError:
            self.dispatcher.ledger.totals.refused_batches += 1
            return None
        self.checkpointer.note_batch(header)
        return header

    def commit(self, mission: str = "", trouble: str = "", stopped: bool = False) -> None:
        """Start a checkpoint. `trouble` is the radio's."""
        checkpointer, dispatcher, clocks = self.checkpointer, self.dispatcher, self._clocks
        dispatcher.expire_spill(checkpointer.running_ns)
        checkpointer.note_gaps(dispatcher.ledger.cut_gaps())
        status = dispatcher.status(clocks.monotonic_ns(), clocks.wall_ns())
        status.health = Health(radio=Radio(-30.0, trouble=trouble))
        status.outbox, status.stopped = checkpointer.backlog, stopped
        status.setup = Setup(
            protocol=self._plan.protocol.name, effort="fast",
            max_frames=dispatcher.rules.max_frames, mission=mission,
        )  # fmt: skip
        checkpointer.commit(status, lambda *_: None, lazily=not stopped)

    def poll(self) -> None:
        self.checkpointer.poll(self.dispatcher, self.receiver.run, lambda *_: None)
