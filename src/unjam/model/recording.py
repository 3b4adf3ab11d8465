"""Adds runs to a job's record. A run that is told twice, or by two witnesses, counts once."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from unjam.base.clock import earliest, from_ms, is_later, latest, to_ms
from unjam.base.text import storable, without_identifiers
from unjam.model.facts import Durations, Run
from unjam.model.record import Details, Recorded, RecordedError, Totals
from unjam.model.report import OLD_FAILURE_AGE

HOUR_MS, DAY_MS = 3_600_000, 86_400_000
HOURS_KEPT = 24
MAX_ERRORS = 20
MAX_UNFINISHED = 10
LONGEST_ID = 200
SAME_MOMENT = timedelta(seconds=1)  # By the clocks of two witnesses.
ENDED = ("succeeded", "failed")
NO_RUNS = Totals()


def row_id(run: Run) -> str:
    """Gives a run's id as the state keeps it. Of a long id that is the end, which tells it from the others."""
    return storable(run.id[-LONGEST_ID:]) if run.id else f"at {to_ms(run.at) if run.at else 0}"


def merged(known: Run, told: Run) -> Run:
    """Merges what was known of a run with what a witness tells now."""
    if told.ended is None:
        if told.outcome != "running":
            return replace(known, outcome=told.outcome) if known.outcome == "running" else known
        if known.outcome == "succeeded" or not is_later(told.started, known.at):
            return replace(known, started=known.started or earliest(told.started, known.ended))
        return replace(told, due=known.due or known.started, attempts=(known.attempts or 1) + 1)
    is_told_again = known.outcome == told.outcome or not is_later(
        told.ended + SAME_MOMENT * (not known.ended), known.at
    )
    kept, other = (known, told) if is_told_again else (told, known)
    is_same_attempt = other.outcome in (kept.outcome, "running", "sent")
    return replace(
        kept,
        due=kept.due or other.due,
        started=kept.started or (other.started if is_same_attempt else None),
        attempts=max(kept.attempts or 0, other.attempts or 0) or None,
        stack=kept.stack or (other.stack if other.outcome == kept.outcome else ()),
    )


class JobRecord:
    """One job's record while it is being added to. `rows` are the stored runs that may be told again, by `row_id`."""

    def __init__(self, summary: Recorded, details: Details, rows: Mapping[str, Run]) -> None:
        self._summary, self._details = summary, details
        self._rows = {**{run.id: run for run in summary.unfinished}, **rows}
        self._hours, self._days, self._errors = dict(summary.hours), dict(details.days), dict(details.errors)
        self.changed: dict[str, Run] = {}

    @property
    def summary(self) -> Recorded:
        newest, total = max(self._hours, default=0), sum(self._days.values(), NO_RUNS)
        hours = {hour: totals for hour, totals in self._hours.items() if hour > newest - HOURS_KEPT}
        durations = Durations(total.timed, total.longest_duration) if total.longest_duration is not None else None
        return replace(self._summary, hours=hours, durations=durations)

    @property
    def details(self) -> Details:
        return replace(self._details, days=self._days, errors=self._errors)

    @property
    def unfinished(self) -> tuple[Run, ...]:
        return self._summary.unfinished

    def has(self, run: Run) -> bool:
        return row_id(run) in self._rows

    def note(self, **fields: object) -> None:
        """Sets fields of its summary."""
        self._summary = replace(self._summary, **fields)

    def add(self, runs: Iterable[Run]) -> None:
        """Adds a schedule's runs, in the order in which they were told."""
        for told in runs:
            told = replace(told, id=row_id(told), error=told.error and storable(told.error))
            known = self._rows.get(told.id)
            if known is None and not is_later(told.at, self._details.dropped_until):
                continue
            if (run := merged(known, told) if known else told) == known:
                continue
            self._rows[run.id] = self.changed[run.id] = run
            if known is None:
                self._details = replace(self._details, rows=self._details.rows + 1)
            self._follow(run)
            if run.outcome in ENDED and run.ended:
                if known is None or (known.outcome, known.ended) != (run.outcome, run.ended):
                    self._count(run, run.ended, is_plain=False)
                elif run.stack:
                    self._keep_stack(run)

    def count(self, runs: Iterable[Run]) -> None:
        """Counts a plain job's runs, which are not kept one by one."""
        for run in runs:
            if run.ended:
                self._count(replace(run, error=run.error and storable(run.error)), run.ended, is_plain=True)

    def dropped(self, rows: int, until: datetime) -> None:
        """Takes note that the rows up to then have been deleted."""
        left, until = self._details.rows - rows, max(until, self._details.dropped_until or until)
        self._details = replace(self._details, rows=left, dropped_until=until)

    def forget(self, before: datetime) -> None:
        """Drops the counts of whole days before then, and the errors that have not come since."""
        day = to_ms(before) // DAY_MS
        self._days = {each: totals for each, totals in self._days.items() if each >= day}
        self._errors = {key: error for key, error in self._errors.items() if error.last >= before}
        self.note(
            first=latest(self._summary.first, from_ms(min(self._days) * DAY_MS)) if self._days else None,
            repeats={key: count for key, count in self._summary.repeats.items() if key in self._errors},
        )

    def _follow(self, run: Run) -> None:
        """Updates the unfinished runs. One that never ends is dropped once a later one has ended."""
        others = [each for each in self._summary.unfinished if each.id != run.id]
        if run.outcome in ENDED:
            others = [each for each in others if is_later(each.started, run.started or run.ended)]
        elif run.outcome != "sent" and run.started:
            others = [*others[: MAX_UNFINISHED - 1], replace(run, error=None, stack=())]
        self.note(unfinished=tuple(others), last_start=latest(self._summary.last_start, run.started))

    def _count(self, run: Run, ended: datetime, *, is_plain: bool) -> None:
        summary, at = self._summary, to_ms(ended)
        if run.outcome == "failed":
            totals = Totals(failed=run.count)
            self._count_failure(run, ended, is_plain=is_plain)
        else:
            took = None if run.duration is None else to_ms(run.duration)
            totals = Totals(run.count) if took is None else Totals(1, 0, 1, took, took)
            if is_later(ended, summary.last_success):
                # One that is told late may lie among the failures, of which only the last is then sure.
                left = int(is_later(summary.last_error_at, ended))
                self.note(last_success=ended, last_duration=run.duration)
                if summary.failures and not left:
                    self.note(recovered_at=ended)
                if not is_later(summary.failing_since, ended):
                    since, repeats = summary.last_error_at if left else None, summary.repeats if is_plain else {}
                    self.note(failures=left, failing_since=since, repeats=repeats)
        self._hours[at // HOUR_MS] = self._hours.get(at // HOUR_MS, NO_RUNS) + totals
        self._days[at // DAY_MS] = self._days.get(at // DAY_MS, NO_RUNS) + totals
        self.note(ever=summary.ever + totals, first=earliest(summary.first, ended))

    def _count_failure(self, run: Run, ended: datetime, *, is_plain: bool) -> None:
        summary, message = self._summary, run.error or "No reason was stored"
        key = without_identifiers(message)
        new = RecordedError(message=message, runs=0, first=ended, last=ended)
        known = self._errors.get(key, new)
        self._errors[key] = RecordedError(
            message=message if ended >= known.last else known.message,
            runs=known.runs + run.count,
            first=min(known.first, ended),
            last=max(known.last, ended),
            stack=known.stack,
        )
        self._keep_stack(run)
        if len(self._errors) > MAX_ERRORS:
            del self._errors[min(self._errors, key=lambda each: self._errors[each].last)]
        if ended >= (summary.last_error_at or ended):
            self.note(last_error=message, last_error_at=ended)
        if is_plain or is_later(ended, summary.last_success):
            so_far = 0 if is_plain and ended - known.last > OLD_FAILURE_AGE else summary.repeats.get(key, 0)
            repeats = summary.repeats | {key: so_far + run.count}
            self.note(
                failures=summary.failures + run.count,
                failing_since=earliest(summary.failing_since, run.due, run.started, ended),
                repeats={each: count for each, count in repeats.items() if each in self._errors},
            )

    def _keep_stack(self, run: Run) -> None:
        key = without_identifiers(run.error or "")
        if run.stack and key in self._errors:
            self._errors[key] = replace(self._errors[key], stack=tuple(map(storable, run.stack)))
