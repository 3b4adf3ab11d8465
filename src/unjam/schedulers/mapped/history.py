"""Turns the run rows of one mapped schedule into its history."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec.structs import replace

from unjam.base.clock import MILLISECOND
from unjam.base.stacks import message_of, stack_of
from unjam.model.facts import ALWAYS, Durations, Retention, Run, RunHistory
from unjam.schedulers.mapped.snapshot import RunRow, ScheduleRow

FAILURES = ("failed", "retrying")


def run_of(row: RunRow, *, with_stack: bool = False) -> Run:
    """Turns a row into a run. If the time of its end is not known, its start or else its tick is used."""
    return Run(
        id=row.id or "",
        outcome=row.outcome,
        due=row.due,
        started=row.started,
        ended=None if row.outcome == "running" else row.ended or row.started or row.due,
        error=message_of(row.error) if row.error and row.outcome in FAILURES else None,
        stack=stack_of(row.error) if row.error and with_stack and row.outcome in FAILURES else (),
    )


def in_tick_order(rows: Sequence[RunRow], *, with_stacks: bool = False) -> Iterator[Run]:
    """Yields the runs of `rows`, which are newest first, with ends that let the latest tick decide the status.

    If a run ended after a later tick that had the opposite outcome, its end is moved to just before that one's.
    """
    first_end: dict[bool, datetime] = {}  # Of the later successes, and of the later failures.
    for row in rows:
        run, is_success = run_of(row, with_stack=with_stacks), row.outcome == "succeeded"
        if (end := run.ended) and (other := first_end.get(not is_success)) and end >= other:
            run = replace(run, started=None, ended=(end := other - MILLISECOND))
        if end:
            first_end[is_success] = min(end, first_end.get(is_success, end))
        yield run


def history_of(row: ScheduleRow, rows: Sequence[RunRow], streak: int, keeps: str) -> RunHistory:
    """Builds the history. `streak` counts the failures since the last success; `rows` may have only some of them."""
    runs = list(in_tick_order(rows))
    recent = next((index for index, run in enumerate(runs) if run.outcome == "succeeded"), len(runs))
    failed = [index for index, run in enumerate(runs[:recent]) if run.outcome == "failed"]
    if failed and streak > len(failed):
        runs[failed[-1]] = replace(runs[failed[-1]], count=1 + streak - len(failed))
    took = [run.duration for run, each in zip(runs, rows, strict=True) if run.outcome == "succeeded" and each.ended]
    took_known = [duration for duration in took if duration is not None]
    since = row.kept_since or ALWAYS
    return RunHistory(
        # A running run no longer matters once a later one has succeeded.
        runs=tuple(run for index, run in enumerate(runs) if run.outcome != "running" or index < recent),
        retention=Retention(
            starts_since=since if keeps == "outcomes" else None,
            successes_since=since if keeps == "outcomes" else None,
            failures_since=None if keeps == "nothing" else since,
        ),
        durations=Durations(len(took_known), max(took_known)) if took_known else None,
    )
