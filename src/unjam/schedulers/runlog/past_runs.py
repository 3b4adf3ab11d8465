"""A job's latest rows in a run log."""

import json
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, null, select

from unjam.base.stacks import message_of, stack_of
from unjam.model.detail import MAX_RUNS
from unjam.model.facts import Outcome, Run
from unjam.schedulers.runlog.log import Log
from unjam.schedulers.runlog.reader import as_duration
from unjam.schedulers.runlog.snapshot import shown
from unjam.stores.sql.expressions import both_ends, one_of


def past_runs(connection: Connection, log: Log, name: str) -> Iterator[Run]:
    """Each outcome has its own limit, so that a long streak hides neither the last success nor the last error."""
    layout, table = log.layout, log.table
    # Some databases give a JSON string as it is written.
    escaped = (json.dumps(name, ensure_ascii=is_ascii)[1:-1] for is_ascii in (False, True) if layout.job_json_key)
    keys = [key for key, known in (log.names or {}).items() if known == name]
    if log.names is not None and not keys:
        return
    query = select(
        table[layout.id].label("id"),
        log.started.label("started"),
        (table[layout.finished] if layout.finished else null()).label("finished"),
        (table[layout.duration_ms] if layout.duration_ms else null()).label("duration"),
        *log.error,
    ).where(log.is_a_job, one_of(log.job, keys or sorted({name, *escaped})), log.started.is_not(None))
    query = query.order_by(log.started.desc()).limit(MAX_RUNS)
    yield from (run_of(log, row, "succeeded") for row in connection.execute(query.where(log.is_at("succeeded"))))
    yield from (run_of(log, row, "failed") for row in connection.execute(query.where(log.is_at("failed"))))


def run_of(log: Log, row: Any, outcome: Outcome) -> Run:
    started, duration = log.moment(row.started), as_duration(row.duration)
    error = (both_ends(row.error, row.error_end) or "failed, with no error recorded") if outcome == "failed" else ""
    return Run(
        id=shown(row.id),
        outcome=outcome,
        started=started,
        ended=started + duration if started and duration is not None else log.moment(row.finished),
        error=message_of(error) or None,
        stack=stack_of(error),
    )
