"""Compile the kernels that a settings file needs. `install-service` runs this as the service."""

import sys
from pathlib import Path

from coherer_core.errors import InputError
from coherer_node.config.loading import load_streams
from coherer_node.config.plan import plan_stream, plan_without_input
from coherer_node.pipeline.warm_up import warm_decoder_stage, warm_dsp


def compile_kernels(settings_file: Path) -> None:
    """Fill the kernel cache for each stream, with or without a radio."""
    for name, settings in load_streams(settings_file, {}).items():
        try:
            plan = plan_stream(settings, name)
        except InputError:  # The doctor reports the cause.
            plan = plan_without_input(settings)
        warm_decoder_stage(plan, plan.protocol.port_settings)
        warm_dsp(plan)


if __name__ == "__main__":
    try:
        compile_kernels(Path(sys.argv[1]))
    except InputError as error:
        sys.exit(str(error))
