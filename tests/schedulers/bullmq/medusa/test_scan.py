"""What unjam tells a Medusa operator, on captures of real deployments."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.schedulers.bullmq.staging import stage
from tests.support.scenes import Scene, Script
from unjam import scan

APP = next(Path(__file__).with_name("apps").glob("**/src/jobs")).parents[1]
JOBS, OLD = "bull:medusa-workflows-jobs:", "bull:medusa-workflows:"


@pytest.fixture
def replay(redis_server):
    @contextmanager
    def replaying(capture):
        with Scene(f"medusa/{capture}", redis_server.url):
            yield lambda **options: scan(redis_server.url, **options)

    return replaying


@pytest.fixture
def app(tmp_path):
    return Path(shutil.copytree(APP, tmp_path / "app"))


def of_kind(report, kind):
    return {finding.job: finding for finding in report.findings if finding.kind == kind}


def test_2_6_1_is_told_by_its_job_queue(replay):
    with replay("2.6.1-upgraded-from-2.6.0") as look:
        (source,) = look().sources
    assert "Medusa 2.6.1 to 2.8.4" in source.checked
    assert any("recorded as completed" in note for note in source.not_checked)


def status_of(report, name):
    return next(job.status for job in report.jobs if job.name == name)


def test_before_2_7_a_completed_run_proves_nothing_unless_a_start_is_accepted(replay, redis_server, unjam):
    (unjam.folder / "unjam.toml").write_text(f'[sources.shop]\nurl = "{redis_server.url}"\nproof = "start"')
    with replay("2.6.0-healthy") as look:
        job = next(job for job in look().jobs if job.name == "heartbeat")
        accepted = {job["name"]: job["status"] for job in unjam("scan", "--json").json()["jobs"]}
    assert (job.status, "recorded as completed" in job.to_prove) == ("unproved", True)
    assert accepted["heartbeat"] == "ok"


def test_up_to_2_8_4_only_a_handlers_error_shows_that_completed_runs_have_succeeded(replay, redis_server):
    client = redis_server.client
    with replay("2.23.1-handler-throws"):
        for member in client.zrange(JOBS + "repeat", 0, -1):  # As BullMQ 5.13 defines them.
            client.hdel(f"{JOBS}repeat:{member}", "ic", "data", "opts")
        client.delete(*client.keys("bull:workflows-cleaner:*"))
        client.acl_setuser("blind", enabled=True, nopass=True, keys="*", commands=["+@all", "-client|list"])
        url = redis_server.url.replace("//", "//blind:x@")  # The replayed workers still name the cleaner's queue.
        with_error = scan(url)
        client.delete(*(JOBS + tick for tick in client.zrange(JOBS + "failed", 0, -1)), JOBS + "failed")
        without_error = scan(url)
    assert "Medusa 2.6.1 to 2.8.4" in with_error.sources[0].checked
    assert (status_of(with_error, "heartbeat"), status_of(without_error, "heartbeat")) == ("ok", "unproved")


@pytest.mark.parametrize(
    ("capture", "generation", "hidden"),
    [
        ("2.6.0-healthy", "2.6.0 or older", "recorded as completed"),
        ("2.23.1-healthy", "2.23 or later", "its schedule disappears"),
    ],
)
def test_the_release_and_each_jobs_name_schedule_and_file_are_told(replay, capture, generation, hidden):
    with replay(capture) as look:
        (source,), report = look().sources, look(app_dir=APP)
    assert f"Medusa {generation}" in source.checked
    assert any(hidden in note for note in source.not_checked)
    jobs = {job.name: job for job in report.jobs}
    assert report.findings == ()
    assert (jobs["inventory-sync"].file, jobs["inventory-sync"].schedule) == (
        "src/jobs/sync-stock.js",
        "*/10 * * * * *",
    )
    assert jobs["inventory-sync"].last_success < jobs["inventory-sync"].next_run
    assert (jobs["warm-cache"].status, jobs["nightly-report"].last_success) == ("ended", None)


def test_a_hang_is_a_warning_by_default_and_says_what_a_restart_costs(replay):
    with replay("2.23.1-hang") as look:
        report, within_grace = look(), look(grace="90s")
    hang = of_kind(report, "stuck-active")["export-feed"]
    assert hang.severity == "warning"
    assert {victim.caused_by for victim in of_kind(report, "pending-too-long").values()} == {hang.id}
    assert hang.evidence["restart_drops"] == [
        "export-feed",
        "heartbeat",
        "inventory-sync",
        "legacy-cleanup",
        "send-digest",
    ]
    assert hang.evidence["restart_repeats"] == ["export-feed"]
    assert "jobWorkerOptions.concurrency" in hang.advice
    assert "timeout does not free the slot" in hang.advice
    # A run that is overdue by less than the grace is still missed and dropped.
    assert "export-feed" in of_kind(within_grace, "stuck-active")["export-feed"].evidence["restart_drops"]
    assert next(job.missed_runs for job in within_grace.jobs if job.name == "export-feed") >= 9


def test_before_2_23_a_restart_drops_only_the_ticks_that_are_still_delayed(replay, redis_server):
    with replay("2.23.1-hang") as look:
        for member in redis_server.client.zrange(JOBS + "repeat", 0, -1):  # As BullMQ 5.13 defines them.
            redis_server.client.hdel(f"{JOBS}repeat:{member}", "ic", "data", "opts")
        assert of_kind(look(), "stuck-active")["export-feed"].evidence["restart_drops"] == ["export-feed"]


@pytest.mark.parametrize("capture", ["2.6.0-split-not-found", "2.6.0-hang-with-server"])
def test_ticks_that_a_server_steals_call_for_an_upgrade(replay, capture):
    with replay(capture) as look:
        stolen = of_kind(look(), "orphaned-not-found").values()
    assert {finding.evidence["cause"] for finding in stolen} == {"server-instance"}
    assert all("2.7 or later" in finding.advice for finding in stolen)


def test_a_job_that_never_succeeds_with_no_sign_of_a_server_was_deleted(replay, redis_server):
    client = redis_server.client
    with replay("2.6.0-split-not-found") as look:
        client.acl_setuser("blind", enabled=True, nopass=True, keys="*", commands=["+@all", "-client|list"])
        for tick in [tick for tick in client.zrange(OLD + "completed", 0, -1) if "legacy-cleanup" in tick]:
            client.zrem(OLD + "completed", tick)
            client.delete(OLD + tick)
        client.delete(OLD + "events")
        findings = of_kind(scan(redis_server.url.replace("//", "//blind:x@")), "orphaned-not-found")
        assert of_kind(look(), "orphaned-not-found")["legacy-cleanup"].evidence["cause"] == "server-instance"
    assert findings["legacy-cleanup"].evidence["cause"] == "deleted-job"
    assert findings["heartbeat"].evidence["cause"] == "server-instance"


def test_the_code_settles_that_a_job_was_deleted(replay, app):
    (app / "src/jobs/legacy-cleanup.js").unlink()
    with replay("2.6.0-split-not-found") as look:
        report = look(app_dir=app)
    leftover, failures = of_kind(report, "leftover-schedule")["legacy-cleanup"], of_kind(report, "orphaned-not-found")
    assert (failures["legacy-cleanup"].evidence["cause"], leftover.repair.safety) == ("deleted-job", "confirm")
    assert (failures["legacy-cleanup"].caused_by, failures["heartbeat"].caused_by) == (leftover.id, None)


def test_a_job_that_is_only_in_the_code_is_missing(replay, app):
    (app / "src/jobs/new.ts").write_text('export const config = { name: "brand-new", schedule: "0 3 * * *" }')
    with replay("2.23.1-healthy") as look:
        report = look(app_dir=app)
    assert [(finding.kind, finding.job) for finding in report.findings] == [("missing-schedule", "brand-new")]
    job = next(job for job in report.jobs if job.name == "brand-new")
    assert (job.status, job.schedule, job.file) == ("missing", "0 3 * * *", "src/jobs/new.ts")


def test_no_schedule_is_a_leftover_while_some_files_name_is_unknown(replay, app):
    (app / "src/jobs/heartbeat.js").write_text('exports.config = { name: process.env.NAME, schedule: "* * * * *" }')
    with replay("2.23.1-healthy") as look:
        report = look(app_dir=app)
    assert report.findings == ()
    assert any("src/jobs/heartbeat.js" in note for note in report.sources[0].not_checked)


def test_a_vanished_schedule_is_missing_unless_the_code_has_dropped_the_job(replay, app):
    with replay("2.23.1-schedule-removed-by-stale-worker") as look:
        assert of_kind(look(app_dir=app), "missing-schedule")["heartbeat"].severity == "critical"
        (app / "src/jobs/heartbeat.js").unlink()
        assert look(app_dir=app).findings == ()


@pytest.mark.parametrize(
    ("capture", "generation"), [("2.6.0-healthy", "of an unknown release"), ("2.23.1-healthy", "2.8.5 or later")]
)
def test_an_emptied_redis_under_connected_workers_is_critical(replay, redis_server, capture, generation):
    with replay(capture) as look:
        redis_server.client.flushall()
        report = look()
    assert [(finding.kind, finding.severity) for finding in report.findings] == [("missing-schedule", "critical")]
    assert f"Medusa {generation}" in report.sources[0].checked


def test_an_emptied_redis_is_still_critical_after_a_server_has_booted_on_it(replay, redis_server):
    client = redis_server.client
    with replay("2.23.1-healthy") as look:
        client.delete(*(key for key in client.scan_iter() if not key.endswith(":meta")))
        assert [(finding.kind, finding.severity) for finding in look().findings] == [("missing-schedule", "critical")]


def test_a_job_that_had_used_up_its_runs_is_not_missed_with_the_others(replay, redis_server):
    client = redis_server.client
    with replay("2.23.1-healthy") as look:
        client.zrem(JOBS + "repeat", "schedule_job-warm-cache")
        client.delete(JOBS + "repeat:schedule_job-warm-cache")
        assert look().findings == ()


@pytest.mark.parametrize("was_migrated", [False, True])
def test_a_server_whose_worker_never_started_is_no_all_clear(replay, redis_server, was_migrated):
    client, left = redis_server.client, ("workflows:meta", "events-queue:meta")
    with replay("2.23.1-server-only") as look:
        by_migrate = {JOBS + "meta", *client.keys("bull:workflows-cleaner:*")} if was_migrated else set()
        client.delete(*(key for key in client.scan_iter() if not key.endswith(left) and key not in by_migrate))
        assert [finding.kind for finding in look().findings] == ["no-worker"]


def test_an_extra_run_that_fails_goes_by_its_jobs_name(replay, redis_server, unjam):
    worker = "const w = worker(queue('medusa-workflows-jobs'), job => { if (!job.repeatJobKey) throw Error('no') });"
    with replay("2.23.1-healthy") as look:
        assert unjam("run-now", redis_server.url, "nightly-report", "--yes").returncode == 0
        stage(redis_server.url, worker + "await until(() => w.failed); await w.close()", "bullmq6")
        report = look()
    assert [(finding.kind, finding.job) for finding in report.findings] == [("exhausted-retries", "nightly-report")]
    assert next(job.last_error for job in report.jobs if job.name == "nightly-report") == "no"


def test_a_schedule_that_lost_its_definition_is_reported_before_its_tick_counts_as_hung(replay):
    with replay("2.23.1-chain-broken") as look:
        assert "send-digest" in of_kind(look(max_runtime="1h"), "scheduler-not-armed")
        assert "definition is gone" in of_kind(look(max_runtime="5s"), "stuck-active")["send-digest"].details[1]


def test_a_renamed_job_queue_is_recognised_by_its_schedules(replay, redis_server):
    client = redis_server.client
    with replay("2.23.1-handler-throws") as look:
        for key in client.keys(JOBS + "*"):
            client.rename(key, key.replace(JOBS, "bull:shop-cron:"))
        findings = look(queues=["shop-cron"]).findings  # The replayed workers still name the old queue.
    assert [(finding.queue, finding.job) for finding in findings] == [("shop-cron", "send-digest")]


def test_the_code_of_one_application_says_nothing_about_anothers_schedules(replay, redis_server, app):
    other = """const q = queue('outlet-jobs'); worker(q);
      const template = {name: 'schedule', data: {jobId: 'job-outlet-prices'}};
      await q.upsertJobScheduler('schedule_job-outlet-prices', daily(), template);
      await ready()"""
    imports = "import {daily, queue, ready, worker} from './lib.mjs';"
    with Script(imports + other, redis_server.url, "bullmq6") as outlet:
        outlet.read()
        with replay("2.23.1-healthy") as look:
            report = look(app_dir=app)
    assert report.findings == ()
    assert {"outlet-prices", "heartbeat"} <= {job.name for job in report.jobs}


def test_a_plugins_job_is_no_leftover(replay, app):
    jobs = app / "node_modules/@acme/medusa-pulse/.medusa/server/src/jobs"
    jobs.mkdir(parents=True)
    (app / "src/jobs/heartbeat.js").rename(jobs / "heartbeat.js")
    with replay("2.23.1-healthy") as look:
        (leftover,) = look(app_dir=app).findings
        assert (leftover.kind, "pgrade" in leftover.advice) == ("leftover-schedule", False)
        assert status_of(look(app_dir=app), "heartbeat") != "failing"
        (app / "medusa-config.ts").write_text('export default { plugins: [{ resolve: "@acme/medusa-pulse" }] }')
        report = look(app_dir=app)
    assert report.findings == ()
    assert "medusa-pulse" in next(job.file for job in report.jobs if job.name == "heartbeat")


def test_the_tick_that_deleted_a_schedule_is_no_success(replay, redis_server):
    with replay("2.23.1-schedule-removed-by-stale-worker") as look:
        job = next(job for job in look().jobs if job.name == "heartbeat")
        last = max(
            at
            for tick, at in redis_server.client.zrange(JOBS + "completed", 0, -1, withscores=True)
            if "heartbeat" in tick
        )
    assert job.last_success.timestamp() * 1000 < last - 1
