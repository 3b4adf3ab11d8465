"""Ties a repair to the step of a plan that showed it."""

from secrets import token_hex
from threading import Lock
from time import monotonic

from unjam.base.errors import Refused
from unjam.model.report import Finding

SECONDS_VALID = 600
MAX_OPEN = 1000


class Tickets:
    def __init__(self) -> None:
        self._open: dict[str, tuple[float, Finding]] = {}
        self._lock = Lock()

    def issue(self, finding: Finding) -> str:
        with self._lock:
            if len(self._open) >= MAX_OPEN:
                del self._open[next(iter(self._open))]
            self._open[ticket := token_hex(8)] = monotonic(), finding
        return ticket

    def redeem(self, ticket: str, *, accepts_risk: bool) -> Finding:
        """Returns the finding as the plan showed it. A ticket works once."""
        with self._lock:
            issued, finding = self._open.get(ticket, (0, None))
            if finding is None or finding.repair is None or monotonic() - issued > SECONDS_VALID:
                raise Refused("no plan of the last ten minutes has this ticket, or it has been used: call plan again")
            if finding.repair.safety != "safe" and not accepts_risk:
                raise Refused(
                    f"this repair needs confirming: ask the user, then set accept_risk. {finding.repair.stakes}"
                )
            del self._open[ticket]
        return finding
