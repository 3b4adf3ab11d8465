"""A job's records and events as the runs that `show` lists."""

import msgspec

from unjam.base.stacks import stack_of
from unjam.model.facts import Outcome, Run
from unjam.schedulers.bullmq import snapshot
from unjam.schedulers.bullmq.context import moment
from unjam.schedulers.bullmq.keys import EXTRA_RUN_PREFIX
from unjam.schedulers.bullmq.record import Record


def last_stack(field: bytes) -> tuple[str, ...]:
    try:
        attempts = msgspec.json.decode(field, type=list[str | None])
    except ValueError:
        return ()
    return stack_of(attempts[-1] or "") if attempts else ()


def kept_run(record: Record, outcome: Outcome, stacks: dict[str, tuple[str, ...]]) -> Run:
    return Run(
        id=record.id,
        outcome=outcome,
        started=moment(record.started),
        ended=moment(record.finished),
        attempts=record.attempts_made or None,
        error=None if outcome == "succeeded" else record.reason or "No reason was stored",
        stack=stacks.get(record.id, ()),
        is_extra=record.id.startswith(EXTRA_RUN_PREFIX),
    )


def logged_run(run: snapshot.Run) -> Run:
    """Converts a run that only the event log still shows."""
    outcome: Outcome = "succeeded" if run.succeeded else "failed"
    is_extra = run.id.startswith(EXTRA_RUN_PREFIX)
    started, ended = moment(run.started), moment(run.finished)
    return Run(id=run.id, outcome=outcome, started=started, ended=ended, error=run.reason, is_extra=is_extra)
