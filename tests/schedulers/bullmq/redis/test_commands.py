"""fix, log, undo and run-now, as their user runs them."""

import os
import pty
import shlex

import pytest

from tests.schedulers.bullmq.redis.store import add_failures
from tests.schedulers.bullmq.staging import stage
from tests.support.monitor import Monitor
from tests.support.servers import RedisServer

CLEAN_UP = ("--apply", "--also", "exhausted-retries")


def test_plan_changes_nothing_and_the_command_that_it_prints_makes_it(redis_server, unjam):
    add_failures(redis_server.client, 3)
    with Monitor(redis_server) as monitor:
        plan = unjam("fix", redis_server.url)
        unnamed = unjam("fix", redis_server.url, "--apply", "--json")
    assert (monitor.writes, unjam.state.exists(), plan.returncode) == ([], False, 1)
    assert [repair["outcome"] for repair in unnamed.json()["repairs"]] == ["not-named"]
    assert "Risk:" in plan.stdout

    done = unjam(*shlex.split(plan.stdout.partition("Command:")[2].splitlines()[0])[1:])
    assert (done.returncode, redis_server.client.zcard("bull:q:failed")) == (0, 0)
    assert "unjam undo 1" in done.stdout
    assert "1 fixed" in done.stdout


def test_json_is_the_second_look_with_what_became_of_each_repair(redis_server, unjam):
    add_failures(redis_server.client, 3)
    add_failures(redis_server.client, 2, base="bull:r:")
    redis_server.client.hset("bull:r:1", "parentKey", "bull:r:9")
    result = unjam("fix", redis_server.url, "--json", *CLEAN_UP)
    repairs = {repair["queue"]: repair for repair in result.json()["repairs"]}
    assert (repairs["q"]["count"], repairs["q"]["cured"]) == (3, True)
    assert (repairs["r"]["outcome"], repairs["r"]["cured"]) == ("partial", False)
    assert ([(f["queue"], f["count"]) for f in result.json()["findings"]], result.returncode) == ([("r", 1)], 1)


@pytest.mark.parametrize(("failures", "left"), [(1, []), (3, [("exhausted-retries", "critical", None)])])
def test_removing_its_records_does_not_cure_a_schedule_that_keeps_failing(redis_server, release, unjam, failures, left):
    stage(
        redis_server.url,
        f"""const q = queue('cron');
        const w = worker(q, async () => {{
          if (w.failed === {failures - 1}) w.pause(true);
          throw new Error('disk full');
        }});
        await schedule(q, 'digest', {{ every: 200 }});
        await until(() => w.failed === {failures});
        await w.close();""",
        release,
    )
    result = unjam("fix", redis_server.url, "--grace", "1h", "--json", *CLEAN_UP).json()
    assert [(repair["count"], repair["cured"]) for repair in result["repairs"]] == [(failures, not left)]
    assert [(f["kind"], f["severity"], f["repair"]) for f in result["findings"]] == left


@pytest.mark.parametrize("state", ["a-folder", "not-a-database", "not-a-database/state.db", "mysql://host/db"])
def test_nothing_is_repaired_without_a_journal(redis_server, unjam, tmp_path, state):
    add_failures(redis_server.client, 3)
    (tmp_path / "a-folder").mkdir()
    (tmp_path / "not-a-database").write_text("my notes " * 100)
    result = unjam("fix", redis_server.url, *CLEAN_UP, env={"UNJAM_STATE": state})
    assert (result.returncode, redis_server.client.zcard("bull:q:failed")) == (2, 3)
    assert "UNJAM_STATE" in result.stderr
    assert len(result.errors.splitlines()) == 1


def test_undo_needs_a_password_that_the_journal_does_not_keep_and_refuses_another_store(redis_server, unjam):
    with RedisServer("--requirepass", "hunter2", password="hunter2") as server:
        add_failures(server.client, 3)
        url = f"redis://:hunter2@127.0.0.1:{server.port}"
        unjam("fix", url, *CLEAN_UP)
        assert "unjam undo 1 URL" in unjam("undo", 1).stderr
        elsewhere = unjam("undo", 1, redis_server.url)
        assert (elsewhere.returncode, redis_server.client.dbsize()) == (2, 0)
        assert "another store" in elsewhere.stderr
        assert unjam("undo", 1, env={"REDIS_URL": url}).returncode == 0
        assert server.client.zcard("bull:q:failed") == 3

    entries = unjam("log", "--json").json()["entries"]
    assert [(e["id"], e["action"], e["outcome"]) for e in entries[:2]] == [
        (3, "undo", "undone"),
        (2, "undo", "refused"),
    ]
    assert "Undone by entry 3" in unjam("log").stdout
    assert b"hunter2" not in unjam.state.read_bytes()
    assert unjam("log", "--prune", "0s", "--json").json()["pruned"] == 1


def test_log_and_undo_create_no_state(unjam):
    assert unjam("log").stdout == "The journal has no entry.\n"
    assert "no entry 7" in unjam("undo", 7).stderr
    assert not unjam.state.exists()


def test_text_from_the_store_cannot_steer_the_terminal(redis_server, unjam):
    add_failures(redis_server.client, 1, base="bull:\x1b[2J:", reason="\x1b]0;x\x07")
    said = [
        unjam("fix", redis_server.url).stdout,
        unjam("fix", redis_server.url, *CLEAN_UP).stdout,
        unjam("log").stdout,
    ]
    assert all("\x1b" not in text for text in said)
    assert "\\x1b[2J" in said[2]


def test_run_now_asks_first_warns_of_a_running_job_and_is_journalled(store, unjam, release):
    staging = "await schedule(q, 'feed', {pattern: '* * * * * *'}); worker(q, () => (say(1), never()));"

    def extra_runs():
        return [job_id for job_id in store.ids("wait") if job_id.startswith("run-now:")]

    def answering(answer):
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        status = unjam.start("run-now", store.url, "feed", stdin=theirs).wait()
        os.close(ours)
        os.close(theirs)
        return status

    with store.app(staging, release) as app:
        app.read()
        unasked = unjam("run-now", store.url, "feed", input="y\n")
        assert (unasked.returncode, answering(b"n\n"), extra_runs()) == (2, 1, [])
        assert "--yes" in unasked.stderr
        assert "running now" in unasked.stdout
        assert "did you mean feed" in unjam("run-now", store.url, "fed", "--yes").stderr
        assert (answering(b"y\n"), unjam("run-now", store.url, "feed", "--yes").returncode) == (0, 0)
        assert len(extra_runs()) == 2
    assert [(entry.action, entry.job) for entry in store.journal.latest()] == [("run-now", "feed")] * 2


def test_run_now_wants_twins_told_apart(store, unjam):
    store.node("await schedule(q, 'feed', daily()); await schedule(queue('r'), 'feed', daily());")
    assert "--queue" in unjam("run-now", store.url, "feed", "--yes").stderr
    assert unjam("run-now", store.url, "feed", "--yes", "--queue", "r").returncode == 0
    assert (store.client.llen("bull:q:wait"), store.client.llen("bull:r:wait")) == (0, 1)


def test_run_now_on_medusa_without_a_tick_advises_medusa_exec_and_journals_the_refusal(store, unjam):
    base = "bull:medusa-workflows-jobs:"
    store.client.hset(f"{base}meta", "opts.maxLenEvents", 10000)
    store.client.zadd(f"{base}repeat", {"schedule_job-feed": 1})
    store.client.hset(f"{base}repeat:schedule_job-feed", mapping={"name": "schedule", "pattern": "* * * * *"})
    result = unjam("run-now", store.url, "feed")
    assert (result.returncode, store.journal.entry(1).outcome) == (2, "refused")
    assert "medusa exec" in result.stderr
