"""A watcher does not read a large queue's ids and events again until the queue changes."""

from contextlib import contextmanager
from datetime import timedelta

import pytest

from tests.schedulers.bullmq.staging import kinds_in, stage
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until
from unjam.service.session import Session
from unjam.settings.source import Source
from unjam.stores.redis import store

EACH, AT_ONCE = 6000, 500  # A script that runs for 5 s makes Redis answer BUSY.
# The delayed jobs lie before and after each daily tick.
FILL = """for id = tonumber(ARGV[1]), tonumber(ARGV[3]) do
  redis.call('COPY', 'bull:cron:1', 'bull:cron:' .. id)
  redis.call('ZADD', 'bull:cron:completed', ARGV[2] + id, id)
  redis.call('COPY', 'bull:cron:later', 'bull:cron:later' .. id)
  redis.call('ZADD', 'bull:cron:delayed', (ARGV[2] + id * 30000 + 3600000) * 4096, 'later' .. id)
end"""


@pytest.fixture
def large(redis_server, monkeypatch):
    """Its ticks lie deep among other ids, and only a watcher's first round goes through its keys."""
    monkeypatch.setattr(store, "KEYS_PER_SECOND_WATCHED", 1)
    stage(
        redis_server.url,
        """const q = queue('cron'), w = worker(q);
        await q.add('task', {});
        await until(() => w.done === 1);
        await schedule(q, 'digest', { every: 50, limit: 3 });
        await until(() => w.done === 4);
        await schedule(q, 'nightly', daily());
        await q.add('task', {}, { jobId: 'later', delay: 9e8 });
        const bulk = Array.from({ length: 1000 }, (_, n) => ({ name: 'task', opts: { jobId: `n${n}`, delay: 9e8 } }));
        await q.addBulk(bulk);""",
    )
    now = redis_server.client.time()[0] * 1000
    for first in range(100, 100 + EACH, AT_ONCE):
        redis_server.client.eval(FILL, 0, first, now, first + AT_ONCE - 1)
    return redis_server


@contextmanager
def watching(server, **thresholds):
    """Gives a function that makes a round, and returns its report and the bytes that it read."""
    with Proxy(server.port) as proxy, Session(Source(name="shop", url=proxy.url, **thresholds)) as session:

        def round_():
            before, report = proxy.reply_bytes, session.scan(watching=True)
            return report, proxy.reply_bytes - before

        yield round_


def armed(report):
    return sorted(job.name for job in report.jobs if job.next_run)


def tick_of(server, name):
    [(tick, _)] = server.client.zscan_iter("bull:cron:delayed", f"repeat:{name}:*", 10_000)
    return tick


def test_unchanged_queue_gives_the_same_report_from_far_fewer_bytes_and_no_change_is_missed(large):
    with watching(large) as round_:
        (first, _), (second, read) = round_(), round_()
        assert (second.jobs, second.findings) == (first.jobs, first.findings)
        assert {job.name: bool(job.activity) for job in second.jobs} == {"digest": True, "nightly": False}
        assert read < 100_000  # Its ids alone are 170 kB, and its events 200 kB.

        # One job goes and one comes, so that only the events tell.
        stage(large.url, "const q = queue('cron'); await q.remove('n500'); await schedule(q, 'weekly', daily(7));")
        assert armed(round_()[0]) == ["nightly", "weekly"]

        # By hand, so that neither an event nor a count tells.
        large.client.zrem("bull:cron:delayed", tick_of(large, "nightly"))
        large.client.zadd("bull:cron:delayed", {"n500": large.client.zscore("bull:cron:delayed", "n499")})
        report, _ = round_()
        assert (armed(report), kinds_in(report)) == (["weekly"], ["scheduler-not-armed"])


def test_tick_that_comes_due_in_an_unchanged_queue_is_reported(large):
    stage(large.url, "await schedule(queue('cron'), 'sync', { pattern: '* * * * * *' });")
    with watching(large, grace=timedelta(seconds=1)) as round_:
        round_()
        wait_until(lambda: "no-worker" in kinds_in(round_()[0]))
        report, read = round_()
        assert kinds_in(report) == ["no-worker"], report.findings
        assert read < 100_000
        assert [job.name for job in report.jobs if not job.is_healthy] == ["sync"]


def test_queue_without_an_event_log_is_read_anew_in_each_round(large):
    large.client.delete("bull:cron:events")
    tick = tick_of(large, "nightly")
    due = large.client.zscore("bull:cron:delayed", tick)
    large.client.zrem("bull:cron:delayed", tick)
    with watching(large) as round_:
        assert armed(round_()[0]) == []
        large.client.zrem("bull:cron:delayed", "n500")
        large.client.zadd("bull:cron:delayed", {tick: due})
        assert armed(round_()[0]) == ["nightly"]
