"""Tells which schedule each result is of. Many name no schedule, and by default none names even its task."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from itertools import pairwise, zip_longest

from msgspec.structs import replace

from unjam.base.clock import is_later, latest
from unjam.base.grouping import grouped
from unjam.base.text import without_identifiers
from unjam.model.facts import FailureGroup
from unjam.model.report import MAX_IDS
from unjam.schedulers.celery.snapshot import LONGEST_SLEEP, SYNC_LAG, Entry, Result

UNNAMED = "unnamed "  # Begins the key of a group of failures whose task is not known.
MAX_UNNAMED_GROUPS = 10
SOON_AFTER_A_TICK, FAILURES_COMPARED = timedelta(minutes=15), 5


class ResultOwners:
    """`results` are newest first."""

    def __init__(self, entries: Sequence[Entry], results: Sequence[Result]) -> None:
        self.results = results
        self.by_name = {entry.name: entry for entry in entries}
        self.by_call = grouped(entries, lambda entry: entry.call)
        self.by_task = grouped(entries, lambda entry: entry.task)
        self.named = grouped((result for result in results if result.name), lambda result: result.name)

    def task_of(self, result: Result) -> str | None:
        """By default a task is named after its module and its function."""
        parts = result.origin.split(".")
        endings = (".".join(parts[start:]) for start in range(len(parts) - 1))
        return result.task or next((name for name in endings if name in self.by_task), None)

    def entries_of(self, result: Result) -> list[Entry]:
        if result.name:
            return [self.by_name[result.name]] if result.name in self.by_name else []
        same_task = self.by_task.get(self.task_of(result) or "", [])
        if result.is_unregistered:
            return same_task
        if result.call:
            return [entry for entry in self.by_call.get(result.call, ()) if self._may_be_a_tick(result, entry)]
        is_only_one = len(same_task) == 1 and not same_task[0].is_in_file and same_task[0].name not in self.named
        return same_task if is_only_one and (result.task or same_task[0].task in self._failing_at_ticks) else []

    @cached_property
    def _failing_at_ticks(self) -> set[str]:
        """The tasks whose unnamed failures fit their schedule's times. Others are also called by the application."""
        unnamed = grouped((result for result in self.results if result.origin and not result.task), self.task_of)
        return {
            task
            for task, failures in unnamed.items()
            if task and may_be_ticks(self.by_task[task][0], [each.at for each in failures[:FAILURES_COMPARED]])
        }

    def _may_be_a_tick(self, result: Result, entry: Entry) -> bool:
        """Where ticks are named, a like call is the application's own or, on older releases, a tick's retry."""
        if (named := self.named.get(entry.name)) is None:
            return True
        return not named[0].error and is_later(entry.last_sent, named[0].at)

    @cached_property
    def by_entry(self) -> dict[str, list[Result]]:
        """Newest first, back to the last success. Of those that many entries share, only the newest few."""
        found: dict[str, list[Result]] = {}
        shared = Counter[object]()
        for result in self.results:
            sort = result.task, result.call, result.is_unregistered
            if shared[sort] > MAX_IDS and not result.name and result.error:
                continue
            entries = self.entries_of(result)
            shared[sort] += len(entries) > 1
            for entry in entries:
                own = found.setdefault(entry.key, [])
                if not own or own[-1].error:
                    own.append(result)
        return found

    def unnamed_failures(self, holding_locks: Collection[str]) -> Iterator[FailureGroup]:
        """Those that may be any task's, and those whose traceback shows their task and not their schedule.

        A run that still holds a lock is reported with that lock.
        """

        def is_unplaced(result: Result) -> bool:
            is_unnamed = bool(result.error) and not (result.name or result.task)
            return is_unnamed and result.id not in holding_locks and not self.entries_of(result)

        groups = grouped(
            filter(is_unplaced, self.results), lambda r: (self.task_of(r), without_identifiers(r.error or ""))
        )
        for (task, error), alike in sorted(groups.items(), key=lambda pair: -len(pair[1]))[:MAX_UNNAMED_GROUPS]:
            yield FailureGroup(
                key=f"{UNNAMED}{task} {error}",
                job=task,
                count=len(alike),
                ids=tuple(result.id for result in alike[:MAX_IDS]),
                since=alike[-1].at,
                last=alike[0].at,
                reason=alike[0].error,
            )


def may_be_ticks(entry: Entry, ends: Sequence[datetime]) -> bool:
    """Whether each run ended soon after a tick of its own. Newest first."""
    cadence = entry.cadence
    if cadence is None:
        return False
    if every := cadence.every:
        is_soon = entry.last_sent is None or (ends[0] - entry.last_sent) % every <= SOON_AFTER_A_TICK
        return is_soon and all(later - earlier >= every / 2 for later, earlier in pairwise(ends))
    for end, before in zip_longest(ends, ends[1:]):
        tick = cadence.next_after(latest(end - SOON_AFTER_A_TICK, before) or end)
        if tick is None or tick > end:
            return False
    return True


def with_unrecorded_ticks(entries: Sequence[Entry], results: Sequence[Result]) -> list[Entry]:
    """A result under a row's name proves a tick that beat has not recorded in its usual time.

    Beat then sleeps for longer than by default, and so records every row later. `results` are newest first.
    """
    newest = {result.name: result.at for result in reversed(results) if result.name and not result.is_extra}

    def proved(entry: Entry) -> Entry:
        at = newest.get(entry.name) if entry.prefix is None and not entry.flaw else None
        if at and entry.due and entry.cadence and at >= entry.due and not entry.is_one_off:
            return replace(entry, last_sent=at, due=entry.cadence.next_after(at))
        return entry

    is_slow = any(e.due and e.name in newest and newest[e.name] - e.due > SYNC_LAG for e in entries if not e.flaw)
    lag = SYNC_LAG + LONGEST_SLEEP
    return [replace(e, lag=max(e.lag, lag)) if is_slow and e.prefix is None else e for e in map(proved, entries)]
