"""Schedulers that keep their state in SQL, and are described by a mapping instead of code."""

from pathlib import Path

from unjam.schedulers.interface import Declaration

FOLDER = Path(__file__).with_name("built_in")
KINDS = Path(__file__).with_name("kinds.toml")
# By name: the title, and for each release the tables that make unjam open the file. The file has the full signs.
BUILT_IN = {
    "airflow": ("Airflow", "dag+dag_run"),
    "nautobot": ("Nautobot", "extras_scheduledjob+extras_jobresult"),
    "vendure": ("Vendure", "scheduled_task_record"),
    "pg-boss": ("pg-boss", "version+schedule+job"),
    "graphile-worker": ("Graphile Worker", "known_crontabs"),
    "procrastinate": ("Procrastinate", "procrastinate_periodic_defers"),
    "django-q2": ("django-q2", "django_q_schedule"),
    "sqlalchemy-celery-beat": ("sqlalchemy-celery-beat", "celery_periodictaskchanged", "celery_periodic_task_changed"),
    "apscheduler": ("APScheduler", "apscheduler_jobs"),
    "django-apscheduler": ("django-apscheduler", "django_apscheduler_djangojob"),
    "pg-cron": ("pg_cron", "job+job_run_details"),
}


def declared(path: Path, title: str = "", *signs: str) -> Declaration:
    """Declares a mapping under its file's name. One without `signs` is a user's own, and is always read."""
    return Declaration(
        name=path.stem,
        title=title or path.stem,
        store="sql",
        signs=tuple(f"*.{sign}" for sign in signs),
        is_always_read=not signs,
        scheduler="unjam.schedulers.mapped.scheduler:Mapped",
        arguments=(path,),
    )


MAPPINGS = tuple(declared(FOLDER / f"{name}.toml", *known) for name, known in BUILT_IN.items())
