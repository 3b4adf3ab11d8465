"""Tells which schedule each result or message is of. By default a result does not even name its task."""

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
from unjam.schedulers.celery.snapshot import LONGEST_SLEEP, SYNC_LAG, BeatEntry, Message, TaskResult, original_name

UNNAMED = "unnamed "  # Begins the key of a group of failures whose task is not known.
MAX_UNNAMED_GROUPS = 10
SOON_AFTER_A_TICK, FAILURES_COMPARED = timedelta(minutes=15), 5


class ResultOwners:
    """Matches `results`, which are newest first, to entries."""

    def __init__(self, entries: Sequence[BeatEntry], results: Sequence[TaskResult]) -> None:
        self.entries, self.results = entries, results
        self.by_name = {entry.name: entry for entry in entries}
        self.by_call = grouped(entries, lambda entry: entry.call)
        self.by_task = grouped(entries, lambda entry: entry.task)
        self.named = grouped((result for result in results if result.name), lambda result: result.name)
        self._unnamed = grouped((result for result in results if not result.name), lambda result: result.call)

    def entry_of(self, message: Message) -> BeatEntry | None:
        if message.name:
            return self.by_name.get(original_name(message.name))
        in_file = (entry for entry in self.by_task.get(message.task or "", ()) if entry.is_in_file)
        alike = self.by_call.get(message.call or "?") or list(in_file)
        return alike[0] if len(alike) == 1 else None

    def counted_for(self, entry: BeatEntry) -> list[TaskResult]:
        """The results under its name or, without any, those with a call that only this entry makes."""
        is_own_call = len(self.by_call[entry.call]) == 1
        return self.named.get(entry.name) or (self._unnamed.get(entry.call, []) if is_own_call else [])

    def failures_of(self, entry: BeatEntry) -> list[TaskResult]:
        """Its failures since its last success, newest first."""
        return [result for result in self.by_entry.get(entry.key, ()) if result.error]

    def task_of(self, result: TaskResult) -> str | None:
        """Its task, or the one that its traceback shows. By default a task is named after its module and function."""
        parts = result.origin.split(".")
        endings = (".".join(parts[start:]) for start in range(len(parts) - 1))
        return result.task or next((name for name in endings if name in self.by_task), None)

    def entries_of(self, result: TaskResult) -> list[BeatEntry]:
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

    def _may_be_a_tick(self, result: TaskResult, entry: BeatEntry) -> bool:
        """Whether an unnamed call may be its tick. Where ticks are named, only as a retry on an older release."""
        if (named := self.named.get(entry.name)) is None:
            return True
        return not named[0].error and is_later(entry.last_sent, named[0].at)

    @cached_property
    def by_entry(self) -> dict[str, list[TaskResult]]:
        """Each entry's results back to its last success. Of those that many entries share, only the newest few."""
        found: dict[str, list[TaskResult]] = {}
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

    def failure_groups(self, holding_locks: Collection[str]) -> Iterator[FailureGroup]:
        """Each entry's failures, then those that name no task. A run that holds a lock is reported with that lock."""
        for entry in self.entries:
            if entry.is_on and (failed := self.failures_of(entry)):
                kind = "task-not-registered" if failed[0].is_unregistered else "exhausted-retries"
                yield replace(group_of(failed, entry.key, entry.name), kind=kind, schedule=entry.key, queue=entry.queue)
        unnamed = (r for r in self.results if r.error and not (r.name or r.task) and r.id not in holding_locks)
        unplaced = (result for result in unnamed if not self.entries_of(result))
        groups = grouped(unplaced, lambda result: (self.task_of(result), without_identifiers(result.error or "")))
        for (task, error), alike in sorted(groups.items(), key=lambda pair: -len(pair[1]))[:MAX_UNNAMED_GROUPS]:
            yield group_of(alike, f"{UNNAMED}{task} {error}", task)


def group_of(failures: Sequence[TaskResult], key: str, job: str | None) -> FailureGroup:
    ids, last, first = tuple(failure.id for failure in failures[:MAX_IDS]), failures[0], failures[-1]
    return FailureGroup(key=key, job=job, count=len(failures), ids=ids, since=first.at, last=last.at, reason=last.error)


def may_be_ticks(entry: BeatEntry, ends: Sequence[datetime]) -> bool:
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


def with_unrecorded_ticks(entries: Sequence[BeatEntry], results: Sequence[TaskResult]) -> list[BeatEntry]:
    """Adds to each row the tick that a result under its name proves, and that beat has not recorded yet.

    If beat is slower at that than by default, every row gets a longer lag. `results` are newest first.
    """
    newest = {result.name: result.at for result in reversed(results) if result.name and not result.is_extra}

    def proved(entry: BeatEntry) -> BeatEntry:
        at = newest.get(entry.name) if entry.prefix is None and not entry.flaw else None
        if at and entry.due and entry.cadence and at >= entry.due and not entry.is_one_off:
            return replace(entry, last_sent=at, due=entry.cadence.next_after(at))
        return entry

    is_slow = any(e.due and e.name in newest and newest[e.name] - e.due > SYNC_LAG for e in entries if not e.flaw)
    lag = SYNC_LAG + LONGEST_SLEEP
    return [replace(e, lag=max(e.lag, lag)) if is_slow and e.prefix is None else e for e in map(proved, entries)]
