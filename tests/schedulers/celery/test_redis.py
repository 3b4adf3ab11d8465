"""Keys as RedBeat and celery-singleton write them, with changes between a scan and its write."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import redis
from redis import ReadOnlyError

from tests.stores.sql.store import journal
from tests.support.judging import a_source
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until
from unjam.schedulers.celery.snapshot import digest
from unjam.service.repairing import Repairer
from unjam.service.session import Session
from unjam.stores.redis.key_set import KeySet

INDEX, ENTRY, LOCK = "redbeat::schedule", "redbeat:sync", f"SINGLETONLOCK_{digest('shop.sync', [], {})}"
BEAT_LOCK = "redbeat::lock"
MESSAGE = {"headers": {"id": "run-1", "task": "shop.sync"}, "properties": {"delivery_tag": "tag"}}
PARTS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def save(client, name="sync", *, is_indexed=True, ago=0, **definition):
    now = datetime.now(UTC) - timedelta(seconds=ago)
    last_run = {"__type__": "datetime", "timezone": "UTC"} | {part: getattr(now, part) for part in PARTS}
    definition = {"task": "shop.sync", "schedule": {"__type__": "interval", "every": 60.0}} | definition
    meta = {"last_run_at": last_run, "total_run_count": 1}
    client.hset(f"redbeat:{name}", mapping={"definition": json.dumps(definition), "meta": json.dumps(meta)})
    if is_indexed:
        client.zadd(INDEX, {f"redbeat:{name}": now.timestamp() + 60})


def lose_index(client):
    save(client, is_indexed=False)


def leave_lock(client):
    save(client)
    client.sadd("_kombu.binding.celery", "celery\x06\x16\x06\x16celery")
    client.set(LOCK, "run-1")
    failure = {"status": "FAILURE", "result": {"exc_type": "WorkerLostError"}, "task_id": "run-1"}
    client.set("celery-task-meta-run-1", json.dumps(failure | {"date_done": datetime.now(UTC).isoformat()}))


def leave_beat_lock(client):
    save(client, ago=900)
    client.set(BEAT_LOCK, "token", ex=600)


def leave_message(client):
    save(client)
    client.sadd("_kombu.binding.celery", "celery::celery")
    client.hset("unacked", "tag", json.dumps([MESSAGE, "", "celery"]))
    client.zadd("unacked_index", {"tag": datetime.now(UTC).timestamp() - 600})


def count_a_tick(client):
    client.hset(ENTRY, "meta", json.dumps(json.loads(client.hget(ENTRY, "meta")) | {"total_run_count": 2}))


def everything(client):
    return {key: client.execute_command("DUMP", key, NEVER_DECODE=True) for key in client.scan_iter()}


@pytest.fixture(autouse=True)
def _short_watch(monkeypatch):
    monkeypatch.setattr("unjam.schedulers.celery.broker.PAUSE", 0)
    monkeypatch.setattr("unjam.schedulers.celery.broker.SHORTEST_WATCH", 0)
    monkeypatch.setattr("unjam.schedulers.celery.redbeat.LONGEST_WATCH", timedelta(0))


@pytest.fixture
def session(redis_server):
    with Session(a_source(redis_server.url)) as session:
        yield session


def safe_change(session):
    (finding,) = session.scan().findings
    assert finding.repair.safety == "safe"
    (change,) = session.scheduler("celery").changes(finding.repair)
    return session.scheduler("celery"), change


@pytest.mark.parametrize("fault", [lose_index, leave_lock])
def test_safe_repair_is_seen_and_undone(fault, redis_server, session):
    fault(redis_server.client)
    before = everything(redis_server.client)
    celery, change = safe_change(session)
    assert not celery.was_applied(change).applied
    assert celery.apply(change).applied == celery.was_applied(change).applied == change.ids
    assert {finding.kind for finding in session.scan().findings} <= {"exhausted-retries"}  # The run that had the lock.
    assert celery.undo(change, change.ids).applied
    assert everything(redis_server.client) == before


@pytest.mark.parametrize(
    ("fault", "meanwhile"),
    [
        (lose_index, lambda client: client.delete(ENTRY)),
        (lose_index, lambda client: client.hdel(ENTRY, "meta")),
        (lose_index, lambda client: client.zadd(INDEX, {ENTRY: -1})),
        (leave_lock, lambda client: client.set(LOCK, "run-2")),
        (leave_lock, lambda client: client.expire(LOCK, 600)),
    ],
)
def test_safe_repair_yields_to_a_change_since_the_scan(fault, meanwhile, redis_server, session):
    fault(redis_server.client)
    celery, change = safe_change(session)
    meanwhile(redis_server.client)
    before = everything(redis_server.client)
    assert celery.apply(change).skipped
    assert everything(redis_server.client) == before


@pytest.mark.parametrize(
    ("fault", "sign_of_life"),
    [
        (leave_beat_lock, None),
        (leave_beat_lock, lambda client: client.expire(BEAT_LOCK, 700)),
        (leave_beat_lock, count_a_tick),
        (leave_lock, None),
        (leave_lock, lambda client: client.lpush("celery", json.dumps(MESSAGE))),
        (leave_message, None),
        (leave_message, lambda client: client.zadd("unacked_index", {"tag": datetime.now(UTC).timestamp()})),
    ],
)
def test_sign_of_life_after_the_scan_stops_the_write(fault, sign_of_life, redis_server, session):
    fault(redis_server.client)
    [finding] = [finding for finding in session.scan().findings if finding.repair]
    if sign_of_life:
        sign_of_life(redis_server.client)
    before = everything(redis_server.client)
    entry = Repairer(session, journal()).apply(finding)
    assert (entry.outcome, everything(redis_server.client) == before) == (
        ("skipped", True) if sign_of_life else ("repaired", False)
    )


def test_fix_names_the_source_whose_beat_it_has_released(redis_server, unjam):
    leave_beat_lock(redis_server.client)
    said = unjam.in_process("fix", redis_server.url, "--apply", "--also", "stale-lock").stdout
    assert f"127.0.0.1:{redis_server.port}: A beat that waits" in said


def test_lock_that_was_renewed_between_two_rounds_is_a_live_beats(redis_server, session):
    leave_beat_lock(redis_server.client)
    assert session.scan().findings[0].kind == "stale-lock"
    redis_server.client.expire(BEAT_LOCK, 700)
    assert [(finding.kind, finding.repair) for finding in session.scan().findings] == [("overdue-task", None)]


@pytest.mark.parametrize(("scored_ago", "kinds"), [(7200, ["overdue-task"]), (5, [])], ids=["skipped", "just saved"])
def test_late_entry_beside_one_that_ticks(scored_ago, kinds, redis_server, session):
    save(redis_server.client, "ticking")
    save(redis_server.client, ago=7260)
    redis_server.client.zadd(INDEX, {ENTRY: datetime.now(UTC).timestamp() - scored_ago})
    assert [finding.kind for finding in session.scan().findings] == kinds


def test_damaged_keys_cost_only_themselves(redis_server, session):
    client = redis_server.client
    save(client)
    save(client, "odd", schedule={"__type__": "crontab", "minute": [61]}, args=5, options=[])
    client.hset("redbeat:garbage", mapping={"definition": b"\x80\x04pickle", "meta": "[1]"})
    client.zadd(INDEX, {"redbeat:garbage": float("inf"), "redbeat:text": 1})
    client.set("redbeat:text", "not a hash")
    client.sadd("_kombu.binding.celery", "celery\x06\x16\x06\x16celery", "nonsense")
    client.lpush("nonsense", "a list of another program")
    client.hset("unacked", "tag", "[")
    client.zadd("unacked_index", {"tag": 1})
    report = session.scan()
    assert report.sources[0].error is None
    assert {job.name: job.status for job in report.jobs} == {"sync": "unproved", "odd": "stopped", "garbage": "stopped"}


def test_other_programs_keys_are_not_celery(redis_server, session):
    redis_server.client.zadd("sidekiq:schedule", {'{"class": "Mailer"}': 1})
    redis_server.client.set("qo_counter", 1)
    assert session.scan().sources[0].coverage.is_empty


def test_celery_is_not_imported_where_it_has_no_sign(redis_server, unjam):
    redis_server.client.set("session:1", "x")
    imports = unjam("scan", redis_server.url, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "unjam.schedulers.celery\n" in imports
    assert "unjam.schedulers.celery." not in imports
    save(redis_server.client)
    assert "sqlalchemy" not in unjam("scan", redis_server.url, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr


def test_redis_that_refuses_writes_is_a_finding(redis_server, unjam):
    save(redis_server.client)
    redis_server.client.config_set("min-replicas-to-write", 1)
    done = unjam.in_process("scan", redis_server.url, "--json")
    assert (done.returncode, [finding["kind"] for finding in done.json()["findings"]]) == (1, ["writes-refused"])


def test_replica_is_a_finding_only_while_something_tries_to_write_to_it(redis_server, unjam):
    save(redis_server.client)
    redis_server.client.config_set("repl-diskless-sync-delay", 0)
    with RedisServer("--replicaof", "127.0.0.1", redis_server.port) as replica:
        wait_until(lambda: replica.client.exists(ENTRY))
        assert unjam.in_process("scan", replica.url).returncode == 0
        with pytest.raises(ReadOnlyError):
            replica.client.brpop(["celery"], 1)
        assert "refuses the application's writes" in unjam.in_process("scan", replica.url).stdout


def store_result(client, number, status="FAILURE", **fields):
    result = {"status": status, "result": {"exc_type": "KeyError"}, "traceback": None, "children": []}
    result |= {"date_done": datetime.now(UTC).isoformat(), "name": "shop.sync", "task_id": str(number)}
    client.set(f"celery-task-meta-{number}", json.dumps(result | fields))


def test_results_are_read_where_the_keys_are_too_many_to_keep(redis_server, monkeypatch):
    monkeypatch.setattr(KeySet, "is_full", property(lambda keys: keys.max_bytes < float("inf")))
    save(redis_server.client)
    store_result(redis_server.client, "a")
    redis_server.client.mset({f"celery-task-meta-{number}": '{"status": "SUCCESS"}' for number in range(10_001)})
    assert Session(a_source(redis_server.url)).scan().exit_status == 1


@pytest.mark.parametrize("size", [65_300, 65_400, 65_536, 500_000])
@pytest.mark.parametrize("status", ["SUCCESS", "FAILURE"])
def test_large_result_counts_like_any_other(redis_server, size, status):
    save(redis_server.client)
    value = {"exc_type": "KeyError", "exc_message": ["x" * size], "traceback": "inner", "children": []}
    store_result(redis_server.client, "a", status, result=value)
    [job] = Session(a_source(redis_server.url)).scan().jobs
    assert (bool(job.last_success), (job.last_error or "").startswith("KeyError")) == (
        status == "SUCCESS",
        status == "FAILURE",
    )


def test_results_in_another_database_are_found_unless_they_may_be_another_applications(redis_server, unjam):
    def scanned(settings=""):
        (unjam.folder / "unjam.toml").write_text(f'[sources.web]\nurl = "{redis_server.url}"\n{settings}')
        report = unjam.in_process("scan", "--json").json()
        return report["jobs"][0]["status"] == "failing", "results_db" in str(report["sources"][0]["not_checked"])

    save(redis_server.client)
    with redis.Redis(port=redis_server.port, db=1) as results, redis.Redis(port=redis_server.port, db=2) as staging:
        store_result(results, "a", traceback='Traceback (most recent call last):\n  File "a.py", line 1, in sync')
        assert scanned() == (True, False)
        assert "in sync" in unjam.in_process("show", "sync").stdout
        staging.sadd("_kombu.binding.celery", "celery")
        assert (scanned(), scanned("results_db = 1")) == ((False, True), (True, False))


def test_broker_alone_is_no_all_clear_and_nothing_to_expect(redis_server, unjam):
    redis_server.client.sadd("_kombu.binding.celery", "celery\x06\x16\x06\x16celery")
    done = unjam.in_process("scan", redis_server.url)
    assert (done.returncode, "schedules = false" in done.stderr) == (2, True)
    assert (unjam.in_process("init", redis_server.url).returncode, (unjam.folder / "unjam.toml").exists()) == (2, False)
    (unjam.folder / "unjam.toml").write_text(f'[sources.web]\nurl = "{redis_server.url}"\njobs.feed.every = "1h"')
    assert [unjam.in_process("scan", *flags).returncode for flags in ((), ("--fail-on", "unproved"))] == [0, 1]
