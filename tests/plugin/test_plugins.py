"""A plug-in is a scheduler like any other, and a broken one costs only its own part of the report."""

import os
import sys
from dataclasses import replace
from datetime import datetime

import pytest
from msgspec import structs

from tests.plugin.timers import KINDS, TimerRules, Timers
from tests.stores.sql.store import OUTBOX, Store, ago, ahead, journal, verdicts
from tests.support.judging import a_source
from tests.support.programs import CHECKOUT
from unjam import scan
from unjam.health.verdict import verdict_on
from unjam.plugin import Cadence, FailureGroup, Gap, Run, RunHistory
from unjam.schedulers.registry import kinds
from unjam.service.fixing import fix
from unjam.service.recovery import undo
from unjam.settings.serve import ServeSettings
from unjam.state.database import open_state
from unjam.state.leases import Leases
from unjam.watch.rounds import SourceWatch

WEDGE, OFF = ("outbox-wedge", "import", "critical"), ("timer-off", "backup", "critical")
CONFIG = """
[sources.app]
url = "{url}"
timers_shard = 2

[[ignore]]
kind = "timer-off"
job = "legacy"

[serve]
auto_fix = ["timer-off"]
"""


def assert_costs_its_own_part(app, said):
    healthy = scan(app.url)
    assert (healthy.exit_status, verdict_on(healthy).tone) == (2, "critical")
    app.schedule("import", ago("2h"), status="processing")
    report = scan(app.url)
    assert verdicts(report) == [WEDGE]
    assert [job.name for job in report.jobs] == ["import"]
    assert said in report.to_json()["sources"][0]["error"]
    assert "plug-in" in report.sources[0].error


def test_its_kind_option_repair_and_undo_work_beside_a_built_in_scheduler(install, app, tmp_path, monkeypatch):
    install()
    app.schedule("import", ago("2h"), status="processing")
    (config := tmp_path / "unjam.toml").write_text(CONFIG.format(url=app.url))
    shards, read = [], Timers.read
    monkeypatch.setattr(Timers, "read", lambda self, c: shards.append(self.source.options) or read(self, c))
    assert verdicts(scan(config=config)) == verdicts(scan(app.url, timers_shard=3)) == [WEDGE, OFF]
    assert shards == [{"timers_shard": 2}, {"timers_shard": 3}]
    assert kinds().named("timer-off").systems == "Timers"

    (entry,) = fix([a_source(app.url)], apply=True, pauses=[0]).entries.values()
    assert verdicts(scan(app.url)) == [WEDGE]
    assert undo(entry.id).outcome == "undone"
    assert verdicts(scan(app.url)) == [WEDGE, OFF]


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ({"code": "import no_such_library"}, "No module named 'no_such_library' (update or uninstall unjam_timers)"),
        ({"code": "raise SystemExit(0)"}, "SystemExit"),
        ({"code": "def ("}, "SyntaxError"),
        ({"code": "Declaration = dict"}, "not a Declaration"),
        ({"code": "fields['name'] = 'other'"}, "the same name"),
        ({"code": "fields['name'] = 'cap'", "name": "cap"}, "taken by the scheduler cap"),
        ({"code": "fields['title'] = 'SAP CAP'"}, "taken by the scheduler cap"),
        ({"code": "fields['store'] = 'mongo'"}, "its store"),
        ({"code": "fields['signs'] = 'timers'"}, "a tuple"),
        ({"code": "fields['signs'] = ()"}, "no signs"),
        ({"code": "fields['signs'] = ('Timers',)"}, "lower case"),
        ({"code": "fields['other_signs'] = ('timers',)"}, "start* or *ending"),
        ({"code": "fields['options'] = (Option('grace', int),)"}, "start with timers_"),
        ({"code": "fields.update(name='max', options=(Option('max_attempts', int),))", "name": "max"}, "is taken"),
        ({"code": "fields['options'] = (Option('timers_x', list[str], 'Help.'),)"}, "it is a flag"),
        ({"code": "fields['options'] = (Option('timers_x', dict | set | list),)"}, "TypeError"),
        ({"code": "fields['scheduler'] = 'nowhere:Timers'"}, "No module named 'nowhere'"),
        ({"code": "fields['kinds'] = Path('gone.toml')"}, "gone.toml"),
        ({"entry_points": "[unjam.schedulers]\ntimers"}, "entry_points.txt is malformed"),
        ({"kinds": "[timer-off"}, "its kinds cannot be read"),
        ({"kinds": "timer-off = 1"}, "a kind is a table"),
        ({"kinds": KINDS.replace("badge", "badger")}, "badger"),
        ({"kinds": KINDS.replace('"stopped"', '"off"')}, "status"),
        ({"kinds": KINDS + KINDS.replace("timer-off", "outbox-wedge")}, "[outbox-wedge]: that kind exists"),
    ],
)
def test_broken_package(install, app, how, said):
    install(**how)
    assert_costs_its_own_part(app, said)
    assert "timer-off" not in kinds() or "scheduler" in how["code"]
    assert kinds()["outbox-wedge"].found_in == ("SAP CAP",)


def with_schedule(**fields):
    return lambda facts: structs.replace(facts, schedules=[structs.replace(s, **fields) for s in facts.schedules])


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda facts: 1 / 0, "the plug-in timers failed: ZeroDivisionError"),
        (lambda facts: sys.exit(0), "SystemExit"),
        (lambda facts: int("redis://:s3cret@cache"), "redis://:***@cache"),
        (lambda facts: {}, "must return Facts"),
        (lambda facts: structs.replace(facts, checked=[]), "what was found"),
        (lambda facts: structs.replace(facts, not_checked=["a sentence"]), "not_checked"),
        (with_schedule(name=7), "name"),
        (with_schedule(key="same"), "2 schedules have the key same"),
        (with_schedule(next_due=datetime.fromisoformat("2030-01-01")), "has no zone"),
    ],
)
def test_broken_read(install, app, monkeypatch, spoil, said):
    install()
    read = Timers.read
    monkeypatch.setattr(Timers, "read", lambda *arguments: spoil(read(*arguments)))
    monkeypatch.setattr(Timers, "close", lambda _: 1 / 0)
    assert_costs_its_own_part(app, said)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda finding: [][0], "IndexError"),
        (lambda finding: replace(finding, kind="undeclared"), "undeclared"),
        (lambda finding: replace(finding, severity="fatal"), "severity"),
        (lambda finding: replace(finding, details=None), "details"),
        (lambda finding: replace(finding, since=datetime.fromisoformat("2020-01-01")), "has no zone"),
        (lambda finding: replace(finding, evidence={"row": object()}), "not JSON serializable"),
        (lambda finding: replace(finding, caused_by=finding.id), "caused by itself"),
    ],
)
def test_broken_rules(install, app, monkeypatch, spoil, said):
    install()
    own = TimerRules.own_findings
    monkeypatch.setattr(TimerRules, "own_findings", lambda rules: map(spoil, own(rules)))
    assert_costs_its_own_part(app, said)


def test_of_two_with_one_name_the_first_is_used_and_the_second_is_named(install, app):
    install()
    install(package="unjam_timers_fork")
    report = scan(app.url)
    assert verdicts(report) == [OFF]
    assert "uninstall unjam_timers_fork" in report.sources[0].error


def test_where_it_has_no_sign_neither_its_code_nor_its_kinds_matter(install, sqlite):
    install("fields['scheduler'] = 'nowhere:Timers'", kinds="[")
    install(package="unrelated", entry_points="[console_scripts]\nmalformed")
    assert scan(sqlite.url).exit_status == 0


@pytest.mark.parametrize("how", [{"code": "import no_such_library"}, {"kinds": "["}])
def test_settings_that_name_a_broken_one_are_passed_over(install, app, tmp_path, how):
    install(**how)
    app.schedule("import", ago("2h"), status="processing")
    (config := tmp_path / "unjam.toml").write_text(CONFIG.format(url=app.url))
    report = scan(config=config, timers_shard=3)
    assert (report.exit_status, verdicts(report)) == (2, [WEDGE])


def test_its_flag_is_taken_even_when_it_cannot_be_loaded(install, app, unjam):
    app.schedule("import", ago("2h"), status="processing")
    for code, status, found in (("", 1, {WEDGE[0], OFF[0]}), ("import no_such_library", 2, {WEDGE[0]})):
        env = {"PYTHONPATH": f"{install(code)}{os.pathsep}{CHECKOUT}"}
        result = unjam("scan", app.url, "--timers-shard", "3", "--json", env=env)
        assert (result.returncode, {finding["kind"] for finding in result.json()["findings"]}) == (status, found)


@pytest.mark.parametrize("method", ["changes", "apply"])
def test_its_failed_repair_holds_up_no_other(install, app, monkeypatch, method):
    install()
    app.schedule("import", ago("2h"), status="processing")
    monkeypatch.setattr(Timers, method, lambda *_: 1 / 0)
    monkeypatch.setattr(Timers, "was_applied", lambda *_: 1 / 0)
    result = fix([a_source(app.url)], apply=True, also=["outbox-wedge"], pauses=[0])
    assert {entry.system: entry.outcome for entry in result.entries.values()} == {"timers": "failed", "cap": "unwedged"}
    assert fix([a_source(app.url)], apply=True, pauses=[0]).entries
    assert "plug-in timers failed" in journal().latest(1)[0].detail


def test_repair_beside_a_broken_one_counts_as_fixed(install, app):
    install("import no_such_library")
    app.log("import", "RUNNING", ago("2h"))
    result = fix([a_source(app.url)], apply=True, also=["orphaned-run"], pauses=[0])
    assert [finding.kind for finding in result.fixed] == ["orphaned-run"]


def test_watcher_does_not_miss_what_may_have_been_a_single_run(install, app, monkeypatch):
    install()
    read, of_unknown_times = Timers.read, with_schedule(cadence=Cadence(), is_permanent=False, stop=None)
    monkeypatch.setattr(Timers, "read", lambda *arguments: of_unknown_times(read(*arguments)))
    watch = SourceWatch(a_source(app.url), "app", ServeSettings(), Leases(open_state()))
    watch.round()
    assert len(watch.view.report.jobs) == 2
    app.sql("DELETE FROM timers")
    watch.round()
    assert (watch.view.report.exit_status, watch.view.report.jobs) == (0, ())


def test_watcher_misses_others_schedules_and_keeps_the_incident_of_one_that_broke(install, app, monkeypatch):
    install()
    app.schedule("import", ahead("5m"))
    app.schedule("export", ahead("5m"))
    watch = SourceWatch(a_source(app.url), "app", ServeSettings(), Leases(open_state()))
    watch.round()
    monkeypatch.setattr(Timers, "read", lambda *_: 1 / 0)
    app.sql(f"DELETE FROM {OUTBOX} WHERE task = 'import'")
    watch.round()
    statuses = {job.name: job.status for job in watch.view.report.jobs}
    assert statuses == {"import": "missing", "export": "unproved", "backup": "unknown", "report": "unknown"}
    assert {finding.kind for finding in watch.view.report.findings} == {"missing-schedule", "timer-off"}


def test_secrets_in_the_errors_that_it_reads_are_masked_for_it(install, app, monkeypatch, unjam):
    error, read, own_findings = "login(password='Sekret') failed", Timers.read, TimerRules.own_findings

    def with_errors(self, context):
        facts = read(self, context)
        history = RunHistory(runs=(Run(outcome="failed", ended=facts.now, error=error),))
        failure = FailureGroup(key="a", job="report", schedule="report", last=facts.now, reason=error)
        schedules = [structs.replace(schedule, history=history) for schedule in facts.schedules]
        return structs.replace(facts, schedules=schedules, failures=[failure], not_checked=[Gap(error)])

    install()
    monkeypatch.setattr(Timers, "read", with_errors)
    monkeypatch.setattr(Timers, "past_runs", lambda *_: [Run(outcome="failed", error=error, stack=(error,))])
    quoting = {"details": (error,), "evidence": {"errors": [error]}}
    monkeypatch.setattr(TimerRules, "own_findings", lambda self: [replace(f, **quoting) for f in own_findings(self)])
    for command in (("scan",), ("show", "report")):
        shown = unjam.in_process(*command, app.url, "--json").stdout
        assert ("password='***'" in shown, "Sekret" in shown) == (True, False)


def test_plug_in_replaces_the_mapping_of_its_name_even_while_it_is_broken(install, app):
    app.sql("CREATE TABLE apscheduler_jobs (id text, next_run_time real)")
    app.sql("INSERT INTO apscheduler_jobs VALUES ('sync', NULL)")
    assert [(job.system, job.name) for job in scan(app.url).jobs] == [("apscheduler", "sync")]

    install("fields.update(name='apscheduler', title='APScheduler', options=())", name="apscheduler")
    assert {(job.system, job.name) for job in scan(app.url).jobs} == {
        ("apscheduler", "backup"),
        ("apscheduler", "report"),
    }

    install("import no_such_library", name="apscheduler")
    report = scan(app.url)
    assert (report.exit_status, len(report.jobs)) == (2, 0)


@pytest.mark.parametrize(
    ("sign", "is_read"), [("timers", False), ("*.mers", True), ("*.timers+ticks", True), ("*.timers+other", False)]
)
def test_signs_in_another_schema(install, postgres_url, monkeypatch, sign, is_read):
    store, reads = Store(postgres_url), []
    for statement in ("SCHEMA far", "TABLE far.timers ()", "TABLE far.ticks ()", "TABLE other ()"):
        store.sql(f"CREATE {statement}")
    install(f"fields['signs'] = ({sign!r},)")
    monkeypatch.setattr(Timers, "read", lambda self, _: reads.append(self.store.catalog.in_schema("far", "timers")))
    scan(postgres_url)
    assert {table.schema for table in reads} == ({"far"} if is_read else set())
