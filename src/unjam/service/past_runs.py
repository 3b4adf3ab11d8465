"""A job's past runs, from its store and from the record of runs together."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from unjam.base.clock import EPOCH, earliest, format_moment, from_ms, is_later
from unjam.base.errors import UnjamError
from unjam.base.grouping import grouped
from unjam.base.text import without_identifiers
from unjam.health.rules import Rules
from unjam.model.detail import MAX_RUNS, Error, JobQuery, Period, Trend
from unjam.model.facts import FailureGroup, Retention, Run
from unjam.model.record import Details, Recorded
from unjam.model.recording import DAY_MS, HOUR_MS, HOURS_KEPT, NO_RUNS, merged, row_id
from unjam.model.report import Job
from unjam.service.session import Session

MAX_OLDER = 10

log = logging.getLogger("unjam")


def in_the_store(
    session: Session, judged: Mapping[str, Rules[Any]], asked: Mapping[str, JobQuery]
) -> tuple[list[Run], list[str]]:
    """Reads past runs from the store. It also gives a note for what could not be read."""
    runs: list[Run] = []
    gaps = []
    for system, query in asked.items():
        try:
            past = session.scheduler(system).past_runs(judged[system].facts, query)
            runs += (run for run in past if run.outcome in ("succeeded", "failed", "retrying"))
        except Exception as error:  # What the scan saw is still worth showing.
            log.debug("reading the runs of %s", query.name, exc_info=error)
            why = error if isinstance(error, UnjamError) else f"unjam failed with {type(error).__name__}"
            gaps.append(f"Its recent runs could not be read: {why}")
    return runs, gaps


def in_the_record(session: Session, recorded: Recorded) -> tuple[list[Run], Details, list[str]]:
    """Reads past runs from the record. It also gives a note for what could not be read."""
    try:
        runs, details = (
            session.record.runs.in_full(recorded, MAX_RUNS) if session.record and recorded.id else ([], Details())
        )
    except UnjamError as error:
        return [], Details(), [f"Its recorded runs could not be read: {error}"]
    return runs, details, []


def in_the_facts(job: Job, failures: Sequence[FailureGroup]) -> Iterator[Run]:
    if job.last_success:
        yield Run(outcome="succeeded", ended=job.last_success)
    for group in failures:
        yield Run(id="".join(group.ids[:1]), outcome="failed", ended=group.last, error=group.reason)
    if job.last_error and all(is_later(job.last_error_at, group.last) for group in failures):
        yield Run(outcome="failed", ended=job.last_error_at, error=job.last_error)


def newest_first(stored: Sequence[Run], recorded: Sequence[Run] = ()) -> tuple[Run, ...]:
    """Gives the latest runs, each once, and after them the last success and each error's last run."""
    by_id = {run.id: run for run in recorded}
    runs = [merged(run, by_id.pop(row_id(run))) if row_id(run) in by_id else run for run in stored]
    runs = sorted([*runs, *by_id.values()], key=lambda run: run.at or EPOCH, reverse=True)
    shown = {without_identifiers(run.error or "") for run in runs[:MAX_RUNS]}
    older = grouped(runs[MAX_RUNS:], lambda run: without_identifiers(run.error or ""))
    return (*runs[:MAX_RUNS], *islice((alike[0] for error, alike in older.items() if error not in shown), MAX_OLDER))


def errors_of(runs: Sequence[Run], details: Details) -> tuple[Error, ...]:
    """Gives each distinct error, newest first. The record may have counted more runs than are shown."""
    failed = (run for run in runs if run.outcome != "succeeded" and run.error)
    errors = {
        key: Error(alike[0].error or "", len(alike), alike[0].at, next((run.stack for run in alike if run.stack), ()))
        for key, alike in grouped(failed, lambda run: without_identifiers(run.error or "")).items()
    }
    for key, known in details.errors.items():
        shown = errors.get(key, Error(known.message, 0, known.last, ()))
        errors[key] = shown._replace(runs=max(shown.runs, known.runs), stack=shown.stack or known.stack)
    return tuple(sorted(errors.values(), key=lambda error: error.last or EPOCH, reverse=True))


def left_out(runs: Sequence[Run], retention: Retention, heard_since: datetime | None) -> Iterator[str]:
    """Yields a note where the list goes further back than one outcome is kept, so the other seems more common."""
    listed = runs[:MAX_RUNS]
    first = earliest(*(run.at for run in listed))
    for outcome, noun, kept_since in (
        ("succeeded", "Successes", retention.successes_since),
        ("failed", "Failures", retention.failures_since),
    ):
        since = earliest(kept_since, heard_since, *(run.at for run in listed if run.outcome == outcome))
        if first and since is None:
            yield f"{noun} are left out: the store does not keep them."
        elif first and since and since > first:
            yield f"{noun} before {format_moment(since)} may be left out: the store no longer has them."


def trend_of(recorded: Recorded, details: Details, heard_since: datetime | None) -> Trend | None:
    """Gives the counts by the day, or by the hour while the kept hours hold all of them."""
    total = sum(details.days.values(), NO_RUNS)
    if not (total.runs and recorded.first):
        return None
    is_young = total.runs == sum(recorded.hours.values(), NO_RUNS).runs and len(recorded.hours) <= HOURS_KEPT
    unit, length, counts = ("hour", HOUR_MS, recorded.hours) if is_young else ("day", DAY_MS, details.days)
    periods = tuple(Period(from_ms(start * length), counts[start]) for start in sorted(counts))
    return Trend(since=recorded.first, complete_since=heard_since, total=total, unit=unit, periods=periods)
