"""What a scan takes from the record of runs."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from unjam.base.clock import is_later, utcnow
from unjam.health.pace import Pace, pace_of
from unjam.model.facts import Facts
from unjam.model.memory import KEEP
from unjam.model.record import CHECK_INS, Record, Recorded
from unjam.schedulers.interface import Scheduler

if TYPE_CHECKING:
    from sqlalchemy import Engine

RUNS_BETWEEN_PACES = 20  # Once a check has ten times as many.


class SourceRecord:
    """One source's record, and that of the check-ins. It only reads. Every failure is a `StateError`."""

    def __init__(self, engine: "Engine", store: str) -> None:
        from unjam.state.runs import RunRecord

        self.runs, self._check_ins = RunRecord(engine, store), RunRecord(engine, CHECK_INS)
        self._paces: dict[int, tuple[int, Pace | None]] = {}

    def after_read(self, system: str, scheduler: Scheduler[Any, Any], facts: Facts[Any]) -> Record:
        """Gives a scheduler's record, once its store has been read. An old listener's state is left out."""
        record = self.runs.of(system)
        return Record(record.jobs) if record.hearing and not is_later(record.hearing.at, utcnow() - KEEP) else record

    def of_check_ins(self) -> Record:
        return self._check_ins.of(CHECK_INS)

    def pace_of(self, check: Recorded) -> Pace | None:
        """Gives a check's learned rhythm, once its runs are many and regular enough."""
        runs = check.ever.runs
        stage = runs if runs < 10 * RUNS_BETWEEN_PACES else runs - runs % RUNS_BETWEEN_PACES
        if check.id not in self._paces or self._paces[check.id][0] != stage:
            starts = self._check_ins.starts(check)
            pace = pace_of(gaps_between(starts))
            self._paces[check.id] = stage, pace if pace and pace.is_steady(len(starts)) else None
        return self._paces[check.id][1]


def gaps_between(starts: Iterable[datetime]) -> Counter[int]:
    return Counter(round((later - earlier).total_seconds()) for earlier, later in pairwise(starts))
