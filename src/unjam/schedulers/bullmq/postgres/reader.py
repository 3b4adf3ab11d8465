"""Reads the queues of one schema into snapshots, with a fixed number of queries but for the failed jobs."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Row

from unjam.base.clock import from_ms, to_ms
from unjam.base.text import excerpt
from unjam.cron.offsets import fitted
from unjam.schedulers.bullmq.arming import TESTED_FIELDS, fits
from unjam.schedulers.bullmq.digest import MAX_EVENTS, Digest
from unjam.schedulers.bullmq.failure_counter import MAX_TICK_GROUPS, RUNS_EACH, FailureCounter
from unjam.schedulers.bullmq.gaps import Gaps
from unjam.schedulers.bullmq.keys import TICK_PREFIX, QueueName, State, due_time_in, run_series_of, series_of
from unjam.schedulers.bullmq.postgres.tables import LATEST, MOST_AHEAD, ROWS_AT_ONCE, Tables, encoded, record_in
from unjam.schedulers.bullmq.record import exact, parse_int, repeat_from
from unjam.schedulers.bullmq.snapshot import (
    HOUR,
    Chain,
    Child,
    Parent,
    Planned,
    Queued,
    QueueSnapshot,
    Running,
    Schedule,
    Sighting,
    StaleKey,
    Worker,
    count_run,
    take_note_of,
)
from unjam.schedulers.bullmq.ticks import QueueTicks, Ticks
from unjam.schedulers.interface import ScanContext
from unjam.settings.source import Source

NEWEST_COMPLETED = 1000
MAX_PARENTS = 5000
SLOW_MS = 60_000
LONGEST_NAME = 63
UNREADABLE = "Rows with a missing or impossible time were left out: {}."
EVENT_FIELDS = (b"event", b"jobId", b"failedReason", b"deduplicationId")


class Reader:
    def __init__(self, tables: Tables, names: list[QueueName], source: Source, gaps: Gaps) -> None:
        self.tables, self.source, self.gaps, self.now = tables, source, gaps, tables.now
        self.queues = {name.name: QueueSnapshot(name, self.now) for name in names}
        self.left_out: set[tuple[str, str]] = set()  # Jobs, by queue and id.

    def read(self, scan: ScanContext, *, is_replica: bool) -> list[QueueSnapshot]:
        scan.progress(f"reading the queues in {self.tables.schema}")
        self.read_unreadable()
        self.read_settings()
        if not is_replica:
            self.read_workers()
        self.read_unfinished()
        self.read_schedules()
        self.read_events()
        self.read_completed(watching=scan.watching)
        self.read_failed()
        self.read_blocks()
        self.read_parents()
        for queue in self.queues.values():
            self.read_chains(queue)
        return list(self.queues.values())

    def rows(self, name: str, **values: object) -> Iterator[tuple[QueueSnapshot, Row[Any]]]:
        for row in self.tables.stream(name, queues=list(self.queues), now=self.now, latest=LATEST, **values):
            yield self.queues[row.queue], row

    def jobs(self, name: str, **values: object) -> Iterator[tuple[QueueSnapshot, Row[Any]]]:
        return (each for each in self.rows(name, **values) if (each[1].queue, each[1].id) not in self.left_out)

    def finished(self, wanted: list[tuple[str, str]]) -> dict[tuple[str, str], Sighting]:
        """Reads finished jobs, by queue and id."""
        rows = self.tables.read("finished", queues=[q for q, _ in wanted], ids=[id_ for _, id_ in wanted])
        return {(row.queue, row.id): Sighting(record_in(row), (row.state,)) for row in rows}

    def read_unreadable(self) -> None:
        for queue, row in self.rows("unreadable", horizon=self.now + MOST_AHEAD):
            self.left_out.add((row.queue, row.id or ""))
            queue.unreadable.update(filter(None, [row.scheduler_id]))
            what = f"schedule {row.scheduler_id}" if row.id is None else f"job {row.id}"
            self.gaps.add(UNREADABLE, f"{excerpt(what)} of {row.queue}")

    def read_settings(self) -> None:
        settings = {(row.queue, row.field): row.value for _, row in self.rows("settings")}
        for name, queue in self.queues.items():
            cap, most, points, window = (
                parse_int(settings.get((name, field))) for field in ("concurrency", "max", "points", "window ends")
            )
            queue.version, queue.concurrency = settings.get((name, "version")), cap
            queue.is_paused = settings.get((name, "paused")) == "1"
            queue.limited_for = max(0, (window or 0) - self.now) if (points or 0) >= (most or 0) else 0
        for queue, row in self.rows("counts"):
            queue.counts[state_of(row.state, row.has_priority)] += row.size
            queue.overdue_delayed += row.overdue

    def read_workers(self) -> None:
        """Counts each queue's workers. A worker names its connection `queue` or `queue:w:name`."""
        names = sorted(row.application_name for row in self.tables.read("connections"))
        exactly = Counter(names)
        for name, queue in self.queues.items():
            count = sum(exactly[shown] for shown in as_shown(name))
            for start in as_shown(f"{name}:w:") - as_shown(name):
                count += bisect_left(names, start + "\x7f") - bisect_left(names, start)
            queue.workers = [Worker(0, 0, "listen")] * count

    def read_unfinished(self) -> None:
        last_lapse: dict[str, int] = {}
        for queue, row in self.jobs("unfinished"):
            take_note_of(record := record_in(row), queue)
            if record.planned and series_of(record.id):  # A boot adds an interval's overdue tick anew, under its id.
                record = replace(record, planned=min(record.planned, due_time_in(record.id)))
            if row.state != "active":
                due = row.process_at_ms if row.state == "delayed" else None
                queue.queued.append(Queued(record, state_of(row.state, row.priority > 0), due))
                continue
            left = (row.locked_until_ms or 0) - self.now
            queue.running.append(Running(record, left > 0, row.has_progress, left if left > 0 else None))
            last_lapse[row.queue] = max(last_lapse.get(row.queue, 0), -left)
        for name, lapsed_for in last_lapse.items():
            # A lock that has only just lapsed may yet be renewed, or be taken back by a worker's stalled check.
            if self.queues[name].workers != [] and lapsed_for <= to_ms(self.source.grace_for(None, name)):
                self.queues[name].stalled_check_in = 0

    def read_schedules(self) -> None:
        armed = {(name, job.record.member) for name, queue in self.queues.items() for job in queue.queued}
        for queue, row in self.rows("schedules"):
            member, repeat = row.scheduler_id, repeat_from(row._asdict())
            score = None if member in queue.unreadable else row.next_run_ms
            queue.schedules[member] = Schedule(member, score, member, row.name or "", repeat)
            if row.payload and (row.queue, member) in armed:
                queue.payloads[member] = row.payload

    def read_events(self) -> None:
        for name, rows in groupby((row for _, row in self.rows("events", most=MAX_EVENTS)), lambda row: row.queue):
            digest, count = Digest(self.queues[name], to_ms(self.source.deadline_for(None, name))), 0
            for row in rows:
                fields: Iterator[tuple[bytes, str | None]] = zip(EVENT_FIELDS, row[3:], strict=True)
                if self.tables.is_possible(row.created_at_ms):
                    digest.add(row.created_at_ms, {key: value.encode() for key, value in fields if value})
                else:
                    self.gaps.add(UNREADABLE, f"event {row.id} of {name}")
                count += 1
            if count == MAX_EVENTS:
                self.gaps.add(f"Events of {{}}: only the newest {MAX_EVENTS:,} were read.", name)

    def read_completed(self, *, watching: bool) -> None:
        running = (run.record for queue in self.queues.values() for run in queue.running)
        slow = [job.member for job in running if job.member and self.now - (job.started or self.now) > SLOW_MS]
        for queue, row in self.jobs("completed", newest=NEWEST_COMPLETED, slow=slow):
            queue.add_finished(record := record_in(row), succeeded=True)
            ended = record.finished or 0
            if record.started and queue.running:
                count, longest = queue.durations.get(record.schedule or record.name, (0, 0))
                queue.durations[record.schedule or record.name] = count + 1, max(longest, ended - record.started)
            if record.has_own_id:
                queue.completed_ids.setdefault(record.name, {})[record.id] = ended
                is_expired = record.kept_if_completed is not None and self.now - ended > record.kept_if_completed
                if is_expired and record.id not in queue.events.duplicates:
                    sentence = "Adds by addBulk() to {}: a job past its age may block its id, and they leave no event."
                    self.gaps.add(sentence, row.queue)
        for queue, row in self.jobs("completed ticks", since=self.now - 25 * HOUR) if watching else ():
            count_run(queue.activity, run_series_of(row.id) or "", row.id, True, self.now)

    def read_failed(self) -> None:
        for name, queue in self.queues.items():
            counter, failed = FailureCounter(self.now), self.tables.stream("failed", queue=name)
            rows = (row for row in failed if (name, row.id) not in self.left_out) if self.left_out else failed
            while queue.counts["failed"] and (page := list(islice(rows, ROWS_AT_ONCE))):
                counter.add_page([row.id.encode() for row in page], [list(map(encoded, row[1:])) for row in page])
            queue.failures, queue.failure_activity = list(counter.groups.values()), counter.activity
            queue.is_incomplete = len(counter.groups) >= MAX_TICK_GROUPS
            if any(failures.group is None for failures in queue.failures):
                self.gaps.add(
                    "Failures in {}: only the newest reasons are listed; the rest are counted together.", name
                )
        groups = [(name, group) for name, queue in self.queues.items() for group in queue.failures]
        ids = [[(name, exact(id_) or "") for id_ in (*g.ids[:RUNS_EACH], g.oldest_id)] for name, g in groups]
        found = self.finished([each for of_group in ids for each in of_group])
        for (name, group), of_group in zip(groups, ids, strict=True):
            *newest, oldest = filter(None, (found[each].record for each in of_group))
            group.newest, group.since = newest[0], oldest.finished
            for record in newest:
                self.queues[name].add_finished(record, succeeded=False)

    def read_blocks(self) -> None:
        dropped = [(name, job_id) for name, queue in self.queues.items() for job_id in queue.events.duplicates]
        for (name, job_id), seen in self.finished([job for job in dropped if job not in self.left_out]).items():
            self.queues[name].blocking[job_id] = seen
        for queue, row in self.jobs("stale keys"):
            queue.stale_keys[row.key] = StaleKey(row.id, record_in(row), is_stranded=False)

    def read_last_ticks(self, queue: QueueSnapshot, schedules: QueueTicks) -> bool:
        """Adds the finished ticks that schedules point at and that were not read. Returns whether there were any."""
        unread = [
            (queue.name.name, f"{TICK_PREFIX}{ticks.member}:{ticks.schedule.score}")
            for ticks in schedules.values()
            if not ticks.live and ticks.lacks_last_record
        ]
        found = self.finished(unread) if unread else {}
        for tick, (record, states) in found.items():
            if record and tick not in self.left_out:
                queue.add_finished(record, succeeded="completed" in states)
        return bool(found)

    def read_chains(self, queue: QueueSnapshot) -> None:
        """Notes the schedules that have lost a tick, and reads what a repair needs of those without one."""
        ticks = QueueTicks(queue)
        if self.read_last_ticks(queue, ticks):
            ticks = QueueTicks(queue)
        for member in queue.schedules:
            if dropped := dropped_by_a_boot(ticks[member]):
                queue.events.unstarted[member] = [dropped]
            if not (ticks[member].live or ticks[member].has_no_run_left or member in queue.unreadable):
                (row,) = self.tables.read("definition", queue=queue.name.name, member=member, with_data=False)
                stored = {name: str(row._mapping[name]) for name in TESTED_FIELDS if row._mapping[name] is not None}
                queue.chains[member] = Chain(stored, row.tick_options or "")
                queue.unarmed.add(member)

    def read_parents(self) -> None:
        parents = list(self.jobs("stuck parents", most=MAX_PARENTS))
        found = self.finished([(row.child_queue, row.child_id) for _, row in parents if row.child_key])
        for queue, row in parents:
            parent, child = record_in(row), found.get((row.child_queue, row.child_id))
            children = (Child(row.child_key, child.record if child else None),) if row.child_key else ()
            queue.parents.append(Parent(parent, parent.created or self.now, children))
        if len(parents) == MAX_PARENTS:
            sentence = f"Flows: only the {MAX_PARENTS:,} stuck parents that have waited longest were read."
            self.gaps.add(sentence, hides=("parent-never-ready",))


def state_of(stored: Any, has_priority: bool) -> State:
    return ("prioritized" if has_priority else "wait") if stored == "waiting" else stored


def as_shown(name: str) -> set[str]:
    """Returns how the server may show a connection's name: cut, with `?` or (from 16) a code for non-ASCII bytes."""
    cut = name.encode()[:LONGEST_NAME]
    masked = (re.sub(rb"[^ -~]", b"?", cut), re.sub(rb"[^ -~]", lambda byte: b"\\x%02x" % byte[0][0], cut))
    return {each[:LONGEST_NAME].decode() for each in masked}


def dropped_by_a_boot(ticks: Ticks) -> Planned | None:
    """Finds an overdue tick that registering a cron schedule again deleted. On PostgreSQL that leaves no event.

    It shows as a hole after the last run, if that run is known to have followed the same pattern.
    """
    stored, cadence = ticks.schedule.repeat, ticks.schedule.repeat.cadence
    runs = {due_time_in(run.id): run for run in ticks.runs if run.id.startswith(TICK_PREFIX)}
    if not runs or not ticks.armed or len(ticks.live) > 1 or not (cadence and cadence.pattern):
        return None
    (*earlier, last), tick = sorted(runs), ticks.armed[0].record
    zoned, repeat = fitted(cadence, from_ms(last)), runs[last].repeat
    hole = zoned.next_after(from_ms(max(last, runs[last].finished)))  # A late run stands in for the ticks it outlasts.
    upcoming = due_time_in(tick.id) if series_of(tick.id) else 0
    if hole and zoned != cadence and upcoming - to_ms(hole) <= HOUR and not fits(zoned, upcoming):
        return None  # That is the armed tick, after a change of the clocks in a zone that is not stored.
    follows = bool(earlier) and zoned.next_after(from_ms(earlier[-1])) == from_ms(last)
    is_same = repeat.cadence == cadence if repeat else follows
    is_from_a_boot = tick.repeat and tick.repeat.count == 1 and (stored.count or 0) > 1
    would_show = ticks.queue.events.reach_back_to(last) or ticks.kept_success
    if is_from_a_boot and is_same and would_show and hole and to_ms(hole) < (tick.created or 0):
        return Planned(f"{TICK_PREFIX}{ticks.member}:{to_ms(hole)}", to_ms(hole), tick.created)
    return None
