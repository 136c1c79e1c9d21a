"""Write one clip as a SigMF archive: a tar file of the samples, and then their metadata.

The metadata has the protocol and the node's position under `coherer:settings`, which the commands
that read the clip take as their defaults. Each annotation has one of these values of `core:label`.

    emergency, overload, request                  the reason, which `core:comment` describes
    decoded, rejected, spilled, dropped: REASON   a frame and its fate, with `coherer:snr_db`
    blind: overrun                                samples that the node did not search
    break                                         the place of missing samples, and a new capture
"""

import bisect
import os
import tarfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from coherer_core.buckets import SECOND_NS
from coherer_core.private_files import private_opener
from coherer_core.records.reasons import OVERRUN
from coherer_dsp.recordings import sigmf, sigmf_metadata
from coherer_dsp.recordings.iq_recorder import with_i_first
from coherer_dsp.recordings.sigmf_metadata import CaptureStart
from coherer_node.config.plan import Plan
from coherer_node.config.recorded import settings_to_record
from coherer_node.pipeline.clips.fates import Fate
from coherer_node.pipeline.clips.reasons import Trigger
from coherer_node.pipeline.clips.ring import Ring

COPY_SAMPLES = 1 << 18  # at a time, which bounds the memory of a copy


def _padding(nbytes: int) -> bytes:
    return bytes(-nbytes % tarfile.BLOCKSIZE)


class Archive:
    """Copies the samples from `first` to `end` out of the ring as they come, into a draft."""

    def __init__(self, draft: Path, name: str, plan: Plan, first: int, end: int) -> None:
        self._name, self._plan, self._next, self.end = name, plan, first, end
        self._runs: list[CaptureStart] = []  # one for each stretch of samples with no break
        self._samples = 0  # written so far
        self.from_ns = self.to_ns = 0  # capture times
        self.overruns: list[tuple[int, int]] = []  # the first sample and the count of each
        self._file = open(draft, "wb", opener=private_opener)  # noqa: SIM115
        self._file.write(self._header(sigmf.DATA, 0))

    def _header(self, ending: str, nbytes: int) -> bytes:
        member = tarfile.TarInfo(f"{self._name}/{self._name}{ending}")
        member.size, member.mtime = nbytes, max(self.to_ns // SECOND_NS, 0)
        # The length of a GNU header does not depend on the size, so it can be written over later.
        return member.tobuf(tarfile.GNU_FORMAT)

    @property
    def has_all_samples(self) -> bool:
        return self._next >= self.end

    @property
    def is_empty(self) -> bool:
        return not self._samples

    @property
    def first(self) -> int:
        """The stream's number for the first sample that was written."""
        return self._runs[0].global_index or 0

    def copy_from(self, ring: Ring) -> bool:
        """Write the samples that the ring has for the clip, and return whether there were any."""
        signal, before = self._plan.signal, self._next
        while not self.has_all_samples and (run := ring.run_from(self._next)):
            end = min(run.end, run.first + COPY_SAMPLES, self.end)
            if end > run.first and (data := ring.read(run.first, end)):
                self.from_ns = self.from_ns if self._runs else run.start_ns
                if not self._runs or run.first != self._next:
                    # Times follow the count of samples, so that a fast replay's clip is in order.
                    since = run.first - self.first if self._runs else 0
                    start_ns = self.from_ns + round(since * 1e9 / signal.rate_hz)
                    self._runs.append(CaptureStart(self._samples, start_ns, run.first))
                self._file.write(with_i_first(data, signal))
                self._samples += end - run.first
                self.to_ns = run.start_ns + round((end - run.first) * ring.sample_ns)
                self._next = end
            elif end <= run.first:
                self._next = self.end
        return self._next != before

    def _annotations(self, triggers: Sequence[Trigger], fates: Sequence[Fate]) -> list[Any]:
        """Describe the reasons, the breaks and the frames, at their places in the dataset."""
        firsts = [run.global_index or 0 for run in self._runs]
        starts = [*(run.sample_start for run in self._runs), self._samples]

        def placed(sample: int, count: int, label: str, **more: object) -> dict[str, Any]:
            n = max(bisect.bisect(firsts, sample) - 1, 0)
            start = min(starts[n] + max(sample - firsts[n], 0), starts[n + 1] - 1)
            count = min(count, starts[n + 1] - start)
            return {
                "core:sample_start": start, "core:sample_count": count, "core:label": label, **more
            }  # fmt: skip

        rate_hz = self._plan.signal.rate_hz
        breaks_s = [
            (first, (first - earlier - (start - earlier_start)) / rate_hz)
            for (earlier, earlier_start), (first, start) in pairwise(zip(firsts, starts))  # noqa: B905
        ]
        return [
            *(placed(t.sample or 0, 1, t.reason, **{"core:comment": t.text}) for t in triggers),
            *(
                placed(first, 1, "break", **{"core:comment": f"{lost_s:.3f} s are missing here."})
                for first, lost_s in breaks_s
            ),
            *(placed(first, count, f"blind: {OVERRUN}") for first, count in self.overruns),
            *(placed(f.first, f.samples, f.label, **{"coherer:snr_db": f.snr_db}) for f in fates),
        ]

    def metadata(self, triggers: Sequence[Trigger], fates: Sequence[Fate]) -> bytes:
        plan, signal = self._plan, self._plan.signal
        return sigmf_metadata.write(
            signal.sample_format, signal.rate_hz, plan.frequency_hz - signal.offset_hz,
            self.from_ns, settings=settings_to_record(plan.settings, signal), captures=self._runs,
            description=" ".join(trigger.text for trigger in triggers),
            annotations=self._annotations(triggers, fates),
        )  # fmt: skip

    def size_with(self, metadata: bytes) -> int:
        """Return the size that the archive would have with this metadata."""
        return self._file.tell() + len(self._ending(metadata))

    def _ending(self, metadata: bytes) -> bytes:
        header, end_mark = self._header(sigmf.META, len(metadata)), bytes(2 * tarfile.BLOCKSIZE)
        return b"".join(
            (_padding(self._file.tell()), header, metadata, _padding(len(metadata)), end_mark)
        )

    def finish(self, metadata: bytes) -> None:
        """Complete the archive, and wait until the disk has it."""
        with self._file as file:
            file.write(self._ending(metadata))
            file.seek(0)
            nbytes = self._samples * self._plan.signal.sample_format.sample_bytes
            file.write(self._header(sigmf.DATA, nbytes))
            file.flush()
            os.fsync(file.fileno())

    def close(self) -> None:
        self._file.close()
