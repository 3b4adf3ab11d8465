"""`unjam retry`, against what BullMQ's own retry does."""

import os
import pty
import time
from datetime import timedelta

import pytest

from tests.schedulers.bullmq.redis.store import add_failures, now
from unjam.base.errors import UnjamError
from unjam.schedulers.bullmq.redis.repairs.queue import Queue
from unjam.service.repairing import Repairer
from unjam.service.retrying import paced, plan_retry

# The same failures in `q` and in `twin`.
FAILURES = """
const producer = flows();
for (const each of [q, queue('twin')]) {
  const queueName = each.name, child = (jobId, opts) => ({name: 'child', queueName, opts: {jobId, ...opts}});
  const w = worker(each, async job => { await sleep(2); if (job.name !== 'parent') throw new Error('boom'); });
  await each.add('mail', {to: 'é'}, {jobId: 'plain', attempts: 2});
  await until(async () => await each.getFailedCount() === 1);
  await each.add('mail', {}, {jobId: 'last-in', lifo: true});
  await each.add('mail', {}, {jobId: 'urgent', priority: 3});
  await until(async () => await each.getFailedCount() === 3);
  await producer.add({name: 'parent', queueName: `${queueName}-parents`, opts: {jobId: 'p'}, children: [
    child('awaited'), child('ignored', {ignoreDependencyOnFailure: true}),
    child('fatal', {failParentOnFailure: true})]});
  await until(async () => await each.getFailedCount() === 6);
  await w.close();
  await each.add('other', {}, {jobId: 'ahead'});
  if (PAUSE) await each.pause();
}
"""
TIMES = {b"timestamp", b"finishedOn", b"processedOn", b"stacktrace"}


def layout(store, name):
    """A queue and its parents' queue, without their name and their times."""

    def neutral(value):
        if isinstance(value, dict):
            return {neutral(k): k in TIMES or neutral(v) for k, v in value.items()}
        if isinstance(value, tuple):
            return neutral(value[0]), value[1] > 1e12 or value[1]
        if isinstance(value, list | set):
            return type(value)(map(neutral, value))
        return value.replace(f"bull:{name}".encode(), b"Q")

    return neutral({key: value for key, value in store.contents().items() if key.startswith(f"bull:{name}".encode())})


def planned(store, **choice):
    store.session.scan()
    return plan_retry(store.session, **choice)


def made(store, retry):
    return Repairer(store.session, store.journal, "tester").retry(retry, 1_000_000)


@pytest.mark.parametrize("pause", ["false", "true"])
def test_queue_is_left_as_bullmqs_own_retry_leaves_it_and_undo_takes_that_back(store, release, pause):
    store.node(FAILURES.replace("PAUSE", pause), release)
    before = store.contents()
    retry = next(each for each in planned(store) if each.queue == "q")

    entry = made(store, retry)
    retried = layout(store, "q")
    assert (entry.outcome, entry.count) == ("queued", 6)
    assert (store.undo(entry).outcome, store.contents()) == ("undone", before)

    own = "const twin = queue('twin'); for (const job of (await twin.getFailed()).reverse()) await job.retry();"
    store.node(own, release)
    assert retried == layout(store, "twin")


def test_child_and_then_parent_of_a_failed_flow_run_in_that_order(store, unjam, release):
    source = """
    let isBroken = true;
    const ran = [];
    worker(q, async job => { if (isBroken && job.name === 'child') throw new Error('down'); ran.push(job.name); });
    await flows().add({name: 'parent', queueName: 'q',
      children: [{name: 'child', queueName: 'q', opts: {failParentOnFailure: true}}]});
    await until(async () => await q.getFailedCount() === 2);
    isBroken = false;
    say('failed');
    for (const count of [1, 2]) { await until(async () => await q.getCompletedCount() === count); say(ran); }
    """
    with store.app(source, release) as app:
        app.read()
        first = unjam.in_process("retry", store.url, "--since", "1h", "--yes")
        assert (first.returncode, app.read()) == (1, ["child"])
        assert "Left out:  1: its children have not all succeeded" in first.stdout
        second = unjam.in_process("retry", store.url, "--since", "1h", "--yes")
        assert (second.returncode, app.read()) == (0, ["child", "parent"])


def test_jobs_are_chosen_by_name_id_time_and_limit(store):
    add_failures(store.client, 1200)
    store.client.hset("bull:q:7", "name", "invoice")
    store.client.zadd("bull:q:failed", {"8": now() - 1000})

    def ids(**choice):
        return [job_id for retry in planned(store, **choice) for job_id in retry.failed_at]

    assert len(ids(jobs=["mail"])) == 1199
    assert ids(jobs=["invoice", "900"]) == ["7", "900"]
    assert ids(since=timedelta(minutes=1)) == ["8"]
    assert ids(jobs=["mail"], limit=7) == ["1", "2", "3", "4", "5", "6", "9"]
    assert ids(jobs=["invoice"], since=timedelta(minutes=1)) == []


def test_more_failures_in_one_millisecond_than_a_page_holds_are_all_retried(store):
    add_failures(store.client, 1300)
    store.client.zadd("bull:q:failed", dict.fromkeys(range(1, 1201), now() - 700_000))

    assert made(store, *planned(store)).count == 1300
    assert (len(set(store.ids("wait"))), store.ids("failed")) == (1300, [])


def add_failures_of_a_fast_clock(store, count):
    add_failures(store.client, count, created=now() + 3_600_000)


def test_jobs_whose_clocks_disagree_cost_a_few_reads_of_the_waiting_list_each(store):
    add_failures_of_a_fast_clock(store, 3000)
    store.client.rpush("bull:q:wait", *range(10_000, 12_000))
    (retry,) = planned(store)

    store.client.config_resetstat()
    assert made(store, retry).count == 3000

    calls = {name: counts["calls"] for name, counts in store.client.info("commandstats").items()}
    assert calls["cmdstat_lrange"] < 30
    assert calls["cmdstat_lpos"] == 2 * 3000  # One search at each end of the list, and none of all of it.
    assert len(set(store.ids("wait"))) == len(store.ids("wait")) == 5000


@pytest.mark.parametrize("moment", ["at the start", "between two batches", "from delayed", "while the list is read"])
def test_job_that_is_in_the_middle_of_the_waiting_list_is_not_queued_twice(store, monkeypatch, moment):
    add_failures_of_a_fast_clock(store, 300)
    client, real_ask = store.client, Queue.ask
    client.rpush("bull:q:wait", *range(10_000, 12_000))
    (retry,) = planned(store)

    def enqueue():
        client.linsert("bull:q:wait", "AFTER", 10_600, 299)

    def after_a_batch(_):
        if moment == "between two batches" and client.zscore("bull:q:failed", 300):
            client.hincrby("bull:q:299", "timestamp", 1)
            enqueue()
        elif client.zrem("bull:q:delayed", 299):
            enqueue()

    def ask_after_removals(queue, *command):
        """The job moves from the second page to the first, between the reads of the two."""
        if command[:3] == ("LRANGE", "wait", 499) and client.lpos("bull:q:wait", 10_000) is not None:
            client.lpop("bull:q:wait", 200)
        return real_ask(queue, *command)

    if moment == "from delayed":
        client.zadd("bull:q:delayed", {299: 1})
    elif moment != "between two batches":
        enqueue()
    if moment == "while the list is read":
        monkeypatch.setattr(Queue, "ask", ask_after_removals)
    entry = Repairer(store.session, store.journal, "tester", after_a_batch).retry(retry, 1_000_000)

    assert (entry.count, entry.detail, store.ids("wait").count("299")) == (299, "Left 299: it is also in wait.", 1)


def test_job_that_failed_again_since_it_was_shown_is_not_run_a_third_time(store):
    add_failures(store.client, 2)
    (retry,) = planned(store)
    store.client.zadd("bull:q:failed", {"1": now()})

    entry = made(store, retry)

    assert (entry.outcome, store.ids("wait")) == ("partial", ["2"])
    assert (made(store, retry).outcome, store.ids("wait")) == ("skipped", ["2"])


def test_undo_leaves_the_jobs_that_have_started(store, release):
    store.node("await q.addBulk([{name: 'a'}, {name: 'b'}]); await work(2, boom);", release)
    entry = made(store, *planned(store))
    store.node("await worker(q, null, {autorun: false}).getNextJob('token');", release)

    undone = store.undo(entry)

    assert (undone.outcome, undone.count, undone.detail) == ("partial", 1, "Left 1: it has run since then.")
    assert (store.ids("active"), store.ids("failed"), store.ids("wait")) == (["1"], ["2"], [])


def test_it_shows_the_reasons_and_changes_nothing_without_a_yes(store, unjam):
    add_failures(store.client, 30, reason="connect ECONNREFUSED redis://user:hunter2@db")
    before = store.contents()
    terminal, its_end = pty.openpty()
    os.write(terminal, b"n\n")

    process = unjam.start("retry", store.url, "--job", "mail", stdin=its_end)
    shown, _ = process.communicate(timeout=60)
    os.close(terminal), os.close(its_end)
    (preview,) = unjam.in_process("retry", store.url, "--job", "mail", "--json").json()["retries"]

    assert (process.returncode, preview["count"], preview["entry"]) == (1, 30, None)
    assert "Run 30 failed jobs of mail again" in shown
    assert "ECONNREFUSED" in shown
    assert "hunter2" not in shown + str(preview)
    assert "Did you mean mail?" in unjam.in_process("retry", store.url, "--job", "mails", "--yes").stdout
    with pytest.raises(UnjamError, match="add --yes"):
        unjam.in_process("retry", store.url, "--job", "mail")
    with pytest.raises(UnjamError, match="say which"):
        unjam.in_process("retry", store.url, "--yes")
    assert store.contents() == before


def test_batches_keep_to_the_rate():
    began = time.monotonic()

    sizes = [len(batch) for batch in paced(dict.fromkeys(map(str, range(11)), 0), 40)]

    assert sizes == [10, 1]
    assert time.monotonic() - began >= 0.25


def test_finding_names_the_command_that_retries_its_jobs_and_no_others(store, unjam, monkeypatch):
    add_failures(store.client, 3, reason="timeout")
    add_failures(store.client, 2, reason="order 17 is gone", first=4)
    monkeypatch.setattr("sys.argv", ["unjam", "scan", store.url])
    findings = unjam.in_process("scan", store.url, "--json").json()["findings"]
    finding = next(finding for finding in findings if finding["count"] == 2)

    assert f"unjam retry --finding {finding['id']}" in finding["advice"]
    assert f"unjam retry {store.url} --finding " in unjam.in_process("scan", store.url).stdout
    assert unjam.in_process("retry", store.url, "--finding", finding["id"], "--yes").returncode == 0
    assert store.ids("wait") == ["4", "5"]
