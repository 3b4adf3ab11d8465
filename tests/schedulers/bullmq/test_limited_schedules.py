"""A schedule that has reached its `limit` has ended, in whichever order its ticks finished and whichever are kept."""

import pytest

from tests.support.both_libraries import EITHER_LIBRARY, ON_BOTH_LIBRARIES
from tests.support.scenes import node
from unjam import scan

PRELUDE = """
const q = queue('cron');
const register = (repeat, opts) =>
  isBull ? q.add('digest', {}, { ...opts, repeat }) : schedule(q, 'digest', repeat, { opts });
const numberOf = job => job.opts.repeat?.count;
"""

# Its fifth tick is the first to end, with $OUTCOME like the others. Then other jobs fill the list of completed ones.
LAST_ENDS_FIRST = """
const finished = () => process.env.OUTCOME === 'success' ? q.getCompletedCount() : q.getFailedCount();
const handler = async job => {
  if (!numberOf(job)) return;
  if (numberOf(job) < 5) await until(finished);
  if (process.env.OUTCOME === 'failure') throw new Error('upstream is down');
};
for (let n = 0; n < 5; n++) work(q, handler);
await register({ every: 100, limit: 5 });
await until(async () => (await finished()) === 5);
await q.addBulk(Array.from({ length: 120 }, () => ({ name: 'mail', data: {} })));
await until(async () => (await q.getCompletedCount()) === (process.env.OUTCOME === 'success' ? 125 : 120));
await q.trimEvents?.(0);
"""

# Of five ticks only the second, which fails, is kept. If $LIMIT allows a sixth, that one is lost.
EARLY_FAILURE_KEPT = """
let runs = 0;
const w = work(q, async job => {
  if (++runs === 5) w.pause(true, true);
  if (numberOf(job) === 2) throw new Error('upstream is down');
});
await register({ every: 100, limit: Number(process.env.LIMIT) }, { removeOnComplete: true });
await until(async () => runs === 5 && !(await q.getActiveCount()));
for (const tick of await q.getJobs(['delayed', 'waiting'])) await outside.del(q.toKey(tick.id));
await outside.del(q.toKey('delayed'), q.toKey('wait'));
"""


def stops(redis_server, release, source, **env):
    redis_server.client.config_set("stream-node-max-entries", 1)  # The event log is trimmed by whole nodes.
    node(EITHER_LIBRARY + PRELUDE + source, redis_server.url, release, env=env)
    return [finding for finding in scan(redis_server.url).findings if finding.kind == "scheduler-not-armed"]


@ON_BOTH_LIBRARIES
@pytest.mark.parametrize("outcome", ["success", "failure"])
def test_schedule_has_ended_if_its_last_tick_finished_before_the_others(redis_server, release, outcome):
    assert stops(redis_server, release, LAST_ENDS_FIRST, OUTCOME=outcome) == []


@ON_BOTH_LIBRARIES
def test_record_of_an_early_tick_does_not_show_that_runs_are_left(redis_server, release):
    found = stops(redis_server, release, EARLY_FAILURE_KEPT, LIMIT="5")
    assert all("may have reached a limit" in " ".join(finding.details) for finding in found)
    assert "critical" not in [finding.severity for finding in found]


@ON_BOTH_LIBRARIES
def test_schedule_that_loses_a_tick_long_before_its_limit_is_reported(redis_server, release):
    (finding,) = stops(redis_server, release, EARLY_FAILURE_KEPT, LIMIT="5000")
    assert (finding.severity, "may have" in finding.summary) == ("critical", False)


@ON_BOTH_LIBRARIES
def test_schedule_that_loses_its_last_tick_is_reported(redis_server, release):
    (finding,) = stops(redis_server, release, EARLY_FAILURE_KEPT, LIMIT="6")
    assert finding.needs_attention
