"""Tables of the first releases, and rows that no release would write."""

import psycopg
import pytest

from tests.schedulers.bullmq.bull.staging import alarms_in, session_on
from tests.schedulers.bullmq.postgres.staging import sql, stage

WITH_RELEASE = """
const lib = await import('%s');
const q = new lib.Queue('mail', { connection: { ...connection, migrate: true } }, lib.createPostgresBackend);
await q.upsertJobScheduler('digest', daily());
await q.add('send', {}, { timestamp: Date.now() - HOUR });
"""
BUSY = """
const [q, other] = [await queue('q'), await queue('other')];
await other.add('task', {}, { timestamp: Date.now() - HOUR });
await q.add('fine', {}, { jobId: 'done' });
await q.add('boom', {}, { jobId: 'broken' });
await q.upsertJobScheduler('beat', { every: HOUR });
await work(q, async w => w.done === 2 && (await q.getFailedCount()), job => (job.name === 'boom' ? boom(job) : null));
await q.add('later', {}, { jobId: 'later', delay: HOUR });
await q.add('slow', {}, { jobId: 'slow' });
await new Promise(started => worker(q, () => (started(), never())));
await q.add('next', {}, { jobId: 'next' });
"""
HUGE = 2**63 - 1
TICK = "scheduler_id = 'beat' AND state = 'delayed'"
# The table, the row, its column and value, how the row is named, and whether its schedule can still be judged.
DAMAGE = [
    ("job", "id = 'broken'", "finished_at_ms", None, "job broken of q", True),
    ("job", "id = 'done'", "finished_at_ms", 10**14, "job done of q", True),
    ("job", "id = 'later'", "process_at_ms", None, "job later of q", True),
    ("job", "id = 'slow'", "locked_until_ms", HUGE, "job slow of q", True),
    ("job", "id = 'next'", "added_at_ms", -HUGE, "job next of q", True),
    ("job", TICK, "process_at_ms", HUGE, "job repeat:beat:", False),
    ("scheduler", "true", "next_run_ms", None, "schedule beat of q", False),
    ("scheduler", "true", "every_ms", HUGE, "schedule beat of q", False),
    ("event", "event = 'failed'", "created_at_ms", HUGE, "event ", True),
]


def stage_aged(url, source, queue):
    """The waiting job of that queue has then waited for an hour."""
    stage(url, source)
    sql(url, "UPDATE bullmq.event SET created_at_ms = created_at_ms - 3600000 WHERE queue = %s", queue)


def test_tables_of_6_0_2_are_refused_with_the_releases_that_are_read(postgres_url):
    stage(postgres_url, WITH_RELEASE % "bullmq6_0_2")
    with session_on(postgres_url) as session:
        report = session.scan()
    assert report.exit_status == 2
    assert "6.0.0 to 6.0.2. unjam reads those of 6.0.3 and later" in report.sources[0].error


def test_tables_of_6_0_3_are_read(postgres_url):
    stage_aged(postgres_url, WITH_RELEASE % "bullmq6_0_3", "mail")
    with session_on(postgres_url) as session:
        report = session.scan()
    assert (alarms_in(report), [job.name for job in report.jobs]) == ([("mail", "no-worker")], ["digest"])


def scan_with(session, url, table, row, column, value):
    """Scans while that column holds the value."""
    (old,), *_ = sql(url, f"SELECT {column}::text FROM bullmq.{table} WHERE {row}")
    sql(url, f"UPDATE bullmq.{table} SET {column} = %s WHERE {row}", value)
    report = session.scan()
    sql(url, f"UPDATE bullmq.{table} SET {column} = %s WHERE {row}", old)
    return report


def test_an_impossible_time_costs_its_row_by_name(postgres_url):
    stage_aged(postgres_url, BUSY, "other")
    with session_on(postgres_url, grace=600) as session:
        before = session.scan()
        assert "left out" not in str(before.to_json())
        for *damage, name, is_judged in DAMAGE:
            report = scan_with(session, postgres_url, *damage)
            assert f"were left out: {name}" in str(report.to_json()), damage
            assert {("other", "no-worker")} <= set(alarms_in(report)) <= set(alarms_in(before)), damage
            assert [job.shown_status == "ok" for job in report.jobs] == [is_judged], damage


@pytest.mark.soak
def test_no_value_in_any_column_ends_the_scan_or_raises_an_alarm(postgres_url):
    stage_aged(postgres_url, BUSY, "other")
    sql(postgres_url, "INSERT INTO bullmq.rate_limit VALUES ('q', 0, 1)")
    sql(postgres_url, "INSERT INTO bullmq.meta VALUES ('q', 'concurrency', '5')")
    jobs = [f"id = '{name}'" for name in ("broken", "done", "later", "slow", "next")]
    rows = {
        "job": [*jobs, TICK, "scheduler_id = 'beat' AND state = 'completed'"],
        "scheduler": ["true"],
        "event": ["event = 'failed'"],
        "rate_limit": ["true"],
        "meta": ["field = 'concurrency'"],
    }
    values = {
        "bigint": [None, HUGE, -HUGE - 1],
        "integer": [None, -(2**31)],
        "text": [None],
        "jsonb": [None, "null", "1e400", '{"delay": 1e400, "repeat": {"every": 1e300}}'],
    }
    columns = (
        "SELECT column_name, data_type FROM information_schema.columns WHERE (table_schema, table_name) = (%s, %s)"
    )
    with session_on(postgres_url, grace=600) as session:
        before = set(alarms_in(session.scan()))
        for table, chosen in rows.items():
            for column, sort in sql(postgres_url, columns, "bullmq", table):
                if column == "scheduler_id" or f"{table}.{column}" == "event.id":
                    continue  # That would make it another row.
                odd = [*values.get(sort, ()), *(["Infinity", "NaN"] if column == "value" else ())]
                for damage in ((table, row, column, value) for row in chosen for value in odd):
                    try:
                        report = scan_with(session, postgres_url, *damage)
                    except psycopg.IntegrityError:
                        continue
                    assert not report.sources[0].error, damage
                    assert {("other", "no-worker")} <= set(alarms_in(report)) <= before, damage
