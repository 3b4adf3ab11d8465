"""Schedules that are lost between two reads of a round are reported like those that are lost between rounds."""

from datetime import timedelta
from itertools import count

import pytest

from tests.support.judging import a_source
from tests.support.proxy import Proxy
from tests.support.scenes import BULL_RELEASES, RELEASES, node
from unjam.settings.serve import ServeSettings
from unjam.state.leases import Leases
from unjam.watch.rounds import SourceWatch

USUAL = ("bullmq5", "bull4")
TWO_DAILY_SCHEDULES = """
const isBull = !process.env.BULL.startsWith('bullmq');
const { queue, schedule, daily } = await import(isBull ? '../bull/lib.mjs' : './lib.mjs');
const q = queue('cron');
const register = name => isBull ? q.add(name, {}, { repeat: daily() }) : schedule(q, name, daily());
for (const name of ['backup', 'export']) await register(name);
"""


def round_with(watch, proxy, action, before_request):
    """Makes a round, and acts before the request of that number. Returns whether the round had so many."""
    numbers = count()
    proxy.hold = lambda _: next(numbers) == before_request and action()
    watch.round()
    proxy.hold = None
    return next(numbers) > before_request


def after_two_rounds(watch):
    watch.round()
    watch.round()
    jobs = [(job.name, job.status, job.missed_runs) for job in watch.view.report.jobs]
    return jobs, [incident.kind for incident in watch.keeper.open]


@pytest.mark.parametrize(
    "release", [pytest.param(r, marks=() if r in USUAL else pytest.mark.soak) for r in (*RELEASES, *BULL_RELEASES)]
)
def test_flushed_schedules_are_missing_with_no_missed_run_until_they_are_back(redis_server, state, release):
    client = redis_server.client
    node(TWO_DAILY_SCHEDULES, redis_server.url, release)
    dumps = {key: client.dump(key) for key in client.scan_iter()}
    lost = [("backup", "missing", 0), ("export", "missing", 0)], ["missing-schedule"]
    with Proxy(redis_server.port) as proxy:
        watch = SourceWatch(a_source(proxy.url), "store", ServeSettings(alert_after=timedelta(0)), Leases(state))
        with watch.session:
            healthy = after_two_rounds(watch)
            assert (len(healthy[0]), healthy[1]) == (2, [])
            for request in count():
                if not round_with(watch, proxy, client.flushall, request):
                    break
                assert after_two_rounds(watch) == lost, request
                for key, dump in dumps.items():
                    client.restore(key, 0, dump)
                assert after_two_rounds(watch) == healthy, request
    assert request > 5
