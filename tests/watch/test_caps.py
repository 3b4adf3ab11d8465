"""What a cap keeps a scan of real BullMQ from judging is never announced as recovered."""

from datetime import timedelta

import pytest

from tests.schedulers.bullmq.staging import stage
from unjam.schedulers.bullmq import failure_counter
from unjam.schedulers.bullmq.redis.reader import live, schedules
from unjam.service.sources import Settings
from unjam.settings.serve import ServeSettings
from unjam.settings.source import Source
from unjam.watch.watcher import Watcher


@pytest.fixture
def told(redis_server, state, receiver):
    """Makes enough rounds for an alert or a recovery, and gives the titles that they sent."""
    serve = ServeSettings(alert_after=timedelta(0), alert_on="warning", alert_urls=(receiver.url,))
    watcher = Watcher(Settings((Source(name="shop", url=redis_server.url, grace=timedelta(0)),), serve), state)

    def rounds():
        before = len(receiver.alerts)
        for _ in range(3):
            watcher.watches["shop"].round()
            watcher.senders[0].deliver()
        return [alert["title"] for alert in receiver.alerts[before:]]

    return rounds


def words(titles):
    return [title.partition(":")[0] for title in titles]


def test_dead_schedule_that_falls_past_the_cap_ends_only_once_it_is_read_again(told, redis_server, monkeypatch):
    def kill(name):
        [(tick, due)] = redis_server.client.zscan_iter("bull:cron:delayed", f"repeat:{name}:*")
        redis_server.client.zrem("bull:cron:delayed", tick)
        redis_server.client.rename(f"bull:cron:{tick}", f"aside:{name}")
        return tick, due

    stage(redis_server.url, "for (const n of [1, 2, 3]) await schedule(queue('cron'), `job-${n}`, daily(n));")
    monkeypatch.setattr(schedules, "MAX_SCHEDULES", 1)
    tick, due = kill("job-3")
    assert words(told()) == ["Critical"]
    kill("job-1")
    assert words(told()) == ["Critical"]
    redis_server.client.rename("aside:job-3", f"bull:cron:{tick}")
    redis_server.client.zadd("bull:cron:delayed", {tick: due})
    assert told() == []
    monkeypatch.setattr(schedules, "MAX_SCHEDULES", 3)
    [title] = told()
    assert title.startswith("Cleared: job-3")


def test_dangling_id_is_not_recovered_by_a_scan_that_read_too_few_ids(told, redis_server, monkeypatch):
    stage(
        redis_server.url,
        """const q = queue('cron');
        await q.add('task', {}, { jobId: 'lost', delay: 9e8 });
        for (const n of [1, 2]) await schedule(q, `job-${n}`, daily(n));""",
    )
    redis_server.client.delete("bull:cron:lost")
    assert len(told()) == 1
    monkeypatch.setattr(live, "MAX_TICKS", 1)
    assert told() == []


def test_failures_that_are_counted_among_other_reasons_are_closed_and_not_recovered(told, redis_server, monkeypatch):
    def fail(*names):
        stage(
            redis_server.url,
            f"""const q = queue('mail'), w = worker(q, async job => {{ throw new Error(`no ${{job.name}}`) }});
            for (const name of {list(names)}) {{ await q.add(name, {{}}); await sleep(5); }}
            await until(() => w.failed === {len(names)});""",
        )

    monkeypatch.setattr(failure_counter, "MAX_PLAIN_GROUPS", 1)
    fail("invoice", "receipt")
    assert words(told()) == ["Warning", "Warning"]
    fail("welcome")
    assert sorted(words(told())) == ["Closed", "Warning"]
