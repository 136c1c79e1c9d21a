"""Plan a stream again once its radio is plugged in, if only the radio can tell its sample rates.

Until then the stream runs on a provisional plan, so that it has a status and counts its blind time.
"""

import threading
from concurrent.futures import Future

from coherer_core.backoff import Backoff
from coherer_node.config.clipping import check_clips
from coherer_node.config.plan import Plan, with_found_radio
from coherer_node.supervision.supervisor import Supervisor


def await_radio(plan: Plan, supervisor: Supervisor, stopping: threading.Event) -> Future[Plan]:
    """Look for the radio on a thread, which stops `supervisor` once it has the new plan."""
    found = Future[Plan]()

    def look() -> None:
        backoff = Backoff()
        while not (found.done() or stopping.wait(backoff.next_wait_s())):
            try:
                if planned := with_found_radio(plan):
                    check_clips(planned)
                    found.set_result(planned)
            except Exception as error:
                found.set_exception(error)
        if not stopping.is_set():
            supervisor.ask_to_stop()

    if plan.tuning and plan.tuning.absence:
        threading.Thread(target=look, name="radio", daemon=True).start()
    return found
