"""Compile the kernels that a settings file needs. `install-service` runs this as the service."""

import pkgutil
import sys
from pathlib import Path

from coherer_core.errors import InputError
from coherer_node.config.loading import load_streams
from coherer_node.config.plan import plan_stream, plan_without_input
from coherer_node.pipeline.warm_up import warm_decoder, warm_dsp, warm_fields


def compile_kernels(settings_file: Path) -> None:
    """Fill the kernel cache for each stream, with or without a radio."""
    for name, settings in load_streams(settings_file, {}).items():
        try:
            plan = plan_stream(settings, name)
        except InputError:  # The doctor reports the cause.
            plan = plan_without_input(settings)
        warm_decoder(plan)
        warm_fields(plan, plan.keeps_map)
        warm_dsp(plan)
        # These parts load their kernels as they are made.
        if plan.protocol.merger:
            plan.protocol.load("merger")()
        for reducer in filter(None, {form.reducer for form in plan.protocol.formats.values()}):
            pkgutil.resolve_name(reducer)(settings.output.reduce_interval_s)


if __name__ == "__main__":
    try:
        compile_kernels(Path(sys.argv[1]))
    except InputError as error:
        sys.exit(str(error))
