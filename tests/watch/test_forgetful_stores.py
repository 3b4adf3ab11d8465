"""What a watcher has seen stays known when the store forgets it, for a scan too."""

from datetime import timedelta

from tests.stores.sql.store import OUTBOX, Store, ago, ahead
from tests.support.judging import a_source
from tests.support.scenes import Script
from unjam.service.session import Session
from unjam.settings.serve import ServeSettings
from unjam.state.leases import Leases
from unjam.state.stores import store_handles
from unjam.watch.rounds import SourceWatch

FAILS_AMONG_OTHERS = """
    import { createInterface } from 'node:readline';
    import { daily, queue, until, worker } from './lib.mjs';
    const q = queue('mail', { streams: { events: { maxLen: 10 } } });
    const gone = { removeOnComplete: true, removeOnFail: true };
    let outcome, runs = 0;
    const w = worker(q, async job => {
        runs++;
        if (job.name === 'digest' && outcome === 'fail') throw new Error('503');
    });
    const settled = count => until(async () => runs >= count && !(await q.getActiveCount()));
    await q.upsertJobScheduler('digest', daily(), { name: 'digest', opts: gone });
    for await (outcome of createInterface({ input: process.stdin })) {
        const before = runs, others = Array.from({ length: 150 }, () => ({ name: 'receipt', data: {}, opts: gone }));
        if (outcome === 'others') await q.addBulk(others);
        else await (await q.getDelayed())[0].promote();
        await settled(before + (outcome === 'others' ? others.length : 1));
        console.log('true');
    }
"""


def watch_on(url, state):
    source = a_source(url)
    [store] = store_handles(state, [source])
    return SourceWatch(source, store, ServeSettings(alert_after=timedelta(0)), Leases(state))


def after_a_round(watch):
    watch.round()
    assert watch.problem is None
    return summary_of(watch.view.report)


def summary_of(report):
    return [job.status for job in report.jobs], [(finding.kind, finding.severity) for finding in report.findings]


def test_failures_add_up_though_the_event_stream_turns_over_after_each(redis_server, state):
    failing = ["failing"], [("exhausted-retries", "critical")]
    with Script(FAILS_AMONG_OTHERS, redis_server.url) as app, (watch := watch_on(redis_server.url, state)).session:
        for _ in range(3):
            app.send("fail")
            after_a_round(watch)
            app.send("others")
            seen = after_a_round(watch)
        assert "failed" not in {fields["event"] for _, fields in redis_server.client.xrange("bull:mail:events")}
        assert (seen, watch.keeper.open[0].level) == (failing, "critical")
        assert summary_of(Session(a_source(redis_server.url)).scan()) == failing
        app.send("succeed")
        assert after_a_round(watch) == (["ok"], [])


def test_overdue_cap_run_that_a_boot_drops_stays_missed(tmp_path, state):
    due = ago("2h").replace(second=0, microsecond=0)
    store = Store(f"sqlite:///{tmp_path}/app.db").deploy(OUTBOX)
    store.schedule("payout", due, every=f"{due.minute} {due.hour} * * *")
    watch = watch_on(store.url, state)
    assert after_a_round(watch) == (["overdue"], [("overdue-task", "critical")])
    assert "drops this overdue run" in " ".join(watch.view.report.findings[0].details)
    store.sql(f"DELETE FROM {OUTBOX}")
    store.schedule("payout", ahead("22h").replace(second=0, microsecond=0), every=f"{due.minute} {due.hour} * * *")
    assert after_a_round(watch_on(store.url, state)) == (["overdue"], [("missed-run", "critical")])
    assert store.scan().findings[0].repair.action == "run-now"
