"""Make this machine stand in for a slower one, by telling each stage when its work would end.

The modelled machine has as many cores as this one, and on each of them all work takes `times` as
long. A stage's measured CPU time is stretched, so the fixed costs of blocks and jobs are slowed
with the rest. This module is given the time.
"""

# A stage may make up for this much lost time, as when its sleep ends late. More hides more of the
# other programs on this machine, and lets a longer piece of work escape the slowdown.
SLACK_NS = 20_000_000
STAGES = 2  # Stages that are both busy share the cores equally.


class Slowdown:
    """Follows one stage's work on the modelled machine."""

    def __init__(self, times: float, cores: int) -> None:
        self._times, self._cores = times, cores
        self._last: tuple[int, int] | None = None  # the time and the CPU time of the last call
        # When the work so far would end on cores of its own, and on an equal share of the cores.
        self._alone_ns = self._sharing_ns = 0

    def stretch(
        self, now_ns: int, cpu_ns: int, machine_ns: int, aside: bool = False
    ) -> tuple[int, int]:
        """Account for the stage's work since the last call. `cpu_ns` is its CPU time so far.

        `machine_ns` is when all the cores together would end the work of both stages. Return when
        this stage's work would end, and the new value of `machine_ns`. Work that is `aside` was
        done by other threads while a job would still have been running, so it can use another core.
        """
        (last_ns, last_cpu_ns), self._last = self._last or (now_ns, cpu_ns), (now_ns, cpu_ns)
        used_ns = cpu_ns - last_cpu_ns
        busy_ns = min(used_ns, now_ns - last_ns)  # Threads that ran side by side still do so.

        def advanced(at_ns: int, work_ns: float) -> int:
            return max(at_ns, now_ns - busy_ns - SLACK_NS) + round(self._times * work_ns)

        machine_ns = advanced(machine_ns, used_ns / self._cores)
        self._alone_ns = advanced(self._alone_ns, 0 if aside else busy_ns)
        sharing_ns = advanced(self._sharing_ns, STAGES * used_ns / self._cores)
        self._sharing_ns = min(sharing_ns, machine_ns)
        return max(self._alone_ns, self._sharing_ns), machine_ns
