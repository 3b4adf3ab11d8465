"""Snapshots made by hand, for the pure rules."""

from tests.support.cadences import cron
from tests.support.judging import a_source, judged
from unjam.schedulers.bullmq.facts import Application, facts_of
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.record import Record, Repeat
from unjam.schedulers.bullmq.rules import BullMQRules
from unjam.schedulers.bullmq.snapshot import Queued, QueueSnapshot, Running, Schedule, Server, StoreSnapshot, Worker

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
NOW = 1_767_607_200_000  # Monday 2026-01-05 10:00:00 UTC
WORKER = Worker(0, 1, "bzpopmin")
EVERY_TEN_MINUTES = cron("*/10 * * * *")


def a_queue(name="mail", **fields):
    return QueueSnapshot(QueueName("bull", name), NOW, **{"workers": [WORKER], **fields})


def add_waiting(queue, job_id="1", name="receipt", *, age, state="wait"):
    queue.queued.append(Queued(Record(job_id, name, created=NOW - age), state))
    queue.counts[state] += 1


def add_running(queue, job_id="9", name="report", *, age, locked=True, member=None, has_progress=False):
    record = Record(job_id, name, created=NOW - age, started=NOW - age, member=member)
    queue.running.append(Running(record, locked, has_progress))
    queue.counts["active"] += 1


def add_schedule(
    queue, member="digest", *, due, cadence=EVERY_TEN_MINUTES, armed=True, legacy=False, created=None, **repeat
):
    queue.schedules[member] = Schedule(member, due, member, member, Repeat(cadence, **repeat), legacy)
    if armed:
        tick = Record(
            f"repeat:{member}:{due}", member, created or due - MINUTE, member=member, repeat=Repeat(cadence, **repeat)
        )
        queue.queued.append(Queued(tick, "delayed", due))
        queue.overdue_delayed += due <= NOW
    else:
        queue.unarmed.add(member)


def rules_for(queue, /, server=None, **settings):
    source = a_source("redis://cache", "shop", **settings)
    store = StoreSnapshot(NOW, server or Server(clients={}), [queue], frozenset([queue.name]))
    return BullMQRules(facts_of(Application(store), source), source)


def verdict_on(queue, /, server=None, **settings):
    return judged(rules_for(queue, server, **settings))


def findings_on(queue, /, **settings):
    return list(verdict_on(queue, **settings).findings)


def verdicts(queue, /, **settings):
    return sorted((finding.kind, finding.severity) for finding in findings_on(queue, **settings))
