"""The released commands, with their options, exit statuses and JSON. `undo` is in test_journal.py."""

import json
import os
import re

import pytest

from tests.released.fields import FIX, LOG, REPORT, mismatches

THRESHOLDS = ("--grace", "1s", "--max-runtime", "1h30m", "--timezone", "Europe/Berlin")


@pytest.fixture
def config(unjam):
    """Moves unjam.toml, so that it is read only when --config names it."""
    return lambda: ("--config", (unjam.folder / "unjam.toml").rename(unjam.folder / "other.toml"))


def subjects(report):
    return {(finding["kind"], finding["job"] or finding["queue"]) for finding in report["findings"]}


@pytest.mark.parametrize("command", ["scan", "fix"])
def test_options_for_redis_narrow_what_is_read(jammed, unjam, command):
    (unjam.folder / "unjam.toml").unlink()
    queues = ("--queue", "uploads", "--queue", "invoices", "--queue", "medusa-workflows-jobs", "--prefix", "bull")

    done = unjam.in_process(command, jammed.redis_url, *queues, "--app-dir", "shop", *THRESHOLDS, "--json")

    assert done.returncode == 1
    assert subjects(done.json()) >= {("queue-paused", "uploads"), ("leftover-schedule", "legacy-cleanup")}
    assert not {finding["queue"] for finding in done.json()["findings"]} & {"invoices", "mail"}


@pytest.mark.parametrize("command", ["scan", "fix"])
def test_options_for_sql_choose_the_database_and_its_schema(install, unjam, postgres_url, config, command):
    install(postgres_url).load_jammed_stores()
    (unjam.folder / "key.json").write_text(json.dumps({"uri": postgres_url}))

    options = ("--service-key", "key.json", "--schema", "b", "--max-attempts", 5, *config(), *THRESHOLDS)
    report = unjam.in_process(command, *options, "--json").json()

    assert {"report-of-a", "report-of-b"} & {job["name"] for job in report["jobs"]} == {"report-of-b"}


def test_scan_takes_its_stores_from_the_environment_and_exits_2_if_one_cannot_be_read(jammed, unjam):
    (unjam.folder / "unjam.toml").unlink()

    done = unjam("scan", "--json", env={"REDIS_URL": jammed.redis_url, "DATABASE_URL": "sqlite:///absent.db"})

    assert done.returncode == 2
    assert mismatches(done.json(), REPORT) == []
    # A source's default name is part of its findings' ids.
    errors = {source["name"]: bool(source["error"]) for source in done.json()["sources"]}
    assert errors == {jammed.addresses.redis: False, "absent.db": True}


@pytest.mark.parametrize("command", ["scan", "fix"])
def test_exit_status_is_0_when_nothing_is_above_info(jammed, unjam, command):
    assert unjam.in_process(command, "shop", "--queue", "mail", "--json").returncode == 0


def test_wrong_usage_exits_2(unjam):
    done = unjam("scan", "--no-such-option")
    assert (done.returncode, done.stdout) == (2, "")


def test_version_is_printed(unjam):
    done = unjam("--version")
    assert done.returncode == 0
    assert re.match(r"unjam \d+\.\d+", done.stdout)


def test_demo_takes_its_options(unjam):
    """An unknown option is refused before the help is shown, and the help starts no store."""
    assert unjam.in_process("demo", "--serve", "--port", 0, "--help").returncode == 0


def test_fix_without_apply_plans_and_changes_nothing(jammed, unjam):
    done = unjam.in_process("fix", "erp", "--json")

    assert done.returncode == 1
    assert mismatches(done.json(), FIX) == []
    outcomes = {step["job"]: (step["safety"], step["outcome"]) for step in done.json()["repairs"]}
    assert outcomes["rebuild-index"] == outcomes["import-orders"] == ("confirm", "not-named")

    jammed.allow_closing_runs(unjam.folder)
    steps = unjam.in_process("fix", "erp", "--json").json()["repairs"]
    assert [(step["safety"], step["outcome"]) for step in steps if step["job"] == "rebuild-index"] == [
        ("safe", "planned")
    ]
    assert jammed.sqlite.contents() == jammed.before_repairs("sqlite")
    assert not unjam.state.exists()


def test_fix_makes_the_repairs_that_its_options_choose(jammed, unjam):
    choice = ("--only", "orphaned-run", "--also", "dead-letter", "--also", "df587e29")
    jobs = ("--job", "rebuild-index", "--job", "send-invoices", "--job", "import-orders")
    jammed.allow_closing_runs(unjam.folder)

    done = unjam.in_process("fix", "erp", "--apply", *choice, *jobs, "--json")

    assert done.returncode == 1
    assert mismatches(done.json(), FIX) == []
    made = {step["job"]: (step["outcome"], step["count"]) for step in done.json()["repairs"] if step["entry"]}
    assert made == {
        "rebuild-index": ("force-closed", 1),
        "send-invoices": ("revived", 1),
        "import-orders": ("unwedged", 1),
    }
    assert jammed.sqlite.sql("SELECT state FROM task_runs ORDER BY run_id") == [
        {"state": "error"},
        {"state": "started"},
    ]


def test_fix_exits_2_when_the_journal_cannot_be_written(jammed, unjam):
    unjam.state.mkdir()

    assert unjam("fix", "erp", "--apply").returncode == 2
    assert jammed.sqlite.contents() == jammed.before_repairs("sqlite")


def test_log_is_narrowed_and_pruned_by_its_options(upgraded, unjam, config):
    options = ("--json", *config())
    newest = unjam.in_process("log", "--limit", 3, *options).json()
    of_job = unjam.in_process("log", "--job", "send-code", *options).json()
    pruned = unjam.in_process("log", "--prune", "1d", *options).json()
    after = unjam.in_process("log", *options).json()

    assert mismatches(after, LOG) == []
    assert (len(newest["entries"]), newest["has_more"]) == (3, True)
    assert [entry["action"] for entry in of_job["entries"]] == ["undo", "remove-failures"]
    assert mismatches(pruned, {"schema": 1, "pruned": int}) == []
    assert len(after["entries"]) == len(upgraded.entries)
    assert not any(entry["can_undo"] for entry in after["entries"] if entry["action"] not in ("retire", "snooze"))


def test_undo_takes_a_service_key_and_a_configuration(upgraded_with_tenants, unjam, config):
    installation = upgraded_with_tenants
    (unjam.folder / "key.json").write_text(json.dumps({"uri": installation.postgres_url}))
    entry = installation.entries["unwedge-in-configured-schema"]

    assert unjam.in_process("undo", entry["id"], "--service-key", "key.json", *config()).returncode == 0

    wedged = installation.postgres.sql("SELECT task FROM b.cds_outbox_Messages WHERE status = 'processing'")
    assert wedged == [("post-ledger",)]


def test_run_now_queues_one_run_under_the_released_id(jammed, unjam, config):
    options = ("--queue", "cron", "--prefix", "bull", *config())

    assert unjam.in_process("run-now", "shop", "nightly-report", "--yes", *options).returncode == 0

    [job_id] = jammed.redis.client.lrange("bull:cron:wait", 0, -1)
    assert re.fullmatch(r"run-now:nightly-report:\d+", job_id)


def test_run_now_queues_a_row_in_the_schema_that_it_is_given(install, unjam, postgres_url):
    postgres = install(postgres_url).load_jammed_stores().postgres
    (unjam.folder / "unjam.toml").unlink()
    before = postgres.contents()

    assert unjam.in_process("run-now", postgres_url, "rotate-keys", "-y", "--schema", "b").returncode == 0

    assert [row.split()[0] for row in postgres.contents().keys() - before.keys()] == ["b.cds_outbox_messages"]


def test_run_now_exits_1_on_a_no_and_2_when_it_cannot_ask(jammed, unjam):
    arguments = ("run-now", "shop", "nightly-report", "--queue", "cron")
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal) as stdin:
        keys.write(b"n\n")
        assert unjam.start(*arguments, stdin=stdin).wait(60) == 1
    assert unjam(*arguments).returncode == 2
    assert not jammed.redis.client.exists("bull:cron:wait")


@pytest.mark.parametrize(("dry_run", "left"), [("true", ["1"]), ("false", [])])
def test_classify_reads_its_variables_and_logs_each_unhealthy_job(jammed, unjam, dry_run, left):
    variables = {"REDIS_URL": jammed.redis_url, "JOB_QUEUE_NAME": "sms", "STEP_TIMEOUT_MS": "5000", "DRY_RUN": dry_run}

    done = unjam("classify", env=variables)

    assert done.returncode == 0
    reason = '"the server refused the connection"'
    assert f'id=1 outcome=exhausted-retries reason={reason} attempts=1/1 schedule=- job="send-code"' in done.stdout
    assert jammed.redis.client.zrange("bull:sms:failed", 0, -1) == left
