"""`unjam show` on real stores."""

import json
from datetime import timedelta

import pytest

from tests.schedulers.bullmq.staging import PRELUDE, stage, stage_one_failure
from tests.stores.sql.store import OUTBOX, SECRET, ago, ahead, journal
from tests.support.judging import a_source
from tests.support.monitor import Monitor
from tests.support.scenes import Script
from unjam.base.errors import UnjamError
from unjam.base.stacks import message_of, stack_of
from unjam.schedulers.interface import Scheduler
from unjam.schedulers.runlog.scheduler import RunLogs
from unjam.service.repairing import Repairer
from unjam.service.showing import show

NODE = f"""Error: connect to postgres://app:hunter2@db/shop failed
    at connect (/app/db.js:12:9)
    at async run (/app/jobs/import.js:4:3) {{
  order: {{ account: '{SECRET}' }}
}}"""
PYTHON = 'Traceback (most recent call last):\n  File "job.py", line 3, in run\n    pay()\nValueError: token=abc123\n'


def shown(url, wanted, **settings):
    return show([a_source(url, **settings)], wanted)


def test_a_stack_keeps_its_frames_and_loses_passwords_and_printed_properties():
    assert stack_of(NODE) == (
        "Error: connect to postgres://app:***@db/shop failed",
        "    at connect (/app/db.js:12:9)",
        "    at async run (/app/jobs/import.js:4:3)",
    )
    assert stack_of(NODE.replace("\n", "\r\n")) == stack_of(NODE)
    assert (message_of(NODE), message_of(PYTHON)) == (stack_of(NODE)[0], "ValueError: token=***")
    assert stack_of("only a message") == ()


def test_a_long_stack_keeps_both_ends_and_a_cut_one_no_half_password():
    lines = stack_of("Error: deep\n" + "".join(f"\tat frame{n}(A.java)\n" for n in range(500)) + "Caused by: root")
    assert (len(lines), lines[0], lines[-1]) == (61, "Error: deep", "Caused by: root")
    cut = "Error: x\n    at f (a.js)\nCaused by: redis://user:hunt"
    assert stack_of(cut, read_up_to=len(cut))[-2:] == ("    at f (a.js)", "...")


def test_a_schedule_shows_its_own_runs_and_stack_and_no_payload(redis_server, release, unjam):
    stage(
        redis_server.url,
        """const q = queue('cron');
        let runs = 0;
        const w = worker(q, async function sendDigest(job) {
          if (job.name !== 'digest') return;
          await sleep(60);
          if (++runs > 2) throw new Error(`order ${runs} at redis://app:hunter2@cache`);
          return 'result-0815';
        });
        await schedule(q, 'digest', { every: 100 }, { data: { card: 'payload-4711' } });
        await schedule(q, 'other', { every: 100 });
        await until(() => w.failed >= 3);
        await w.close();""",
        release,
    )
    with Monitor(redis_server) as monitor:
        done = unjam.in_process("show", "digest", redis_server.url, "--grace", "1h", "--json")
    job = done.json()["job"]
    outcomes = [run["outcome"] for run in job["runs"]]
    failed = redis_server.client.zcard("bull:cron:failed")
    assert (done.returncode, outcomes, monitor.writes) == (1, ["failed"] * failed + ["succeeded"] * 2, [])
    assert all(run["duration"] >= 0.05 for run in job["runs"])
    [error] = job["errors"]
    assert (error["runs"], "sendDigest" in error["stack"][1]) == (failed, True)
    text = unjam.in_process("show", done.json()["findings"][0]["id"], redis_server.url, "--grace", "1h").stdout
    assert "sendDigest" in text
    assert not [word for word in ("hunter2", "payload-4711", "result-0815") if word in done.stdout + text]
    assert not shown(redis_server.url, "other", grace=timedelta(hours=1)).detail.errors


def test_a_plain_job_is_found_by_name_and_namesakes_by_key(redis_server):
    stage_one_failure(redis_server.url)
    [run] = shown(redis_server.url, "receipt").detail.runs
    assert (run.outcome, run.error, run.stack[0]) == ("failed", "mail server refused", "Error: mail server refused")
    with pytest.raises(UnjamError, match="did you mean receipt"):
        shown(redis_server.url, "reciept")
    stage_one_failure(redis_server.url, queue="post", reason="no stamp")
    with pytest.raises(UnjamError, match="receipt in post"):
        shown(redis_server.url, "receipt")
    assert [error.message for error in shown(redis_server.url, "receipt in post").detail.errors] == ["no stamp"]


def test_a_waiting_job_shows_the_run_that_it_is_behind(redis_server):
    script = """const q = queue('cron');
        worker(q, never);
        await q.add('export', {});
        await until(async () => await q.getActiveCount());
        await schedule(q, 'digest', { every: 50 });
        await sleep(200);
        say({});"""
    with Script(PRELUDE + script, redis_server.url) as node:
        node.read()
        detail = shown(redis_server.url, "digest").detail
    assert [(work.job, work.state) for work in (*detail.ahead, *detail.current)] == [
        ("export", "running"),
        ("digest", "waiting"),
    ]


def test_a_cap_schedule_shows_its_log_and_its_failed_attempt(store):
    name = 'im"pört'
    store.schedule(name, ahead("5m"), attempts=2, lastAttemptTimestamp=ago("1s"), lastError=NODE)
    store.log(name, "SUCCESS", ago("3h"), "90s")
    store.log(name, "FAILED", ago("2h"), "2s", count=60, errorDetails=PYTHON)
    store.log("another", "SUCCESS", ago("1h"), "1s")
    result = shown(store.url, name)
    runs, errors = result.detail.runs, result.detail.errors
    assert [run.outcome for run in runs] == ["retrying", *["failed"] * 49, "succeeded"]
    assert runs[-1].duration == timedelta(seconds=90)
    assert [error.stack for error in errors] == [stack_of(NODE), stack_of(PYTHON)]
    assert result.detail.next_runs[1] - result.detail.next_runs[0] == timedelta(minutes=10)
    assert not [word for word in (SECRET, "hunter2", "abc123") if word in json.dumps(result.to_json())]


def test_a_scheduler_without_the_hook_shows_what_its_facts_tell(sqlite, monkeypatch):
    monkeypatch.setattr(RunLogs, "past_runs", Scheduler.past_runs)
    sqlite.log("import", "SUCCESS", ago("3h"), "90s")
    sqlite.log("import", "FAILED", ago("2h"), "2s", errorDetails="disk full")
    runs = shown(sqlite.url, "import").detail.runs
    assert [(run.outcome, run.error) for run in runs] == [("failed", "disk full"), ("succeeded", None)]


def test_a_store_that_cannot_be_read_is_not_taken_for_one_without_the_job(tmp_path):
    with pytest.raises(UnjamError, match="not everything could be checked"):
        shown(f"sqlite:///{tmp_path}/absent.db", "import")


def test_extra_runs_that_wait_are_counted_for_their_own_cap_schedule(store):
    store.schedule("import", ahead("5m"))
    store.schedule("export", ahead("5m"))
    with store.session() as session:
        [job] = [job for job in session.scan().jobs if job.name == "import"]
        started, *_ = [Repairer(session, journal()).run_now(job) for _ in range(3)]
    store.sql(f"UPDATE {OUTBOX} SET status = 'processing' WHERE ID = ?", started.ids[0])
    assert [shown(store.url, name).detail.job.extra_runs for name in ("import", "export")] == [2, 0]
