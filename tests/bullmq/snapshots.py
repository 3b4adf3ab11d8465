"""Snapshots made by hand, for the pure rules."""

from unjam.bullmq.keys import QueueName
from unjam.bullmq.record import Record, Repeat
from unjam.bullmq.rules import judge
from unjam.bullmq.rules.case import Case
from unjam.bullmq.snapshot import Queued, QueueSnapshot, Running, Schedule, Server, StoreSnapshot, Worker
from unjam.cadence import Cadence
from unjam.settings.source import Source

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
NOW = 1_767_607_200_000  # Monday 2026-01-05 10:00:00 UTC
WORKER = Worker(0, 1, "bzpopmin")
EVERY_TEN_MINUTES = Cadence(pattern="*/10 * * * *")


def a_queue(name="mail", **fields):
    return QueueSnapshot(QueueName("bull", name), NOW, **{"workers": [WORKER], **fields})


def add_waiting(queue, job_id="1", name="receipt", *, age, state="wait"):
    queue.queued.append(Queued(Record(job_id, name, created=NOW - age), state))
    queue.counts[state] += 1


def add_running(queue, job_id="9", name="report", *, age, locked=True, member=None, has_progress=False):
    record = Record(job_id, name, created=NOW - age, started=NOW - age, member=member)
    queue.running.append(Running(record, locked, has_progress))
    queue.counts["active"] += 1


def add_schedule(queue, member="digest", *, due, cadence=EVERY_TEN_MINUTES, armed=True, legacy=False, **repeat):
    queue.schedules[member] = Schedule(member, due, member, member, Repeat(cadence, **repeat), legacy)
    if armed:
        tick = Record(f"repeat:{member}:{due}", member, due - MINUTE, member=member, repeat=Repeat(cadence, **repeat))
        queue.queued.append(Queued(tick, "delayed", due))
        queue.overdue_delayed += due <= NOW
    else:
        queue.unarmed.add(member)


def verdict_on(queue, server=None, case=Case, **settings):
    source, server = Source(name="shop", url="redis://cache", **settings), server or Server(clients={})
    store = StoreSnapshot(NOW, server, [queue], frozenset([queue.name]))
    return judge(store, [case(queue, server, source)], source.name)


def findings_on(queue, **settings):
    return verdict_on(queue, **settings).findings


def verdicts(queue, **settings):
    return sorted((finding.kind, finding.severity) for finding in findings_on(queue, **settings))
