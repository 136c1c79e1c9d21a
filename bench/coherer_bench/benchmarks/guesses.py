"""`python -m coherer_bench.guesses FILE [PROTOCOL]`: how often a frame's target is right."""

import sys

from coherer_node.config import settings
from coherer_node.config.plan import make_plan
from coherer_node.pipeline.direct import decode_directly


def main(name: str, protocol: settings.ProtocolName = "modes") -> None:
    for effort in ("fast", "balanced", "max"):
        chosen = settings.Settings(
            input=settings.Input(protocol=protocol), decoder=settings.Decoding(effort=effort)
        )
        plan, right, total = make_plan(chosen, name), 0, 0
        with plan.recording.open() as stream:
            for batch, messages, _ in decode_directly(plan, stream):
                right += (batch.frames["target"][messages["frame"]] == messages["target"]).sum()
                total += len(messages)
        print(f"{effort}: {right / max(total, 1):.0%} of {total:,} messages")


if __name__ == "__main__":
    main(*sys.argv[1:])
