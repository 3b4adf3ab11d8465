"""Every built-in scheduler passes the conformance suite, and the suite notices each broken promise."""

from dataclasses import replace
from itertools import count

import pytest
from msgspec import structs

from tests.plugin.timers import KINDS, TimerRules, Timers
from tests.schedulers.bullmq.bull import staging as bull
from tests.schedulers.bullmq.postgres import staging as bullmq_postgres
from tests.schedulers.bullmq.redis.store import add_failures
from tests.schedulers.celery.test_redis import save
from tests.schedulers.quartz.store import NOW, JobStore, clock_at
from tests.stores.sql.store import SECRET, ago
from unjam.base.clock import utcnow
from unjam.plugin import Facts, Result, Schedule, Scheduler
from unjam.plugin.conformance import check_declarations, check_store
from unjam.plugin.redis import RedisStore
from unjam.runlog import guard
from unjam.schedulers.registry import BUILT_IN


def check_with_repairs(*arguments, **settings):
    report = check_store(*arguments, private=[SECRET], **settings)
    assert any(finding.repair for finding in report.findings)


@pytest.mark.live
def test_built_in_declarations():
    check_declarations(*(declaration.name for declaration in BUILT_IN))


def test_bullmq(redis_server):
    add_failures(redis_server.client, 3, data=f'"{SECRET}"')
    check_with_repairs("bullmq", redis_server.url, finds=["exhausted-retries"])


def test_bull(redis_server):
    source = f"const q = queue('q'); await q.pause(); await q.add('mail', {{ to: '{SECRET}' }}); await sleep(20);"
    bull.stage(redis_server, source, "bull4")
    check_with_repairs("bull", redis_server.url, finds=["queue-paused"], grace="1ms")


def test_bullmq_postgres(postgres_url):
    source = f"""const q = await queue('q');
    await q.add('mail', {{ to: '{SECRET}' }});
    await work(q, () => q.getFailedCount(), boom);"""
    bullmq_postgres.stage(postgres_url, source)
    check_with_repairs("bullmq-postgres", postgres_url, finds=["exhausted-retries"])


def test_cap(sqlite):
    sqlite.schedule("import", ago("2h"), status="processing")
    check_with_repairs("cap", sqlite.url, finds=["outbox-wedge"])


def test_runlog(sqlite):
    sqlite.log("import", "RUNNING", ago("2h"))
    check_with_repairs("runlog", sqlite.url, finds=["orphaned-run"])


def test_guard(sqlite):
    guard("backup", sqlite.url)(lambda: None)()
    sqlite.sql("UPDATE unjam_guard_runs SET status = 'RUNNING', finished_at = NULL")
    check_with_repairs("guard", sqlite.url, finds=["orphaned-run"])


def test_quartz(tmp_path):
    store = JobStore(f"sqlite:///{tmp_path}/app.db").deploy()
    store.put("locks", lock_name="TRIGGER_ACCESS")
    store.heartbeat()
    store.trigger("sync", "5m", "6m", state="BLOCKED", serial=True)
    with clock_at(NOW):
        check_with_repairs("quartz", store.url, finds=["trigger-blocked"])


def test_celery(redis_server):
    save(redis_server.client, is_indexed=False, args=[SECRET])
    check_with_repairs("celery", redis_server.url, finds=["scheduler-not-armed"])


def test_plug_in_that_keeps_its_promises(install, app):
    install()
    check_with_repairs("timers", app.url, finds=["timer-off"])
    assert app.sql("SELECT is_on FROM timers WHERE name = 'backup'") == [(0,)]


def writing(facts, scheduler):
    with scheduler.store.database.writing():
        return facts


def with_new_keys(facts, _, numbers=count()):  # noqa: B008
    return structs.replace(facts, schedules=[structs.replace(s, key=str(next(numbers))) for s in facts.schedules])


def each(spoil):
    return lambda results, _: [changed for result in results for changed in spoil(result)]


@pytest.mark.parametrize(
    ("owner", "method", "spoil", "said"),
    [
        (Timers, "read", lambda *_: None, "was not found"),
        (Timers, "read", writing, "opened a connection for writing"),
        (Timers, "read", with_new_keys, "keys or ids differ"),
        (Timers, "read", lambda facts, _: structs.replace(facts, extra=object()), "malformed"),
        (TimerRules, "own_findings", lambda *_: [], r"it finds \[\], and should find"),
        (TimerRules, "own_findings", each(lambda f: [replace(f, details=(SECRET,))]), "shows a job's payload"),
        (TimerRules, "own_findings", each(lambda f: [replace(f, summary=str(utcnow()))]), "differently"),
        (TimerRules, "own_findings", each(lambda f: [f, f]), "need a scope"),
        (TimerRules, "own_findings", each(lambda f: [replace(f, job_key="other")]), "no schedule's key"),
        (Timers, "changes", lambda *_: [], "has no change"),
        (Timers, "changes", each(lambda change: [replace(change, archive={"row": object()})]), "cannot keep"),
        (Timers, "apply", lambda *_: Result(), "changed nothing"),
        (Timers, "apply", lambda *_: Result(("backup",)), "made twice"),
        (Timers, "was_applied", lambda *_: Result(("backup",)), "before it is"),
        (Timers, "was_applied", lambda *_: Result(), "does not seem made"),
        (Timers, "undo", lambda *_: Result(), "cannot be undone"),
    ],
)
def test_broken_promise(install, app, monkeypatch, owner, method, spoil, said):
    install()
    sound = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda self, *arguments: spoil(sound(self, *arguments), self))
    with pytest.raises(AssertionError, match=said):
        check_store("timers", app.url, finds=["timer-off"], private=[SECRET])


def test_undo_that_only_says_so(install, app, monkeypatch):
    install()
    monkeypatch.setattr(Timers, "undo", lambda _, change, ids: Result(tuple(ids)))
    with pytest.raises(AssertionError, match="does not bring back"):
        check_store("timers", app.url, finds=["timer-off"])


def test_safe_repair_that_its_kind_denies(install, app):
    install(kinds=KINDS.replace("has_safe_repair = true", ""))
    with pytest.raises(AssertionError, match="its kind denies it"):
        check_store("timers", app.url, finds=["timer-off"])


@pytest.mark.live
def test_declaration_that_every_scan_would_pay_for(install, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(install("import unjam.plugin.sql")))
    with pytest.raises(AssertionError, match="every scan imports sqlalchemy"):
        check_declarations("timers")


class TimersOnRedis(Scheduler[RedisStore, None]):
    also = ("PING",)

    def read(self, context):
        names = [key.decode() for key in self.store.keys.signs if key.startswith(b"timer:")]
        with self.store.reading() as connection:
            connection.call(self.also)
        return Facts(now=utcnow(), checked=["timers"], schedules=[Schedule(key=n, name=n) for n in names], extra=None)


def test_plug_in_on_redis_beside_bullmq_may_only_read(install, redis_server, monkeypatch):
    install(f"fields.update(store='redis', signs=('timer:*',), scheduler='{__name__}:TimersOnRedis')")
    redis_server.client.set("timer:backup", 1)
    add_failures(redis_server.client, 1)
    report = check_store("timers", redis_server.url)
    assert ([job.name for job in report.jobs], [f.system for f in report.findings]) == (["timer:backup"], ["bullmq"])
    for command in (("SET", "seen", 1), ("EVAL", "return 1", 0)):
        monkeypatch.setattr(TimersOnRedis, "also", command)
        with pytest.raises(AssertionError, match=f"may not: {command[0].lower()}"):
            check_store("timers", redis_server.url)
