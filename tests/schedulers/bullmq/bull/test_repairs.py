"""Each repair beside what Bull itself does, beside a running application, and undone."""

import json
import re

import pytest

from tests.schedulers.bullmq.bull.staging import (
    alarms_in,
    application,
    on_both_releases,
    repair,
    session_on,
    stage,
    undo,
)
from tests.schedulers.bullmq.redis.store import READERS
from tests.support.waiting import wait_until
from unjam.service.repairing import Repairer

pytestmark = on_both_releases


def contents(server, queue="q"):
    """A queue's keys, without those that hold no job."""
    client, base = server.client, f"bull:{queue}:"
    keys = [key for key in client.keys(f"{base}*") if not key.endswith((":id", ":stalled-check", ":stalled"))]
    return {key.removeprefix(base): READERS[client.type(key).encode()](client, key) for key in keys}


def without_times(keys):
    text = json.dumps(keys, sort_keys=True)
    text = re.sub(r'(timestamp|delay|processedOn|finishedOn)(\\?": ?"?)\d+', r"\1\g<2>0", text)
    keys = json.loads(text)
    for fields in (fields for fields in keys.values() if "opts" in fields):
        fields["opts"] = json.loads(fields["opts"])
        for name in ("retriedOn", "stacktrace"):
            fields.pop(name, None)
    scored = {name: [member for member, _ in keys[name]] for name in ("completed", "failed") if name in keys}
    return keys | scored | {"delayed": [(tick, score // 4096) for tick, score in keys.get("delayed", ())]}


@pytest.mark.parametrize("repeat", ["{ ...daily(), limit: 5 }", "{ every: 1000 * HOUR }"])
def test_an_armed_tick_is_the_one_that_bull_makes_and_undo_takes_it_back(redis_server, release, repeat):
    source = f"""for (const q of [queue('q'), queue('twin')]) {{
      const options = {{ jobId: 'a:b', repeat: {repeat}, attempts: 3, priority: 2 }};
      const tick = await q.add('poll', {{ feed: 'rates' }}, options);
      await tick.promote();
      await work(q, w => w.done.length);
    }}
    await queue('q').clean(-1000, 'delayed');
    await outside.del(...(await queue('q').getDelayed()).map(job => `bull:q:${{job.id}}`), 'bull:q:delayed');"""
    stage(redis_server, source, release)
    before = contents(redis_server)
    with session_on(redis_server.url) as session:
        assert session.scan().findings[0].repair.safety == "confirm"
        entry = repair(session, "scheduler-not-armed")
        assert without_times(contents(redis_server)) == without_times(contents(redis_server, "twin"))
        undo(session, entry)
    assert contents(redis_server) == before


def test_arming_while_the_application_boots_runs_no_tick_twice(redis_server, release):
    source = """
    const q = queue('q'), ran = [], boot = () => q.add('poll', {}, { repeat: { every: 100 } });
    worker(q, { poll: async job => ran.push(job.opts.prevMillis) });
    await boot();
    while ((await order()) === 'break') {
      const before = ran.length;
      await until(() => ran.length > before);
      while (await outside.del('bull:q:delayed') || await outside.exists('bull:q:wait', 'bull:q:active'));
      say('broken');
      await order();
      setTimeout(boot, Math.random() * 20);
      say('booting');
      // A boot is dropped while the unlisted tick's time lies ahead.
      await sleep(150).then(boot);
    }
    await sleep(300);
    say({ ran, armed: await q.getDelayedCount() });"""
    with application(redis_server, source, release) as app, session_on(redis_server.url) as session:
        repairer, tried = Repairer(session), 0
        for _ in range(6):
            app.send("break")
            unarmed = [finding for finding in session.scan().findings if finding.kind == "scheduler-not-armed"]
            app.send("boot")
            tried += sum(repairer.apply(finding).outcome in ("repaired", "skipped") for finding in unarmed)
        seen = app.send("stop")
    assert tried
    assert len(seen["ran"]) == len(set(seen["ran"]))
    assert seen["armed"] <= 1


def test_removals_leave_what_bull_leaves_and_are_undone(redis_server, release):
    source = """for (const q of [queue('q'), queue('twin')]) {
      await q.add('mail', {}, { jobId: 'first' });
      await work(q, () => q.getFailedCount(), { mail: job => job.log('sending').then(boom['*']) });
      await q.add('later', {}, { jobId: 'later', delay: HOUR });
      await outside.zadd(q.toKey('delayed'), 4096 * 4e12, 'later');
      await q.add('lost', {}, { jobId: 'lost', priority: 3 });
    }
    await outside.del('bull:q:lost');
    for (const id of ['first', 'lost']) await (await queue('twin').getJob(id)).remove();"""
    stage(redis_server, source, release)
    before = contents(redis_server)
    with session_on(redis_server.url, grace=60) as session:
        entries = [repair(session, kind) for kind in ("exhausted-retries", "dangling-reference")]
        assert without_times(contents(redis_server)) == without_times(contents(redis_server, "twin"))
        for entry in entries:
            undo(session, entry)
    assert contents(redis_server) | {"priority": []} == before | {"priority": []}


def test_freeing_an_id_under_a_fast_producer_runs_it_once_each_time(redis_server, release):
    source = """
    const q = queue('q'), w = worker(q);
    await onTimer(5, () => q.add('refresh', {}, { jobId: 'account-7', removeOnComplete: { age: 0.1 } }));
    for (let seen = 0; ; seen++) {
      await until(() => w.done.length > seen);
      await sleep(400);
      say(w.done.length);
      await order();
    }"""
    with application(redis_server, source, release) as app, session_on(redis_server.url) as session:
        assert app.read() == 1
        (finding,) = session.scan().findings
        assert finding.repair.safety == ("safe" if release == "bull4" else "confirm")
        assert Repairer(session).apply(finding).outcome == "repaired"
        assert app.send("count") == 2
        assert Repairer(session).apply(finding).outcome == "skipped"


def test_retry_does_what_bull_does_and_show_has_the_failure(redis_server, release, unjam):
    source = """for (const q of [queue('q'), queue('twin')]) {
      await q.add({});
      await work(q, () => q.getFailedCount(), boom);
    }
    await (await queue('twin').getJob(1)).retry();"""
    stage(redis_server, source, release)
    before = contents(redis_server)
    shown = unjam.in_process("show", "q", redis_server.url, "--json").json()["job"]
    assert [(run["outcome"], run["error"]) for run in shown["runs"]] == [("failed", "boom")]
    assert unjam.in_process("retry", redis_server.url, "--job", "q", "--yes").returncode == 0
    ours, bulls = without_times(contents(redis_server)), without_times(contents(redis_server, "twin"))
    # Bull 3 leaves the word "null" where Bull 4 deletes a field.
    bulls["1"] = {name: value for name, value in bulls["1"].items() if value not in ("", "null")}
    assert ours == bulls
    assert unjam.in_process("undo", "1", redis_server.url).returncode == 0
    assert contents(redis_server) == before


def test_an_extra_run_takes_its_place_by_priority_and_resuming_drops_no_job(redis_server, release):
    source = """const q = queue('q');
    await q.add('poll', { feed: 'rates' }, { repeat: daily(), priority: 2 });
    await q.pause();
    for (const priority of [3, 0, 1, 2]) await q.add(`priority ${priority}`, {}, { priority });
    await q.add('astray', {}, { jobId: 'astray' });
    await outside.lrem('bull:q:paused', 0, 'astray');
    await outside.lpush('bull:q:wait', 'astray');"""
    stage(redis_server, source, release)
    with session_on(redis_server.url) as session:
        wait_until(lambda: ("q", "queue-paused") in alarms_in(session.scan()))
        (job,) = session.scan().jobs
        assert Repairer(session).run_now(job).outcome == "queued"
        undo(session, repair(session, "queue-paused"))
        assert alarms_in(session.scan()) == [("q", "queue-paused")]
        repair(session, "queue-paused")
        source = "say((await work(queue('q'), w => w.done.length === 6)).map(job => job.data.feed ?? job.name))"
        ran = stage(redis_server, source, release)
        assert ran == ["priority 1", "priority 2", "rates", "priority 3", "priority 0", "astray"]
        assert session.scan().jobs[0].last_success
    assert not redis_server.client.exists("bull:q:events", "bull:q:meta", "bull:q:meta-paused")


def test_jobs_that_no_worker_would_take_run_after_their_repairs(redis_server, release):
    source = """const q = queue('q');
    await q.add('debounced', {}, { debounce: { id: 'once' } });
    await q.empty();
    await q.add('abandoned', {});
    await outside.rpoplpush('bull:q:wait', 'bull:q:active');
    await q.add('stranded', {});
    await outside.del('bull:q:wait');
    await sleep(300);"""
    stage(redis_server, source, release)
    before = contents(redis_server)
    kinds = ["abandoned-active", "stranded-job", *(["stale-dedup-key"] if release == "bull4" else [])]
    with session_on(redis_server.url) as session:
        for kind in kinds:
            undo(session, repair(session, kind))
        assert contents(redis_server) == before
        for kind in kinds:
            repair(session, kind)
    source = """await queue('q').add('debounced', {}, { debounce: { id: 'once' } });
    say((await work(queue('q'), w => w.done.length === 3)).map(job => job.name));"""
    assert stage(redis_server, source, release) == ["abandoned", "stranded", "debounced"]
