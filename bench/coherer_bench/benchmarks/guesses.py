"""Measure how often the DSP stage guesses a frame's target correctly, at each effort.

Usage: python -m coherer_bench.benchmarks.guesses RECORDING [PROTOCOL]
"""

import sys

from coherer_core.efforts import EFFORTS
from coherer_node.config import settings
from coherer_node.config.plan import make_plan
from coherer_node.pipeline.direct import decode_directly
from coherer_node.protocols.registry import DEFAULT


def main(recording: str, protocol: settings.ProtocolName = DEFAULT) -> None:
    for effort in EFFORTS:
        chosen = settings.Settings(
            input=settings.Input(protocol=protocol), decoder=settings.Decoding(effort=effort)
        )
        plan, right, total = make_plan(chosen, recording), 0, 0
        with plan.recording.open() as stream:
            for batch, messages, _ in decode_directly(plan, stream):
                right += (batch.frames["target"][messages["frame"]] == messages["target"]).sum()
                total += len(messages)
        print(f"{effort}: {right / max(total, 1):.0%} of {total:,} messages")


if __name__ == "__main__":
    main(*sys.argv[1:])
