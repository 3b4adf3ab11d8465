"""The rows of each built-in mapping's benchmark, as PostgreSQL statements.

They read two tables. `bench_jobs` has daily jobs, each with its `last` tick some hours ago. `bench_runs` has their
runs, numbered by `n` from the oldest. The last three runs of every hundredth job failed.
"""

from dataclasses import dataclass

ERROR = "CASE WHEN failed THEN 'OSError: upstream answered 503' END"
OUTCOME = "CASE WHEN failed THEN 'failed' ELSE 'succeeded' END"
ENDED = "due + interval '2 s'"
NEXT = "last + interval '1 day'"
MADE = "now() - interval '200 days'"


@dataclass(frozen=True)
class Rows:
    capture: str  # It has the tables.
    schema: str
    inserts: dict[str, str]  # By table and columns.
    indexes: tuple[str, ...]  # Those of the scheduler's own that a scan can use. A capture has none.
    shows_outcomes: bool = True
    is_portable: bool = True  # The scheduler also runs on MySQL and SQLite.
    needs_patterns: bool = False  # It stores none, so unjam.toml gives them.


ROWS = {
    "airflow": Rows(
        "airflow-3",
        "public",
        {
            "dag (dag_id, is_paused, is_stale, timetable_summary, max_active_runs, has_import_errors, next_dagrun,"
            " next_dagrun_create_after)": f"SELECT name, false, false, cron, 16, false, {NEXT}, {NEXT} FROM bench_jobs",
            "serialized_dag (dag_id, data, created_at)": f"""
                SELECT name, '{{"dag": {{"timezone": "UTC"}}}}', {MADE} FROM bench_jobs""",
            "dag_run (dag_id, run_id, run_type, state, clear_number, run_after, queued_at, start_date, end_date)": f"""
                SELECT name, 'scheduled__' || due, 'scheduled', CASE WHEN failed THEN 'failed' ELSE 'success' END, 0,
                  due, due, due, {ENDED} FROM bench_runs""",
            "task_instance (dag_id, run_id, task_id, state)": """
                SELECT name, 'scheduled__' || due, 'work', CASE WHEN failed THEN 'failed' ELSE 'success' END
                FROM bench_runs""",
            "job (state, job_type, start_date, latest_heartbeat)": f"SELECT 'running', 'SchedulerJob', {MADE}, now()",
        },
        (
            "dag (dag_id)",
            "dag_run (dag_id, run_id)",
            "dag_run (dag_id, state)",
            "task_instance (dag_id, run_id)",
            "serialized_dag (dag_id)",
        ),
    ),
    "nautobot": Rows(
        "nautobot",
        "public",
        {
            'extras_scheduledjob (id, name, "interval", crontab, one_off, start_time, state, enabled, last_run_at,'
            " date_changed, time_zone)": f"""
                SELECT md5(name)::uuid, name, 'custom', cron, false, {MADE}, 'active', true, last, last, 'UTC'
                FROM bench_jobs""",
            "extras_jobresult (id, scheduled_job_id, date_created, date_started, date_done, status, traceback)": f"""
                SELECT md5(n::text)::uuid, md5(name)::uuid, due, due, {ENDED},
                  CASE WHEN failed THEN 'FAILURE' ELSE 'SUCCESS' END, {ERROR} FROM bench_runs""",
        },
        (
            "extras_scheduledjob (id)",
            "extras_jobresult (scheduled_job_id)",
            "extras_jobresult (status)",
            "extras_jobresult (date_done)",
        ),
    ),
    "vendure": Rows(
        "vendure-utc",
        "public",
        {
            'scheduled_task_record ("taskId", enabled, "updatedAt", "lastExecutedAt", "lastResult")': """
                SELECT name, true, last, last, CASE WHEN fails THEN '{"error":"503"}' ELSE '{}' END::json
                FROM bench_jobs""",
        },
        (),
        needs_patterns=True,
    ),
    "pg-boss": Rows(
        "pg-boss-12",
        "pgboss",
        {
            "version (version, cron_on)": "SELECT 48, now()",
            "queue (name, deletion_seconds)": "SELECT name, 0 FROM bench_jobs",
            "schedule (name, key, kind, cron, timezone, options, updated_on, last_job_id, sent_on)": f"""
                SELECT name, '', 'cron', cron, 'UTC', '{{}}', {MADE}, md5(name || last)::uuid, last FROM bench_jobs""",
            "job (id, name, state, singleton_key, singleton_on, start_after, created_on, started_on, completed_on,"
            " output)": f"""
                SELECT md5(n::text)::uuid, '__pgboss__send-it', 'completed'::job_state, name || '__', due, due, due,
                  NULL, due, NULL::jsonb FROM bench_runs
                UNION ALL
                SELECT md5(name || due)::uuid, name, CASE WHEN failed THEN 'failed' ELSE 'completed' END::job_state,
                  NULL, NULL, due, due, due, {ENDED}, CASE WHEN failed THEN '{{"message": "503"}}' END::jsonb
                FROM bench_runs""",
        },
        ("job (name, id)", "job (name, start_after) WHERE state < 'active'", "schedule (name, key)", "queue (name)"),
        is_portable=False,
    ),
    # It deletes a job that succeeds, so the rows that are left are those of runs that failed.
    "graphile-worker": Rows(
        "graphile-worker-0.18",
        "graphile_worker",
        {
            "_private_known_crontabs": f"SELECT name, {MADE}, last FROM bench_jobs",
            "_private_tasks": "SELECT job, name FROM bench_jobs",
            "_private_jobs (id, task_id, run_at, created_at, updated_at, attempts, max_attempts, last_error)": f"""
                SELECT n, job, {ENDED}, due, due, 1, 1, '503' FROM bench_runs WHERE failed OR due < last""",
        },
        ("_private_jobs (id)", "_private_tasks (id)", "_private_known_crontabs (identifier)"),
        is_portable=False,
        needs_patterns=True,
    ),
    "procrastinate": Rows(
        "procrastinate-3.10",
        "public",
        {
            "procrastinate_periodic_defers": """
                SELECT job, name, extract(epoch FROM due), n, '' FROM bench_runs WHERE due = last""",
            "procrastinate_jobs (id, queue_name, task_name, status, attempts)": f"""
                SELECT n, 'default', name, {OUTCOME}::procrastinate_job_status, 1 FROM bench_runs""",
            "procrastinate_events (job_id, type, at)": f"""
                SELECT n, type::procrastinate_job_event_type, at FROM bench_runs,
                  LATERAL (VALUES ('deferred', due), ('started', due), ({OUTCOME}, {ENDED})) events (type, at)""",
            "procrastinate_workers": "SELECT 1, now()",
        },
        ("procrastinate_jobs (id)", "procrastinate_events (job_id)"),
        is_portable=False,
        needs_patterns=True,
    ),
    "django-q2": Rows(
        "django-q2-mixed",
        "public",
        {
            "django_q_schedule (id, func, name, schedule_type, cron, repeats, next_run, task)": f"""
                SELECT job, 'jobs.work', name, 'C', cron, -1, {NEXT}, md5(name || last) FROM bench_jobs""",
            'django_q_task (id, func, "group", started, stopped, success, attempt_count)': f"""
                SELECT md5(name || due), 'jobs.work', name, due, {ENDED}, NOT failed, 1 FROM bench_runs""",
        },
        ("django_q_schedule (id)", "django_q_task (id)"),
    ),
    "sqlalchemy-celery-beat": Rows(
        "sqlalchemy-celery-beat-0.9-running",
        "public",
        {
            "celery_periodictask (name, one_off, enabled, last_run_at, total_run_count, date_changed, discriminator,"
            " schedule_id)": "SELECT name, false, true, last, 100, last, 'crontabschedule', job FROM bench_jobs",
            "celery_crontabschedule": """
                SELECT job, split_part(cron, ' ', 1), split_part(cron, ' ', 2), '*', '*', '*', 'UTC' FROM bench_jobs""",
            "celery_periodictaskchanged": f"SELECT 1, {MADE}",
        },
        ("celery_crontabschedule (id)",),
        shows_outcomes=False,
    ),
    "apscheduler": Rows(
        "apscheduler",
        "public",
        {"apscheduler_jobs (id, next_run_time)": f"SELECT name, extract(epoch FROM {NEXT}) FROM bench_jobs"},
        (),
        shows_outcomes=False,
    ),
    "django-apscheduler": Rows(
        "django-apscheduler",
        "public",
        {
            "django_apscheduler_djangojob (id, next_run_time)": f"SELECT name, {NEXT} FROM bench_jobs",
            "django_apscheduler_djangojobexecution (id, job_id, status, run_time, finished, exception)": f"""
                SELECT n, name, CASE WHEN failed THEN 'Error!' ELSE 'Executed' END, due, extract(epoch FROM {ENDED}),
                  {ERROR} FROM bench_runs""",
        },
        ("django_apscheduler_djangojobexecution (job_id, run_time)",),
    ),
    "pg-cron": Rows(
        "pg-cron",
        "cron",
        {
            "job (jobid, schedule, active, jobname)": "SELECT job, cron, true, name FROM bench_jobs",
            "job_run_details (jobid, runid, status, return_message, start_time, end_time)": f"""
                SELECT job, n, {OUTCOME}, {ERROR}, due, {ENDED}
                FROM bench_runs""",
        },
        ("job (jobid)", "job_run_details (runid)"),
        is_portable=False,
    ),
}
