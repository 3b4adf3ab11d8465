"""Schedules that are lost between two reads of a round are reported like those that are lost between rounds."""

from datetime import timedelta
from itertools import count

from tests.support.both_libraries import EITHER_LIBRARY, ON_BOTH_LIBRARIES
from tests.support.judging import a_source
from tests.support.proxy import Proxy
from tests.support.scenes import node
from unjam.settings.serve import ServeSettings
from unjam.state.leases import Leases
from unjam.watch.rounds import SourceWatch

TWO_DAILY_AND_ONE_ENDED = """
const q = queue('cron'), w = work(q, async () => {});
const register = (name, repeat, opts) =>
  isBull ? q.add(name, {}, { ...opts, repeat }) : schedule(q, name, repeat);
await register('welcome', { every: 50, limit: 2 });
await until(async () => await q.getCompletedCount() === 2);
await w.close();
await register('backup', daily());
await register('export', daily(), { jobId: 'tenant-7' });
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


@ON_BOTH_LIBRARIES
def test_flushed_schedules_are_missing_with_no_missed_run_until_they_are_back(redis_server, state, release):
    client = redis_server.client
    node(EITHER_LIBRARY + TWO_DAILY_AND_ONE_ENDED, redis_server.url, release)
    dumps = {key: client.dump(key) for key in client.scan_iter()}
    lost = [("backup", "missing", 0), ("export", "missing", 0)], ["missing-schedule"]
    with Proxy(redis_server.port) as proxy:
        watch = SourceWatch(a_source(proxy.url), "store", ServeSettings(alert_after=timedelta(0)), Leases(state))
        with watch.session:
            healthy = after_two_rounds(watch)
            assert (len(healthy[0]), healthy[1]) == (3, [])
            for request in count():
                if not round_with(watch, proxy, client.flushall, request):
                    break
                assert after_two_rounds(watch) == lost, request
                for key, dump in dumps.items():
                    client.restore(key, 0, dump)
                assert after_two_rounds(watch) == healthy, request
    assert request > 5
