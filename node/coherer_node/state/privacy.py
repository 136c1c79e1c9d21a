"""Keep a node's state from the machine's other users, and leave its outputs readable."""

import contextlib
import stat
from collections.abc import Sequence
from pathlib import Path

from coherer_core.private_files import make_private
from coherer_node.config.paths import STREAMS
from coherer_node.config.plan import Plan
from coherer_node.protocols.registry import PROTOCOLS

# The patterns of what a node keeps in a state folder. See folder.py.
OWN_FOLDERS = "spill", "runs", "clips", STREAMS, f"{STREAMS}/*"
OWN_FILES = (
    "ledger.db*", "damaged-ledger.db*", "draft.db*", "interim", "opened", "ballast",
    "supervisor", "spill/*.segment", "runs/*.tally", "runs/draft", "clip-request", "clips/clip-*",
    "clips/.clip*",
)  # fmt: skip


def _protect(folder: Path, own_files: Sequence[str], outputs: Sequence[Path]) -> bool:
    """Make the node's files private, and their folder too if it is used for nothing else.

    Return whether the folder was made private.
    """
    real = folder.resolve()
    shared = (
        real == Path.cwd()
        or bool(real.stat().st_mode & stat.S_ISVTX)  # as /tmp is
        or any(output.is_relative_to(real) for output in outputs)
    )
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink() and any(map(path.match, OWN_FOLDERS)):
            shared |= not _protect(path, own_files, outputs)
        elif path.is_file() and any(map(path.match, own_files)):
            make_private(path)
        else:
            shared = True
    if not shared:
        make_private(folder)
    return not shared


def protect_state(plans: Sequence[Plan]) -> None:
    """Make the streams' state folders, and close both new and old ones to other users."""
    named = [name for p in plans for name in (p.settings.output.map, p.settings.record.folder)]
    outputs = [Path(name).resolve() for name in named if name]
    kept = [each.map.state_file for each in PROTOCOLS.values() if each.map and each.map.state_file]
    own_files = [*OWN_FILES, *kept, *(f".{name}.draft" for name in kept)]
    for plan in plans:
        if plan.state is not None:
            with contextlib.suppress(OSError):  # The supervisor reports a folder that is unusable.
                (folder := Path(plan.state)).mkdir(parents=True, exist_ok=True)
                _protect(folder.parents[1] if plan.stream else folder, own_files, outputs)
